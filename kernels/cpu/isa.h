/* kernels/cpu/isa.h: the inner loops, once for each instruction set.
 * They start no threads and allocate nothing. The order of every sum depends on the instruction
 * set and on the sum's own terms, never on what else the call computes. */
#pragma once
#include "common/weight.h"

#define LS_CPU_ROWS_MAX 192
#define LS_CPU_QUERIES_MAX 24

/* A unit of activations as 16-bit integers. step is their greatest magnitude over LS_CPU_STEPS, and
 * each value is the nearest whole count of steps. If one is not finite, neither is step. */
#define LS_CPU_STEPS 32767
typedef struct ls_cpu_rounded {
    int16_t values[LS_UNIT_INPUTS];
    float sums[3]; /* Of value * step: over the first half, over the second, and over both. */
    float step;
} ls_cpu_rounded;

/* out[r * out_pitch + o] = in[r] . the matrix's output o + bias[o], for each o in outputs. */
typedef struct ls_cpu_panel {
    const ls_matrix *matrix;
    ls_range outputs; /* Starts a tile. */
    int rows;
    /* In the order of storage, and as long as that: floats or, for multiply_rounded, units. */
    const void *in[LS_CPU_ROWS_MAX];
    const float *bias; /* Or NULL. */
    float *out;
    size_t out_pitch;
} ls_cpu_panel;

/* As in ls_norm_args. */
typedef struct ls_cpu_norm_terms {
    const float *gain, *bias;
    float gain_offset, epsilon;
    bool centered;
} ls_cpu_norm_terms;

typedef enum ls_cpu_activation {
    LS_CPU_SILU,
    LS_CPU_GELU,
} ls_cpu_activation;

/* Queries of one sequence that read one KV head. In a block, that head has its values as
 * [LS_BLOCK_TOKENS, size] and then its keys as [size, LS_BLOCK_TOKENS]. */
typedef struct ls_cpu_queries {
    const char *cache; /* The head's part of block 0. */
    size_t block_bytes;
    ls_dtype dtype;
    const int32_t *table;
    int size, window;
    float scale, cap; /* Of scores. */
    float value_scale;
    int count;
    int positions[LS_CPU_QUERIES_MAX]; /* Never falling, and without gaps. */
    const float *in[LS_CPU_QUERIES_MAX];
    float *out[LS_CPU_QUERIES_MAX];
} ls_cpu_queries;

typedef struct ls_cpu_isa {
    const char *name;
    void (*multiply_dense)(const ls_cpu_panel *panel);
    void (*multiply_packed)(const ls_cpu_panel *panel);
    /* out may be in. */
    void (*round)(const float *in, int units, ls_cpu_rounded *out);
    /* For LS_CODING_INTEGER. */
    void (*multiply_rounded)(const ls_cpu_panel *panel);
    void (*attend)(const ls_cpu_queries *queries);
    /* out = activation(in), times up unless that is NULL. out may be in, here and below. */
    void (*activate)(ls_cpu_activation activation, const float *in, const float *up, int count,
                     float *out);
    void (*normalize)(const ls_cpu_norm_terms *terms, const float *in, int count, float *out);
    /* As in ls_temper_args. */
    void (*temper)(float *values, int count, float scale, float cap);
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
