/* kernels/cuda/generation.cuh: what code that is compiled for a compute capability may use.
 * Device code asks about GENERATION. The host, which sizes launches, asks about card.generation,
 * since it cannot know before it runs which of the compiled versions the driver takes. So no
 * kernel's name or parameters may depend on GENERATION. */
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#ifdef __CUDA_ARCH__
#define LS_GENERATION (__CUDA_ARCH__ / 10)
#else
#define LS_GENERATION 90
#endif

#if LS_GENERATION < 70 /* A kernel then copies a parameter whose address it takes. */
#undef __grid_constant__
#define __grid_constant__
#endif

namespace ls
{

constexpr int GENERATION = LS_GENERATION;

template <class T> constexpr bool is_bf16 = std::is_same_v<T, __nv_bfloat16>;

/* Whether copies to shared memory run in the background. If not, a ring has one stage, which also
 * lets every block fit 48 KB. */
__host__ __device__ constexpr bool copies_ahead(int generation = GENERATION)
{
    return generation >= 80;
}

/* Whether mma() is on tensor cores. Volta's have another layout, and serve cuBLASLt alone. */
template <class T> __host__ __device__ constexpr bool has_mma(int generation = GENERATION)
{
    return generation >= (is_bf16<T> ? 80 : 75);
}

/* Whether to compute on pairs of 16 bits. Consumer Pascal does, at a 64th of its fp32 rate. */
template <class T> constexpr bool has_pair_arithmetic = GENERATION >= (is_bf16<T> ? 80 : 70);

} // namespace ls
