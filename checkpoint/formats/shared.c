#include <stdlib.h>

#include "checkpoint/formats/formats.h"
#include "common/memory.h"

int32_t ls_read_group(const ls_fields *settings, const char *key, int32_t fallback)
{
    key = ls_field(settings, "group_size") ? "group_size" : key;
    int32_t group = ls_field_whole(settings, key, fallback, -1, LS_GROUP_MAX);
    return LS_MAX(group, 0);
}

void ls_read_block(const ls_fields *settings, const char *key, ls_quantization *out)
{
    const json_t *block = ls_field(settings, key);
    double outputs = json_number_value(json_array_get(block, 0));
    double inputs = json_number_value(json_array_get(block, 1));
    if (json_array_size(block) == 2 && LS_MIN(outputs, inputs) >= 1 &&
        LS_MAX(outputs, inputs) <= LS_GROUP_MAX) {
        out->group_outputs = (int32_t)outputs;
        out->group = (int32_t)inputs;
    } else if (block) {
        ls_fields_reject(settings, key, "a list of two sizes");
    }
}

int64_t ls_axis_size(const ls_tensor *tensor, int axis)
{
    return tensor && axis < tensor->dimensions ? tensor->shape[axis] : 1;
}

int32_t ls_fitting_group(int32_t total, int64_t count, int32_t announced)
{
    announced = announced > 0 ? announced : total;
    if (LS_CEIL_DIV(total, announced) == count)
        return announced;
    for (int32_t group = 1; group < 2 * total; group *= 2) {
        if (LS_CEIL_DIV(total, group) == count)
            return group;
    }
    return count > 0 && total % count == 0 ? (int32_t)(total / count) : announced;
}

int ls_fitting_bits(int32_t total, int64_t words, int announced, unsigned widths)
{
    for (int bits = 1; bits <= 8 && ls_stream_words(total, announced) != words; bits++) {
        if (widths >> bits & 1 && ls_stream_words(total, bits) == words)
            return bits;
    }
    return announced;
}

int64_t ls_stream_words(int64_t count, int bits)
{
    return LS_CEIL_DIV(count * bits, 32);
}

int ls_stream_code(const void *stream, int bits, int64_t index)
{
    const uint8_t *at = (const uint8_t *)stream + index * bits / 8;
    int shift = (int)(index * bits % 8);
    return (at[0] | (shift + bits > 8 ? at[1] << 8 : 0)) >> shift & ((1 << bits) - 1);
}

/* Eight codes are spread over eight bytes by halving three times. */
void ls_stream_unpack(const uint8_t *stream, int bits, int32_t count, uint8_t *codes)
{
    const uint64_t fours = ((uint64_t)1 << 4 * bits) - 1;
    const uint64_t twos = (((uint64_t)1 << 2 * bits) - 1) * 0x0000000100000001u;
    const uint64_t ones = (((uint64_t)1 << bits) - 1) * 0x0001000100010001u;
    for (int32_t i = 0; i < count; i += 8, stream += bits) {
        uint64_t eight;
        memcpy(&eight, stream, sizeof eight);
        eight = (eight & fours) | (eight >> 4 * bits & fours) << 32;
        eight = (eight & twos) | (eight >> 2 * bits & twos) << 16;
        eight = (eight & ones) | (eight >> bits & ones) << 8;
        memcpy(codes + i, &eight, sizeof eight);
    }
}

void ls_decoding_unpack(const ls_decoding *row, uint8_t flip)
{
    const int32_t *order = row->module->order;
    const ls_run run = row->module->matrix.runs[0];
    uint8_t *codes = row->codes, *unsorted = order ? (uint8_t *)row->scratch : codes;
    if (run.bits == 8)
        memcpy(unsorted, row->bulk, run.inputs);
    else
        ls_stream_unpack(row->bulk, run.bits, run.inputs, unsorted);
    for (int32_t i = 0; order && i < run.inputs; i++)
        codes[i] = unsorted[order[i]];
    for (int32_t i = 0; flip && i < run.inputs; i++)
        codes[i] ^= flip;
}

float ls_decoding_side(const ls_decoding *row, int side, int64_t index)
{
    return ls_dtype_read(row->sides[side], ls_tensor_dtype(row->module->sides[side]), index);
}

int32_t ls_module_groups(const ls_module *module)
{
    return LS_CEIL_DIV(module->matrix.inputs, module->matrix.runs[0].group);
}

/* NULL if they are sorted already, or on failure. */
static int32_t *sort_by_group(const ls_survey *survey, const int32_t *groups,
                              const ls_module *module)
{
    const int32_t count = module->matrix.inputs, size = module->matrix.runs[0].group;
    const int32_t group_count = ls_module_groups(module);
    int32_t *order = LS_NEW(int32_t, count), *filled = LS_NEW(int32_t, group_count);
    bool moved = false;
    for (int32_t input = 0; input < count; input++) {
        int32_t group = groups[input];
        if (group < 0 || group >= group_count ||
            filled[group] == LS_MIN(size, count - group * size)) {
            ls_survey_fail(survey,
                           "has a g_idx that does not put %d inputs in each of %d groups (input %d "
                           "is in group %d); download the model again, or quantize it anew",
                           size, group_count, input, group);
            moved = false;
            break;
        }
        int32_t stored = group * size + filled[group]++;
        order[stored] = input;
        moved |= stored != input;
    }
    free(filled);
    if (moved)
        return order;
    free(order);
    return NULL;
}

void ls_describe_order(const ls_survey *survey, const char *suffix, ls_module *out)
{
    const int32_t inputs = out->matrix.inputs;
    const ls_weight_source *source = survey->source;
    if (!source->tensors && source->quantization.reordered && ls_module_groups(out) > 1)
        out->order = ls_made_up_order(inputs);
    if (!ls_survey_find(survey, suffix))
        return;
    int32_t *groups =
        ls_survey_read(survey, ls_survey_claim(survey, suffix, "I32", LS_SHAPE(inputs)));
    if (groups && groups[0] != -1) /* compressed-tensors leaves -1 where there is no order. */
        out->order = sort_by_group(survey, groups, out);
    free(groups);
}

int32_t *ls_made_up_order(int32_t count)
{
    const int32_t stride = (int32_t)(2654435761u % count); /* A prime, so all are visited. */
    int32_t *order = LS_NEW(int32_t, count);
    for (int32_t i = 1; i < count; i++)
        order[i] = order[i - 1] + stride - (order[i - 1] + stride >= count ? count : 0);
    return order;
}

void ls_describe_grid(const ls_survey *survey, const char *suffix, ls_coding coding, int bits,
                      ls_module *out)
{
    const ls_quantization *announced = &survey->source->quantization;
    const int32_t outputs = out->matrix.outputs, inputs = out->matrix.inputs;
    const ls_tensor *found = ls_survey_find(survey, suffix);
    int32_t group = announced->group;
    out->group_outputs = LS_MAX(announced->group_outputs, 1);
    if (found) {
        group = ls_fitting_group(inputs, ls_axis_size(found, 1), group);
        out->group_outputs = ls_fitting_group(outputs, ls_axis_size(found, 0), out->group_outputs);
    }
    ls_module_set_run(out, coding, LS_SCALING_PLAIN, bits, group);
    ls_shape shape = LS_SHAPE(LS_CEIL_DIV(outputs, out->group_outputs), ls_module_groups(out));
    if (found && found->dimensions < 2 && ls_tensor_elements(found) == shape.sizes[0])
        shape = LS_ANY_SHAPE;
    out->sides[0] = ls_survey_claim(survey, suffix, LS_FLOATS, shape);
    out->matrix.dtype = out->sides[0] ? ls_tensor_dtype(out->sides[0]) : survey->source->announced;
}

int64_t ls_grid_start(const ls_decoding *row)
{
    return (int64_t)(row->output / row->module->group_outputs) * ls_module_groups(row->module);
}

void ls_grid_decode(const ls_decoding *row)
{
    const int64_t start = ls_grid_start(row);
    for (int32_t group = 0, count = ls_module_groups(row->module); group < count; group++)
        row->factors[group] = (ls_factors){.scale = ls_decoding_side(row, 0, start + group)};
}

void ls_claim_if_zero(const ls_survey *survey, const char *suffix)
{
    const ls_tensor *tensor = ls_survey_find(survey, suffix);
    char *bytes = ls_survey_read(survey, tensor);
    /* Each byte equals the next, and a NUL follows the last. */
    if (bytes && memcmp(bytes, bytes + 1, tensor->size) == 0)
        ls_survey_claim(survey, suffix, NULL, LS_ANY_SHAPE);
    free(bytes);
}

void ls_claim_activation_scales(const ls_survey *survey)
{
    static const char *const suffixes[] = {"input_scale", "input_zero_point", "input_scale_ub",
                                           "act_scale", "activation_scale"};
    for (size_t i = 0; i < LS_COUNT(suffixes); i++) {
        if (ls_survey_find(survey, suffixes[i]))
            ls_survey_claim(survey, suffixes[i], NULL, LS_ANY_SHAPE);
    }
}
