/* tests/gpu/cases.h: seeded scripts that compare_backends plays on two backends. */
#pragma once
#include "tests/unit/kernels/rig.h"

/* An element's error is |got - want| / (|want| + the root mean square of its row of want). */
typedef struct tolerance {
    /* Allowed between 16-bit activations and fp32, in roundings: 2^-8 for bf16, 2^-11 for fp16. */
    float roundings;
    float at_least; /* Allowed between any two backends. */
} tolerance;

#define EXACT ((tolerance){0, 0})
#define ROUNDINGS(count) ((tolerance){count, 5e-5f})

/* The arrays that one run of a script yields. */
typedef struct trace trace;

/* Takes over values, [rows, width], and frees them. */
void trace_add(trace *self, float *values, int rows, int width, tolerance allowed,
               const char *label, ...) LS_PRINTF(6, 7);

/* Whether the kernels that run now promise a row the same bits in any company. */
bool trace_is_invariant(const trace *self);

/* If so, these rows must have the bits that they had when last shown under the same numbers. A new
 * subject, any pointer, makes it forget them. */
void trace_recall(trace *self, const void *subject, const float *values, int first_row, int rows,
                  int width, const char *label, ...) LS_PRINTF(7, 8);

/* Configures the open rig, and runs steps on it. */
typedef void case_script(rig *device, const void *spec, trace *out);

typedef enum case_size {
    QUICK,
    MEDIUM,
    LARGE, /* In bfloat16 alone. */
} case_size;

typedef struct test_case {
    char name[64];
    case_size size;
    case_script *script;
    const void *spec;
} test_case;

void cases_add(ls_buffer *cases, const char *family, const char *name, case_size size,
               case_script *script, const void *spec);

/* For the cases that do not attend. */
static inline ls_backend_shape shape_for(ls_capacity capacity)
{
    return (ls_backend_shape){
        .capacity = capacity, .heads = {1, 1, 64}, .rope = rig_rope(64, 1e4f)};
}

void cases_add_layers(ls_buffer *cases);
void cases_add_linear(ls_buffer *cases);
void cases_add_fp8(ls_buffer *cases);
void cases_add_experts(ls_buffer *cases);
void cases_add_adapters(ls_buffer *cases);
void cases_add_attention(ls_buffer *cases);
void cases_add_sampler(ls_buffer *cases);
