/* kernels/cuda/attention/turn.cuh: a head's norm and rotation, for the tuned kernels.
 * SIZE / 16 neighbouring lanes hold a head. Each has a chunk of its low half and the chunk of the
 * high half that turns with it. */
#pragma once
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{

template <class T, int SIZE> struct head_part {
    static constexpr int LANES = SIZE / 16;
    chunk<T> low, high;

    static __device__ int first_element()
    {
        return threadIdx.x % LANES * 8;
    }

    /* Zeros without a head. */
    static __device__ head_part load(const T *head)
    {
        if (!head)
            return {};
        return {*(const chunk<T> *)(head + first_element()),
                *(const chunk<T> *)(head + first_element() + SIZE / 2)};
    }

    /* The whole warp calls it. Without a gain there is no norm, and without turns no change. */
    __device__ void turn(const void *gain, float epsilon, const float2 *turns)
    {
        packed<float2, 8> mine = {};
        if (turns)
            mine = ((const packed<float2, 8> *)turns)[threadIdx.x % LANES];
        float squares = 0;
#pragma unroll
        for (int e = 0; e < 8; e++)
            squares += float(low.at[e]) * float(low.at[e]) + float(high.at[e]) * float(high.at[e]);
        float scale = rsqrtf(warp_sum<LANES>(squares) / SIZE + epsilon);
        if (!turns)
            return;
        head_part gains = load((const T *)gain);
#pragma unroll
        for (int e = 0; e < 8; e++) {
            float a = float(low.at[e]) * (gain ? scale * float(gains.low.at[e]) : 1.0f);
            float b = float(high.at[e]) * (gain ? scale * float(gains.high.at[e]) : 1.0f);
            low.at[e] = T(a * mine.at[e].x - b * mine.at[e].y);
            high.at[e] = T(b * mine.at[e].x + a * mine.at[e].y);
        }
    }

    /* As token `token` of a page, or of a tile in shared memory that is laid out like one. */
    __device__ void store(T *page, int token) const
    {
        *(chunk<T> *)(page + page_offset(SIZE, token, first_element())) = low;
        *(chunk<T> *)(page + page_offset(SIZE, token, first_element() + SIZE / 2)) = high;
    }
};

} // namespace ls
