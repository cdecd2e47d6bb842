/* kernels/cuda/linear/tiles_hopper.cu
 * out = epilogue(in * weight^T + bias) for any count of rows, without ever splitting a sum.
 * Mapping: persistent clusters. A block's tile is 64 or 128 rows by OUTPUTS outputs; for a gate,
 * half of those are of either matrix, so a thread holds both factors of its results. Few rows get
 * narrow tiles, to fill the card. Blocks of a cluster each copy a share of what they both need.
 * Roles: one thread copies tiles into a ring, the first weights before the kernel ahead has ended;
 * one or two warpgroups multiply, 64 rows each.
 * Numerics: one fp32 sum in the order of the inputs, so a row's bits do not depend on the tiling.
 */
#include <algorithm>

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

constexpr int STAGES_MAX = 24, BAND = 8;
constexpr int GROUP_BYTES = GROUP_ROWS * TILE_ROW_BYTES;

/* A stage has `depth` slabs, each of TILE_INPUTS inputs of the rows and then of the weights. */
struct layout : tiling {
    int held_rows; /* If a group has more, it reads whatever follows, for sums that are dropped. */
    int pieces;    /* Of the weights, each a copy. */
    int stages, steps;
    bool rounds; /* Sums, before their activation. */

    __host__ __device__ int slab_bytes() const
    {
        return (held_rows + outputs) * TILE_ROW_BYTES;
    }
};

struct ring {
    char *memory;
    barrier *full, *empty;
};

/* Calls work(first row, first output) for this block's tiles. Clusters go down a band of rows, and
 * then across, so that what they read at one time stays in L2. */
template <class Work>
__device__ void each_tile(const ls_linear_args &args, const layout &plan, Work work)
{
    const int members = plan.down * plan.across, member = blockIdx.x % members;
    const int rows = plan.groups * GROUP_ROWS, columns = plan.columns(args);
    const int down = plan.clusters_down(args), across = plan.clusters_across(args);
    for (int i = blockIdx.x / members; i < down * across; i += gridDim.x / members) {
        int top = i / (BAND * across) * BAND, within = i - top * across;
        int height = min(BAND, down - top);
        work(((top + within % height) * plan.down + member / plan.across) * rows,
             (within / height * plan.across + member % plan.across) * columns);
    }
}

/* To the same place, and the same barrier, in each block of the set. */
__device__ void copy_tile_to(uint16_t blocks, void *to, const CUtensorMap &map, int row, int column,
                             barrier &full, reuse policy)
{
    if ((blocks & (blocks - 1)) == 0)
        return copy_tile(to, map, row, column, full, policy);
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(
                     shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)), "h"(blocks),
                 "l"((uint64_t)policy)
                 : "memory");
}

__device__ void feed(const ls_linear_args &args, const layout &plan, const ring &ring,
                     const CUtensorMap &weights, const CUtensorMap &rows)
{
    const int member = blockIdx.x % (plan.down * plan.across);
    const int y = member / plan.across, x = member % plan.across;
    const uint16_t beside = ((1 << plan.across) - 1) << y * plan.across;
    const uint16_t above = (plan.down == 1 ? 1 : 1 | 1 << plan.across) << x;
    const int slab_bytes = plan.slab_bytes(), stage_bytes = plan.depth * slab_bytes;
    const int piece_outputs = plan.outputs / plan.pieces, own_rows = plan.held_rows / plan.across;
    const int piece_stride = ls_epilogue_gates(args.epilogue) ? result_width(args) : piece_outputs;
    const reuse policy = plan.clusters_down(args) > 1 ? reuse::likely : reuse::never;
    auto each_slab = [&](int step, int stage, auto work) {
#pragma unroll 1
        for (int i = 0; i < plan.depth; i++)
            work(ring.memory + stage * stage_bytes + i * slab_bytes,
                 (step * plan.depth + i) * TILE_INPUTS);
    };
    auto fetch_weights = [&](int first_output, int step, int stage) {
        ring.full[stage].arrive_expecting(stage_bytes);
        each_slab(step, stage, [&](char *slab, int input) {
#pragma unroll 1
            for (int i = y; i < plan.pieces; i += plan.down)
                copy_tile_to(above, slab + (plan.held_rows + i * piece_outputs) * TILE_ROW_BYTES,
                             weights, first_output + i * piece_stride, input, ring.full[stage],
                             policy);
        });
    };
    int early = min(plan.stages, plan.steps);
    cursor at;
    each_tile(args, plan, [&](int first_row, int first_output) {
        for (int step = 0; step < early; step++)
            fetch_weights(first_output, step, step);
        prefetch_map(rows);
        await_inputs();
        for (int step = 0; step < plan.steps; step++, at.advance(plan.stages)) {
            if (step >= early) {
                ring.empty[at.stage].wait(at.phase - 1);
                fetch_weights(first_output, step, at.stage);
            }
            each_slab(step, at.stage, [&](char *slab, int input) {
                copy_tile_to(beside, slab + x * own_rows * TILE_ROW_BYTES, rows,
                             first_row + x * own_rows, input, ring.full[at.stage], reuse::likely);
            });
        }
        early = 0;
    });
    /* The other blocks must not arrive at barriers that are gone. */
    for (int i = 0; i < plan.stages; i++, at.advance(plan.stages))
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
    if (!activates(args.epilogue))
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

template <class T, int OUTPUTS>
__device__ void multiply(const ls_linear_args &args, const layout &plan, const ring &ring, int warp)
{
    const int lane = threadIdx.x % WARP, members = plan.down * plan.across;
    const int slab_bytes = plan.slab_bytes();
    const uint64_t rows = operand(ring.memory + warp / 4 * GROUP_BYTES);
    const uint64_t weights = operand(ring.memory + plan.held_rows * TILE_ROW_BYTES);
    auto release = [&](int stage) {
        if (lane < members)
            ring.empty[stage].arrive_at(lane);
    };
    float sums[OUTPUTS / 2] = {};
    cursor at;
    await_inputs();
    each_tile(args, plan, [&](int first_row, int first_output) {
        int former = 0;
        pin(sums);
        for (int step = 0; step < plan.steps; step++, at.advance(plan.stages)) {
            ring.full[at.stage].wait(at.phase);
#pragma unroll 1
            for (int i = 0; i < plan.depth; i++) {
                const int slab = (at.stage * plan.depth + i) * slab_bytes;
                products_begin();
#pragma unroll
                for (int bytes = 0; bytes < TILE_ROW_BYTES; bytes += 32)
                    product<T>(sums, operand_after(rows, slab + bytes),
                               operand_after(weights, slab + bytes), step + i + bytes > 0);
                products_commit();
            }
            products_wait<1>();
            if (step > 0)
                release(former);
            former = at.stage;
        }
        products_wait<0>();
        pin(sums);
        release(former);
        if (first_row + warp * 16 >= args.rows)
            return;
        apply_epilogue<T>(args, plan.rounds, sums, first_output);
        write_rows<T>(args, sums, first_row + warp * 16, first_output, plan.columns(args));
    });
}

/* Narrow tiles leave registers for the next kernel to start beside this one. */
template <class T, int OUTPUTS>
__global__ __launch_bounds__(2 * WARPGROUP + WARP, OUTPUTS <= 64 ? 2 : 1) void multiply_tiles(
    const __grid_constant__ CUtensorMap weights, const __grid_constant__ CUtensorMap rows,
    const __grid_constant__ ls_linear_args args, const __grid_constant__ layout plan)
{
    extern __shared__ char shared[];
    __shared__ barrier full[STAGES_MAX], empty[STAGES_MAX];
    admit_next();
    const ring ring = {swizzle_aligned(shared), full, empty};
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), warps = 4 * plan.groups;
    if (threadIdx.x == warps * WARP)
        prefetch_map(weights);
    if (threadIdx.x < plan.stages) {
        full[threadIdx.x].init(1);
        empty[threadIdx.x].init(plan.down * plan.across * warps);
        publish_shared();
    }
    cluster_sync();
    if (warp < warps)
        multiply<T, OUTPUTS>(args, plan, ring, warp);
    else if (elected())
        feed(args, plan, ring, weights, rows);
}

template <class T> auto kernel_for(int outputs)
{
    return outputs == 16    ? multiply_tiles<T, 16>
           : outputs == 32  ? multiply_tiles<T, 32>
           : outputs == 48  ? multiply_tiles<T, 48>
           : outputs == 64  ? multiply_tiles<T, 64>
           : outputs == 96  ? multiply_tiles<T, 96>
           : outputs == 128 ? multiply_tiles<T, 128>
           : outputs == 192 ? multiply_tiles<T, 192>
                            : multiply_tiles<T, 256>;
}

} // namespace

ls_status linear_tiles_hopper(card &self, const ls_linear_args &args, const tiling &chosen,
                              ls_error *err)
{
    const ls_weight &weight = args.weight;
    layout plan = {chosen, chosen.rows_held(args)};
    plan.pieces = ls_epilogue_gates(args.epilogue) ? 2 : plan.down;
    plan.steps = LS_CEIL_DIV(weight.inputs, plan.depth * TILE_INPUTS);
    plan.rounds = self.deterministic;
    const int overrun = std::max(plan.groups * GROUP_BYTES - plan.slab_bytes(), 0);
    const int stage_bytes = plan.depth * plan.slab_bytes();
    plan.stages = std::clamp((plan.ring_bytes - overrun) / stage_bytes, 2, STAGES_MAX);

    CUtensorMap weights, rows;
    LS_TRY(map_matrix(weight.data, weight.outputs, weight.inputs, plan.outputs / plan.pieces,
                      &weights, err));
    LS_TRY(map_matrix(args.in, args.rows, weight.inputs, plan.held_rows / plan.across, &rows, err));
    const int members = plan.down * plan.across;
    const unsigned clusters = std::min(plan.clusters_down(args) * plan.clusters_across(args),
                                       self.properties.multiProcessorCount / members);
    const size_t shared = std::max(plan.stages * stage_bytes + overrun, plan.ring_bytes);
    const grid size = {clusters * members, plan.groups * WARPGROUP + WARP, shared + SWIZZLE_BYTES,
                       members};
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, kernel_for<T>(plan.outputs), size, weights, rows, args, plan);
    });
}

} // namespace ls
