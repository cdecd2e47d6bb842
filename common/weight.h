/* common/weight.h: a matrix in a backend's memory, as checkpoint formats hand it to kernels. */
#pragma once
#include "common/matrix.h"

#define LS_STACK_MAX 3

/* Checkpoint formats that mean the same share one layout. */
typedef enum ls_layout {
    LS_LAYOUT_DENSE, /* data is [outputs, inputs] of dtype, with no padding. */
    /* The outputs are those of up to LS_STACK_MAX matrices in turn, each in a coding of its own. A
     * gate has two, of one height. data is the backend's copy of `matrices`. */
    LS_LAYOUT_STACKED,
} ls_layout;

/* Either size may be 0, on a rank whose shard is empty. */
typedef struct ls_weight {
    ls_layout layout;
    ls_dtype dtype;
    int32_t outputs, inputs;
    void *data;
    /* Host memory that outlives the weight: one stack, or one for each expert in turn. */
    const ls_matrix *matrices;
    int32_t stack_size;
} ls_weight;
