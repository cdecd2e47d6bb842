/* kernels/cuda/adapters/amend.cu
 * Adds each row's delta to the sums of a product, for any sizes and ranks: shrink makes a * x,
 * replace makes whole * x, and expand adds b times the first and applies the epilogue.
 * Mapping: a block has one tile of rows, or one pair of a row and an expert. Weights are the tensor
 * cores' tall operand. Lanes load them straight from memory, 16 bytes at a time, which reorders the
 * terms of a sum alike in both operands. Weights are fetched while the product still runs.
 * Numerics: fp32, with a * x rounded once. A sum is that of its chunks of inputs in order, whether
 * one block makes them or many, so batching never changes results. */
#include "kernels/cuda/adapters/adapters.cuh"
#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/linear/linear.cuh"

namespace ls
{
namespace
{

constexpr int TILE_ROWS = LS_ADAPTER_TILE_ROWS, HALF_ROWS = TILE_ROWS / 2;
constexpr int SPAN = 128; /* Inputs that a warp multiplies at once. */
constexpr int SHRINK_WARPS = LS_AMEND_CHUNK / SPAN, SHRINK_THREADS = SHRINK_WARPS * WARP;
constexpr int RANK_SHARERS_MAX = 4; /* Blocks that share out a delta's ranks. */
constexpr int WARPS = 4, WARP_OUTPUTS = 64, REPLACE_OUTPUTS = 16;
static_assert(SHRINK_THREADS == TILE_ROWS * LS_RANK_STEP);

struct amend_job {
    ls_amend_args args;
    assigned_rows assigned;
    expert_pairs pairs;
    int first_outputs[LS_STACK_MAX + 1];
    int parts;    /* Of each a * x in the scratch, which is [part][row][module][target.rank]. */
    bool aligned; /* Every module's outputs come in eights. */

    __device__ float *shrunk(int part, int row, int module) const
    {
        const size_t at = ((size_t)part * args.rows + row) * args.target.count + module;
        return (float *)args.scratch + at * args.target.rank;
    }

    __device__ size_t sum_at(int row, int module, int output) const
    {
        return (size_t)row * first_outputs[args.target.count] + first_outputs[module] + output;
    }
};

/* The rows of block x. Making it admits the next kernel. */
struct block_rows {
    const char *image;
    const int *listed = nullptr;
    int count = 1, first_delta;

    __device__ explicit block_rows(const amend_job &job) : first_delta(job.args.target.delta)
    {
        if (job.pairs.experts) {
            image = job.assigned.images[blockIdx.x / job.pairs.chosen];
            await_inputs();
            const int expert = job.pairs.experts[blockIdx.x];
            count = expert >= 0;
            first_delta += expert * job.args.target.count;
        } else {
            const ls_adapter_tile &tile = job.assigned.tiles[blockIdx.x];
            image = tile.image;
            listed = tile.rows;
            count = tile.count;
        }
        admit_next();
    }

    /* -1 past the last. */
    __device__ int row(int index) const
    {
        return index >= count ? -1 : listed ? listed[index] : (int)blockIdx.x;
    }

    __device__ ls_delta delta(int module) const
    {
        return image && count > 0 ? ls_deltas_of(image)[first_delta + module] : ls_delta{};
    }
};

/* For blocks without work. One stays, so that this kernel does not end before those ahead. */
__device__ void stand_down()
{
    if (blockIdx.x == 0 && blockIdx.y == 0 && blockIdx.z == 0)
        await_inputs();
}

/* Eight 16-bit values of a row of this width; zeros past its end, and for NULL. */
__device__ uint4 load_eight(const uint16_t *row, int at, int width)
{
    if (!row || at >= width)
        return {};
    if (width % 8 == 0)
        return *(const uint4 *)(row + at);
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++)
        words[i / 2] |= at + i < width ? (uint32_t)row[at + i] << i % 2 * 16 : 0;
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
            const int row = rows.row(half * HALF_ROWS + threadIdx.x % WARP / 4);
            const size_t input = row / job.pairs.pairs_per_input;
            at[half] =
                row < 0 ? nullptr : (const uint16_t *)job.args.in + input * job.args.target.inputs;
        }
    }
};

/* Adds a span of inputs to sums[half][i], which is for weight row lane / 4 + i / 2 * 8 and the
 * tile's row half * 8 + lane % 4 * 2 + i % 2. */
template <class T>
__device__ void multiply_span(const lane_rows &weights, const lane_rows &in, int first, int width,
                              float (&sums)[2][4])
{
    constexpr int LOADS = SPAN / 32;
    first += threadIdx.x % 4 * 8;
    uint4 tall[LOADS][2], narrow[LOADS][2];
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++)
        tall[i / 2][i % 2] = load_eight(weights.at[i % 2], first + i / 2 * 32, width);
    await_inputs();
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++)
        narrow[i / 2][i % 2] = load_eight(in.at[i % 2], first + i / 2 * 32, width);
#pragma unroll
    for (int i = 0; i < 2 * LOADS; i++) {
        const uint4 low = tall[i / 2][0], high = tall[i / 2][1], x = narrow[i / 2][i % 2];
        const uint32_t a[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
        const uint32_t b[] = {x.x, x.y, x.z, x.w};
        mma<T>(sums[i % 2], a, b);
        mma<T>(sums[i % 2], a + 4, b + 2);
    }
}

/* Block (x, y, z) has part y of the inputs, and a share of the ranks of one module. */
template <class T>
__global__ __launch_bounds__(SHRINK_THREADS) void shrink(const __grid_constant__ amend_job job)
{
    __shared__ float of_warp[SHRINK_WARPS][TILE_ROWS][LS_RANK_STEP];
    const block_rows rows(job);
    const ls_target &target = job.args.target;
    const int module = blockIdx.z % target.count, sharers = gridDim.z / target.count;
    const ls_delta delta = rows.delta(module);
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int own = threadIdx.x / LS_RANK_STEP, own_rank = threadIdx.x % LS_RANK_STEP;
    const int own_row = rows.row(own);
    const lane_rows in(job, rows);
    for (int rank = blockIdx.z / target.count * LS_RANK_STEP; rank < delta.rank;
         rank += sharers * LS_RANK_STEP) {
        const lane_rows weights(rows.image + delta.a, rank, delta.rank, target.inputs);
        float total = 0;
        for (int first = blockIdx.y * LS_AMEND_CHUNK; first < target.inputs;
             first += job.parts * LS_AMEND_CHUNK) {
            float sums[2][4] = {};
            multiply_span<T>(weights, in, first + warp * SPAN, target.inputs, sums);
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
            job.shrunk(blockIdx.y, own_row, module)[rank + own_rank] = total;
    }
    stand_down();
}

/* The warps of blocks (x, *, z) share out the outputs of module z. */
template <class T, class Sum>
__global__ __launch_bounds__(WARPS *WARP) void replace(const __grid_constant__ amend_job job)
{
    const block_rows rows(job);
    const ls_target &target = job.args.target;
    const int module = blockIdx.z, width = target.outputs[module], lane = threadIdx.x % WARP;
    const ls_delta delta = rows.delta(module);
    if (!delta.whole)
        return stand_down();
    await_inputs();
    const lane_rows in(job, rows);
    const T *bias = (const T *)job.args.bias;
    for (int first = (blockIdx.y * WARPS + threadIdx.x / WARP) * REPLACE_OUTPUTS; first < width;
         first += gridDim.y * WARPS * REPLACE_OUTPUTS) {
        const lane_rows weights(rows.image + delta.whole, first, width, target.inputs);
        float sums[2][4] = {};
        for (int input = 0; input < target.inputs; input += SPAN)
            multiply_span<T>(weights, in, input, target.inputs, sums);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = rows.row(i / 4 * 8 + lane % 4 * 2 + i % 2);
            const int output = first + lane / 4 + (i & 2) * 4;
            if (row < 0 || output >= width)
                continue;
            const float offset = bias ? float(bias[job.first_outputs[module] + output]) : 0;
            ((Sum *)job.args.sums)[job.sum_at(row, module, output)] =
                Sum(sums[i / 4][i % 4] + offset);
        }
    }
}

/* A lane's share of half a tile: eight neighbouring outputs of two rows. */
struct patch {
    int rows[2];
    int operand_row; /* Whose a * x it gives to the tensor cores. */
    int first, count;

    template <class Sum> __device__ packed<Sum, 8> load(const Sum *from, bool aligned) const
    {
        if (aligned && count > 0)
            return *(const packed<Sum, 8> *)from;
        packed<Sum, 8> values;
#pragma unroll
        for (int e = 0; e < 8; e++)
            values.at[e] = e < count ? from[e] : Sum(0.0f);
        return values;
    }

    template <class Sum>
    __device__ void store(Sum *to, const packed<Sum, 8> &values, bool aligned) const
    {
        if (aligned && count > 0) {
            *(packed<Sum, 8> *)to = values;
            return;
        }
#pragma unroll
        for (int e = 0; e < 8; e++) {
            if (e < count)
                to[e] = values.at[e];
        }
    }
};

/* Four neighbouring ranks of a row's a * x. */
template <class T> __device__ uint2 join_parts(const amend_job &job, int row, int module, int rank)
{
    constexpr int AT_ONCE = 4;
    float4 sum = {};
    for (int first = 0; row >= 0 && first < job.parts; first += AT_ONCE) {
        float4 parts[AT_ONCE] = {};
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i < job.parts)
                parts[i] = *(const float4 *)(job.shrunk(first + i, row, module) + rank);
        }
#pragma unroll
        for (const float4 &part : parts)
            sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    return {pack_pair<T>(sum.x, sum.y), pack_pair<T>(sum.z, sum.w)};
}

/* Turns the patch's plain sums into the adapted module's. */
template <class T, class Sum>
__device__ void add_delta(const amend_job &job, const char *image, const ls_delta &delta,
                          int module, const patch &mine, packed<Sum, 8> (&values)[2])
{
    float sums[4][4] = {}; /* [e / 2][e % 2 * 2 + r] is for output e of row r. */
    const uint16_t *weights = (const uint16_t *)(image + delta.b) + (size_t)mine.first * delta.rank;
    for (int rank = threadIdx.x % 4 * 4; rank < delta.rank; rank += LS_RANK_STEP) {
        uint2 tall[8];
#pragma unroll
        for (int e = 0; e < 8; e++)
            tall[e] = e < mine.count ? *(const uint2 *)(weights + e * delta.rank + rank) : uint2{};
        const uint2 shrunk = join_parts<T>(job, mine.operand_row, module, rank);
        const uint32_t b[] = {shrunk.x, shrunk.y};
        __syncwarp();
#pragma unroll
        for (int e = 0; e < 8; e += 2) {
            const uint32_t a[] = {tall[e].x, tall[e + 1].x, tall[e].y, tall[e + 1].y};
            mma<T>(sums[e / 2], a, b);
        }
    }
    const T *plain_bias = (const T *)job.args.bias;
#pragma unroll
    for (int e = 0; e < 8; e++) {
        const int output = mine.first + e;
        float former = 0, gain = 1, bias = 0;
        if ((delta.gains || delta.bias) && e < mine.count) {
            former = plain_bias ? float(plain_bias[job.first_outputs[module] + output]) : 0;
            gain = delta.gains ? ((const float *)(image + delta.gains))[output] : 1;
            bias = delta.bias ? float(((const T *)(image + delta.bias))[output]) : former;
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const float sum = float(values[r].at[e]) - former;
            values[r].at[e] =
                Sum(fmaf(fmaf(delta.scale, sums[e / 2][e % 2 * 2 + r], sum), gain, bias));
        }
    }
}

/* Has a warp's rows of b brought into L2. */
__device__ void fetch_early(const char *image, const ls_delta &delta, int first, int width)
{
    const char *start = image + delta.b + (size_t)first * delta.rank * 2;
    const int bytes = min(WARP_OUTPUTS, width - first) * delta.rank * 2;
    for (int at = threadIdx.x % WARP * 64; at < bytes; at += WARP * 64)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(start + at));
}

/* Block (x, y, z) has outputs y of module z or, with two sides, of both factors of a gate. */
template <class T, class Sum, int SIDES>
__global__ __launch_bounds__(WARPS *WARP, 5) void expand(const __grid_constant__ amend_job job)
{
    const block_rows rows(job);
    const ls_amend_args &args = job.args;
    const int module = blockIdx.z, width = args.target.outputs[module], lane = threadIdx.x % WARP;
    const int first = (blockIdx.y * WARPS + threadIdx.x / WARP) * WARP_OUTPUTS;
    const bool activated = ls_epilogue_activates(args.epilogue);
    bool due = activated && !args.spares;
    ls_delta deltas[SIDES];
#pragma unroll
    for (int side = 0; side < SIDES; side++) {
        deltas[side] = rows.delta(module + side);
        due |= activated ? ls_delta_acts(&deltas[side]) : deltas[side].rank || deltas[side].bias;
        fetch_early(rows.image, deltas[side], first, width);
    }
    if (!due || rows.count == 0 || first >= width)
        return stand_down();

    for (int half = 0; half < rows.count; half += HALF_ROWS) {
        const patch mine = {{rows.row(half + lane % 4 * 2), rows.row(half + lane % 4 * 2 + 1)},
                            rows.row(half + lane / 4),
                            first + lane / 4 * 8,
                            width - first - lane / 4 * 8};
        await_inputs();
        packed<Sum, 8> values[SIDES][2] = {};
#pragma unroll
        for (int i = 0; i < 2 * SIDES; i++) {
            if (const int row = mine.rows[i % 2]; row >= 0)
                values[i / 2][i % 2] =
                    mine.load((const Sum *)args.sums + job.sum_at(row, module + i / 2, mine.first),
                              job.aligned);
        }
#pragma unroll
        for (int side = 0; side < SIDES; side++) {
            if (deltas[side].rank || deltas[side].bias)
                add_delta<T>(job, rows.image, deltas[side], module + side, mine, values[side]);
        }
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
            mine.store((Sum *)args.out + at, values[0][r], job.aligned);
        }
    }
}

} // namespace

ls_status amend(card &self, const ls_amend_args &args, const assigned_rows &assigned,
                const expert_pairs &pairs, ls_error *err)
{
    const ls_target &target = args.target;
    const int chunks = LS_CEIL_DIV(target.inputs, LS_AMEND_CHUNK);
    amend_job job = {.args = args,
                     .assigned = assigned,
                     .pairs = pairs,
                     .parts = args.rows <= LS_AMEND_SPLIT_ROWS ? chunks : LS_MIN(chunks, 1),
                     .aligned = true};
    int widest = 0;
    for (int i = 0; i < target.count; i++) {
        job.first_outputs[i + 1] = job.first_outputs[i] + target.outputs[i];
        job.aligned &= target.outputs[i] % 8 == 0;
        widest = LS_MAX(widest, target.outputs[i]);
    }
    const int tiles = pairs.experts ? args.rows : assigned.tile_count;
    const bool wide = args.epilogue == LS_EPILOGUE_FLOAT, gated = ls_epilogue_gates(args.epilogue);
    return with_type(self, [&]<class T>(T) {
        const int sharers = LS_MIN(target.rank / LS_RANK_STEP, RANK_SHARERS_MAX);
        LS_TRY(launch(self, err, shrink<T>,
                      {dim3(tiles, job.parts, target.count * sharers), SHRINK_THREADS}, job));
        if (target.replaced) {
            const int most = pairs.experts ? 4 : 4 * self.properties.multiProcessorCount;
            const int blocks = LS_MIN(LS_CEIL_DIV(widest, WARPS * REPLACE_OUTPUTS), most);
            LS_TRY(launch(self, err, wide ? replace<T, float> : replace<T, T>,
                          {dim3(tiles, blocks, target.count), WARPS * WARP}, job));
        }
        const dim3 blocks(tiles, LS_CEIL_DIV(widest, WARPS * WARP_OUTPUTS),
                          gated ? 1 : target.count);
        return launch(self, err,
                      gated  ? expand<T, T, 2>
                      : wide ? expand<T, float, 1>
                             : expand<T, T, 1>,
                      {blocks, WARPS * WARP}, job);
    });
}

} // namespace ls
