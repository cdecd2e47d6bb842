/* Plain projections, rounded to the nearest code as they are loaded. Scales are found over whole
 * outputs and groups, before any cut, so the result is the same on every rank count. */
#include <math.h>

#include "checkpoint/formats/formats.h"
#include "checkpoint/formats/table.h"

#define E4M3_MAX 448
#define RANGE_MIN 1e-5f /* Keeps a group of zeros from having a scale of zero. */

static bool holds(const ls_survey *survey)
{
    return survey->segment->role == LS_ROLE_PROJECTION && ls_survey_find(survey, "weight");
}

/* The variant is the stored type. */
static void describe(const ls_survey *survey, ls_module *out)
{
    ls_describe_plain(survey, out);
    out->variant = out->matrix.dtype;
    out->matrix.dtype = LS_F32;
    if (out->format == &ls_format_round_4bit) {
        ls_module_set_run(out, LS_CODING_INTEGER, LS_SCALING_ZERO, 4, LS_ROUNDED_GROUP);
        out->matrix.dtype = LS_F16;
    } else {
        ls_module_set_run(out,
                          out->format == &ls_format_round_fp8 ? LS_CODING_E4M3 : LS_CODING_INTEGER,
                          LS_SCALING_PLAIN, 8, 0);
    }
}

static const float *widen(const ls_decoding *row)
{
    const int32_t count = row->module->matrix.inputs;
    const uint16_t *halves = (const uint16_t *)row->bulk;
    if (row->module->variant == LS_F32)
        return (const float *)row->bulk;
    bool brain = row->module->variant == LS_BF16;
    for (int32_t i = 0; i < count; i++)
        row->scratch[i] = brain ? ls_bf16_to_float(halves[i]) : ls_f16_to_float(halves[i]);
    return row->scratch;
}

typedef struct bounds {
    float least, most;
} bounds;

/* They include zero. */
static bounds bounds_of(const float *values, int32_t count)
{
    bounds it = {0, 0};
    for (int32_t i = 0; i < count; i++) {
        it.least = LS_MIN(values[i], it.least);
        it.most = LS_MAX(values[i], it.most);
    }
    return it;
}

static float magnitude_of(const float *values, int32_t count)
{
    bounds it = bounds_of(values, count);
    return LS_MAX(LS_MAX(it.most, -it.least), RANGE_MIN);
}

/* The nearest whole number, the even one in a tie, plus zero; within [0, top] even for NaN. */
static int to_code(float value, int zero, int top)
{
    const float anchor = 0x1.8p23f; /* Beside it, a float's last bit is worth 1. */
    float bounded = LS_MIN(LS_MAX(value, -512), 512);
    int code = (int)(ls_bits_of_float(bounded + anchor) & 0x7FFFFF) - 0x400000 + zero;
    return LS_MIN(LS_MAX(code, 0), top);
}

static void decode_4bit(const ls_decoding *row)
{
    const int32_t inputs = row->module->matrix.inputs;
    const float *values = widen(row);
    uint8_t *codes = row->codes;
    for (int32_t first = 0; first < inputs; first += LS_ROUNDED_GROUP) {
        const int32_t end = LS_MIN(first + LS_ROUNDED_GROUP, inputs);
        const bounds it = bounds_of(values + first, end - first);
        const float scale =
            ls_f16_to_float(ls_f16_from_float(LS_MAX(it.most - it.least, RANGE_MIN) / 15));
        const int zero = to_code(-it.least / scale, 0, 15);
        for (int32_t i = first; i < end; i++)
            codes[i] = (uint8_t)to_code(values[i] / scale, zero, 15);
        row->factors[first / LS_ROUNDED_GROUP] =
            (ls_factors){.scale = scale, .zero = (int16_t)zero};
    }
}

static void decode_8bit(const ls_decoding *row)
{
    const int32_t inputs = row->module->matrix.inputs;
    const float *values = widen(row);
    const float scale = magnitude_of(values, inputs) / 127;
    uint8_t *codes = row->codes;
    for (int32_t i = 0; i < inputs; i++)
        codes[i] = (uint8_t)to_code(values[i] / scale, 128, 255);
    row->factors[0] = (ls_factors){.scale = scale};
}

static void decode_fp8(const ls_decoding *row)
{
    const int32_t inputs = row->module->matrix.inputs;
    const float *values = widen(row);
    const float scale = magnitude_of(values, inputs) / E4M3_MAX;
    for (int32_t i = 0; i < inputs; i++)
        row->codes[i] = ls_e4m3_from_float(values[i] / scale);
    row->factors[0] = (ls_factors){.scale = scale};
}

const ls_format ls_format_round_4bit = {
    .name = "rounded to int4", .holds = holds, .describe = describe, .decode = decode_4bit};
const ls_format ls_format_round_8bit = {
    .name = "rounded to int8", .holds = holds, .describe = describe, .decode = decode_8bit};
const ls_format ls_format_round_fp8 = {
    .name = "rounded to fp8", .holds = holds, .describe = describe, .decode = decode_fp8};
