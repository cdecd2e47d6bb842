#include "checkpoint/weights/format.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/formats/table.h"
#include "common/memory.h"

typedef struct tensor_name {
    char text[2 * LS_NAME_MAX];
} tensor_name;

static tensor_name name_of(const ls_survey *self, const char *suffix)
{
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%s.%s", self->segment->module, suffix);
    return name;
}

const ls_tensor *ls_survey_find(const ls_survey *self, const char *suffix)
{
    const ls_tensors *tensors = self->source->tensors;
    return tensors ? ls_tensors_find(tensors, name_of(self, suffix).text) : NULL;
}

const ls_tensor *ls_survey_claim(const ls_survey *self, const char *suffix, const char *types,
                                 ls_shape shape)
{
    const ls_tensor *tensor = NULL;
    if (self->source->tensors && self->err->status == LS_OK)
        ls_tensors_claim(self->source->tensors, name_of(self, suffix).text, types, shape, &tensor,
                         self->err);
    return tensor;
}

void *ls_survey_read(const ls_survey *self, const ls_tensor *tensor)
{
    if (!tensor || self->err->status != LS_OK)
        return NULL;
    void *bytes = ls_alloc(tensor->size + 1, 1);
    if (ls_tensors_read(self->source->tensors, tensor, 0, tensor->size, bytes, self->err) == LS_OK)
        return bytes;
    free(bytes);
    return NULL;
}

void ls_survey_fail(const ls_survey *self, const char *format, ...)
{
    if (self->err->status != LS_OK)
        return;
    char message[sizeof self->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ls_error_record(self->err, LS_ERR_CHECKPOINT, "%s %s", self->segment->module, message);
}

void ls_module_set_run(ls_module *self, ls_coding coding, ls_scaling scaling, int bits, int group)
{
    ls_matrix *matrix = &self->matrix;
    matrix->coding = coding;
    matrix->scaling = scaling;
    matrix->run_count = 1;
    matrix->runs[0] = (ls_run){.inputs = matrix->inputs,
                               .bits = bits,
                               .group = group > 0 ? LS_MIN(group, matrix->inputs) : matrix->inputs};
}

static void set_plain(const ls_survey *survey, const ls_tensor *tensor, bool transposed,
                      ls_module *out)
{
    out->matrix.dtype = tensor ? ls_tensor_dtype(tensor) : survey->source->announced;
    int32_t size = (int32_t)ls_dtype_size(out->matrix.dtype);
    out->bulk = (ls_bulk){tensor, (int64_t)out->matrix.inputs * size, 1, transposed ? size : 0};
}

void ls_describe_plain(const ls_survey *survey, ls_module *out)
{
    const ls_segment *segment = survey->segment;
    ls_shape shape = segment->transposed ? LS_SHAPE(segment->inputs, segment->outputs)
                                         : LS_SHAPE(segment->outputs, segment->inputs);
    set_plain(survey, ls_survey_claim(survey, "weight", LS_FLOATS, shape), segment->transposed,
              out);
}

/* NULL for a plain matrix. */
static const ls_format *format_of(const ls_survey *survey)
{
    const ls_quantization *announced = &survey->source->quantization;
    if (!survey->source->tensors) {
        ls_module_role role = survey->segment->role;
        bool quantized =
            role == LS_ROLE_PROJECTION || (role == LS_ROLE_HEAD && announced->head_bits);
        return quantized ? announced->format : NULL;
    }
    /* Early EXL2 checkpoints kept their source's config. */
    const ls_format *format = announced->format ? announced->format : ls_format_find("exl2");
    return format->holds(survey) ? format : NULL;
}

/* A tensor that only a quantized module has, or NULL. */
static const ls_tensor *packed_tensor(const ls_survey *survey)
{
    const ls_tensor *found = NULL;
    for (const ls_format *const *it = ls_formats; !found && *it; it++)
        found = (*it)->marker ? ls_survey_find(survey, (*it)->marker) : NULL;
    return found;
}

bool ls_module_is_stored(const ls_weight_source *source, const ls_segment *segment)
{
    ls_survey survey = {source, segment, NULL};
    return ls_survey_find(&survey, "weight") || packed_tensor(&survey);
}

ls_status ls_module_describe(const ls_weight_source *source, const ls_segment *segment,
                             ls_module *out, ls_error *err)
{
    ls_survey survey = {source, segment, err};
    err->status = LS_OK;
    *out = (ls_module){.format = format_of(&survey),
                       .matrix = {.outputs = segment->outputs, .inputs = segment->inputs}};
    const ls_tensor *stray = out->format ? NULL : packed_tensor(&survey);
    if (stray)
        ls_survey_fail(&survey,
                       "is quantized (it has %s), but config.json does not say how; restore its "
                       "quantization_config",
                       stray->name);
    (out->format ? out->format->describe : ls_describe_plain)(&survey, out);
    if (err->status != LS_OK) {
        free(out->order);
        out->order = NULL;
    }
    return err->status;
}

ls_status ls_module_describe_vector(const ls_weight_source *source, const ls_segment *segment,
                                    const char *suffix, ls_module *out, ls_error *err)
{
    ls_survey survey = {source, segment, err};
    err->status = LS_OK;
    *out = (ls_module){.matrix = {.outputs = segment->outputs, .inputs = 1}};
    const ls_tensor *found = ls_survey_find(&survey, suffix);
    int32_t head = segment->paired_head;
    ls_shape shape = head > 0 && found && found->dimensions == 2
                         ? LS_SHAPE(segment->outputs / head, head)
                         : LS_SHAPE(segment->outputs);
    set_plain(&survey, ls_survey_claim(&survey, suffix, LS_FLOATS, shape), false, out);
    return err->status;
}
