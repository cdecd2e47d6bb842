#include "checkpoint/weights/format.h"

#include <stdio.h>

static ls_status find_slice(const ls_weight_source *source, const ls_segment *segment,
                            const char *suffix, bool vector, ls_slice *out, ls_error *err)
{
    *out = (ls_slice){.stored = source->announced,
                      .stored_columns = vector ? 1 : segment->inputs,
                      .rows = segment->output_part,
                      .columns = vector ? (ls_range){0, 1} : segment->input_part};
    if (!source->tensors)
        return LS_OK;
    char name[2 * LS_NAME_MAX];
    snprintf(name, sizeof name, "%s.%s", segment->module, suffix);
    return ls_tensors_claim(source->tensors, name, segment->outputs, vector ? 0 : segment->inputs,
                            &out->tensor, &out->stored, err);
}

static ls_status pack_plain(const ls_weight_source *source, const ls_segment *segments, int count,
                            const char *suffix, bool vector, ls_packing *out, ls_error *err)
{
    *out = (ls_packing){.weight.layout = LS_LAYOUT_DENSE, .slice_count = count};
    ls_dtype stored = LS_F32;
    for (int i = 0; i < count; i++) {
        LS_TRY(find_slice(source, &segments[i], suffix, vector, &out->slices[i], err));
        /* Only float32 holds a mixture exactly. */
        stored = i == 0 || out->slices[i].stored == stored ? out->slices[i].stored : LS_F32;
    }
    out->weight.dtype = source->any_weight_dtype && !vector ? stored : source->activations;
    for (int i = 0; i < count; i++) {
        ls_slice *slice = &out->slices[i];
        slice->packed = out->weight.dtype;
        slice->offset = out->size;
        out->size +=
            (size_t)slice->rows.count * slice->columns.count * ls_dtype_size(slice->packed);
        out->weight.outputs += slice->rows.count;
        out->weight.inputs = slice->columns.count;
    }
    return LS_OK;
}

static ls_status pack_dense(const ls_weight_source *source, const ls_segment *segments, int count,
                            ls_packing *out, ls_error *err)
{
    return pack_plain(source, segments, count, "weight", false, out, err);
}

ls_status ls_pack_vectors(const ls_weight_source *source, const ls_segment *segments, int count,
                          const char *suffix, ls_packing *out, ls_error *err)
{
    return pack_plain(source, segments, count, suffix, true, out, err);
}

static const ls_format formats[] = {
    {.method = NULL, .cuts = {1, 1}, .pack = pack_dense},
};

const ls_format *ls_format_find(const char *method)
{
    for (size_t i = 0; i < LS_COUNT(formats); i++) {
        const char *known = formats[i].method;
        if (method && known ? strcmp(method, known) == 0 : method == known)
            return &formats[i];
    }
    return NULL;
}
