/* kernels/cuda/primitives.cuh: device code that every kernel may use, on any supported card. */
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace ls
{

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

template <class T> constexpr bool is_bf16 = std::is_same_v<T, __nv_bfloat16>;

/* Lets the next kernel start, once every block of this one has called it or ended. */
__device__ inline void admit_next()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Returns when the kernels ahead have ended. Pointers to their results must not be __restrict__,
 * which would let the compiler load through them earlier. */
__device__ inline void await_inputs()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class T> __device__ inline uint32_t pack_pair(float low, float high)
{
    if constexpr (is_bf16<T>) {
        __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    } else {
        __half2 pair = __floats2half2_rn(low, high);
        return reinterpret_cast<uint32_t &>(pair);
    }
}

/* Elements that are loaded and stored as one. */
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) packed {
    T at[COUNT];
};

/* Sixteen bytes of activations. */
template <class T> using chunk = packed<T, 8>;

template <class T> __device__ inline packed<T, 4> narrow(float4 values)
{
    uint2 bits = {pack_pair<T>(values.x, values.y), pack_pair<T>(values.z, values.w)};
    return reinterpret_cast<packed<T, 4> &>(bits);
}

/* Over each aligned group of LANES lanes, in a fixed order. The whole warp calls it. */
template <int LANES = WARP, class Value, class Join>
__device__ inline Value warp_reduce(Value value, Join join)
{
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = join(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <int LANES = WARP> __device__ inline float warp_sum(float value)
{
    return warp_reduce<LANES>(value, [](float a, float b) { return a + b; });
}

template <int LANES = WARP> __device__ inline float warp_max(float value)
{
    return warp_reduce<LANES>(value, [](float a, float b) { return fmaxf(a, b); });
}

/* Every thread gets the result. Zero must be neutral to join. */
template <class Value, class Join> __device__ inline Value block_reduce(Value value, Join join)
{
    __shared__ Value of_warp[WARP];
    int lane = threadIdx.x % WARP;
    value = warp_reduce(value, join);
    if (lane == 0)
        of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = lane < blockDim.x / WARP ? of_warp[lane] : Value{};
    __syncthreads(); /* The next call writes of_warp. */
    return warp_reduce(value, join);
}

__device__ inline float block_sum(float value)
{
    return block_reduce(value, [](float a, float b) { return a + b; });
}

__device__ inline float silu_gate(float gate, float up)
{
    return __fdividef(gate, 1 + __expf(-gate)) * up;
}

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

} // namespace ls
