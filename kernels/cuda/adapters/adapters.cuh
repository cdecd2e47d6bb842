/* kernels/cuda/adapters/adapters.cuh: what the kernels behind kernels/adapters.h share. */
#pragma once
#include "kernels/cuda/linear/settling.cuh"

extern "C" {
#include "kernels/adapters.h"
}

namespace ls
{

/* Whose each row of one kind is. Like the step's own lists it is device memory at fixed addresses,
 * and may be read before await_inputs(). */
struct assigned_rows {
    ls_adapter_tile *tiles;
    const char **images; /* By row. A padding row keeps what an earlier step left. */
    int tile_count;
};

/* The rows of a product of experts. */
struct expert_pairs {
    const int *experts; /* As in `routing`; NULL for any other product. */
    int chosen, pairs_per_input;
};

/* Counts of the blocks of a kernel that amends beside a product; zero between such kernels. */
struct meeting {
    unsigned shrunk, left;
};

struct device;

/* The backend's linear, in a step with adapters. */
ls_status linear_before_amend(device &self, const ls_linear_args &args, ls_error *err);

/* `counts` is needed if the product was roomy. */
ls_status amend(card &self, const ls_amend_args &args, const assigned_rows &assigned,
                const expert_pairs &pairs, settling product, meeting *counts, ls_error *err);

} // namespace ls
