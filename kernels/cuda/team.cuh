/* kernels/cuda/team.cuh: the team of kernels/sampling/row.h, as a block. */
#pragma once
#include "kernels/cuda/primitives.cuh"

namespace ls
{

/* All 32 warps, so that block_reduce pads with nothing and needs no neutral value. */
constexpr int TEAM_THREADS = WARP * WARP;

/* Calls visit(logit, id) for this thread's ids, which are TEAM_THREADS apart. AT_ONCE loads are in
 * flight. */
template <int AT_ONCE = 16, class Visit>
__device__ void each_logit(const float *logits, int count, Visit visit)
{
    for (int first = threadIdx.x; first < count; first += AT_ONCE * TEAM_THREADS) {
        float loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            loaded[i] = logits[min(first + i * TEAM_THREADS, count - 1)];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * TEAM_THREADS < count)
                visit(loaded[i], first + i * TEAM_THREADS);
        }
    }
}

} // namespace ls

#define LS_TEAM static __device__ __forceinline__
#define LS_TEAM_PASS static __device__ __noinline__
using ls_real = float;

#define LS_SHARE(i, count)                                                                         \
    for (int i = threadIdx.x, i##_end = (count); i < i##_end; i += ls::TEAM_THREADS)
/* A sieve leaves fewer registers for loads. */
#define LS_EACH_LOGIT(row, ...)                                                                    \
    ls::each_logit<8>((row)->logits, (row)->count,                                                 \
                      [&](float logit, [[maybe_unused]] int id) { __VA_ARGS__; })

#define ls_team_sync __syncthreads
#define ls_team_sum ls::block_sum
#define ls_team_raise(word, value) atomicMax(word, (unsigned)(value))
#define ls_team_take(word) atomicExch(word, 0u)
#define ls_team_store(to, value) (*(to) = (value))
#define ls_times __fmul_rn
#define ls_leading_zeros __clzll

LS_TEAM unsigned ls_team_add(unsigned *word, unsigned amount)
{
    __builtin_assume(__isShared(word));
    return atomicAdd(word, amount);
}

LS_TEAM float ls_team_least(float value)
{
    return ls::block_reduce(value, [](float a, float b) { return fminf(a, b); });
}
