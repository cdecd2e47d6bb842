/* AWQ, in its GEMM layout. A word of qweight has one input's codes for eight outputs, and a word of
 * qzeros one group's zeros, both in the order 0, 2, 4, 6, 1, 3, 5, 7. */
#include <strings.h>

#include "checkpoint/formats/formats.h"

enum {
    SCALES,
    ZEROS
};

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    const char *bits_key = ls_field(settings, "w_bit") ? "w_bit" : "bits";
    out->bits = ls_field_whole(settings, bits_key, 4, 1, 64);
    out->group = ls_read_group(settings, "q_group_size", 128);
    const char *layout =
        strcasecmp(ls_field_text(settings, "backend", ""), "llm-awq") == 0
            ? "llm-awq"
            : ls_field_text(settings, "version", ls_field_text(settings, "format", "gemm"));
    if (strcasecmp(layout, "gemm") != 0)
        ls_fields_fail(settings,
                       "AWQ weights in the layout \"%.64s\" are not supported; use a checkpoint in "
                       "the layout gemm",
                       layout);
    if (out->bits != 4)
        ls_fields_fail(settings, "AWQ weights of %d bits are not supported; use 4", out->bits);
    if (!ls_field_flag(settings, "zero_point", true))
        ls_fields_fail(settings, "AWQ weights without zero points are not supported; use a "
                                 "checkpoint that has them");
}

static bool holds(const ls_survey *survey)
{
    return ls_survey_find(survey, "qweight");
}

static void describe(const ls_survey *survey, ls_module *out)
{
    ls_module_set_run(out, LS_CODING_INTEGER, LS_SCALING_ZERO, 4,
                      survey->source->quantization.group);
    const int64_t outputs = out->matrix.outputs, inputs = out->matrix.inputs;
    const int64_t words = ls_stream_words(outputs, 4), groups = ls_module_groups(out);
    const ls_tensor *codes = ls_survey_claim(survey, "qweight", "I32", LS_SHAPE(inputs, words));
    out->bulk = (ls_bulk){codes, 4 * inputs, 8, 4};
    out->sides[SCALES] = ls_survey_claim(survey, "scales", LS_FLOATS, LS_SHAPE(groups, outputs));
    out->sides[ZEROS] = ls_survey_claim(survey, "qzeros", "I32", LS_SHAPE(groups, words));
    out->matrix.dtype = out->sides[SCALES] ? ls_tensor_dtype(out->sides[SCALES]) : LS_F16;
}

static void decode(const ls_decoding *row)
{
    const int64_t outputs = row->module->matrix.outputs, inputs = row->module->matrix.inputs;
    const int shift = row->output % 8 / 2 * 4 + row->output % 2 * 16;
    const uint32_t *words = (const uint32_t *)row->bulk;
    uint8_t *codes = row->codes;
    for (int64_t i = 0; i < inputs; i++)
        codes[i] = words[i] >> shift & 15;

    const uint32_t *zeros = (const uint32_t *)row->sides[ZEROS] + row->output / 8;
    for (int32_t group = 0, count = ls_module_groups(row->module); group < count; group++)
        row->factors[group] =
            (ls_factors){.scale = ls_decoding_side(row, SCALES, group * outputs + row->output),
                         .zero = (int16_t)(zeros[group * LS_CEIL_DIV(outputs, 8)] >> shift & 15)};
}

const ls_format ls_format_awq = {
    .name = "awq",
    .aliases = "awq_marlin",
    .marker = "qweight",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
