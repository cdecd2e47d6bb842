/* EXL2. Inputs are stored by importance (q_invperm), in groups whose widths descend. q_weight has
 * their streams in each column; q_groups gives each group's width and first row. q_scale has a
 * stream of 4-bit roots over the outputs, and q_scale_max a factor, for each group. */
#include <stdlib.h>

#include "checkpoint/formats/formats.h"
#include "common/memory.h"

#define WIDTHS (1u << 2 | 1u << 3 | 1u << 4 | 1u << 5 | 1u << 6 | 1u << 8)
#define USUAL_GROUP 64
#define AGAIN "; download the model again"

enum {
    ROOTS,
    FACTORS
};

static void read_settings(const ls_fields *settings, ls_quantization *out)
{
    out->mean_bits = (float)ls_field_number(settings, "bits", 4, 1, 16);
    out->head_bits = ls_field_whole(settings, "head_bits", 6, 2, 16);
    if (out->head_bits == 16)
        out->head_bits = 0;
    else if (!(WIDTHS >> out->head_bits & 1))
        ls_fields_reject(settings, "head_bits", "2, 3, 4, 5, 6, 8 or 16");
}

static bool holds(const ls_survey *survey)
{
    return ls_survey_find(survey, "q_weight");
}

/* The two widths around the mean, which counts the scales too. */
static void make_up_runs(const ls_survey *survey, ls_matrix *matrix)
{
    const ls_quantization *announced = &survey->source->quantization;
    float mean = survey->segment->role == LS_ROLE_HEAD ? (float)announced->head_bits
                                                       : announced->mean_bits - 4.0f / USUAL_GROUP;
    mean = LS_MIN(LS_MAX(mean, 2), 8);
    int low = LS_MIN((int)mean, 6), high = low == 6 ? 8 : low + 1;
    int32_t wide = (int32_t)((mean - (float)low) / (float)(high - low) * (float)matrix->inputs);
    wide -= wide % USUAL_GROUP;
    const ls_run runs[] = {{.inputs = wide, .bits = high, .group = USUAL_GROUP},
                           {.inputs = matrix->inputs - wide, .bits = low, .group = USUAL_GROUP}};
    for (size_t i = 0; i < LS_COUNT(runs); i++) {
        if (runs[i].inputs > 0)
            matrix->runs[matrix->run_count++] = runs[i];
    }
}

/* False if the group cannot follow those before it. */
static bool add_group(ls_matrix *matrix, int bits, int32_t inputs, bool last)
{
    ls_run *run = &matrix->runs[LS_MAX(matrix->run_count - 1, 0)];
    if (run->bits == bits && (inputs == run->group || (last && inputs < run->group))) {
        run->inputs += inputs;
        return true;
    }
    if (matrix->run_count == LS_RUNS_MAX - 1 || run->inputs % LS_UNIT_INPUTS != 0)
        return false;
    matrix->runs[matrix->run_count++] = (ls_run){.inputs = inputs, .bits = bits, .group = inputs};
    return true;
}

/* Returns how many rows q_weight must have, or -1. */
static int64_t read_runs(const uint16_t *table, int64_t count, ls_matrix *matrix)
{
    int64_t row = 0, left = matrix->inputs;
    for (int64_t group = 0; group < count; group++, table += 2) {
        const int bits = table[0];
        const bool last = group == count - 1;
        if (bits > 8 || !(WIDTHS >> bits & 1) || table[1] != row)
            return -1;
        int64_t size = last ? left * bits : (table[3] - row) * 32, inputs = size / bits;
        if (inputs <= 0 || inputs > left || size % bits != 0 ||
            !add_group(matrix, bits, (int32_t)inputs, last))
            return -1;
        row += ls_stream_words(inputs, bits);
        left -= inputs;
    }
    return left == 0 ? row : -1;
}

static void read_order(const ls_survey *survey, ls_module *out)
{
    const int32_t count = out->matrix.inputs;
    int32_t *places =
        ls_survey_read(survey, ls_survey_claim(survey, "q_invperm", "I32", LS_SHAPE(count)));
    if (!places)
        return;
    int32_t *order = LS_NEW(int32_t, count);
    memset(order, -1, count * sizeof *order);
    bool moved = false;
    for (int32_t input = 0; input < count; input++) {
        int32_t place = places[input];
        if (place < 0 || place >= count || order[place] >= 0) {
            ls_survey_fail(survey, "has a q_invperm that is no permutation" AGAIN);
            break;
        }
        order[place] = input;
        moved |= place != input;
    }
    free(places);
    if (moved)
        out->order = order;
    else
        free(order);
}

static void describe(const ls_survey *survey, ls_module *out)
{
    ls_matrix *matrix = &out->matrix;
    matrix->coding = LS_CODING_INTEGER;
    matrix->scaling = LS_SCALING_SQUARED;
    matrix->dtype = LS_F16;
    if (!survey->source->tensors) {
        make_up_runs(survey, matrix);
        out->order = ls_made_up_order(matrix->inputs);
        return;
    }
    const int64_t padded = LS_ROUND_UP(matrix->outputs, 32);
    const int64_t groups = ls_axis_size(ls_survey_find(survey, "q_scale_max"), 0);
    out->sides[FACTORS] = ls_survey_claim(survey, "q_scale_max", LS_FLOATS, LS_SHAPE(groups));
    out->sides[ROOTS] = ls_survey_claim(survey, "q_scale", "I32", LS_SHAPE(groups, padded / 8));
    uint16_t *table = ls_survey_read(
        survey, ls_survey_claim(survey, "q_groups", "I16 U16", LS_SHAPE(2 * groups)));
    int64_t rows = table ? read_runs(table, groups, matrix) : -1;
    free(table);
    if (rows < 0)
        ls_survey_fail(survey,
                       "has q_groups that do not cut %d inputs into at most %d runs of 2, 3, 4, 5, "
                       "6 or 8 bits" AGAIN,
                       matrix->inputs, LS_RUNS_MAX - 1);
    out->bulk = (ls_bulk){ls_survey_claim(survey, "q_weight", "I32", LS_SHAPE(rows, padded)),
                          4 * rows, 1, 4};
    read_order(survey, out);
    if (ls_survey_find(survey, "q_perm")) /* The inverse of q_invperm. */
        ls_survey_claim(survey, "q_perm", NULL, LS_SHAPE(matrix->inputs));
}

/* ExLlamaV2 divides in float16, and its quantizer chose the codes for that result. It is subnormal
 * as a rule, and so up to some percent from the true quotient. */
static float read_factor(const ls_decoding *row, int64_t group)
{
    return ls_f16_to_float(ls_f16_from_float(ls_decoding_side(row, FACTORS, group) / 256));
}

static void decode(const ls_decoding *row)
{
    const ls_matrix *matrix = &row->module->matrix;
    const uint8_t *stream = row->bulk;
    uint8_t *codes = row->codes;
    for (const ls_run *run = matrix->runs; run < matrix->runs + matrix->run_count; run++) {
        ls_stream_unpack(stream, run->bits, run->inputs, codes);
        stream += run->inputs / 8 * run->bits;
        codes += run->inputs;
    }
    const int64_t padded = LS_ROUND_UP(matrix->outputs, 32);
    for (int64_t group = 0; group < row->module->sides[FACTORS]->shape[0]; group++)
        row->factors[group] = (ls_factors){
            .scale = read_factor(row, group),
            .step = (int16_t)ls_stream_code(row->sides[ROOTS], 4, group * padded + row->output)};
}

const ls_format ls_format_exl2 = {
    .name = "exl2",
    .marker = "q_weight",
    .read = read_settings,
    .holds = holds,
    .describe = describe,
    .decode = decode,
};
