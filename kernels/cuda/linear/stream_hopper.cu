/* kernels/cuda/linear/stream_hopper.cu
 * out = epilogue(in * weight^T + bias) for few rows, where the time is that of reading the weights.
 * Mapping: weights are the tensor cores' tall operand and rows the narrow one. A cluster owns 128
 * outputs (for a gate, 64 of each half), and its blocks split the inputs.
 * Roles: one thread copies tiles into a ring; two warpgroups multiply, 64 outputs each. The first
 * weights are fetched before the kernel ahead has ended, so memory is busy between kernels too.
 * Numerics: fp32; the blocks' sums are added in their order. */
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/linear/settling.cuh"

namespace ls
{
namespace
{

constexpr int HALF_OUTPUTS = 64, TILE_OUTPUTS = 2 * HALF_OUTPUTS;
constexpr int HALF_BYTES = HALF_OUTPUTS * TILE_ROW_BYTES;
constexpr int MULTIPLIERS = 2 * WARPGROUP, THREADS = MULTIPLIERS + WARP;
constexpr int CLUSTER_MAX = 8;
constexpr int SUMS_PITCH = TILE_OUTPUTS + 4; /* Spreads a warp's stores over all banks. */

constexpr __host__ __device__ int stage_bytes(int rows)
{
    return 2 * HALF_BYTES + rows * TILE_ROW_BYTES;
}

/* Half of a multiprocessor's shared memory, so that the next kernel can start beside this one. */
template <int ROWS> constexpr int STAGES = (108 << 10) / stage_bytes(ROWS);

struct ring {
    char *memory;
    barrier *full, *empty;
    int stages, stage_bytes;

    __device__ char *weights(int stage, int half) const
    {
        return memory + stage * stage_bytes + half * HALF_BYTES;
    }

    __device__ char *rows(int stage) const
    {
        return weights(stage, 2);
    }
};

/* What one block multiplies. */
struct share {
    int first_outputs[2]; /* Of each half of the tile. */
    int first_input, steps;
};

__device__ void feed(const ring &ring, const share &mine, const CUtensorMap &weights,
                     const CUtensorMap &rows)
{
    auto fetch_weights = [&](int step, int stage) {
        ring.full[stage].arrive_expecting(ring.stage_bytes);
        for (int half = 0; half < 2; half++)
            copy_tile(ring.weights(stage, half), weights, mine.first_outputs[half],
                      mine.first_input + step * TILE_INPUTS, ring.full[stage], reuse::never);
    };
    auto fetch_rows = [&](int step, int stage) {
        copy_tile(ring.rows(stage), rows, 0, mine.first_input + step * TILE_INPUTS,
                  ring.full[stage], reuse::likely);
    };
    int early = min(ring.stages, mine.steps);
    for (int step = 0; step < early; step++)
        fetch_weights(step, step);
    prefetch_map(rows);
    await_inputs();
    admit_next();
    for (int step = 0; step < early; step++)
        fetch_rows(step, step);
    cursor at;
    for (int step = early; step < mine.steps; step++, at.advance(ring.stages)) {
        ring.empty[at.stage].wait(at.phase);
        fetch_weights(step, at.stage);
        fetch_rows(step, at.stage);
    }
}

template <class T, int COUNT>
__device__ void multiply(const ring &ring, int steps, int half, float (&sums)[COUNT])
{
    cursor at;
    for (int step = 0; step < steps; step++, at.advance(ring.stages)) {
        uint64_t weights = operand(ring.weights(at.stage, half));
        uint64_t rows = operand(ring.rows(at.stage));
        ring.full[at.stage].wait(at.phase);
        pin(sums);
        products_begin();
#pragma unroll
        for (int bytes = 0; bytes < TILE_ROW_BYTES; bytes += 32)
            product<T>(sums, operand_after(weights, bytes), operand_after(rows, bytes), true);
        products_commit();
        products_wait<0>();
        pin(sums);
        if (threadIdx.x % WARP == 0)
            ring.empty[at.stage].arrive();
    }
}

/* Four neighbouring outputs, over the cluster's blocks. */
template <class T>
__device__ float4 total(const float *sums, const T *bias, int output, bool rounds)
{
    float4 parts[CLUSTER_MAX] = {}, sum = {};
#pragma unroll
    for (int block = 0; block < CLUSTER_MAX; block++) {
        if (block < gridDim.x)
            parts[block] = *(const float4 *)in_block(sums, block);
    }
#pragma unroll
    for (const float4 &part : parts)
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    if (bias) {
        packed<T, 4> it = *(const packed<T, 4> *)(bias + output);
        sum = {sum.x + float(it.at[0]), sum.y + float(it.at[1]), sum.z + float(it.at[2]),
               sum.w + float(it.at[3])};
    }
    return {rounded_if<T>(rounds, sum.x), rounded_if<T>(rounds, sum.y),
            rounded_if<T>(rounds, sum.z), rounded_if<T>(rounds, sum.w)};
}

/* The cluster's threads share out the tile. */
template <class T>
__device__ void write_tile(const ls_linear_args &args, const share &mine, const float *sums,
                           bool rounds)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int width = result_width(args), quads = (gated ? HALF_OUTPUTS : TILE_OUTPUTS) / 4;
    const T *bias = (const T *)args.bias;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < args.rows * quads;
         i += gridDim.x * THREADS) {
        int row = i / quads, column = i % quads * 4, output = mine.first_outputs[0] + column;
        if (output >= width)
            continue;
        const float *at = sums + row * SUMS_PITCH + column;
        float4 value = total(at, bias, output, rounds);
        if (ls_epilogue_activates(args.epilogue)) {
            const activation f(args.epilogue);
            float4 up =
                gated ? total(at + HALF_OUTPUTS, bias, width + output, rounds) : float4{1, 1, 1, 1};
            value = {f(value.x) * up.x, f(value.y) * up.y, f(value.z) * up.z, f(value.w) * up.w};
        }
        size_t place = ((size_t)row * width + output) / 4;
        if (args.epilogue == LS_EPILOGUE_FLOAT)
            ((float4 *)args.out)[place] = value;
        else
            ((packed<T, 4> *)args.out)[place] = narrow<T>(value);
    }
}

/* Block (x, y) is part x of the inputs, for tile y. */
template <class T, int ROWS>
__global__ __launch_bounds__(THREADS,
                             2) void stream_weights(const __grid_constant__ CUtensorMap weights,
                                                    const __grid_constant__ CUtensorMap rows,
                                                    ls_linear_args args, bool rounds, bool settles)
{
    extern __shared__ char shared[];
    constexpr int stages = STAGES<ROWS>;
    __shared__ barrier full[stages], empty[stages];
    if (!settles)
        admit_next();
    const ring ring = {swizzle_aligned(shared), full, empty, stages, stage_bytes(ROWS)};
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int first = blockIdx.y * (gated ? HALF_OUTPUTS : TILE_OUTPUTS);
    const int steps = LS_CEIL_DIV(args.weight.inputs, TILE_INPUTS);
    const int begin = steps * blockIdx.x / gridDim.x, end = steps * (blockIdx.x + 1) / gridDim.x;
    const share mine = {{first, first + (gated ? result_width(args) : HALF_OUTPUTS)},
                        begin * TILE_INPUTS,
                        end - begin};
    if (threadIdx.x == MULTIPLIERS)
        prefetch_map(weights);
    if (threadIdx.x < stages) {
        full[threadIdx.x].init(1);
        empty[threadIdx.x].init(MULTIPLIERS / WARP);
        publish_shared();
    }
    __syncthreads();

    float *tile_sums = (float *)ring.memory; /* [ROWS][SUMS_PITCH], once the ring is done with. */
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    if (warp < MULTIPLIERS / WARP) {
        float sums[ROWS / 2] = {};
        multiply<T>(ring, mine.steps, warp / 4, sums);
        named_sync(1, MULTIPLIERS);
#pragma unroll
        for (int i = 0; i < ROWS / 2; i++) {
            int row = i / 4 * 8 + lane % 4 * 2 + i % 2, output = warp * 16 + lane / 4 + (i & 2) * 4;
            tile_sums[row * SUMS_PITCH + output] = sums[i];
        }
    } else if (lane == 0) {
        feed(ring, mine, weights, rows);
    }
    __syncwarp();
    await_inputs();
    cluster_sync();
    write_tile<T>(args, mine, tile_sums, rounds);
    cluster_leave(); /* The others may still be reading this block's sums. */
}

dim3 blocks_for(const card &self, const ls_linear_args &args)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int tiles = LS_CEIL_DIV(result_width(args), gated ? HALF_OUTPUTS : TILE_OUTPUTS);
    const int steps = LS_CEIL_DIV(args.weight.inputs, TILE_INPUTS);
    return dim3(std::clamp(std::min(parts_to_fill(self, tiles), steps / 4), 1, CLUSTER_MAX), tiles);
}

template <class T, int ROWS>
ls_status run(card &self, const ls_linear_args &args, bool settles, ls_error *err)
{
    const ls_weight &weight = args.weight;
    const dim3 blocks = blocks_for(self, args);
    constexpr size_t shared = STAGES<ROWS> * stage_bytes(ROWS);
    static_assert(shared >= ROWS * SUMS_PITCH * sizeof(float));

    CUtensorMap weights, rows;
    LS_TRY(map_matrix(weight.data, weight.outputs, weight.inputs, HALF_OUTPUTS, &weights, err));
    LS_TRY(map_matrix(args.in, args.rows, weight.inputs, ROWS, &rows, err));
    return launch(self, err, stream_weights<T, ROWS>,
                  {blocks, THREADS, shared + SWIZZLE_BYTES, (int)blocks.x}, weights, rows, args,
                  self.deterministic && ls_epilogue_activates(args.epilogue), settles);
}

ls_status run_any(card &self, const ls_linear_args &args, bool settles, ls_error *err)
{
    return with_type(self, [&]<class T>(T) {
        auto chosen = args.rows <= 8    ? run<T, 8>
                      : args.rows <= 16 ? run<T, 16>
                      : args.rows <= 32 ? run<T, 32>
                                        : run<T, STREAM_ROWS_MAX>;
        return chosen(self, args, settles, err);
    });
}

} // namespace

bool stream_splits(const card &self, const ls_linear_args &args)
{
    return blocks_for(self, args).x > 1;
}

ls_status linear_stream(card &self, const ls_linear_args &args, ls_error *err)
{
    return run_any(self, args, false, err);
}

ls_status linear_stream_settling(card &self, const ls_linear_args &args, ls_error *err)
{
    return run_any(self, args, true, err);
}

} // namespace ls
