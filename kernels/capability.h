/* kernels/capability.h: what a card's compute capability means here. 7.5 is written 75. */
#pragma once
#include <stddef.h>

enum {
    LS_CAPABILITY_MIN = 60,
    LS_CAPABILITY_CUDA_13 = 75, /* The oldest that this toolkit compiles for. */
    LS_CAPABILITY_BF16 = 80,
    LS_CAPABILITY_HOPPER = 90
};

/* The capability for which the best kernels of a card are written. */
static inline int ls_capability_generation(int capability)
{
    return capability >= 90 ? 90 : capability == 75 ? 75 : capability / 10 * 10;
}

/* What the card lacks and what is done instead, to follow its name. NULL for Hopper. */
static inline const char *ls_capability_note(int capability)
{
    if (capability == LS_CAPABILITY_HOPPER)
        return NULL;
    if (capability >= LS_CAPABILITY_BF16)
        return "runs the portable kernels rather than Hopper's, and widens FP8 to 16 bits for "
               "products";
    if (capability >= 75)
        return "has no bfloat16 or FP8 instructions, so float16 runs on tensor cores and bfloat16 "
               "in fp32";
    if (capability >= 70)
        return "has no bfloat16 or FP8 instructions, and only large float16 products use its "
               "tensor cores; the rest runs in fp32";
    return "has no tensor cores, bfloat16 or FP8, so it stores 16 bits and computes in fp32";
}
