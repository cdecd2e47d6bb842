/* bitsandbytes. At 8 bits, each output has its greatest magnitude in SCB. At 4 bits, the flattened
 * matrix has indices into quant_map, the high nibble first, and each block of them an absmax.
 * Nested, those are themselves indices, with a scale for each block of them and one offset. */
#include <stdlib.h>

#include "checkpoint/formats/formats.h"

#define USUAL_BLOCK 64

enum {
    SCALES,
    NESTED_SCALES,
    NESTED_TABLE
};

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    bool four = ls_field_flag(settings, "load_in_4bit", false) ||
                ls_field_flag(settings, "_load_in_4bit", false);
    out->bits = four ? 4 : 8;
    out->variant = ls_field_flag(settings, "bnb_4bit_use_double_quant", false);
}

/* The name of the tensor with a 4-bit module's settings, or NULL. */
static const char *state_suffix(const ls_survey *survey)
{
    static const char nf4[] = "weight.quant_state.bitsandbytes__nf4";
    static const char fp4[] = "weight.quant_state.bitsandbytes__fp4";
    return ls_survey_find(survey, nf4) ? nf4 : ls_survey_find(survey, fp4) ? fp4 : NULL;
}

static bool holds(const ls_survey *survey)
{
    return state_suffix(survey) || ls_survey_find(survey, "SCB");
}

static void describe_bytes(const ls_survey *survey, ls_module *out)
{
    const int32_t outputs = out->matrix.outputs, inputs = out->matrix.inputs;
    ls_module_set_run(out, LS_CODING_INTEGER, LS_SCALING_PLAIN, 8, 0);
    out->matrix.dtype = LS_F32;
    out->bulk =
        (ls_bulk){ls_survey_claim(survey, "weight", "I8", LS_SHAPE(outputs, inputs)), inputs, 1, 0};
    out->sides[SCALES] = ls_survey_claim(survey, "SCB", LS_FLOATS, LS_SHAPE(outputs));
    ls_claim_if_zero(survey, "weight_format");
    const ls_tensor *layout = ls_survey_find(survey, "weight_format");
    if (layout && !layout->used)
        ls_survey_fail(survey, "has int8 weights in the tiles of one kind of card, which is not "
                               "supported; save the model again with a newer bitsandbytes");
}

static void read_state(const ls_survey *survey, ls_module *out)
{
    const ls_tensor *tensor = ls_survey_claim(survey, state_suffix(survey), "U8", LS_ANY_SHAPE);
    char *text = ls_survey_read(survey, tensor);
    json_t *root = NULL;
    if (text && ls_json_parse(text, tensor->size, tensor->name, &root, survey->err) == LS_OK) {
        ls_fields state = {root, tensor->name, survey->err};
        const json_t *shape = ls_field(&state, "shape");
        if (json_array_size(shape) != 2 ||
            json_number_value(json_array_get(shape, 0)) != out->matrix.outputs ||
            json_number_value(json_array_get(shape, 1)) != out->matrix.inputs)
            ls_fields_reject(&state, "shape", "the one that config.json implies");
        out->block = ls_field_whole(&state, "blocksize", LS_REQUIRED, 1, LS_GROUP_MAX);
        out->outer_block = ls_field_whole(&state, "nested_blocksize", 0, 1, LS_GROUP_MAX);
        out->scale_offset = (float)ls_field_number(&state, "nested_offset", 0, -1e30, 1e30);
    }
    json_decref(root);
    free(text);
}

static void claim_nibbles(const ls_survey *survey, ls_module *out)
{
    const int32_t inputs = out->matrix.inputs;
    const int64_t weights = (int64_t)out->matrix.outputs * inputs;
    const int64_t blocks = LS_CEIL_DIV(weights, out->block);
    /* bnb_4bit_quant_storage may call the bytes anything. */
    const ls_tensor *codes = ls_survey_claim(survey, "weight", NULL, LS_ANY_SHAPE);
    if (inputs % 2 != 0)
        ls_survey_fail(survey, "has an odd number of 4-bit inputs, which is not supported; leave "
                               "it unquantized");
    if (codes && codes->size != weights / 2)
        ls_survey_fail(survey,
                       "has %jd bytes of weights, but config.json implies %jd; use the config that "
                       "belongs to these weights",
                       (intmax_t)codes->size, (intmax_t)(weights / 2));
    out->bulk = (ls_bulk){codes, inputs / 2, 1, 0};
    out->sides[SCALES] = ls_survey_claim(survey, "weight.absmax",
                                         out->outer_block > 0 ? "U8" : LS_FLOATS, LS_SHAPE(blocks));
    if (out->outer_block > 0) {
        out->sides[NESTED_SCALES] =
            ls_survey_claim(survey, "weight.nested_absmax", LS_FLOATS,
                            LS_SHAPE(LS_CEIL_DIV(blocks, out->outer_block)));
        out->sides[NESTED_TABLE] =
            ls_survey_claim(survey, "weight.nested_quant_map", LS_FLOATS, LS_SHAPE(256));
    }
    const ls_tensor *table = ls_survey_claim(survey, "weight.quant_map", LS_FLOATS, LS_SHAPE(16));
    void *values = ls_survey_read(survey, table);
    if (values)
        ls_dtype_convert(out->matrix.table, LS_F32, values, ls_tensor_dtype(table), 16);
    free(values);
}

static int32_t common_divisor(int32_t a, int32_t b)
{
    while (b > 0) {
        int32_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void describe_nibbles(const ls_survey *survey, ls_module *out)
{
    out->block = USUAL_BLOCK;
    if (survey->source->tensors) {
        read_state(survey, out);
        claim_nibbles(survey, out);
    } else {
        out->outer_block = survey->source->quantization.variant;
        for (int i = 0; i < 16; i++)
            out->matrix.table[i] = (float)i / 7.5f - 1;
    }
    /* Blocks run on from one output to the next, so a group is what lies within both. */
    ls_module_set_run(out, LS_CODING_TABLE, LS_SCALING_PLAIN, 4,
                      common_divisor(out->matrix.inputs, out->block));
    /* A nested scale has only eight bits to lose, and four bytes would outgrow the file by 9%. */
    out->matrix.dtype = out->outer_block > 0 ? LS_F16 : LS_F32;
}

static void describe(const ls_survey *survey, ls_module *out)
{
    bool four = survey->source->tensors ? state_suffix(survey) != NULL
                                        : survey->source->quantization.bits == 4;
    (four ? describe_nibbles : describe_bytes)(survey, out);
}

static float block_scale(const ls_decoding *row, int64_t block)
{
    const ls_module *module = row->module;
    if (module->outer_block == 0)
        return ls_decoding_side(row, SCALES, block);
    return ls_decoding_side(row, NESTED_TABLE, ((const uint8_t *)row->sides[SCALES])[block]) *
               ls_decoding_side(row, NESTED_SCALES, block / module->outer_block) +
           module->scale_offset;
}

static void decode(const ls_decoding *row)
{
    const ls_module *module = row->module;
    const ls_run run = module->matrix.runs[0];
    if (run.bits == 8) {
        ls_decoding_unpack(row, 0x80);
        row->factors[0] = (ls_factors){.scale = ls_decoding_side(row, SCALES, row->output) / 127};
        return;
    }
    const uint8_t *pairs = row->bulk;
    uint8_t *codes = row->codes;
    for (int32_t i = 0; i < run.inputs; i += 2) {
        codes[i] = pairs[i / 2] >> 4;
        codes[i + 1] = pairs[i / 2] & 15;
    }
    int64_t at = (int64_t)row->output * run.inputs;
    for (int32_t group = 0; group < run.inputs / run.group; group++, at += run.group)
        row->factors[group] = (ls_factors){.scale = block_scale(row, at / module->block)};
}

const ls_format ls_format_bitsandbytes = {
    .name = "bitsandbytes",
    .aliases = "bnb",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
