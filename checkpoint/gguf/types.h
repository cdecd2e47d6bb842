/* checkpoint/gguf/types.h: GGUF's types of tensor, and the format that repacks the quantized ones
 * without changing a weight. */
#pragma once
#include "checkpoint/weights/format.h"

#define LS_GGUF_TYPE_IDS 43

typedef struct ls_gguf_type {
    const char *name;
    int32_t block_values, block_bytes; /* 0 if the type is not supported. */

    /* The rest is for quantized types. */
    ls_coding coding;
    ls_scaling scaling;
    int32_t bits, group;
    /* Adds a block's codes to zeros, and fills the factors of its groups. */
    void (*decode)(const uint8_t *block, uint8_t *codes, ls_factors *factors);
} ls_gguf_type;

/* By the number that a file gives it. NULL if it is unknown. */
const ls_gguf_type *ls_gguf_type_of(uint32_t id);

/* The number of the type with this name, which must be one's. */
int32_t ls_gguf_type_id(const char *name);

/* "F32, F16, ...": the supported ones, for messages. The caller frees it. */
char *ls_gguf_type_list(void);

/* Without tensors, projections are of the type whose number is the quantization's variant. */
extern const ls_format ls_format_gguf;
