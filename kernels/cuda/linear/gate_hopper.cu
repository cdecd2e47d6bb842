/* kernels/cuda/linear/gate_hopper.cu
 * out = activation(in * gate^T) * (in * up^T) for many rows, without storing either product.
 * Mapping: persistent pairs of blocks. A block's tile is 128 rows by 128 outputs of each half, so
 * a thread holds both factors of its results. A pair shares its weights: each block copies one
 * half's tile to both.
 * Roles: one thread copies tiles into a ring; two warpgroups multiply, 64 rows each.
 * Numerics: one fp32 sum in the order of the inputs, rounded once after the gate. */
#include <algorithm>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/linear.cuh"

namespace ls
{
namespace
{

constexpr int TILE = 128, PAIR = 2, STAGES = 4;
constexpr int BAND_PAIRS = 8;
constexpr int TILE_BYTES = TILE * TILE_ROW_BYTES;
constexpr int MULTIPLIERS = 2 * WARPGROUP, THREADS = MULTIPLIERS + WARPGROUP;

struct stage {
    char rows[TILE_BYTES];
    char weights[PAIR][TILE_BYTES];
};

/* Calls work(first row, first output) for this block's tiles. Pairs go down a band of rows, and
 * then across, so that what they read at one time stays in L2. */
template <class Work> __device__ void each_tile(const ls_linear_args &args, Work work)
{
    const int down = LS_CEIL_DIV(args.rows, PAIR * TILE);
    const int across = LS_CEIL_DIV(result_width(args), TILE);
    for (int i = blockIdx.x / PAIR; i < down * across; i += gridDim.x / PAIR) {
        int top = i / (BAND_PAIRS * across) * BAND_PAIRS, within = i - top * across;
        int height = min(BAND_PAIRS, down - top);
        work(((top + within % height) * PAIR + blockIdx.x % PAIR) * TILE, within / height * TILE);
    }
}

/* The four lanes of a row trade pairs, so that each stores eight neighbouring outputs. */
__device__ uint4 transpose_quad(uint32_t (&pairs)[4], int lane)
{
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
#pragma unroll
        for (int low = 0; low < 4; low++) {
            if (low & bit)
                continue;
            bool upper = lane & bit;
            uint32_t got = __shfl_xor_sync(ALL_LANES, upper ? pairs[low] : pairs[low | bit], bit);
            pairs[low] = upper ? got : pairs[low];
            pairs[low | bit] = upper ? pairs[low | bit] : got;
        }
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

template <class T>
__device__ void write_rows(const ls_linear_args &args, const float (&sums)[TILE], int first_row,
                           int first_output)
{
    const int lane = threadIdx.x % WARP, width = result_width(args);
    const activation f(args.epilogue);
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
#pragma unroll
        for (int column = 0; column < TILE; column += 32) {
            uint32_t pairs[4];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                int gate = column / 2 + j * 4 + lower * 2, up = gate + TILE / 2;
                pairs[j] = pack_pair<T>(f(sums[gate]) * sums[up], f(sums[gate + 1]) * sums[up + 1]);
            }
            uint4 eight = transpose_quad(pairs, lane);
            int row = first_row + lower * 8 + lane / 4,
                output = first_output + column + lane % 4 * 8;
            if (row < args.rows && output < width)
                *(uint4 *)((T *)args.out + (size_t)row * width + output) = eight;
        }
    }
}

template <class T>
__global__ __launch_bounds__(THREADS,
                             1) void multiply_and_gate(const __grid_constant__ CUtensorMap weights,
                                                       const __grid_constant__ CUtensorMap rows,
                                                       ls_linear_args args)
{
    extern __shared__ char shared[];
    __shared__ barrier full[STAGES], empty[STAGES];
    admit_next();
    stage *ring = (stage *)swizzle_aligned(shared);
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const int steps = LS_CEIL_DIV(args.weight.inputs, TILE_INPUTS), member = blockIdx.x % PAIR;
    if (threadIdx.x < STAGES) {
        full[threadIdx.x].init(1);
        empty[threadIdx.x].init(PAIR * MULTIPLIERS / WARP);
        publish_shared();
    }
    cluster_sync();
    await_inputs();

    cursor at;
    if (warp >= MULTIPLIERS / WARP) {
        shed_registers<40>();
        if (threadIdx.x == MULTIPLIERS) {
            each_tile(args, [&](int first_row, int first_output) {
                for (int step = 0; step < steps; step++, at.advance(STAGES)) {
                    stage &it = ring[at.stage];
                    empty[at.stage].wait(at.phase - 1);
                    full[at.stage].arrive_expecting(sizeof it);
                    copy_tile(it.rows, rows, first_row, step * TILE_INPUTS, full[at.stage],
                              reuse::likely);
                    copy_tile_to_pair(it.weights[member], weights,
                                      member * result_width(args) + first_output,
                                      step * TILE_INPUTS, full[at.stage]);
                }
            });
            /* The other block must not arrive at barriers that are gone. */
            for (int i = 0; i < STAGES; i++, at.advance(STAGES))
                empty[at.stage].wait(at.phase - 1);
        }
    } else {
        take_registers<232>();
        float sums[TILE] = {};
        auto release = [&](int stage) {
            if (lane < PAIR)
                empty[stage].arrive_at(lane);
        };
        each_tile(args, [&](int first_row, int first_output) {
            int former = 0;
            pin(sums);
            for (int step = 0; step < steps; step++, at.advance(STAGES)) {
                uint64_t a = operand(ring[at.stage].rows + warp / 4 * (TILE_BYTES / 2));
                uint64_t b = operand(ring[at.stage].weights);
                full[at.stage].wait(at.phase);
                products_begin();
#pragma unroll
                for (int bytes = 0; bytes < TILE_ROW_BYTES; bytes += 32)
                    product<T>(sums, operand_after(a, bytes), operand_after(b, bytes),
                               step > 0 || bytes > 0);
                products_commit();
                products_wait<1>();
                if (step > 0)
                    release(former);
                former = at.stage;
            }
            products_wait<0>();
            pin(sums);
            release(former);
            write_rows<T>(args, sums, first_row + warp * 16, first_output);
        });
    }
}

} // namespace

ls_status linear_gate(card &self, const ls_linear_args &args, ls_error *err)
{
    const ls_weight &weight = args.weight;
    CUtensorMap weights, rows;
    LS_TRY(map_matrix(weight.data, weight.outputs, weight.inputs, TILE, &weights, err));
    LS_TRY(map_matrix(args.in, args.rows, weight.inputs, TILE, &rows, err));
    int tiles = LS_CEIL_DIV(args.rows, PAIR * TILE) * LS_CEIL_DIV(result_width(args), TILE);
    unsigned pairs = std::min(tiles, self.properties.multiProcessorCount / PAIR);
    grid size = {pairs * PAIR, THREADS, STAGES * sizeof(stage) + SWIZZLE_BYTES, PAIR};
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, multiply_and_gate<T>, size, weights, rows, args);
    });
}

} // namespace ls
