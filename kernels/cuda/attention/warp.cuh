/* kernels/cuda/attention/warp.cuh: one warp attends for 16 queries, on mma.sync.
 * With an 8-bit cache the products are in fp16, which holds every such number. A sum does not care
 * for order, so the bytes are used as they come: a lane has four adjacent elements of a key, where
 * it would have two pairs, and so has those of a query too; of values, the even elements make one
 * product and the odd ones the next. */
#pragma once
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/attention/softmax.cuh"

namespace ls
{

/* Starts to copy a block's keys and values, which are adjacent. THREADS threads share the work. */
template <int SIZE, int THREADS, bool ONCE = false, class C>
__device__ inline void copy_pages(C *to, const C *from)
{
    constexpr int CHUNKS = 2 * PAGE * SIZE * sizeof(C) / 16;
#pragma unroll
    for (int first = 0; first < CHUNKS; first += THREADS) {
        int i = first + threadIdx.x % THREADS;
        if (CHUNKS % THREADS != 0 && i >= CHUNKS)
            break;
        if (ONCE)
            copy_chunk_once((uint4 *)to + i, (const uint4 *)from + i);
        else
            copy_chunk((uint4 *)to + i, (const uint4 *)from + i);
    }
}

/* It mixes WIDTH of the values' elements. */
template <class T, class C, int SIZE, int WIDTH = SIZE> struct warp_attention {
    using Product = std::conditional_t<is_bytes<C>, __half, T>;
    uint32_t queries[SIZE / 16][4];
    float sums[WIDTH / 2] = {};
    byte_floats bytes;
    running_softmax softmax;

    __device__ explicit warp_attention(const attention_job &job)
        : bytes(byte_floats::as<__half>(job.e4m3)),
          softmax(job.args, is_bytes<C> ? bytes.factor : 1)
    {
    }

    __device__ warp_attention(const attention_job &job, const T *page) : warp_attention(job)
    {
        take_queries(page);
    }

    /* They are in shared memory, laid out as a page. */
    __device__ void take_queries(const T *page)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            if constexpr (is_bytes<C>) {
#pragma unroll
                for (int lower = 0; lower < 2; lower++) {
                    int at = page_offset<T>(SIZE, lane / 4 + lower * 8, k * 16 + lane % 4 * 4);
                    packed<T, 4> four = *(const packed<T, 4> *)(page + at);
                    queries[k][lower] = pack_pair<__half>(float(four.at[0]), float(four.at[1]));
                    queries[k][lower + 2] = pack_pair<__half>(float(four.at[2]), float(four.at[3]));
                }
            } else {
                load_matrices(queries[k],
                              page + page_offset<T>(SIZE, lane % 16, k * 16 + lane / 16 * 8));
            }
        }
    }

    /* pages holds keys, values, keys, values and so on. hide(scores) masks them. */
    template <int PAGES, class Hide> __device__ void attend(const C *pages, Hide hide)
    {
        float scores[PAGES * 8] = {};
        uint32_t weights[PAGES * 4];
#pragma unroll
        for (int page = 0; page < PAGES; page++)
            score(pages + 2 * page * PAGE * SIZE, scores + page * 8);
        weigh(scores, weights, hide);
#pragma unroll
        for (int page = 0; page < PAGES; page++)
            mix(pages + (2 * page + 1) * PAGE * SIZE, weights + page * 4);
    }

    template <int COUNT, class Hide>
    __device__ void weigh(float (&scores)[COUNT], uint32_t (&weights)[COUNT / 2], Hide hide)
    {
        softmax.weigh(scores, hide);
        softmax.rescale(sums);
        pack_weights<Product>(scores, weights);
    }

    __device__ void finish()
    {
        softmax.finish();
        arrange();
    }

    __device__ void restart()
    {
        softmax.restart();
#pragma unroll
        for (float &sum : sums)
            sum = 0;
    }

    /* Puts the sums in the layout of softmax.cuh. Each stays with its query. */
    __device__ void arrange()
    {
        if constexpr (is_bytes<C>) {
            const int lane = threadIdx.x % WARP, quad = lane & ~3;
#pragma unroll
            for (int i = 0; i < WIDTH / 2; i += 8) {
                float moved[8];
#pragma unroll
                for (int j = 0; j < 8; j++) {
                    int from = quad + j / 4 * 2 + lane % 4 / 2, at = i + j % 2 * 4 + (j & 2);
                    float first = __shfl_sync(ALL_LANES, sums[at], from);
                    float second = __shfl_sync(ALL_LANES, sums[at + 1], from);
                    moved[j] = lane % 2 ? second : first;
                }
#pragma unroll
                for (int j = 0; j < 8; j++)
                    sums[i + j] = moved[j];
            }
        }
    }

    /* One load_matrices() covers this many elements of 16 tokens. */
    static constexpr int SPAN = 32 / sizeof(C);

    __device__ void score(const C *keys, float *scores) const
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int first = 0; first < SIZE; first += SPAN) {
            uint32_t loaded[4];
            load_matrices(loaded, keys + page_offset<C>(SIZE, lane % 8 + lane / 16 * 8,
                                                        first + lane / 8 % 2 * SPAN / 2));
            if constexpr (is_bytes<C>) {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const uint32_t wide[] = {bytes.pair<0, 1>(loaded[i]),
                                             bytes.pair<2, 3>(loaded[i])};
                    mma<Product>(scores + i / 2 * 4, queries[first / 16 + i % 2], wide);
                }
            } else {
                mma<T>(scores, queries[first / 16], loaded);
                mma<T>(scores + 4, queries[first / 16], loaded + 2);
            }
        }
    }

    __device__ void mix(const C *values, const uint32_t *weights, int first_element = 0)
    {
        const int lane = threadIdx.x % WARP;
#pragma unroll
        for (int first = 0; first < WIDTH; first += SPAN) {
            uint32_t loaded[4];
            load_matrices_transposed(
                loaded, values + page_offset<C>(SIZE, lane % 16,
                                                first_element + first + lane / 16 * SPAN / 2));
#pragma unroll
            for (int i = 0; i < 4; i += 2) {
                if constexpr (is_bytes<C>) {
                    const uint32_t even[] = {bytes.pair<0, 2>(loaded[i]),
                                             bytes.pair<0, 2>(loaded[i + 1])};
                    const uint32_t odd[] = {bytes.pair<1, 3>(loaded[i]),
                                            bytes.pair<1, 3>(loaded[i + 1])};
                    mma<Product>(sums + first / 2 + i * 4, weights, even);
                    mma<Product>(sums + first / 2 + i * 4 + 4, weights, odd);
                } else {
                    mma<T>(sums + first / 2 + i * 2, weights, loaded + i);
                }
            }
        }
    }
};

} // namespace ls
