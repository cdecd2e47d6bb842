/* kernels/cuda/attention/floats.cuh: one warp attends for a row's queries without tensor cores.
 * Mapping: a lane has a few elements of every key, value and query, so each is widened once. Lanes
 * 2 * t and the next have the score of a page's token t. It is a State of decode.cuh.
 * Numerics: all in fp32. */
#pragma once
#include "kernels/cuda/attention/decode.cuh"

namespace ls
{

template <class T, class C, int SIZE> class float_attention
{
    static constexpr int EACH = SIZE == 96 ? 4 : SIZE / WARP;
    const T *queries;
    const int count;
    const byte_floats bytes;
    const running_softmax scales;
    /* In local memory, since the loops over queries stay loops. */
    float sums[QUERIES][EACH] = {}, greatest[QUERIES], totals[QUERIES] = {};

    static __device__ int first_element()
    {
        return threadIdx.x % WARP * EACH;
    }

    template <class E> __device__ void load(const E *page, int token, float (&to)[EACH]) const
    {
        using pairs = packed<std::conditional_t<is_bytes<E>, uint16_t, uint32_t>, EACH / 2>;
        const pairs own =
            first_element() < SIZE
                ? *(const pairs *)(page + page_offset<E>(SIZE, token, first_element()))
                : pairs{};
#pragma unroll
        for (int i = 0; i < EACH / 2; i++) {
            const float2 pair = is_bytes<E> ? unpack_pair<__half>(bytes.pair<0, 1>(own.at[i]))
                                            : unpack_pair<T>(own.at[i]);
            to[2 * i] = pair.x;
            to[2 * i + 1] = pair.y;
        }
    }

    __device__ void load_page(const C *page, float (&to)[PAGE][EACH]) const
    {
#pragma unroll
        for (int token = 0; token < PAGE; token++)
            load(page, token, to[token]);
    }

    __device__ float score(int index, const float (&keys)[PAGE][EACH]) const
    {
        float query[EACH], parts[PAGE] = {};
        load(queries, index, query);
#pragma unroll
        for (int i = 0; i < PAGE * EACH; i++)
            parts[i % PAGE] += query[i / PAGE] * keys[i % PAGE][i / PAGE];
        scatter_sums<WARP, 1>(parts);
        const float sum = warp_sum<2>(parts[0]);
        return scales.capping != 0 ? fast_tanh(sum * scales.capping) : sum;
    }

  public:
    __device__ float_attention(const attention_job &job, const T *page)
        : queries(page), count(min(job.group, QUERIES)), bytes(byte_floats::as<__half>(job.e4m3)),
          scales(job.args, is_bytes<C> ? bytes.factor : 1)
    {
        for (float &it : greatest)
            it = NO_SCORE;
    }

    __device__ void attend(const C *keys, const page_view &view)
    {
        const unsigned behind = view.position - view.first_key - threadIdx.x % WARP / 2;
        const bool seen = behind < (view.window > 0 ? view.window : INT32_MAX);
        float page[PAGE][EACH], scores[QUERIES];
        load_page(keys, page);
#pragma unroll 1
        for (int q = 0; q < count; q++)
            scores[q] = score(q, page);
        load_page(keys + PAGE * SIZE, page);
#pragma unroll 1
        for (int q = 0; q < count; q++) {
            const float own = seen ? scores[q] * scales.scale : -INFINITY;
            const float raised = fmaxf(greatest[q], warp_max(own));
            const float kept = fast_exp2(greatest[q] - raised), weight = fast_exp2(own - raised);
            greatest[q] = raised;
            totals[q] = totals[q] * kept + weight;
            float mixed[EACH] = {};
#pragma unroll
            for (int token = 0; token < PAGE; token++) {
                const float its = __shfl_sync(ALL_LANES, weight, 2 * token);
#pragma unroll
                for (int e = 0; e < EACH; e++)
                    mixed[e] += its * page[token][e];
            }
#pragma unroll
            for (int e = 0; e < EACH; e++)
                sums[q][e] = sums[q][e] * kept + mixed[e];
        }
    }

    __device__ void leave(int heads, partial<SIZE> *partials)
    {
        for (int q = 0; q < heads; q++) {
            const float total = warp_sum(totals[q]) / 2 * scales.total_scale;
            for (int e = 0; e < EACH && first_element() < SIZE; e++)
                partials[q].sums[first_element() + e] = sums[q][e];
            if (threadIdx.x % WARP == 0)
                (float2 &)partials[q].greatest = {greatest[q], total};
        }
    }
};

} // namespace ls
