/* kernels/cuda/linear/settling.cuh: products beside which other work on their inputs may run. */
#pragma once
#include "kernels/cuda/card.cuh"

namespace ls
{

/* A product that settles admits the next kernel only after its own await_inputs(). That kernel may
 * then read the product's inputs at once, loading past L1. */
enum class settling {
    none,
    tight,
    roomy, /* It also leaves each multiprocessor shared memory for that kernel. Never for floats. */
};

/* As linear, with the same bits. It settles where it can, and says how. */
ls_status linear_settling(card &self, const ls_linear_args &args, settling *how, ls_error *err);

/* linear_stream, in that way. */
ls_status linear_stream_settling(card &self, const ls_linear_args &args, ls_error *err);

} // namespace ls
