/* compressed-tensors. Weights are E4M3, int8, or in weight_packed a stream for each output of
 * signed codes plus half their range. Zero points lie in the grid of the scales, or are packed in
 * the same way along the outputs. */
#include "checkpoint/formats/formats.h"

#define WIDTHS (1u << 2 | 1u << 4 | 1u << 8)

enum {
    SCALES,
    ZEROS
};
enum {
    PACKED,
    BYTES,
    FLOATS
};

static bool is_one_of(const char *text, const char *const *names)
{
    while (*names && strcmp(text, *names) != 0)
        names++;
    return *names != NULL;
}

static void check_layout(const ls_fields *settings)
{
    static const char *const layouts[] = {"pack-quantized",
                                          "int-quantized",
                                          "float-quantized",
                                          "naive-quantized",
                                          "mixed-precision",
                                          "dense",
                                          NULL};
    const char *layout = ls_field_text(settings, "format", "dense");
    if (!is_one_of(layout, layouts))
        ls_fields_fail(settings,
                       "compressed-tensors in the format \"%.64s\" is not supported; use "
                       "pack-quantized, int-quantized or float-quantized",
                       layout);
}

static void read_scheme(const ls_fields *weights, ls_quantization *out)
{
    static const char *const strategies[] = {"tensor", "channel", "group", "block", NULL};
    static const char *const orders[] = {"group", "dynamic", NULL};
    const char *type = ls_field_text(weights, "type", "int");
    const char *strategy = ls_field_text(weights, "strategy", "group");
    bool floats = strcmp(type, "float") == 0;
    int bits = ls_field_whole(weights, "num_bits", 8, 1, 16);
    if (!(floats ? bits == 8 : strcmp(type, "int") == 0 && WIDTHS >> bits & 1))
        ls_fields_fail(weights,
                       "compressed-tensors weights of the type %.16s%d are not supported; use "
                       "int4, int8 or float8",
                       type, bits);
    if (!is_one_of(strategy, strategies))
        ls_fields_fail(weights,
                       "the compressed-tensors strategy \"%.64s\" is not supported; use tensor, "
                       "channel, group or block",
                       strategy);
    const json_t *order = ls_field(weights, "actorder");
    out->variant = floats ? FLOATS : PACKED;
    out->bits = bits;
    out->group = ls_read_group(weights, "group_size", 0);
    out->zeros = !ls_field_flag(weights, "symmetric", true);
    out->reordered = json_is_true(order) ||
                     (json_is_string(order) && is_one_of(json_string_value(order), orders));
    ls_read_block(weights, "block_structure", out);
}

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    check_layout(settings);
    ls_fields sparsity = {ls_field(settings, "sparsity_config"), settings->origin, settings->err};
    check_layout(&sparsity);
    if (json_object_size(json_object_get(ls_field(settings, "transform_config"), "config_groups")))
        ls_fields_fail(settings, "compressed-tensors transforms (rotations) are not supported; use "
                                 "a checkpoint without a transform_config");
    /* All schemes are checked, and the first stands for the model. */
    const char *name;
    json_t *group;
    json_object_foreach((json_t *)ls_field(settings, "config_groups"), name, group)
    {
        ls_fields scheme = {group, settings->origin, settings->err};
        ls_fields weights = {ls_field(&scheme, "weights"), settings->origin, settings->err};
        ls_quantization other = {0};
        check_layout(&scheme);
        out->mixed |= weights.object && out->bits > 0;
        if (weights.object)
            read_scheme(&weights, out->bits == 0 ? out : &other);
    }
    if (out->bits == 0)
        out->format = NULL; /* Only the KV cache was calibrated. */
    else if (strcmp(ls_field_text(settings, "quantization_status", "compressed"), "frozen") == 0 &&
             strcmp(ls_field_text(settings, "format", "dense"), "dense") == 0)
        ls_fields_fail(settings, "the compressed-tensors weights were saved uncompressed, which is "
                                 "not supported; save them with save_compressed=True");
}

static bool holds(const ls_survey *survey)
{
    const ls_tensor *weight = ls_survey_find(survey, "weight");
    return weight ? !ls_tensor_is(weight, LS_FLOATS) : !!ls_survey_find(survey, "weight_packed");
}

/* Returns the codes' width. */
static int describe_codes(const ls_survey *survey, ls_module *out)
{
    const ls_quantization *announced = &survey->source->quantization;
    const int32_t outputs = out->matrix.outputs, inputs = out->matrix.inputs;
    const ls_tensor *codes = ls_survey_find(survey, "weight");
    out->variant = announced->variant;
    if (codes) {
        out->variant = ls_tensor_is(codes, "I8") ? BYTES : FLOATS;
        codes = ls_survey_claim(survey, "weight", "I8 F8_E4M3", LS_SHAPE(outputs, inputs));
        out->bulk = (ls_bulk){codes, inputs, 1, 0};
        return 8;
    }
    if (!survey->source->tensors)
        return announced->bits;
    codes = ls_survey_find(survey, "weight_packed");
    int bits = ls_fitting_bits(inputs, ls_axis_size(codes, 1), announced->bits, WIDTHS);
    int64_t words = ls_stream_words(inputs, bits);
    codes = ls_survey_claim(survey, "weight_packed", "I32", LS_SHAPE(outputs, words));
    out->variant = PACKED;
    out->bulk = (ls_bulk){codes, 4 * words, 1, 0};
    if (ls_survey_find(survey, "weight_shape"))
        ls_survey_claim(survey, "weight_shape", NULL, LS_SHAPE(2));
    return bits;
}

static void describe_zeros(const ls_survey *survey, int bits, ls_module *out)
{
    const ls_tensor *zeros = ls_survey_find(survey, "weight_zero_point"),
                    *grid = out->sides[SCALES];
    const ls_weight_source *source = survey->source;
    if (out->variant == FLOATS) {
        ls_claim_if_zero(survey, "weight_zero_point");
        return;
    }
    if (zeros || (!source->tensors && source->quantization.zeros))
        out->matrix.scaling = LS_SCALING_ZERO;
    if (!zeros && source->tensors && source->quantization.zeros && !source->quantization.mixed)
        ls_survey_fail(survey, "is asymmetric, but has no weight_zero_point; save the model again "
                               "with a newer compressed-tensors");
    if (!zeros || !grid)
        return;
    bool packed = ls_tensor_is(zeros, "I32") && out->variant == PACKED;
    int64_t rows = ls_axis_size(grid, 0);
    ls_shape shape = LS_SHAPE(packed ? ls_stream_words(rows, bits) : rows, ls_axis_size(grid, 1));
    if (zeros->dimensions < 2 && ls_tensor_elements(zeros) == shape.sizes[0] * shape.sizes[1])
        shape = LS_ANY_SHAPE;
    out->sides[ZEROS] = ls_survey_claim(survey, "weight_zero_point", packed ? "I32" : "I8", shape);
}

static void describe(const ls_survey *survey, ls_module *out)
{
    int bits = describe_codes(survey, out);
    ls_coding coding = out->variant == FLOATS ? LS_CODING_E4M3 : LS_CODING_INTEGER;
    ls_describe_grid(survey, "weight_scale", coding, bits, out);
    describe_zeros(survey, bits, out);
    ls_describe_order(survey, "weight_g_idx", out);
    ls_claim_activation_scales(survey);
}

static void decode_zeros(const ls_decoding *row)
{
    const ls_module *module = row->module;
    const int bits = module->matrix.runs[0].bits, mask = (1 << bits) - 1;
    const int64_t count = ls_module_groups(module), start = ls_grid_start(row);
    const int64_t bit = start / count * bits;
    const bool packed = ls_tensor_is(module->sides[ZEROS], "I32");
    const uint32_t *words = row->sides[ZEROS];
    const int8_t *bytes = row->sides[ZEROS];
    for (int64_t group = 0; group < count; group++) {
        int zero = packed ? (int)(words[bit / 32 * count + group] >> bit % 32)
                          : bytes[start + group] + (1 << (bits - 1));
        row->factors[group].zero = (int16_t)(zero & mask);
    }
}

static void decode(const ls_decoding *row)
{
    ls_decoding_unpack(row, row->module->variant == BYTES ? 0x80 : 0);
    ls_grid_decode(row);
    if (row->sides[ZEROS])
        decode_zeros(row);
}

const ls_format ls_format_compressed_tensors = {
    .name = "compressed-tensors",
    .aliases = "compressed_tensors|sparseml",
    .marker = "weight_packed",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
