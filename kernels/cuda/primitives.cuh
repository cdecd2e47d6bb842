/* kernels/cuda/primitives.cuh: device code that every kernel may use, on any supported card. */
#pragma once
#include <cstdint>

#include "kernels/cuda/generation.cuh"

namespace ls
{

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFFu;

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
    if (threadIdx.x == 0) {
#if LS_GENERATION >= 70
        asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(arrivals), "r"(count - 1)
                     : "memory");
#else
        __threadfence();
        before = atomicInc(arrivals, count - 1);
        __threadfence();
#endif
    }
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

template <class T> __device__ inline float2 unpack_pair(uint32_t pair)
{
    if constexpr (is_bf16<T>)
        return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xFFFF0000)};
    else
        return __half22float2(reinterpret_cast<__half2 &>(pair));
}

template <class T> __device__ inline void unpack_pairs(const uint32_t *pairs, int count, float *to)
{
#pragma unroll
    for (int i = 0; i < count; i++) {
        const float2 both = unpack_pair<T>(pairs[i]);
        to[2 * i] = both.x;
        to[2 * i + 1] = both.y;
    }
}

template <class T> __device__ inline void unpack_chunk(uint4 eight, float *to)
{
    const uint32_t pairs[] = {eight.x, eight.y, eight.z, eight.w};
    unpack_pairs<T>(pairs, 4, to);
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

#if LS_GENERATION >= 80
#define LS_REDUX(name, join, value) __reduce_##name##_sync(ALL_LANES, value)
#else
#define LS_REDUX(name, join, value) warp_reduce(value, [](auto a, auto b) { return join; })
#endif

template <class Integer> __device__ inline Integer warp_total(Integer value)
{
    return LS_REDUX(add, a + b, value);
}

template <class Integer> __device__ inline Integer warp_greatest(Integer value)
{
    return LS_REDUX(max, max(a, b), value);
}

template <class Integer> __device__ inline Integer warp_least(Integer value)
{
    return LS_REDUX(min, min(a, b), value);
}

/* Sums COUNT values over each aligned group of LANES lanes, and deals them out: the group's first
 * lanes are left with the first KEPT, and so on. Lanes that get the same values have one term each
 * of their sums. */
template <int LANES, int KEPT, int COUNT>
__device__ inline void scatter_sums(float (&values)[COUNT])
{
    if constexpr (COUNT > KEPT) {
        const bool upper = threadIdx.x & LANES / 2;
        float half[COUNT / 2];
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            const float low = values[i], high = values[COUNT / 2 + i];
            half[i] =
                (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, LANES / 2);
        }
        scatter_sums<LANES / 2, KEPT>(half);
#pragma unroll
        for (int i = 0; i < KEPT; i++)
            values[i] = half[i];
    }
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
    if constexpr (has_pair_arithmetic<T>) {
        pair_of<T> result = __hsub2((pair_of<T> &)a, (pair_of<T> &)b);
        return (uint32_t &)result;
    } else {
        const float2 x = unpack_pair<T>(a), y = unpack_pair<T>(b);
        return pack_pair<T>(x.x - y.x, x.y - y.y);
    }
}

template <class T>
__device__ inline uint32_t pair_multiply(uint32_t a, uint32_t b, uint32_t addend = 0)
{
    if constexpr (has_pair_arithmetic<T>) {
        pair_of<T> result = __hfma2((pair_of<T> &)a, (pair_of<T> &)b, (pair_of<T> &)addend);
        return (uint32_t &)result;
    } else {
        const float2 x = unpack_pair<T>(a), y = unpack_pair<T>(b), z = unpack_pair<T>(addend);
        return pack_pair<T>(fmaf(x.x, y.x, z.x), fmaf(x.y, y.y, z.y));
    }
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
