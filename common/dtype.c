#include "common/dtype.h"

#include <math.h>

const char *ls_dtype_name(ls_dtype dtype)
{
    static const char *const names[] = {"float32", "float16", "bfloat16"};
    return names[dtype];
}

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

uint16_t ls_bf16_from_float(float value)
{
    uint32_t bits = bits_of(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float ls_f16_to_float(uint16_t value)
{
    uint32_t sign = (uint32_t)(value & 0x8000) << 16, magnitude = value & 0x7FFF;
    if (magnitude >= 0x7C00)
        return float_of(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x400)
        return float_of(sign | bits_of((float)magnitude * 0x1p-24f));
    return float_of(sign | ((magnitude << 13) + (112u << 23)));
}

uint16_t ls_f16_from_float(float value)
{
    uint16_t sign = bits_of(value) >> 16 & 0x8000;
    float magnitude = fabsf(value);
    if (isnan(value))
        return sign | 0x7E00;
    if (magnitude >= 65520.0f)
        return sign | 0x7C00;
    if (magnitude < 0x1p-14f) /* Beside 0.5, a float's last bit is worth 2^-24: the sum rounds. */
        return sign | (bits_of(magnitude + 0.5f) - bits_of(0.5f));
    uint32_t bits = bits_of(magnitude) - (112u << 23);
    return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

static float load(const char *at, ls_dtype dtype)
{
    if (dtype == LS_F32) {
        float value;
        memcpy(&value, at, sizeof value);
        return value;
    }
    uint16_t half;
    memcpy(&half, at, sizeof half);
    return dtype == LS_BF16 ? ls_bf16_to_float(half) : ls_f16_to_float(half);
}

static void store(char *at, ls_dtype dtype, float value)
{
    if (dtype == LS_F32) {
        memcpy(at, &value, sizeof value);
        return;
    }
    uint16_t half = dtype == LS_BF16 ? ls_bf16_from_float(value) : ls_f16_from_float(value);
    memcpy(at, &half, sizeof half);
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
