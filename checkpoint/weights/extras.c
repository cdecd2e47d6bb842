#include "checkpoint/weights/extras.h"

#include <math.h>
#include <stdlib.h>

static ls_status compare(const ls_tensors *tensors, const ls_tensor *a, const ls_tensor *b,
                         ls_progress *progress, bool *same, ls_error *err)
{
    char left[1 << 16], right[sizeof left];
    *same = a->size == b->size && strcmp(a->type, b->type) == 0;
    for (int64_t at = 0; *same && at < a->size; at += sizeof left) {
        size_t size = LS_MIN((size_t)(a->size - at), sizeof left);
        LS_TRY(ls_tensors_read(tensors, a, at, size, left, err));
        LS_TRY(ls_tensors_read(tensors, b, at, size, right, err));
        *same = memcmp(left, right, size) == 0;
        if (progress)
            ls_progress_add(&progress->work, size);
    }
    return LS_OK;
}

ls_status ls_settle_tying(const ls_weight_source *source, ls_segment *embedding,
                          const ls_segment *head, ls_progress *progress, bool *tied, ls_error *err)
{
    if (!source->tensors)
        *tied &= source->quantization.head_bits == 0;
    if (!*tied || !ls_module_is_stored(source, head))
        return LS_OK;
    if (!ls_module_is_stored(source, embedding)) {
        memcpy(embedding->module, head->module, sizeof head->module);
        return LS_OK;
    }
    ls_module first, second;
    LS_TRY(ls_module_describe(source, embedding, &first, err));
    free(first.order);
    LS_TRY(ls_module_describe(source, head, &second, err));
    free(second.order);
    *tied = !first.sides[0] && !second.sides[0];
    if (!*tied)
        return LS_OK;
    return compare(source->tensors, first.bulk.tensor, second.bulk.tensor, progress, tied, err);
}

/* Of scales for each head, the greatest serves all. 0 if there is no such tensor. */
static float read_scale(const ls_survey *survey, const char *suffix)
{
    if (!ls_survey_find(survey, suffix))
        return 0;
    const ls_tensor *tensor = ls_survey_claim(survey, suffix, LS_FLOATS, LS_ANY_SHAPE);
    void *values = ls_survey_read(survey, tensor);
    float greatest = 0;
    for (int64_t i = 0; values && i < ls_tensor_elements(tensor); i++) {
        float scale = ls_dtype_read(values, ls_tensor_dtype(tensor), i);
        if (!isfinite(scale) || scale <= 0)
            ls_survey_fail(survey, "has a %s of %g, which must be positive; calibrate it again",
                           suffix, scale);
        greatest = fmaxf(greatest, scale);
    }
    free(values);
    return greatest;
}

/* Quantizers have put it on the attention module, on the projection, and under two older names. */
static float find_scale(const ls_survey *attention, const ls_segment *projection, const char *name)
{
    ls_survey own = {attention->source, projection, attention->err};
    return fmaxf(fmaxf(read_scale(attention, name), read_scale(&own, name)),
                 fmaxf(read_scale(attention, "kv_scale"), read_scale(&own, "output_scale")));
}

ls_status ls_cache_scales_read(const ls_weight_source *source, const ls_segment *key,
                               const ls_segment *value, ls_cache_scales *out, ls_error *err)
{
    ls_segment parent = *key;
    char *last_dot = strrchr(parent.module, '.');
    if (last_dot)
        *last_dot = '\0';
    ls_survey attention = {source, &parent, err};
    err->status = LS_OK;
    out->key = find_scale(&attention, key, "k_scale");
    out->value = find_scale(&attention, value, "v_scale");
    /* Queries and probabilities are never rounded to 8 bits. */
    read_scale(&attention, "q_scale");
    read_scale(&attention, "prob_scale");
    return err->status;
}
