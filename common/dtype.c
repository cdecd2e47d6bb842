#include "common/dtype.h"

#include <math.h>

const char *ls_dtype_name(ls_dtype dtype)
{
    static const char *const names[] = {"float32", "float16", "bfloat16", "float8_e4m3fn",
                                        "float8_e5m2"};
    return names[dtype];
}

uint16_t ls_bf16_from_float(float value)
{
    uint32_t bits = ls_bits_of_float(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

uint16_t ls_f16_from_float(float value)
{
    uint16_t sign = ls_bits_of_float(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return sign | 0x7E00;
    if (magnitude >= 65520.0f)
        return sign | 0x7C00;
    if (magnitude < 0x1p-14f) /* Beside 0.5, a float's last bit is worth 2^-24: the sum rounds. */
        return sign | (ls_bits_of_float(magnitude + 0.5f) - ls_bits_of_float(0.5f));
    uint32_t bits = ls_bits_of_float(magnitude) - (112u << 23);
    return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

/* To a byte with this many mantissa bits, this exponent bias and this greatest value. */
static uint8_t byte_from_float(float value, int mantissa, int bias, float greatest)
{
    uint8_t sign = ls_bits_of_float(value) >> 24 & 0x80;
    if (isnan(value))
        return sign | 0x7F;
    float magnitude = fminf(fabsf(value), greatest);
    int dropped = 23 - mantissa;
    if (magnitude < ls_float_of_bits((uint32_t)(128 - bias) << 23)) {
        float anchor = ls_float_of_bits((uint32_t)(128 - bias + dropped) << 23);
        return sign | (ls_bits_of_float(magnitude + anchor) - ls_bits_of_float(anchor));
    }
    uint32_t bits = ls_bits_of_float(magnitude) - ((uint32_t)(127 - bias) << 23);
    return sign | (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

uint8_t ls_e4m3_from_float(float value)
{
    return byte_from_float(value, 3, 7, 448);
}

uint8_t ls_e5m2_from_float(float value)
{
    return byte_from_float(value, 2, 15, 57344);
}

static float load(const char *at, ls_dtype dtype)
{
    if (dtype == LS_F32) {
        float value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    if (dtype >= LS_E4M3)
        return ls_dtype_read(at, dtype, 0);
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return ls_dtype_read(&half, dtype, 0);
}

static void store(char *at, ls_dtype dtype, float value)
{
    if (dtype == LS_F32) {
        memcpy(at, &value, sizeof value);
    } else if (dtype >= LS_E4M3) {
        *(uint8_t *)at = dtype == LS_E4M3 ? ls_e4m3_from_float(value) : ls_e5m2_from_float(value);
    } else {
        uint16_t half = dtype == LS_BF16 ? ls_bf16_from_float(value) : ls_f16_from_float(value);
        memcpy(at, &half, sizeof half);
    }
}

void ls_dtype_convert(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                      size_t count)
{
    size_t to_size = ls_dtype_size(to_dtype), from_size = ls_dtype_size(from_dtype);
    if (to_dtype == from_dtype && count > 0) {
        memcpy(to, from, count * to_size);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store((char *)to + i * to_size, to_dtype,
              load((const char *)from + i * from_size, from_dtype));
}
