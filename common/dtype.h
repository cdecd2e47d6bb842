/* common/dtype.h: floating-point widths, and conversions that round to nearest even. */
#pragma once
#include <string.h>

#include "common/base.h"

typedef enum ls_dtype {
    LS_F32,
    LS_F16,
    LS_BF16,
} ls_dtype;

LS_PORTABLE size_t ls_dtype_size(ls_dtype dtype)
{
    return dtype == LS_F32 ? 4 : 2;
}

/* As torch spells it: "float32", "float16", "bfloat16". */
const char *ls_dtype_name(ls_dtype dtype);

LS_PORTABLE float ls_bf16_to_float(uint16_t value)
{
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

uint16_t ls_bf16_from_float(float value);
float ls_f16_to_float(uint16_t value);
uint16_t ls_f16_from_float(float value);

/* Neither array need be aligned; they must not overlap. */
void ls_dtype_convert(void *to, ls_dtype to_dtype, const void *from, ls_dtype from_dtype,
                      size_t count);
