/* kernels/cuda/linear/tiling.cuh: the products that never split a sum, and how they cut up their
 * results. No choice here changes a bit of them. */
#pragma once
#include "kernels/cuda/linear/linear.cuh"

namespace ls
{

constexpr int GROUP_ROWS = 64;

struct tiling {
    int groups;       /* Of GROUP_ROWS rows in a block: 1 or 2. */
    int outputs;      /* In a block: 16, 32, 48, 64, 96, 128, 192 or 256. */
    int down, across; /* A cluster's blocks; at most 2 down. */
    int depth;        /* Tiles of inputs that arrive together. */
    int ring_bytes;

    /* Of results, in a block. */
    __host__ __device__ int columns(const ls_linear_args &args) const
    {
        return ls_epilogue_gates(args.epilogue) ? outputs / 2 : outputs;
    }

    __host__ __device__ int clusters_down(const ls_linear_args &args) const
    {
        return LS_CEIL_DIV(args.rows, down * groups * GROUP_ROWS);
    }

    __host__ __device__ int clusters_across(const ls_linear_args &args) const
    {
        return LS_CEIL_DIV(result_width(args), across * columns(args));
    }

    /* That a block copies. */
    int rows_held(const ls_linear_args &args) const
    {
        return LS_MIN(LS_ROUND_UP(args.rows, 8 * across), groups * GROUP_ROWS);
    }
};

tiling choose_tiling(const card &self, const ls_linear_args &args);

/* Needs inputs % 8 == 0 and a result whose width is a multiple of 8. */
ls_status linear_tiles_hopper(card &self, const ls_linear_args &args, const tiling &chosen,
                              ls_error *err);

/* Any card and size. Without an activation, into rows that are `pitch` elements apart. */
ls_status linear_tiles(card &self, const ls_linear_args &args, int pitch, ls_error *err);

} // namespace ls
