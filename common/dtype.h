/* common/dtype.h: floating-point widths, and conversions that round to nearest even. */
#pragma once
#include <string.h>

#include "common/base.h"

#ifdef __CUDACC__
extern "C++" {
#include <cuda_fp16.h>
}
#endif

typedef enum ls_dtype {
    LS_F32,
    LS_F16,
    LS_BF16,
    LS_E4M3, /* Has no infinity. Conversions to both 8-bit types saturate. */
    LS_E5M2,
} ls_dtype;

LS_PORTABLE size_t ls_dtype_size(ls_dtype dtype)
{
    return dtype == LS_F32 ? 4 : dtype >= LS_E4M3 ? 1 : 2;
}

/* As torch spells it: "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2". */
const char *ls_dtype_name(ls_dtype dtype);

LS_PORTABLE float ls_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

LS_PORTABLE uint32_t ls_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

LS_PORTABLE float ls_bf16_to_float(uint16_t value)
{
    return ls_float_of_bits((uint32_t)value << 16);
}

LS_PORTABLE float ls_f16_to_float(uint16_t value)
{
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(value));
#else
    uint32_t sign = (uint32_t)(value & 0x8000) << 16, magnitude = value & 0x7FFF;
    if (magnitude >= 0x7C00)
        return ls_float_of_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude < 0x400)
        return ls_float_of_bits(sign | ls_bits_of_float((float)magnitude * 0x1p-24f));
    return ls_float_of_bits(sign | ((magnitude << 13) + (112u << 23)));
#endif
}

LS_PORTABLE float ls_e4m3_to_float(uint8_t value)
{
    uint16_t half = (value & 0x7F) == 0x7F ? 0x7E00 : (value & 0x80) << 8 | (value & 0x7F) << 7;
    return ls_f16_to_float(half) * 256;
}

LS_PORTABLE float ls_e5m2_to_float(uint8_t value)
{
    return ls_f16_to_float(value << 8);
}

uint16_t ls_bf16_from_float(float value);
uint16_t ls_f16_from_float(float value);
uint8_t ls_e4m3_from_float(float value);
uint8_t ls_e5m2_from_float(float value);

/* From an aligned array. */
LS_PORTABLE float ls_dtype_read(const void *values, ls_dtype dtype, size_t index)
{
    if (dtype == LS_F32)
        return ((const float *)values)[index];
    if (dtype >= LS_E4M3) {
        uint8_t byte = ((const uint8_t *)values)[index];
        return dtype == LS_E4M3 ? ls_e4m3_to_float(byte) : ls_e5m2_to_float(byte);
    }
    uint16_t half = ((const uint16_t *)values)[index];
    return dtype == LS_BF16 ? ls_bf16_to_float(half) : ls_f16_to_float(half);
}

/* Neither array need be aligned; they must not overlap. */
void ls_dtype_convert(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                      size_t count);
