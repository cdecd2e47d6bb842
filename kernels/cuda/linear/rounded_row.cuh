/* kernels/cuda/linear/rounded_row.cuh: a row of activations in E4M3, as FP8 products read it.
 * It is a byte for each input and then its scale, a float. The scale is a power of two, so that
 * scaling rounds nothing. Of each 32 bytes the middle two eighths are swapped, which lets a product
 * take its weights from shared memory without bank conflicts. */
#pragma once
#include <cuda_fp8.h>

#include "kernels/cuda/primitives.cuh"

namespace ls
{

/* Sixteen bytes of activations as pairs. Arrays of single elements would take twice the registers.
 */
template <class T> struct alignas(16) eight {
    uint32_t pairs[4];

    __device__ float operator[](int e) const
    {
        if constexpr (is_bf16<T>)
            return __uint_as_float(e % 2 ? pairs[e / 2] & 0xFFFF0000 : pairs[e / 2] << 16);
        const __half2 pair = (const __half2 &)pairs[e / 2];
        return e % 2 ? __high2float(pair) : __low2float(pair);
    }

    /* Of value(0) to value(7). */
    template <class Value> static __device__ eight of(Value value)
    {
        return {{pack_pair<T>(value(0), value(1)), pack_pair<T>(value(2), value(3)),
                 pack_pair<T>(value(4), value(5)), pack_pair<T>(value(6), value(7))}};
    }
};

template <class T> __device__ inline float greatest_magnitude(const eight<T> &values, float so_far)
{
#pragma unroll
    for (int e = 0; e < 8; e++)
        so_far = fmaxf(so_far, fabsf(values[e]));
    return so_far;
}

/* All threads of a block make one, each from the greatest magnitude that it has seen. */
struct rounded_row {
    uint2 *bytes;
    float inverse;

    __device__ rounded_row(void *row, int width, float magnitude) : bytes((uint2 *)row)
    {
        constexpr float E4M3_MAX = 448;
        magnitude = block_reduce(magnitude, [](float a, float b) { return fmaxf(a, b); });
        const uint32_t least = __float_as_uint(fmaxf(magnitude / E4M3_MAX, 0x1p-100f));
        const float scale = __uint_as_float((least + 0x7FFFFF) & 0x7F800000);
        inverse = 1 / scale;
        if (threadIdx.x == 0)
            *(float *)(bytes + width / 8) = scale;
    }

    template <class T> __device__ void write(int index, const eight<T> &values) const
    {
        auto pair = [&](int e) -> uint32_t {
            float2 scaled = {values[e] * inverse, values[e + 1] * inverse};
            return __nv_cvt_float2_to_fp8x2(scaled, __NV_SATFINITE, __NV_E4M3);
        };
        bytes[(index & ~3) | (index & 1) << 1 | (index >> 1 & 1)] = {pair(0) | pair(2) << 16,
                                                                     pair(4) | pair(6) << 16};
    }
};

} // namespace ls
