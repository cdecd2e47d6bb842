/* common/weight.h: a matrix in a backend's memory, as checkpoint formats hand it to kernels. */
#pragma once
#include "common/dtype.h"

/* Checkpoint formats that mean the same share one layout. */
typedef enum ls_layout {
    LS_LAYOUT_DENSE, /* data is [outputs, inputs] of dtype, with no padding. */
} ls_layout;

/* Either size may be 0, on a rank whose shard is empty. */
typedef struct ls_weight {
    ls_layout layout;
    ls_dtype dtype;
    int32_t outputs, inputs;
    void *data;
} ls_weight;
