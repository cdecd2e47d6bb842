/* kernels/cuda/stand_ins.cuh: ldmatrix and mma.sync from shuffles and fp32 arithmetic, for cards
 * that lack them. Every lane ends with what the instruction would give it. */
#pragma once
#include "kernels/cuda/primitives.cuh"

namespace ls
{

/* Lane 8 * i + r names row r of matrix i. */
template <bool TRANSPOSED>
__device__ inline void gather_matrices(uint32_t (&to)[4], const void *row)
{
    const int lane = threadIdx.x % WARP;
    auto row_of = [&](int named_by) {
        return __cvta_shared_to_generic(__shfl_sync(ALL_LANES, shared_address(row), named_by));
    };
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if constexpr (TRANSPOSED) {
            const uint16_t *low = (const uint16_t *)row_of(8 * i + lane % 4 * 2);
            const uint16_t *high = (const uint16_t *)row_of(8 * i + lane % 4 * 2 + 1);
            to[i] = low[lane / 4] | (uint32_t)high[lane / 4] << 16;
        } else {
            to[i] = ((const uint32_t *)row_of(8 * i + lane / 4))[lane % 4];
        }
    }
}

/* a[16, 16] * b[16, 8]. A lane multiplies its four inputs of two rows with the same four of every
 * column, and its quad adds up. Not inlined: a kernel has hundreds of these. */
template <class T> __device__ __noinline__ float4 multiply_fragments(uint4 a, uint2 b)
{
    const float2 rows[2][2] = {{unpack_pair<T>(a.x), unpack_pair<T>(a.z)},
                               {unpack_pair<T>(a.y), unpack_pair<T>(a.w)}};
    float sums[16];
#pragma unroll
    for (int column = 0; column < 8; column++) {
        const int holder = column * 4 + threadIdx.x % 4;
        const float2 low = unpack_pair<T>(__shfl_sync(ALL_LANES, b.x, holder));
        const float2 high = unpack_pair<T>(__shfl_sync(ALL_LANES, b.y, holder));
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const float early = fmaf(rows[r][0].y, low.y, rows[r][0].x * low.x);
            sums[2 * column + r] = fmaf(rows[r][1].y, high.y, fmaf(rows[r][1].x, high.x, early));
        }
    }
    scatter_sums<4, 4>(sums);
    return {sums[0], sums[2], sums[1], sums[3]};
}

} // namespace ls
