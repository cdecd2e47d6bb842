/* kernels/products.h: the arguments of a backend's products with weights. They know nothing of
 * slots or steps; kernels/backend.h has the rules for their buffers. */
#pragma once
#include "common/weight.h"

typedef enum ls_epilogue {
    LS_EPILOGUE_NONE,
    LS_EPILOGUE_SILU_GATE, /* Of the outputs, silu(first half) * second half. */
    LS_EPILOGUE_FLOAT,     /* out is fp32. */
    LS_EPILOGUE_GELU_GATE, /* GELU is the approximation by tanh, here and below. */
    LS_EPILOGUE_GELU,
} ls_epilogue;

LS_PORTABLE bool ls_epilogue_gates(ls_epilogue epilogue)
{
    return epilogue == LS_EPILOGUE_SILU_GATE || epilogue == LS_EPILOGUE_GELU_GATE;
}

LS_PORTABLE bool ls_epilogue_activates(ls_epilogue epilogue)
{
    return epilogue != LS_EPILOGUE_NONE && epilogue != LS_EPILOGUE_FLOAT;
}

/* Whether a product first rounds each row of its inputs to E4M3, under a scale that is a power of
 * two. Only where ls_suits_rounding(), from kernels/scratch.h. */
typedef enum ls_rounding {
    LS_ROUNDING_NONE,
    LS_ROUNDING_DUE,
    LS_ROUNDING_DONE, /* By the norm that wrote them. */
} ls_rounding;

/* out = epilogue(in * weight^T + bias). A weight without inputs gives the bias, or zeros. */
typedef struct ls_linear_args {
    ls_weight weight;
    const void *bias; /* [outputs], or NULL. */
    ls_epilogue epilogue;
    int32_t rows;
    const void *in;
    void *scratch; /* Of ls_linear_scratch() bytes, from kernels/scratch.h. */
    void *out;
    ls_rounding rounding;
    const ls_weight *next; /* Of the product after this one, to fetch early; may be NULL. */
} ls_linear_args;

/* A mixture of experts. Each row takes the softmax of its logits and chooses the likeliest experts,
 * the lowest first among equals. out is the sum, over those that this rank holds, of
 * share * down(epilogue(up(in))), plus shared * sigmoid(shared_logit). */
#define LS_EXPERTS_MAX 512
#define LS_CHOSEN_MAX 16
typedef struct ls_experts_args {
    const float *logits; /* [rows, expert_count] */
    int32_t expert_count, chosen;
    bool renormalize;     /* The chosen shares are scaled to add up to 1. */
    ls_range held;        /* Both weights are stacked, and have a stack for each of these. */
    ls_weight up, down;   /* Their sizes are one expert's; all experts' matrices have the same. */
    ls_epilogue epilogue; /* A gate. */
    const void *shared;   /* [rows, down.outputs], or NULL. */
    const float *shared_logit; /* [rows] */
    int32_t rows;
    const void *in;
    void *scratch; /* Of ls_experts_scratch() bytes. */
    void *out;     /* May be in, or shared. */
} ls_experts_args;
