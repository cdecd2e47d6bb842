/* kernels/cpu/isa.h: the inner loops, once for each instruction set.
 * They start no threads and allocate nothing. The order of every sum depends on the instruction
 * set and on the sum's own terms, never on what else the call computes. */
#pragma once
#include "common/weight.h"

#define LS_CPU_QUERIES_MAX 24

/* Queries of one sequence that read one KV head. In a block, that head has its values as
 * [LS_BLOCK_TOKENS, size] and then its keys as [size, LS_BLOCK_TOKENS]. */
typedef struct ls_cpu_queries {
    const char *cache; /* The head's part of block 0. */
    size_t block_bytes;
    ls_dtype dtype;
    const int32_t *table;
    int size, window;
    float scale;
    int count;
    int positions[LS_CPU_QUERIES_MAX]; /* Never falling, and without gaps. */
    const float *in[LS_CPU_QUERIES_MAX];
    float *out[LS_CPU_QUERIES_MAX];
} ls_cpu_queries;

typedef struct ls_cpu_isa {
    const char *name;
    /* out[r, o] = in[r] . weight[o] + bias[o] for o in outputs, where a row of out has
     * weight->outputs elements. bias may be NULL. */
    void (*multiply)(const ls_weight *weight, ls_range outputs, const float *bias, const float *in,
                     int rows, float *out);
    void (*attend)(const ls_cpu_queries *queries);
    /* out = silu(gate) * up */
    void (*gate)(const float *gate, const float *up, int count, float *out);
    /* out = gain * in / sqrt(mean(in^2) + epsilon). out may be in. */
    void (*normalize)(const float *in, const float *gain, float epsilon, int count, float *out);
    /* NaN if any value is; -INFINITY if there are none. */
    float (*greatest)(const float *values, int count);
    /* The sum of exp(value - shift). */
    double (*sum_exp)(const float *values, int count, float shift);
} ls_cpu_isa;

extern const ls_cpu_isa ls_cpu_portable, ls_cpu_avx2, ls_cpu_avx512;

/* Those that this processor runs, from the fastest to ls_cpu_portable; NULL after the last. */
const ls_cpu_isa *ls_cpu_isa_at(int index);

/* Makes an open CPU backend use one of them instead of its own choice. */
void ls_cpu_use_isa(void *context, const ls_cpu_isa *isa);
