/* kernels/cuda/attention/segments.cuh: the order in which --deterministic attends.
 * Positions alone cut a context into segments, and those into rounds. A segment starts afresh, and
 * its softmax advances a round at a time. The segments are then folded from the first to the last.
 * A hidden key changes no bit, so a kernel may visit it or not. */
#pragma once
#include "kernels/cuda/attention/softmax.cuh"

namespace ls
{

template <int SIZE> constexpr int ROUND_PAGES = SIZE > 128 ? 1 : 4; /* Small cards have 99 KB. */

/* Segments double in length whenever the context has grown fourfold, so that a lone row of any
 * length has enough of them to fill the card, and few enough for one block to fold. */
constexpr int SEGMENT_PAGES_MIN = 8, SHORT_SEGMENTS = 16;

__device__ inline bool begins_segment(int page)
{
    static_assert(SHORT_SEGMENTS * SEGMENT_PAGES_MIN == 1 << 7);
    const int doublings = max(31 - __clz(page) - 5, 0) / 2;
    return (page & ((SEGMENT_PAGES_MIN << doublings) - 1)) == 0;
}

/* Segments of one length. */
struct segment_tier {
    int first = 0, first_page = 0, count = SHORT_SEGMENTS, pages = SEGMENT_PAGES_MIN;

    __device__ void advance()
    {
        first += count;
        first_page += count * pages;
        pages *= 2;
        count = 3 * first_page / pages;
    }
};

__device__ inline int segment_of(int page)
{
    segment_tier it;
    while (page >= it.first_page + it.count * it.pages)
        it.advance();
    return it.first + (page - it.first_page) / it.pages;
}

__device__ inline int first_page_of(int segment)
{
    segment_tier it;
    while (segment >= it.first + it.count)
        it.advance();
    return it.first_page + (segment - it.first) * it.pages;
}

/* A warp's sums over the segments so far, in the layout of softmax.cuh. Sum is float, or volatile
 * where registers are short. */
template <int COUNT, class Sum = float> struct folded_sums {
    Sum sums[COUNT] = {};
    fold folds[2];

    /* Ends the softmax's segment. Its sums may come later. */
    __device__ void close(running_softmax &softmax)
    {
        softmax.finish();
#pragma unroll
        for (int q = 0; q < 2; q++)
            folds[q].admit(softmax.greatest[q], softmax.totals[q]);
        softmax.restart();
    }

    /* Leaves zeros. */
    __device__ void take(float (&later)[COUNT])
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            sums[i] = folds[i / 2 % 2].join(sums[i], later[i]);
            later[i] = 0;
        }
    }

    /* Leaves both as if they had run through all the keys, and finished. */
    __device__ void give(running_softmax &softmax, float (&to)[COUNT]) const
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            to[i] = sums[i];
#pragma unroll
        for (int q = 0; q < 2; q++) {
            softmax.greatest[q] = folds[q].greatest;
            softmax.totals[q] = folds[q].total;
        }
    }
};

} // namespace ls
