/* kernels/cuda/adapters/shrink.cuh
 * The product of an adapter's a with a product's inputs, for any sizes and ranks.
 * Mapping: a block's warps share out a chunk of the inputs for 16 ranks. Few registers let it run
 * beside the model's product.
 * Numerics: fp32. A sum is that of its chunks in order, whether one block makes them or many, so
 * batching never changes results. */
#pragma once
#include "kernels/cuda/adapters/job.cuh"

namespace ls
{

constexpr int SPAN = 128; /* Inputs that a warp multiplies at once. */
constexpr int SHRINK_WARPS = LS_AMEND_CHUNK / SPAN, SHRINK_THREADS = SHRINK_WARPS * WARP;
static_assert(SHRINK_THREADS == LS_ADAPTER_TILE_ROWS * LS_RANK_STEP);

/* Eight 16-bit values of a row of this width; zeros past its end, and for NULL. */
template <bool ALIGNED> __device__ uint4 load_eight(const uint16_t *row, int at, int width)
{
    if (!row || at >= width)
        return {};
    if (ALIGNED)
        return __ldcg((const uint4 *)(row + at));
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        words[i / 2] |= at + i < width ? (uint32_t)__ldcg(row + at + i) << i % 2 * 16 : 0;
    return {words[0], words[1], words[2], words[3]};
}

/* The two rows of an operand of 16 that a lane loads. */
struct lane_rows {
    const uint16_t *at[2];

    __device__ lane_rows(const char *matrix, int first, int count, int width)
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = first + half * 8 + threadIdx.x % WARP / 4;
            at[half] = row < count ? (const uint16_t *)matrix + (size_t)row * width : nullptr;
        }
    }

    __device__ lane_rows(const amend_job &job, const block_rows &rows)
    {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = rows.row(half * HALF_TILE + threadIdx.x % WARP / 4);
            const size_t input = row / job.pairs.pairs_per_input;
            at[half] =
                row < 0 ? nullptr : (const uint16_t *)job.args.in + input * job.args.target.inputs;
        }
    }
};

/* Adds a span of inputs to sums[half][i], which is for weight row lane / 4 + i / 2 * 8 and the
 * tile's row half * 8 + lane % 4 * 2 + i % 2. */
template <class T, bool ALIGNED>
__device__ void multiply_span(const amend_job &job, const lane_rows &weights, const lane_rows &in,
                              int rows, int first, float (&sums)[2][4])
{
    constexpr int LOADS = SPAN / 32;
    const int width = job.args.target.inputs;
    first += threadIdx.x % 4 * 8;
    uint4 tall[LOADS][2];
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++)
        tall[i / 2][i % 2] = load_eight<ALIGNED>(weights.at[i % 2], first + i / 2 * 32, width);
    if (!job.settled)
        await_inputs();
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (half * HALF_TILE >= rows)
            break;
        uint4 narrow[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            narrow[i] = load_eight<ALIGNED>(in.at[half], first + i * 32, width);
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const uint4 low = tall[i][0], high = tall[i][1], x = narrow[i];
            const uint32_t a[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
            const uint32_t b[] = {x.x, x.y, x.z, x.w};
            mma<T>(sums[half], a, b);
            mma<T>(sums[half], a + 4, b + 2);
        }
    }
}

/* Has a block's share of b brought into L2, for blocks of expand that start late. */
__device__ inline void fetch_b(const char *image, const ls_delta &delta, size_t outputs, int block,
                               int blocks)
{
    constexpr int STRETCH = 64;
    const size_t first = block * SHRINK_THREADS + threadIdx.x;
    for (size_t at = first * STRETCH; at < outputs * delta.rank * 2;
         at += blocks * SHRINK_THREADS * STRETCH)
        fetch_early(image + delta.b + at);
}

/* Block (x, y, z) has one module of a tile, part y of the inputs, and share z of the ranks. */
template <class T, bool ALIGNED>
__device__ void shrink_block(const amend_job &job, uint3 block, dim3 blocks)
{
    __shared__ float of_warp[SHRINK_WARPS][LS_ADAPTER_TILE_ROWS][LS_RANK_STEP];
    const ls_target &target = job.args.target;
    const block_rows rows(job, block.x / target.count);
    if (!job.settled)
        admit_next();
    const int module = block.x % target.count;
    const ls_delta delta = rows.delta(module);
    if (!job.pairs.experts && job.args.rows <= LS_AMEND_SPLIT_ROWS)
        fetch_b(rows.image, delta, target.outputs[module], block.z * blocks.y + block.y,
                blocks.z * blocks.y);
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int own = threadIdx.x / LS_RANK_STEP, own_rank = threadIdx.x % LS_RANK_STEP;
    const int own_row = rows.row(own);
    const lane_rows in(job, rows);
    for (int rank = block.z * LS_RANK_STEP; rank < delta.rank; rank += blocks.z * LS_RANK_STEP) {
        const lane_rows weights(rows.image + delta.a, rank, delta.rank, target.inputs);
        float total = 0;
        for (int first = block.y * LS_AMEND_CHUNK; first < target.inputs;
             first += job.parts * LS_AMEND_CHUNK) {
            float sums[2][4] = {};
            multiply_span<T, ALIGNED>(job, weights, in, rows.count, first + warp * SPAN, sums);
#pragma unroll
            for (int i = 0; i < 8; i++)
                of_warp[warp][i / 4 * 8 + lane % 4 * 2 + i % 2][lane / 4 + (i & 2) * 4] =
                    sums[i / 4][i % 4];
            __syncthreads();
            float chunk = 0;
#pragma unroll
            for (int w = 0; w < SHRINK_WARPS; w++)
                chunk += of_warp[w][own][own_rank];
            total += chunk;
            __syncthreads();
        }
        if (own_row >= 0)
            job.shrunk(block.y, own_row, module)[rank + own_rank] = total;
    }
}

inline dim3 shrink_blocks(const amend_job &job)
{
    constexpr int RANK_SHARERS_MAX = 4;
    const ls_target &target = job.args.target;
    return dim3(job.tiles * target.count, job.parts,
                LS_MIN(target.rank / LS_RANK_STEP, RANK_SHARERS_MAX));
}

} // namespace ls
