/* kernels/cuda/attention/warp.cuh: one warp attends for 16 queries, on mma.sync (Ampere and up). */
#pragma once
#include "kernels/cuda/attention/softmax.cuh"

namespace ls
{

/* Starts to copy a block's keys and values, which are adjacent. THREADS threads share the work. */
template <int SIZE, int THREADS, class T> __device__ inline void copy_pages(T *to, const T *from)
{
#pragma unroll
    for (int first = 0; first < 2 * PAGE * SIZE; first += THREADS * 8) {
        int i = first + threadIdx.x % THREADS * 8;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to + i)),
                     "l"(from + i)
                     : "memory");
    }
}

__device__ inline void copies_commit()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int LEFT> __device__ inline void copies_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(LEFT) : "memory");
}

__device__ inline void load_matrices(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

__device__ inline void load_matrices_transposed(uint32_t (&to)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

#define LS_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/* sums[16, 8] += a[16, 16] * b[16, 8] */
template <class T> __device__ inline void mma(float *sums, const uint32_t *a, const uint32_t *b)
{
    if constexpr (is_bf16<T>)
        LS_MMA("bf16");
    else
        LS_MMA("f16");
}

template <class T, int SIZE> struct warp_attention {
    uint32_t queries[SIZE / 16][4];
    float sums[SIZE / 2] = {};
    running_softmax softmax;

    /* From shared memory, laid out as a page. */
    __device__ void load_queries(const T *page)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++)
            load_matrices(queries[k], page + page_offset(SIZE, lane % 16, k * 16 + lane / 16 * 8));
    }

    /* pages holds keys, values, keys, values and so on. hide(scores) masks them. */
    template <int PAGES, class Hide> __device__ void attend(const T *pages, float scale, Hide hide)
    {
        const int lane = threadIdx.x % WARP;
        float scores[PAGES * 8] = {};
        uint32_t weights[PAGES * 4], loaded[4];
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            int at = page_offset(SIZE, lane % 8 + lane / 16 * 8, k * 16 + lane / 8 % 2 * 8);
#pragma unroll
            for (int page = 0; page < PAGES; page++) {
                load_matrices(loaded, pages + 2 * page * PAGE * SIZE + at);
                mma<T>(scores + page * 8, queries[k], loaded);
                mma<T>(scores + page * 8 + 4, queries[k], loaded + 2);
            }
        }
        hide(scores);
        softmax.weigh(scores, scale);
        softmax.rescale(sums);
        pack_weights<T>(scores, weights);
#pragma unroll
        for (int page = 0; page < PAGES; page++) {
#pragma unroll
            for (int n = 0; n < SIZE / 16; n++) {
                int at = page_offset(SIZE, lane % 16, n * 16 + lane / 16 * 8);
                load_matrices_transposed(loaded, pages + (2 * page + 1) * PAGE * SIZE + at);
                mma<T>(sums + n * 8, weights + page * 4, loaded);
                mma<T>(sums + n * 8 + 4, weights + page * 4, loaded + 2);
            }
        }
    }
};

} // namespace ls
