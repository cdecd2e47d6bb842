/* kernels/cuda/linear/tiling.cuh: the products that never split a sum, and how they cut up their
 * results. No choice here changes a bit of them. */
#pragma once
#include "kernels/cuda/linear/linear.cuh"

namespace ls
{

constexpr int GROUP_ROWS = 64;

/* A block's outputs, and how many tiles of inputs arrive together. */
constexpr struct {
    int outputs, depth;
} TILE_SHAPES[] = {{16, 4}, {32, 4}, {48, 2}, {64, 2}, {96, 1}, {128, 1}, {192, 1}, {256, 1}};

struct tiling {
    int shape;   /* Of TILE_SHAPES. */
    int groups;  /* Of GROUP_ROWS rows in a block: 1 or 2. */
    int members; /* Of a cluster, one below the other: 1 or 2. */
    int ring_bytes;
    bool settles; /* As linear_settling has it. */

    int tile_columns(const ls_linear_args &args) const
    {
        return TILE_SHAPES[shape].outputs / (ls_epilogue_gates(args.epilogue) ? 2 : 1);
    }

    int clusters_down(const ls_linear_args &args) const
    {
        return LS_CEIL_DIV(args.rows, members * groups * GROUP_ROWS);
    }

    int clusters_across(const ls_linear_args &args) const
    {
        return LS_CEIL_DIV(result_width(args), tile_columns(args));
    }

    /* That a block copies. */
    int rows_held(const ls_linear_args &args) const
    {
        return LS_MIN(LS_ROUND_UP(args.rows, 8), groups * GROUP_ROWS);
    }

    int bytes_of_stage(const ls_linear_args &args) const
    {
        const auto [outputs, depth] = TILE_SHAPES[shape];
        return depth * (rows_held(args) + outputs) * TILE_ROW_BYTES;
    }
};

tiling choose_tiling(const card &self, const ls_linear_args &args);

/* Needs inputs % 8 == 0 and a result whose width is a multiple of 8. */
ls_status linear_tiles_hopper(card &self, const ls_linear_args &args, const tiling &chosen,
                              ls_error *err);

/* Any card and size. Without an activation, into rows that are `pitch` elements apart. */
ls_status linear_tiles(card &self, const ls_linear_args &args, int pitch, ls_error *err);

} // namespace ls
