/* kernels/cuda/linear/tiles_hopper.cu
 * out = epilogue(in * weight^T + bias) for any count of rows, without ever splitting a sum.
 * Mapping: persistent blocks. A block's tile is 64 or 128 rows by OUTPUTS outputs; for a gate, half
 * of those are of either matrix, so a thread holds both factors of its results. Few rows get narrow
 * tiles, to fill the card. With many, blocks pair up, and each copies half of the weights to both.
 * Roles: one thread copies tiles into a ring, the first weights before the kernel ahead has ended;
 * one or two warpgroups multiply, 64 rows each.
 * Numerics: one fp32 sum in the order of the inputs, so no tiling changes a row's bits. */
#include <algorithm>
#include <array>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/linear/linear.cuh"
#include "kernels/cuda/linear/tiling.cuh"

namespace ls
{

#define LS_NAMES_24 LS_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define LS_NAMES_48 LS_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define LS_SUMS_24(i) LS_SUMS_16(i), LS_SUMS_8(i + 16)
#define LS_SUMS_48(i) LS_SUMS_32(i), LS_SUMS_16(i + 32)
LS_PRODUCT(48, 24, "%24", "%25", "%26")
LS_PRODUCT(96, 48, "%48", "%49", "%50")
LS_PRODUCT(192, 96, "%96", "%97", "%98")

namespace
{

constexpr int STAGES_MAX = 12, BAND = 8;
constexpr int GROUP_BYTES = GROUP_ROWS * TILE_ROW_BYTES;

/* A stage has DEPTH slabs of the rows, each of TILE_INPUTS inputs, and then as many of the weights.
 * A group that has more rows than a slab reads whatever follows, for sums that are dropped. */
struct layout : tiling {
    int columns, down, across; /* Of results in a block; clusters. */
    int slab_bytes;            /* Of the rows. */
    int stage_bytes, stages, steps;
    bool rounds; /* Sums, before their activation. */
};

struct ring {
    char *memory;
    barrier *full, *empty;
};

/* Calls work(first row, first output) for this block's tiles. Clusters go down a band of rows, and
 * then across, so that what they read at one time stays in L2. */
template <class Work> __device__ void each_tile(const layout &plan, Work work)
{
    const unsigned paired = plan.members - 1, across = plan.across;
    for (unsigned i = blockIdx.x >> paired; i < plan.down * across; i += gridDim.x >> paired) {
        unsigned y = 0, x = i;
        if (plan.down > 1) {
            const unsigned top = i / (BAND * across) * BAND, within = i - top * across;
            const unsigned height = min(BAND, plan.down - top);
            y = top + within % height;
            x = within / height;
        }
        work(((y << paired) + (blockIdx.x & paired)) * plan.groups * GROUP_ROWS, x * plan.columns);
    }
}

/* A slab of a narrow tile is multiplied in less time than a loop over slabs would take. */
template <int OUTPUTS, int DEPTH>
__device__ void feed(const ls_linear_args &args, const layout &plan, const ring &ring,
                     const CUtensorMap &weights, const CUtensorMap &rows)
{
    constexpr int SLAB_BYTES = OUTPUTS * TILE_ROW_BYTES;
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int second_half = gated ? result_width(args) : OUTPUTS / 2;
    const reuse policy = plan.down > 1 ? reuse::likely : reuse::never;
    auto each_slab = [&](int step, char *to, int stride, auto copy) {
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            copy(to + i * stride, (step * DEPTH + i) * TILE_INPUTS);
    };
    auto fetch_weights = [&](int output, int step, int stage) {
        barrier &full = ring.full[stage];
        char *slabs = ring.memory + stage * plan.stage_bytes + DEPTH * plan.slab_bytes;
        full.arrive_expecting(plan.stage_bytes);
        if (plan.members > 1) {
            const int half = blockIdx.x % 2;
            each_slab(step, slabs + half * SLAB_BYTES / 2, SLAB_BYTES, [&](char *to, int input) {
                copy_tile_to_pair(to, weights, output + half * second_half, input, full);
            });
            return;
        }
        each_slab(step, slabs, SLAB_BYTES, [&](char *to, int input) {
            copy_tile(to, weights, output, input, full, policy);
        });
        if (gated)
            each_slab(step, slabs + SLAB_BYTES / 2, SLAB_BYTES, [&](char *to, int input) {
                copy_tile(to, weights, output + second_half, input, full, policy);
            });
    };
    int early = min(plan.stages, plan.steps);
    cursor at;
    each_tile(plan, [&](int first_row, int first_output) {
#pragma unroll 1
        for (int step = 0; step < early; step++)
            fetch_weights(first_output, step, step);
        prefetch_map(rows);
        await_inputs();
#pragma unroll 1
        for (int step = 0; step < plan.steps; step++, at.advance(plan.stages)) {
            if (step >= early) {
                ring.empty[at.stage].wait(at.phase - 1);
                fetch_weights(first_output, step, at.stage);
            }
            each_slab(step, ring.memory + at.stage * plan.stage_bytes, plan.slab_bytes,
                      [&](char *to, int input) {
                          copy_tile(to, rows, first_row, input, ring.full[at.stage], reuse::likely);
                      });
        }
        early = 0;
    });
    /* The other block must not arrive at barriers that are gone. */
#pragma unroll 1
    for (int i = 0; i < plan.stages && plan.members > 1; i++, at.advance(plan.stages))
        ring.empty[at.stage].wait(at.phase - 1);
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

/* Leaves the results at the front of the sums. */
template <class T, int COUNT>
__device__ void apply_epilogue(const ls_linear_args &args, bool rounds, float (&sums)[COUNT],
                               int first_output)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int width = result_width(args);
    if (args.bias) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 4) {
            const bool is_up = gated && i >= COUNT / 2;
            const int output = min(first_output + 2 * i - is_up * COUNT, width - 8) + is_up * width;
            const auto pair = ((const packed<T, 2> *)args.bias)[output / 2 + threadIdx.x % 4];
#pragma unroll
            for (int j = 0; j < 4; j++)
                sums[i + j] += float(pair.at[j % 2]);
        }
    }
    if (!ls_epilogue_activates(args.epilogue))
        return;
    if (rounds) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 2) {
            const uint32_t pair = pack_pair<T>(sums[i], sums[i + 1]);
            sums[i] = float(((const T *)&pair)[0]);
            sums[i + 1] = float(((const T *)&pair)[1]);
        }
    }
    const activation f(args.epilogue);
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++)
        sums[i] = f(sums[i]) * (gated ? sums[COUNT / 2 + i] : 1);
    if (gated)
        return;
#pragma unroll
    for (int i = COUNT / 2; i < COUNT; i++)
        sums[i] = f(sums[i]);
}

template <class T, int COUNT>
__device__ void write_rows(const ls_linear_args &args, const float (&sums)[COUNT], int first_row,
                           int first_output, int columns)
{
    const int lane = threadIdx.x % WARP, width = result_width(args);
    const int row = first_row + lane / 4;
    const size_t place = (size_t)row * width + first_output;
    columns = min(columns, width - first_output);
    if (args.epilogue == LS_EPILOGUE_FLOAT) {
#pragma unroll
        for (int i = 0; i < COUNT; i += 2) {
            const int below = (i & 2) * 4, column = i / 4 * 8 + lane % 4 * 2;
            if (row + below < args.rows && column < columns)
                *(float2 *)((float *)args.out + place + below * width + column) = {sums[i],
                                                                                   sums[i + 1]};
        }
        return;
    }
#pragma unroll
    for (int first = 0; first < 2 * COUNT; first += 32) {
        if (first >= columns)
            break;
#pragma unroll
        for (int below = 0; below < 16; below += 8) {
            uint32_t pairs[4] = {};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                if (const int i = first / 2 + j * 4 + below / 4; i < COUNT)
                    pairs[j] = pack_pair<T>(sums[i], sums[i + 1]);
            }
            const uint4 eight = transpose_quad(pairs, lane);
            const int column = first + lane % 4 * 8;
            if (row + below < args.rows && column < columns)
                *(uint4 *)((T *)args.out + place + below * width + column) = eight;
        }
    }
}

template <class T, int OUTPUTS, int DEPTH>
__device__ void multiply(const ls_linear_args &args, const layout &plan, const ring &ring, int warp)
{
    const int lane = threadIdx.x % WARP;
    const uint64_t first_rows = operand(ring.memory + warp / 4 * GROUP_BYTES);
    const uint64_t first_weights = operand(ring.memory + DEPTH * plan.slab_bytes);
    auto release = [&](int stage) {
        if (lane < plan.members)
            ring.empty[stage].arrive_at(lane);
    };
    float sums[OUTPUTS / 2] = {};
    cursor at;
    await_inputs();
    admit_next();
    each_tile(plan, [&](int first_row, int first_output) {
        int former = 0;
        pin(sums);
#pragma unroll 1
        for (int step = 0; step < plan.steps; step++, at.advance(plan.stages)) {
            uint64_t rows = operand_after(first_rows, at.stage * plan.stage_bytes);
            const uint64_t weights = operand_after(first_weights, at.stage * plan.stage_bytes);
            ring.full[at.stage].wait(at.phase);
            products_begin();
#pragma unroll
            for (int i = 0; i < DEPTH; i++, rows = operand_after(rows, plan.slab_bytes)) {
#pragma unroll
                for (int bytes = 0; bytes < TILE_ROW_BYTES; bytes += 32)
                    product<T>(sums, operand_after(rows, bytes),
                               operand_after(weights, i * OUTPUTS * TILE_ROW_BYTES + bytes),
                               step > 0 || i + bytes > 0);
            }
            products_commit();
            if (DEPTH > 2) { /* So long a stage is better given back at once. */
                products_wait<0>();
                release(at.stage);
                continue;
            }
            products_wait<1>();
            if (step > 0)
                release(former);
            former = at.stage;
        }
        products_wait<0>();
        pin(sums);
        if (DEPTH <= 2)
            release(former);
        if (first_row + warp * 16 >= args.rows)
            return;
        apply_epilogue<T>(args, plan.rounds, sums, first_output);
        write_rows<T>(args, sums, first_row + warp * 16, first_output, plan.columns);
    });
}

/* Narrow tiles leave registers for the next kernel to start beside this one. */
template <class T, int OUTPUTS, int DEPTH>
__global__ __launch_bounds__(2 * WARPGROUP + WARP, OUTPUTS <= 64 ? 2 : 1) void multiply_tiles(
    const __grid_constant__ CUtensorMap weights, const __grid_constant__ CUtensorMap rows,
    const __grid_constant__ ls_linear_args args, const __grid_constant__ layout plan)
{
    extern __shared__ char shared[];
    __shared__ barrier full[STAGES_MAX], empty[STAGES_MAX];
    if (!plan.settles)
        admit_next();
    const ring ring = {swizzle_aligned(shared), full, empty};
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), warps = 4 * plan.groups;
    if (threadIdx.x == warps * WARP)
        prefetch_map(weights);
    if (threadIdx.x < plan.stages) {
        full[threadIdx.x].init(1);
        empty[threadIdx.x].init(plan.members * warps);
        publish_shared();
    }
    cluster_sync();
    if (warp < warps)
        multiply<T, OUTPUTS, DEPTH>(args, plan, ring, warp);
    else if (elected())
        feed<OUTPUTS, DEPTH>(args, plan, ring, weights, rows);
}

template <class T, size_t... I> auto kernel_for(int shape, std::index_sequence<I...>)
{
    return std::array{multiply_tiles<T, TILE_SHAPES[I].outputs, TILE_SHAPES[I].depth>...}[shape];
}

} // namespace

ls_status linear_tiles_hopper(card &self, const ls_linear_args &args, const tiling &chosen,
                              ls_error *err)
{
    const ls_weight &weight = args.weight;
    const auto [outputs, depth] = TILE_SHAPES[chosen.shape];
    layout plan = {chosen, chosen.tile_columns(args), chosen.clusters_down(args),
                   chosen.clusters_across(args), chosen.rows_held(args) * TILE_ROW_BYTES};
    plan.stage_bytes = chosen.bytes_of_stage(args);
    plan.steps = LS_CEIL_DIV(weight.inputs, depth * TILE_INPUTS);
    plan.stages = std::clamp(plan.ring_bytes / plan.stage_bytes, 2, STAGES_MAX);
    plan.rounds = self.deterministic;

    CUtensorMap weights, rows;
    const bool halves = plan.members > 1 || ls_epilogue_gates(args.epilogue);
    LS_TRY(
        map_matrix(weight.data, weight.outputs, weight.inputs, outputs >> halves, &weights, err));
    LS_TRY(map_matrix(args.in, args.rows, weight.inputs, chosen.rows_held(args), &rows, err));
    const unsigned clusters =
        std::min(plan.down * plan.across, self.properties.multiProcessorCount / plan.members);
    const size_t shared = std::max(plan.stages * plan.stage_bytes, plan.ring_bytes);
    const grid size = {clusters * plan.members, plan.groups * WARPGROUP + WARP,
                       shared + SWIZZLE_BYTES, plan.members};
    return with_type(self, [&]<class T>(T) {
        const auto shapes = std::make_index_sequence<std::size(TILE_SHAPES)>();
        return launch(self, err, kernel_for<T>(plan.shape, shapes), size, weights, rows, args,
                      plan);
    });
}

} // namespace ls
