/* kernels/cuda/attention/turn.cuh: a head's norm and rotation, for the tuned kernels.
 * Neighbouring lanes hold a head. Each has a chunk of its low half and the chunk of the high half
 * that turns with it. */
#pragma once
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{

template <class T, int SIZE> struct head_part {
    static constexpr int LANES = SIZE == 96 ? 8 : SIZE / 16; /* A power of two. */
    chunk<T> halves[2];

    static __device__ int first_element()
    {
        return threadIdx.x % LANES * 8;
    }

    static __device__ bool idle()
    {
        return first_element() >= SIZE / 2;
    }

    /* Zeros without a head. */
    static __device__ head_part load(const T *head)
    {
        if (!head || idle())
            return {};
        return {{*(const chunk<T> *)(head + first_element()),
                 *(const chunk<T> *)(head + first_element() + SIZE / 2)}};
    }

    /* As head `index` of a token; anything after the keys stays as it is. The whole warp calls it.
     */
    __device__ void turn(const attention_job &job, int token, int index)
    {
        const bool changes = index < job.value_head(0) && !idle();
        packed<float2, 8> turns = {};
        if (changes && job.rope_width > 0)
            turns = ((const packed<float2, 8> *)job.turns(token))[threadIdx.x % LANES];
        float values[16];
#pragma unroll
        for (int e = 0; e < 16; e++)
            values[e] = float(halves[e / 8].at[e % 8]);
        if (job.args.query_gain)
            normalize(job.args, load(changes ? job.gain<T>(index) : nullptr), values);
        if (!changes)
            return;
#pragma unroll
        for (int e = 0; e < 8; e++) {
            const float cosine = job.rope_width > 0 ? turns.at[e].x : 1, sine = turns.at[e].y;
            /* Spelt out, or each kernel might fuse another of the products. */
            halves[0].at[e] = T(fmaf(values[e], cosine, -values[e + 8] * sine));
            halves[1].at[e] = T(fmaf(values[e + 8], cosine, values[e] * sine));
        }
    }

    /* As token `token` of a page, or of a tile in shared memory that is laid out like one. */
    __device__ void store(T *page, int token) const
    {
#pragma unroll
        for (int half = 0; half < 2 && !idle(); half++)
            *(chunk<T> *)(page + page_offset<T>(SIZE, token, first_element() + half * SIZE / 2)) =
                halves[half];
    }

    /* Into a block's keys, or into the values that follow them. */
    template <class C>
    __device__ void cache(const attention_job &job, C *keys, bool is_value, int token) const
    {
        C *page = keys + is_value * PAGE * SIZE;
        if constexpr (is_bytes<C>) {
#pragma unroll
            for (int half = 0; half < 2 && !idle(); half++) {
                const T *from = halves[half].at;
                packed<uint16_t, 4> bytes;
#pragma unroll
                for (int e = 0; e < 4; e++)
                    bytes.at[e] =
                        job.to_bytes({float(from[2 * e]), float(from[2 * e + 1])}, is_value);
                int at = page_offset<C>(SIZE, token, first_element() + half * SIZE / 2);
                *(packed<uint16_t, 4> *)(page + at) = bytes;
            }
        } else {
            store(page, token);
        }
    }

    /* Values that get a weight of zero, which would not hide a NaN. */
    template <class C> static __device__ void clear_value(C *keys, int token)
    {
#pragma unroll
        for (int half = 0; half < 2 && !idle(); half++) {
            int at = page_offset<C>(SIZE, token, first_element() + half * SIZE / 2);
            *(packed<C, 8> *)(keys + PAGE * SIZE + at) = {};
        }
    }

  private:
    static __device__ void normalize(const ls_attention_args &args, const head_part &gains,
                                     float (&values)[16])
    {
        float sum = 0, squares = 0;
#pragma unroll
        for (float value : values)
            sum += value;
        const float mean = args.centered ? warp_sum<LANES>(sum) / SIZE : 0;
#pragma unroll
        for (float &value : values) {
            value -= idle() ? 0 : mean;
            squares = fmaf(value, value, squares);
        }
        const float scale = rsqrtf(warp_sum<LANES>(squares) / SIZE + args.epsilon);
#pragma unroll
        for (int e = 0; e < 16; e++)
            values[e] *= scale * (float(gains.halves[e / 8].at[e % 8]) + args.gain_offset);
    }
};

} // namespace ls
