/* kernels/cuda/adapters/expand.cuh
 * Adds each row's delta to the sums of a product and applies its epilogue, for any sizes and ranks.
 * Mapping: a warp has 64 outputs of half a tile, and a lane eight of them in two rows. It works out
 * what it will add before it waits for the sums, where it can.
 * Numerics: fp32, with a * x and the amended sums rounded once. Batching never changes results. */
#pragma once
#include "kernels/cuda/adapters/job.cuh"
#include "kernels/cuda/linear/linear.cuh"

namespace ls
{

constexpr int EXPAND_OUTPUTS = 64; /* Of a warp. */

template <bool ALIGNED> struct patch {
    int rows[2];
    int operand_row; /* Whose a * x it gives to the tensor cores. */
    int first, count;

    __device__ bool has(int output) const
    {
        return ALIGNED ? count > 0 : output < count;
    }

    template <class Value> __device__ packed<Value, 8> load(const Value *from) const
    {
        packed<Value, 8> values = {};
        if (ALIGNED && count > 0)
            values = *(const packed<Value, 8> *)from;
#pragma unroll
        for (int e = 0; !ALIGNED && e < 8; e++)
            values.at[e] = has(e) ? from[e] : Value(0.0f);
        return values;
    }

    template <class Value> __device__ void store(Value *to, const packed<Value, 8> &values) const
    {
        if (ALIGNED && count > 0)
            *(packed<Value, 8> *)to = values;
#pragma unroll
        for (int e = 0; !ALIGNED && e < 8; e++) {
            if (has(e))
                to[e] = values.at[e];
        }
    }
};

/* Four neighbouring ranks of a row's a * x. */
template <class T> __device__ uint2 join_parts(const amend_job &job, int row, int module, int rank)
{
    constexpr int AT_ONCE = 4;
    float4 sum = {};
#pragma unroll 1
    for (int first = 0; row >= 0 && first < job.parts; first += AT_ONCE) {
        float4 parts[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < job.parts)
                parts[i] = __ldcg((const float4 *)(job.shrunk(first + i, row, module) + rank));
        }
#pragma unroll
        for (const float4 &part : parts)
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    return {pack_pair<T>(sum.x, sum.y), pack_pair<T>(sum.z, sum.w)};
}

/* A module's amended sum is gain * its plain one + added. */
struct correction {
    float added[4][4] = {}; /* [e / 2][e % 2 * 2 + r] is for output e of row r. */
    const float *gains = nullptr;
    bool acts = false;

    __device__ float &at(int row, int output)
    {
        return added[output / 2][output % 2 * 2 + row];
    }

    template <class T, bool ALIGNED>
    __device__ void work_out(const amend_job &job, const block_rows &rows, int module,
                             const patch<ALIGNED> &mine)
    {
        const ls_delta delta = rows.delta(module);
        acts = delta.rank || delta.bias;
        const uint16_t *weights =
            (const uint16_t *)(rows.image + delta.b) + (size_t)mine.first * delta.rank;
#pragma unroll 1
        for (int step = 0; step < delta.rank; step += LS_RANK_STEP) {
            const int rank = step + threadIdx.x % 4 * 4;
            const uint2 shrunk = join_parts<T>(job, mine.operand_row, module, rank);
            const uint32_t b[] = {shrunk.x, shrunk.y};
            uint2 tall[8];
#pragma unroll
            for (int e = 0; e < 8; e++)
                tall[e] = mine.has(e) ? *(const uint2 *)(weights + e * delta.rank + rank) : uint2{};
            __syncwarp();
#pragma unroll
            for (int e = 0; e < 8; e += 2) {
                const uint32_t a[] = {tall[e].x, tall[e + 1].x, tall[e].y, tall[e + 1].y};
                mma<T>(added[e / 2], a, b);
            }
        }
#pragma unroll
        for (int i = 0; i < 16; i++)
            added[i / 4][i % 4] = __fmul_rn(added[i / 4][i % 4], delta.scale);
        if (!delta.gains && !delta.bias)
            return;
        gains = delta.gains ? (const float *)(rows.image + delta.gains) + mine.first : nullptr;
        const T *formers = (const T *)job.args.bias, *biases = (const T *)(rows.image + delta.bias);
#pragma unroll
        for (int e = 0; e < 8; e++) {
            if (!mine.has(e))
                continue;
            const int output = mine.first + e;
            const float former = formers ? float(formers[job.first_outputs[module] + output]) : 0;
            const float bias = delta.bias ? float(biases[output]) : former;
#pragma unroll
            for (int r = 0; r < 2; r++)
                at(r, e) = fmaf(at(r, e) - former, gains ? gains[e] : 1, bias);
        }
    }

    template <class Sum, bool ALIGNED>
    __device__ void apply(const patch<ALIGNED> &mine, packed<Sum, 8> (&values)[2])
    {
        if (!acts)
            return;
#pragma unroll
        for (int e = 0; e < 8; e++) {
            const float gain = gains && mine.has(e) ? gains[e] : 1;
#pragma unroll
            for (int r = 0; r < 2; r++)
                values[r].at[e] = Sum(fmaf(float(values[r].at[e]), gain, at(r, e)));
        }
    }
};

/* For the tile's rows from `half`, and the outputs from `first` of a module or, with two sides, of
 * both factors of a gate. */
template <class T, class Sum, int SIDES, bool ALIGNED>
__device__ void expand_block(const amend_job &job, const block_rows &rows, int half, int module,
                             int first)
{
    const ls_amend_args &args = job.args;
    const int width = args.target.outputs[module], lane = threadIdx.x % WARP;
    first += threadIdx.x / WARP * EXPAND_OUTPUTS;
    if (half >= rows.count || first >= width)
        return;
    const patch<ALIGNED> mine = {{rows.row(half + lane % 4 * 2), rows.row(half + lane % 4 * 2 + 1)},
                                 rows.row(half + lane / 4),
                                 first + lane / 4 * 8,
                                 width - first - lane / 4 * 8};
    const bool activated = ls_epilogue_activates(args.epilogue);
    bool due = activated && !args.spares;
#pragma unroll
    for (int side = 0; side < SIDES; side++) {
        const ls_delta delta = rows.delta(module + side);
        due |= activated ? ls_delta_acts(&delta) : delta.rank || delta.bias;
    }
    if (!due)
        return;

    const Sum *sums[2];
#pragma unroll
    for (int r = 0; r < 2; r++)
        sums[r] = (const Sum *)args.sums + job.sum_at(max(mine.rows[r], 0), module, mine.first);
    if (!job.settled) {
        await_inputs();
#pragma unroll
        for (int i = 0; i < 2 * SIDES; i++) {
            if (mine.count > 0)
                fetch_early(sums[i % 2] + i / 2 * width);
        }
    }
    correction corrections[SIDES];
#pragma unroll
    for (int side = 0; side < SIDES; side++)
        corrections[side].template work_out<T>(job, rows, module + side, mine);
    await_inputs();

    packed<Sum, 8> values[SIDES][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * SIDES; i++) {
        if (mine.rows[i % 2] >= 0)
            values[i / 2][i % 2] = mine.load(sums[i % 2] + i / 2 * width);
    }
#pragma unroll
    for (int side = 0; side < SIDES; side++)
        corrections[side].apply(mine, values[side]);
#pragma unroll
    for (int r = 0; r < 2; r++) {
        if (mine.rows[r] < 0)
            continue;
#pragma unroll
        for (int e = 0; activated && e < 8; e++)
            values[0][r].at[e] = Sum(activation(args.epilogue)(float(values[0][r].at[e])) *
                                     (SIDES == 2 ? float(values[SIDES - 1][r].at[e]) : 1));
        const size_t at = SIDES == 2 ? (size_t)mine.rows[r] * width + mine.first
                                     : job.sum_at(mine.rows[r], module, mine.first);
        mine.store((Sum *)args.out + at, values[0][r]);
    }
}

} // namespace ls
