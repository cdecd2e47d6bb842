/* kernels/cuda/linear/outlook.cuh: the start of each tile of the next product's matrices, to fetch
 * into L2 when memory would idle. sm_90a only. */
#pragma once
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/stack.cuh"

namespace ls
{

struct outlook {
    struct {
        const char *data;
        int tiles, tile_bytes, bytes;
    } matrices[LS_STACK_MAX];

    /* From one warp of each block along x. */
    __device__ void prefetch() const
    {
        const int first = threadIdx.x % WARP * gridDim.x + blockIdx.x;
#pragma unroll 1
        for (const auto &it : matrices) {
            for (int i = first; i < it.tiles; i += WARP * gridDim.x)
                prefetch_bytes(it.data + (size_t)i * it.tile_bytes, it.bytes);
        }
    }
};

inline outlook outlook_for(const ls_weight *next, int bytes_max)
{
    outlook it = {};
    if (!next || next->layout != LS_LAYOUT_STACKED || next->outputs == 0)
        return it;
    const int each = bytes_max / LS_CEIL_DIV(next->outputs, LS_TILE_OUTPUTS);
    for (int i = 0; i < next->stack_size; i++) {
        const ls_matrix &matrix = next->matrices[i];
        const int bytes =
            matrix.coding == LS_CODING_DENSE ? 0 : std::min(matrix.tile_bytes, each) & ~15;
        if (bytes > 0)
            it.matrices[i] = {(const char *)matrix.data,
                              LS_CEIL_DIV(matrix.outputs, LS_TILE_OUTPUTS), matrix.tile_bytes,
                              bytes};
    }
    return it;
}

} // namespace ls
