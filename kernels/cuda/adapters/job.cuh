/* kernels/cuda/adapters/job.cuh: the kernels that amend a product, and what they share.
 * shrink makes a * x, replace makes whole * x, and expand adds b times the first and applies the
 * epilogue. A block has one tile of rows, or one pair of a row and an expert. Weights are the
 * tensor cores' tall operand. Lanes load them straight from memory, several at a time, which
 * reorders the terms of a sum alike in both operands. */
#pragma once
#include "kernels/cuda/adapters/adapters.cuh"
#include "kernels/cuda/ampere.cuh"

namespace ls
{

constexpr int HALF_TILE = LS_ADAPTER_TILE_ROWS / 2;

struct amend_job {
    ls_amend_args args;
    assigned_rows assigned;
    expert_pairs pairs;
    int tiles, widest;
    int first_outputs[LS_STACK_MAX + 1];
    int parts; /* Of each a * x in the scratch, which is [part][row][module][target.rank]. */
    /* The inputs are complete when shrink starts, and it admits expand once a * x is. So both do
     * their products beside the model's, and only the addition waits for that. */
    bool settled;

    __device__ float *shrunk(int part, int row, int module) const
    {
        const size_t at = ((size_t)part * args.rows + row) * args.target.count + module;
        return (float *)args.scratch + at * args.target.rank;
    }

    __device__ size_t sum_at(int row, int module, int output) const
    {
        return (size_t)row * first_outputs[args.target.count] + first_outputs[module] + output;
    }
};

ls_status shrink(card &self, const amend_job &job, ls_error *err);
ls_status replace(card &self, const amend_job &job, ls_error *err);
/* All of it, beside a roomy product, for a job that replaces nothing and whose widths are multiples
 * of 8. */
ls_status amend_beside_hopper(card &self, const amend_job &job, meeting *counts, ls_error *err);

/* A tile's rows. Those of experts are known only once the kernels ahead have ended. */
struct block_rows {
    const char *image;
    const int *listed = nullptr;
    int count = 1, first_delta, tile;

    __device__ block_rows(const amend_job &job, int index)
        : first_delta(job.args.target.delta), tile(index)
    {
        if (job.pairs.experts) {
            image = job.assigned.images[tile / job.pairs.chosen];
            await_inputs();
            const int expert = job.pairs.experts[tile];
            count = expert >= 0;
            first_delta += expert * job.args.target.count;
        } else {
            const ls_adapter_tile &it = job.assigned.tiles[tile];
            image = it.image;
            listed = it.rows;
            count = it.count;
        }
    }

    /* -1 past the last. */
    __device__ int row(int index) const
    {
        return index >= count ? -1 : listed ? listed[index] : tile;
    }

    __device__ ls_delta delta(int module) const
    {
        return image && count > 0 ? ls_deltas_of(image)[first_delta + module] : ls_delta{};
    }
};

__device__ inline void fetch_early(const void *at)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/* For blocks that need not wait. One does, so that this kernel does not end before those ahead. */
__device__ inline void stand_down()
{
    if (blockIdx.x == 0 && blockIdx.y == 0 && blockIdx.z == 0)
        await_inputs();
}

} // namespace ls
