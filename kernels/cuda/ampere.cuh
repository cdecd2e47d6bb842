/* kernels/cuda/ampere.cuh: asynchronous copies and a warp's products, as Ampere has them.
 * On older cards a copy is done when it returns, and stand_ins.cuh has what else is missing. */
#pragma once
#include "kernels/cuda/stand_ins.cuh"

namespace ls
{

#if LS_GENERATION >= 80
/* Starts to copy 16 bytes to shared memory; zeros, unless `present`. */
__device__ inline void copy_chunk(void *to, const void *from, bool present = true)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
}

/* The same for what is read once: it is the first to leave L2. */
__device__ inline void copy_chunk_once(void *to, const void *from)
{
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
        "l"(from), "l"(policy)
        : "memory");
}

__device__ inline void copy_word(void *to, const void *from)
{
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4;" ::"r"(shared_address(to)),
                 "l"(from)
                 : "memory");
}

__device__ inline void copies_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LEFT> __device__ inline void copies_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}
#else
__device__ inline void copy_chunk(void *to, const void *from, bool present = true)
{
    *(uint4 *)to = present ? __ldcg((const uint4 *)from) : uint4{};
}

__device__ inline void copy_chunk_once(void *to, const void *from)
{
    copy_chunk(to, from);
}

__device__ inline void copy_word(void *to, const void *from)
{
    *(uint32_t *)to = __ldg((const uint32_t *)from);
}

__device__ inline void copies_commit()
{
}

template <int LEFT> __device__ inline void copies_wait()
{
}
#endif

__device__ inline void load_matrices(uint32_t (&to)[4], const void *row)
{
#if LS_GENERATION < 75
    gather_matrices<false>(to, row);
#else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
#endif
}

__device__ inline void load_matrices_transposed(uint32_t (&to)[4], const void *row)
{
#if LS_GENERATION < 75
    gather_matrices<true>(to, row);
#else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
#endif
}

#define LS_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/* Turing's takes half of the inputs. */
__device__ inline void mma_of_eight(float *sums, const uint32_t *a, uint32_t b)
{
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(b));
}

/* sums[16, 8] += a[16, 16] * b[16, 8] */
template <class T> __device__ inline void mma(float *sums, const uint32_t *a, const uint32_t *b)
{
    if constexpr (!has_mma<T>()) {
        const float4 added = multiply_fragments<T>({a[0], a[1], a[2], a[3]}, {b[0], b[1]});
        sums[0] = __fadd_rn(sums[0], added.x);
        sums[1] = __fadd_rn(sums[1], added.y);
        sums[2] = __fadd_rn(sums[2], added.z);
        sums[3] = __fadd_rn(sums[3], added.w);
    } else if constexpr (GENERATION < 80) {
        mma_of_eight(sums, a, b[0]);
        mma_of_eight(sums, a + 2, b[1]);
    } else if constexpr (is_bf16<T>) {
        LS_MMA("bf16");
    } else {
        LS_MMA("f16");
    }
}

} // namespace ls
