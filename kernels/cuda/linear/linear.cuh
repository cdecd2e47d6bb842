/* kernels/cuda/linear/linear.cuh: the ways to run ls_linear_args, among which linear.cu chooses. */
#pragma once
#include <cuda.h>

#include "kernels/cuda/operations.cuh"

namespace ls
{

/* Hopper. Each needs inputs % 8 == 0 and a result whose width is a multiple of 8. */
constexpr int STREAM_ROWS_MAX = 256;
ls_status linear_stream(device &self, const ls_linear_args &args, ls_error *err);
ls_status linear_gate(device &self, const ls_linear_args &args, ls_error *err); /* No bias. */

/* These two take no gate. cuBLASLt may have no kernel, and then clears *ran. */
ls_status linear_cublas(device &self, const ls_linear_args &args, bool *ran, ls_error *err);
ls_status linear_general(device &self, const ls_linear_args &args, ls_error *err);

/* Describes a 16-bit matrix to the copy engine, in swizzled tiles of TILE_INPUTS columns. */
constexpr int TILE_INPUTS = 64;
constexpr int TILE_ROW_BYTES = 2 * TILE_INPUTS;
ls_status map_matrix(const void *data, int rows, int columns, int tile_rows, CUtensorMap *out,
                     ls_error *err);

__host__ __device__ inline int result_width(const ls_linear_args &args)
{
    return args.weight.outputs / (args.epilogue == LS_EPILOGUE_SILU_GATE ? 2 : 1);
}

} // namespace ls
