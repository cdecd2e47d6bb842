#include "checkpoint/gguf/types.h"

#include <assert.h>

#include "checkpoint/formats/formats.h"

#define SMALL 32  /* Values in a block of the older types, */
#define LARGE 256 /* and in one of the types that nest their scales. */

/* Every packed field of a block is a row of stripes. A stripe of `width` bytes holds `width` values
 * in its bytes' lowest `bits`, the next `width` values in the bits above, and so on. */
typedef struct field {
    int bits, width;
    int shift; /* Of these bits within a whole value. */
} field;

/* Inlined for each field, so that the loops become vector instructions. */
static inline __attribute__((always_inline)) void add_field(const uint8_t *restrict bytes, field it,
                                                            int count, uint8_t *restrict values)
{
    for (const uint8_t *end = values + count; values < end; bytes += it.width) {
        for (int low = 0; low < 8; low += it.bits, values += it.width) {
            for (int i = 0; i < it.width; i++)
                values[i] |= (bytes[i] >> low & ((1 << it.bits) - 1)) << it.shift;
        }
    }
}

static float half_at(const uint8_t *bytes)
{
    return ls_f16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

static void decode_q4_0(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    *factors = (ls_factors){.scale = half_at(block)};
    add_field(block + 2, (field){4, 16, 0}, SMALL, codes);
}

static void decode_q4_1(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    *factors = (ls_factors){.scale = half_at(block), .offset = half_at(block + 2)};
    add_field(block + 4, (field){4, 16, 0}, SMALL, codes);
}

static void decode_q5_0(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    *factors = (ls_factors){.scale = half_at(block)};
    add_field(block + 2, (field){1, 1, 4}, SMALL, codes);
    add_field(block + 6, (field){4, 16, 0}, SMALL, codes);
}

static void decode_q5_1(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    *factors = (ls_factors){.scale = half_at(block), .offset = half_at(block + 2)};
    add_field(block + 4, (field){1, 1, 4}, SMALL, codes);
    add_field(block + 8, (field){4, 16, 0}, SMALL, codes);
}

static void decode_q8_0(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    *factors = (ls_factors){.scale = half_at(block)};
    for (int i = 0; i < SMALL; i++)
        codes[i] = block[2 + i] ^ 0x80;
}

static void decode_q2_k(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    float scale = half_at(block + 80), offset = half_at(block + 82);
    for (int i = 0; i < 16; i++)
        factors[i] = (ls_factors){scale, offset, block[i] & 15, block[i] >> 4};
    add_field(block + 16, (field){2, 32, 0}, LARGE, codes);
}

/* For steps of six bits, which are stored plus 32. */
static void set_steps(float scale, const uint8_t *steps, int count, ls_factors *factors)
{
    for (int i = 0; i < count; i++)
        factors[i] = (ls_factors){.scale = scale, .step = (int16_t)(steps[i] - 32)};
}

static void decode_q3_k(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    uint8_t steps[16] = {0};
    add_field(block, (field){1, 32, 2}, LARGE, codes);
    add_field(block + 32, (field){2, 32, 0}, LARGE, codes);
    add_field(block + 96, (field){4, 8, 0}, 16, steps);
    add_field(block + 104, (field){2, 4, 4}, 16, steps);
    set_steps(half_at(block + 108), steps, 16, factors);
}

/* The first four steps and minima take six bits of a byte each. The other four have a nibble each
 * in the last bytes, and their top bits in what the first four leave. */
static void set_steps_and_minima(const uint8_t *block, ls_factors *factors)
{
    float scale = half_at(block), offset = half_at(block + 2);
    for (int i = 0; i < 4; i++) {
        uint8_t step = block[4 + i], least = block[8 + i], both = block[12 + i];
        factors[i] = (ls_factors){scale, offset, step & 63, least & 63};
        factors[4 + i] = (ls_factors){scale, offset, (int16_t)((both & 15) | step >> 6 << 4),
                                      (int16_t)(both >> 4 | least >> 6 << 4)};
    }
}

static void decode_q4_k(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    set_steps_and_minima(block, factors);
    add_field(block + 16, (field){4, 32, 0}, LARGE, codes);
}

static void decode_q5_k(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    set_steps_and_minima(block, factors);
    add_field(block + 16, (field){1, 32, 4}, LARGE, codes);
    add_field(block + 48, (field){4, 32, 0}, LARGE, codes);
}

static void decode_q6_k(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    add_field(block, (field){4, 64, 0}, LARGE, codes);
    add_field(block + 128, (field){2, 32, 4}, LARGE, codes);
    float scale = half_at(block + 208);
    for (int i = 0; i < 16; i++)
        factors[i] = (ls_factors){.scale = scale, .step = (int16_t)((block[192 + i] ^ 0x80) - 128)};
}

static void decode_iq4_xs(const uint8_t *block, uint8_t *codes, ls_factors *factors)
{
    uint8_t steps[8] = {0};
    add_field(block + 2, (field){2, 1, 4}, 8, steps);
    add_field(block + 4, (field){4, 1, 0}, 8, steps);
    add_field(block + 8, (field){4, 16, 0}, LARGE, codes);
    set_steps(half_at(block), steps, 8, factors);
}

static const float iq4_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};

static const ls_gguf_type types[LS_GGUF_TYPE_IDS] = {
    [0] = {.name = "F32", .block_values = 1, .block_bytes = 4},
    [1] = {.name = "F16", .block_values = 1, .block_bytes = 2},
    [30] = {.name = "BF16", .block_values = 1, .block_bytes = 2},
    [2] = {"Q4_0", SMALL, 18, LS_CODING_INTEGER, LS_SCALING_PLAIN, 4, 32, decode_q4_0},
    [3] = {"Q4_1", SMALL, 20, LS_CODING_INTEGER, LS_SCALING_OFFSET, 4, 32, decode_q4_1},
    [6] = {"Q5_0", SMALL, 22, LS_CODING_INTEGER, LS_SCALING_PLAIN, 5, 32, decode_q5_0},
    [7] = {"Q5_1", SMALL, 24, LS_CODING_INTEGER, LS_SCALING_OFFSET, 5, 32, decode_q5_1},
    [8] = {"Q8_0", SMALL, 34, LS_CODING_INTEGER, LS_SCALING_PLAIN, 8, 32, decode_q8_0},
    [10] = {"Q2_K", LARGE, 84, LS_CODING_INTEGER, LS_SCALING_NESTED_NIBBLES, 2, 16, decode_q2_k},
    [11] = {"Q3_K", LARGE, 110, LS_CODING_INTEGER, LS_SCALING_NESTED, 3, 16, decode_q3_k},
    [12] = {"Q4_K", LARGE, 144, LS_CODING_INTEGER, LS_SCALING_NESTED_OFFSET, 4, 32, decode_q4_k},
    [13] = {"Q5_K", LARGE, 176, LS_CODING_INTEGER, LS_SCALING_NESTED_OFFSET, 5, 32, decode_q5_k},
    [14] = {"Q6_K", LARGE, 210, LS_CODING_INTEGER, LS_SCALING_NESTED, 6, 16, decode_q6_k},
    [20] = {"IQ4_NL", SMALL, 18, LS_CODING_TABLE, LS_SCALING_PLAIN, 4, 32, decode_q4_0},
    [23] = {"IQ4_XS", LARGE, 136, LS_CODING_TABLE, LS_SCALING_NESTED, 4, 32, decode_iq4_xs},

    [9].name = "Q8_1",
    [15].name = "Q8_K",
    [16].name = "IQ2_XXS",
    [17].name = "IQ2_XS",
    [18].name = "IQ3_XXS",
    [19].name = "IQ1_S",
    [21].name = "IQ3_S",
    [22].name = "IQ2_S",
    [24].name = "I8",
    [25].name = "I16",
    [26].name = "I32",
    [27].name = "I64",
    [28].name = "F64",
    [29].name = "IQ1_M",
    [34].name = "TQ1_0",
    [35].name = "TQ2_0",
    [39].name = "MXFP4",
    [40].name = "NVFP4",
    [41].name = "Q1_0",
    [42].name = "Q2_0",
};

const ls_gguf_type *ls_gguf_type_of(uint32_t id)
{
    return id < LS_COUNT(types) && types[id].name ? &types[id] : NULL;
}

int32_t ls_gguf_type_id(const char *name)
{
    for (int32_t id = 0;; id++) {
        assert(id < (int32_t)LS_COUNT(types));
        if (types[id].name && strcmp(types[id].name, name) == 0)
            return id;
    }
}

char *ls_gguf_type_list(void)
{
    ls_buffer list = {0};
    for (size_t id = 0; id < LS_COUNT(types); id++) {
        if (types[id].block_values > 0)
            ls_buffer_append_format(&list, "%s%s", list.size > 0 ? ", " : "", types[id].name);
    }
    return list.data;
}

static bool holds(const ls_survey *survey)
{
    const ls_tensor *tensor = ls_survey_find(survey, "weight");
    return tensor && !ls_tensor_is(tensor, LS_FLOATS);
}

/* Quantizers give the head one of the two widest types, or else that of the other matrices. */
static int32_t announced_type(const ls_survey *survey)
{
    const ls_quantization *announced = &survey->source->quantization;
    if (survey->segment->role == LS_ROLE_PROJECTION || announced->head_bits < 6)
        return announced->variant;
    return ls_gguf_type_id(announced->head_bits == 6 ? "Q6_K" : "Q8_0");
}

static void describe(const ls_survey *survey, ls_module *out)
{
    ls_matrix *matrix = &out->matrix;
    const ls_tensor *tensor =
        ls_survey_claim(survey, "weight", NULL, LS_SHAPE(matrix->outputs, matrix->inputs));
    out->variant = tensor ? ls_gguf_type_id(tensor->type) : announced_type(survey);
    const ls_gguf_type *type = &types[out->variant];
    if (!type->decode) {
        ls_describe_plain(survey, out);
        out->format = NULL;
        return;
    }
    matrix->dtype = LS_F16;
    if (type->coding == LS_CODING_TABLE)
        memcpy(matrix->table, iq4_values, sizeof iq4_values);
    ls_module_set_run(out, type->coding, type->scaling, type->bits, type->group);
    out->bulk = (ls_bulk){.tensor = tensor,
                          .row_bytes = tensor ? tensor->size / matrix->outputs : 0,
                          .row_outputs = 1};
}

static void decode(const ls_decoding *row)
{
    const ls_gguf_type *type = &types[row->module->variant];
    const int32_t inputs = row->module->matrix.inputs;
    const uint8_t *block = row->bulk;
    memset(row->codes, 0, inputs);
    for (int32_t at = 0; at < inputs; at += type->block_values, block += type->block_bytes)
        type->decode(block, row->codes + at, row->factors + at / type->group);
}

const ls_format ls_format_gguf = {
    .name = "gguf", .holds = holds, .describe = describe, .decode = decode};
