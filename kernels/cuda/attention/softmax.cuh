/* kernels/cuda/attention/softmax.cuh: a warp's running softmax over 16 queries.
 * Scores and sums are in the tensor cores' layout: element i of a lane is of query lane / 4 +
 * (i & 2) * 4, and of column i / 4 * 8 + lane % 4 * 2 + i % 2. So a lane has two queries.
 * What is fused and what is rounded is spelt out, so that every kernel gets the same bits. */
#pragma once
#include "kernels/cuda/attention/attention.cuh"

namespace ls
{

/* Below any score, but finite, so that a query that has seen nothing yet makes no NaN. */
constexpr float NO_SCORE = -1e30f;
constexpr float LOG2_E = 1.44269504f;

__device__ inline float fast_exp2(float x)
{
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
    return power;
}

/* Hides keys that the queries, at these positions, must not see. */
template <int COUNT>
__device__ inline void hide_unseen(float (&scores)[COUNT], int first_key, const int (&positions)[2],
                                   int window)
{
    const unsigned reach = window > 0 ? window : INT32_MAX;
    const int key = first_key + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        if ((unsigned)(positions[i / 2 % 2] - key - (i / 4 * 8 + i % 2)) >= reach)
            scores[i] = -INFINITY;
    }
}

struct running_softmax {
    float greatest[2] = {NO_SCORE, NO_SCORE}; /* Scaled, in powers of two. */
    float totals[2] = {};                     /* This lane's share, until finish(). */
    float kept[2];                            /* What earlier sums must be multiplied by. */
    float scale, capping;                     /* The first includes LOG2_E. */
    float total_scale;

    /* Cached keys and values reach the products divided by `shrunk`. */
    __device__ running_softmax(const ls_attention_args &args, float shrunk)
        : scale((args.cap != 0 ? args.cap : args.scale * args.key_scale * shrunk) * LOG2_E),
          capping(args.cap != 0 ? args.scale * args.key_scale * shrunk / args.cap : 0),
          total_scale(1 / (args.value_scale * shrunk))
    {
    }

    /* Turns scores into weights. hide(scores) masks them. */
    template <int COUNT, class Hide> __device__ void weigh(float (&scores)[COUNT], Hide hide)
    {
        if (capping != 0) {
#pragma unroll
            for (float &score : scores)
                score = fast_tanh(score * capping);
        }
        hide(scores);
        float raised[2] = {-INFINITY, -INFINITY};
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            raised[i / 2 % 2] = fmaxf(raised[i / 2 % 2], scores[i]);
#pragma unroll
        for (int q = 0; q < 2; q++) {
            raised[q] = fmaxf(greatest[q], warp_max<4>(raised[q]) * scale);
            kept[q] = fast_exp2(greatest[q] - raised[q]);
            greatest[q] = raised[q];
            totals[q] = __fmul_rn(totals[q], kept[q]);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = fast_exp2(fmaf(scores[i], scale, -greatest[i / 2 % 2]));
            totals[i / 2 % 2] += scores[i];
        }
    }

    template <int COUNT> __device__ void rescale(float (&sums)[COUNT]) const
    {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            sums[i] *= kept[i / 2 % 2];
    }

    /* Afterwards, sums over totals are the results. */
    __device__ void finish()
    {
        totals[0] = __fmul_rn(warp_sum<4>(totals[0]), total_scale);
        totals[1] = __fmul_rn(warp_sum<4>(totals[1]), total_scale);
    }

    __device__ void restart()
    {
        greatest[0] = greatest[1] = NO_SCORE;
        totals[0] = totals[1] = 0;
    }
};

/* Joins one query's attention over some keys, finished, with that over others. */
struct fold {
    float greatest = NO_SCORE, total = 0;
    float mine, theirs;

    __device__ void admit(float other_greatest, float other_total)
    {
        const float raised = fmaxf(greatest, other_greatest);
        mine = fast_exp2(greatest - raised);
        theirs = fast_exp2(other_greatest - raised);
        greatest = raised;
        total = join(total, other_total);
    }

    /* For each sum of what was last admitted. */
    __device__ float join(float sum, float other_sum) const
    {
        return fmaf(sum, mine, other_sum * theirs);
    }
};

/* Each four registers are then the left operand for one page of values. */
template <class T, int COUNT>
__device__ inline void pack_weights(const float (&weights)[COUNT], uint32_t (&pairs)[COUNT / 2])
{
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++)
        pairs[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
}

} // namespace ls
