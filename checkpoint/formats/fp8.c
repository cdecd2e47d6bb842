/* FP8: E4M3 weights with a scale for the tensor, for each output (fbgemm) or for each block. */
#include "checkpoint/formats/formats.h"

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    out->bits = 8;
    ls_read_block(settings, "weight_block_size", out);
    const char *type = ls_field_text(settings, "fmt", "e4m3");
    if (strcmp(type, "e4m3") != 0)
        ls_fields_fail(settings, "FP8 weights of the type \"%.64s\" are not supported; use e4m3",
                       type);
}

static bool holds(const ls_survey *survey)
{
    const ls_tensor *weight = ls_survey_find(survey, "weight");
    return weight && !ls_tensor_is(weight, LS_FLOATS);
}

static void describe(const ls_survey *survey, ls_module *out)
{
    const int32_t inputs = out->matrix.inputs;
    const ls_tensor *codes =
        ls_survey_claim(survey, "weight", "F8_E4M3", LS_SHAPE(out->matrix.outputs, inputs));
    out->bulk = (ls_bulk){codes, inputs, 1, 0};
    /* Despite its name, that one multiplies too. */
    bool inverse = ls_survey_find(survey, "weight_scale_inv");
    ls_describe_grid(survey, inverse ? "weight_scale_inv" : "weight_scale", LS_CODING_E4M3, 8, out);
    if (!codes)
        out->matrix.dtype = LS_F32;
    ls_claim_activation_scales(survey);
}

static void decode(const ls_decoding *row)
{
    ls_decoding_unpack(row, 0);
    ls_grid_decode(row);
}

const ls_format ls_format_fp8 = {
    .name = "fp8",
    .aliases = "fbgemm_fp8",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
