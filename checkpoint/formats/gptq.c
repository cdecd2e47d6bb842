/* GPTQ. qweight has a stream of codes in each column; qzeros has a stream over the outputs, and
 * scales a row, for each group. With act-order, g_idx scatters the inputs over the groups. */
#include <strings.h>

#include "checkpoint/formats/formats.h"

#define WIDTHS (1u << 2 | 1u << 3 | 1u << 4 | 1u << 8)

enum {
    SCALES,
    ZEROS
};

/* Version 1 stores each zero less one. GPTQModel subtracts from whole words, so that a zero of 0
 * borrows from its neighbour. */
enum {
    VERSION_1,
    VERSION_1_BORROWING,
    VERSION_2
};

static bool is_from_gptqmodel(const ls_fields *settings)
{
    const json_t *makers = json_object_get(ls_field(settings, "meta"), "quantizer");
    for (size_t i = 0; i < LS_MAX(json_array_size(makers), 1); i++) {
        const char *maker =
            json_string_value(json_is_array(makers) ? json_array_get(makers, i) : makers);
        if (maker && strstr(maker, "gptqmodel"))
            return true;
    }
    return false;
}

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    out->bits = ls_field_whole(settings, "bits", LS_REQUIRED, 2, 8);
    if (!(WIDTHS >> out->bits & 1))
        ls_fields_reject(settings, "bits", "2, 3, 4 or 8");
    out->group = ls_read_group(settings, "group_size", 0);
    out->reordered = ls_field_flag(settings, "desc_act", false) &&
                     !ls_field_flag(settings, "static_groups", false);
    out->head_bits = ls_field_flag(settings, "lm_head", false) ? out->bits : 0;

    const char *layout = ls_field_flag(settings, "is_marlin_format", false)
                             ? "marlin"
                             : ls_field_text(settings, "checkpoint_format",
                                             ls_field_text(settings, "format", "gptq"));
    if (strcasecmp(layout, "gptq_v2") == 0)
        out->variant = VERSION_2;
    else if (strcasecmp(layout, "gptq") == 0)
        out->variant = is_from_gptqmodel(settings) ? VERSION_1_BORROWING : VERSION_1;
    else
        ls_fields_fail(settings,
                       "GPTQ weights in the layout \"%.64s\" are not supported; use a checkpoint "
                       "in the layout gptq or gptq_v2",
                       layout);
}

static bool holds(const ls_survey *survey)
{
    return ls_survey_find(survey, "qweight");
}

/* The tensors' shapes tell what `dynamic` chose for a module. */
static void describe(const ls_survey *survey, ls_module *out)
{
    const ls_quantization *announced = &survey->source->quantization;
    const int32_t outputs = out->matrix.outputs, inputs = out->matrix.inputs;
    const ls_tensor *codes = ls_survey_find(survey, "qweight");
    const ls_tensor *scales = ls_survey_find(survey, "scales");
    int32_t bits = announced->bits, group = announced->group;
    if (codes && scales) {
        bits = ls_fitting_bits(inputs, ls_axis_size(codes, 0), bits, WIDTHS);
        group = ls_fitting_group(inputs, ls_axis_size(scales, 0), group);
    }
    ls_module_set_run(out, LS_CODING_INTEGER, LS_SCALING_ZERO, bits, group);

    const int64_t words = ls_stream_words(inputs, bits), groups = ls_module_groups(out);
    codes = ls_survey_claim(survey, "qweight", "I32", LS_SHAPE(words, outputs));
    scales = ls_survey_claim(survey, "scales", LS_FLOATS, LS_SHAPE(groups, outputs));
    out->bulk = (ls_bulk){codes, 4 * words, 1, 4};
    out->sides[SCALES] = scales;
    out->sides[ZEROS] =
        ls_survey_claim(survey, "qzeros", "I32", LS_SHAPE(groups, ls_stream_words(outputs, bits)));
    out->matrix.dtype = scales ? ls_tensor_dtype(scales) : LS_F16;
    out->variant = announced->variant;
    ls_describe_order(survey, "g_idx", out);
    ls_claim_if_zero(survey, "bias"); /* AutoGPTQ gives every module one. */
}

static int read_zero(const uint32_t *zeros, int bits, int variant, int32_t output)
{
    const uint32_t mask = (1u << bits) - 1;
    if (variant != VERSION_1_BORROWING || bits == 3)
        return (ls_stream_code(zeros, bits, output) + (variant != VERSION_2)) & (int)mask;
    uint32_t word = zeros[output * bits / 32] + UINT32_MAX / mask;
    return (int)(word >> output * bits % 32 & mask);
}

static void decode(const ls_decoding *row)
{
    const ls_module *module = row->module;
    const int bits = module->matrix.runs[0].bits;
    const int64_t outputs = module->matrix.outputs, words = ls_stream_words(outputs, bits);
    ls_decoding_unpack(row, 0);
    for (int32_t group = 0, count = ls_module_groups(module); group < count; group++) {
        const uint32_t *zeros = (const uint32_t *)row->sides[ZEROS] + group * words;
        row->factors[group] =
            (ls_factors){.scale = ls_decoding_side(row, SCALES, group * outputs + row->output),
                         .zero = (int16_t)read_zero(zeros, bits, module->variant, row->output)};
    }
}

const ls_format ls_format_gptq = {
    .name = "gptq",
    .aliases = "gptq_marlin|marlin",
    .marker = "qweight",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
