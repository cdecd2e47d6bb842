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

#if __CUDA_ARCH__ >= 900
#define LS_CLUSTER_BARRIER(order)                                                                  \
    asm volatile("barrier.cluster.arrive" order ";\nbarrier.cluster.wait;" ::: "memory")
#else
#define LS_CLUSTER_BARRIER(order) __trap()
#endif

__device__ inline void cluster_sync()
{
    LS_CLUSTER_BARRIER("");
}

/* Like cluster_sync, but orders no stores, and so does not wait for them. */
__device__ inline void cluster_leave()
{
    LS_CLUSTER_BARRIER(".relaxed");
}

/* The same place in the shared memory of another block of the cluster. */
template <class T> __device__ inline const T *in_block(const T *shared, [[maybe_unused]] int block)
{
#if __CUDA_ARCH__ >= 900
    return (const T *)__cluster_map_shared_rank(shared, block);
#else
    return shared;
#endif
}

/* True in the last of `count` blocks to call it, which then sees what the others stored, if it
 * loads past L1. The counter wraps to zero, ready for the next launch. */
__device__ inline bool arrives_last(unsigned *arrivals, unsigned count)
{
    __syncthreads();
    unsigned before = count;
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(arrivals), "r"(count - 1)
                     : "memory");
    return __syncthreads_or(before == count - 1);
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

/* Sorts as the value does, with NaN above all. */
__device__ inline uint32_t order_of(float value)
{
    uint32_t bits = __float_as_uint(value + 0.0f); /* Makes -0 into 0, and NaN positive. */
    return bits ^ (bits >> 31 ? 0xFFFFFFFFu : 0x80000000u);
}

__device__ inline float value_of(uint32_t order)
{
    return __uint_as_float(order ^ (order >> 31 ? 0x80000000u : 0xFFFFFFFFu));
}

__device__ inline float fast_tanh(float x)
{
    return 1 - __fdividef(2, 1 + __expf(2 * x));
}

/* Arithmetic on the two 16-bit floats of a word. */
template <class T> using pair_of = std::conditional_t<is_bf16<T>, __nv_bfloat162, __half2>;

template <class T> __device__ inline uint32_t pair_subtract(uint32_t a, uint32_t b)
{
    pair_of<T> result = __hsub2((pair_of<T> &)a, (pair_of<T> &)b);
    return (uint32_t &)result;
}

template <class T>
__device__ inline uint32_t pair_multiply(uint32_t a, uint32_t b, uint32_t addend = 0)
{
    pair_of<T> result = __hfma2((pair_of<T> &)a, (pair_of<T> &)b, (pair_of<T> &)addend);
    return (uint32_t &)result;
}

/* Moves the bits of 8-bit floats into a 16-bit type, which gives their values divided by `factor`,
 * exactly. An E4M3 NaN becomes a number. */
struct byte_floats {
    int shift;
    uint32_t mask;
    float factor;

    template <class T> static __host__ __device__ byte_floats as(bool e4m3)
    {
        if (is_bf16<T>)
            return e4m3 ? byte_floats{4, 0x87F087F0, 0x1p120f}
                        : byte_floats{5, 0x8FE08FE0, 0x1p112f};
        return e4m3 ? byte_floats{7, 0xBF80BF80, 256} : byte_floats{8, 0xFF00FF00, 1};
    }

    /* Bytes LOW and HIGH of a word. */
    template <int LOW, int HIGH> __device__ uint32_t pair(uint32_t bytes) const
    {
        uint32_t extended; /* Each byte, and its sign eight times. */
        asm("prmt.b32 %0, %1, 0, %2;"
            : "=r"(extended)
            : "r"(bytes), "n"(0x8080 + LOW * 0x11 + HIGH * 0x1100));
        return extended << shift & mask;
    }
};

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

} // namespace ls
