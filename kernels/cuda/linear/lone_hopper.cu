/* kernels/cuda/linear/lone_hopper.cu
 * out = epilogue(in * weight^T + bias) for one row, or one for each expert, and for integer
 * weights. Making floats of them would take longer than reading them, so the tensor cores multiply
 * the codes as bytes, and each unit's sum is scaled. Their eight columns hold four units' digits.
 * Mapping: a block has some tiles of a matrix, or of both halves of a gate, and a copy of the row.
 * A warp has a part of one tile's inputs, and fetches its own weights, the first before the kernel
 * ahead has ended.
 * Numerics: no weight is rounded, and a unit's sum is exact; the rest is fp32 in a fixed order. */
#include <algorithm>

#include "kernels/cuda/linear/digits.cuh"
#include "kernels/cuda/linear/fetcher.cuh"
#include "kernels/cuda/linear/fragments.cuh"
#include "kernels/cuda/linear/outlook.cuh"
#include "kernels/cuda/linear/runs.cuh"

namespace ls
{
namespace
{

constexpr int WARPS_MAX = 32, STAGES_MAX = 6;
constexpr int USUAL_WARPS = 16; /* More hide latency better, but each costs its set-up. */
constexpr int OUTLOOK_BYTES = 13 << 20;
/* A block asks for more than half of the shared memory. Otherwise those that start early pair up on
 * some multiprocessors, and leave others empty. */
constexpr int SHARED_LEAST = 114 << 10, SHARED_USUAL = 200 << 10, SHARED_MOST = 220 << 10;
constexpr int STEP_UNITS = 4; /* A quad of lanes scales them, a unit each. */
constexpr int STAGE_UNITS = 2 * STEP_UNITS, STAGE_INPUTS = STAGE_UNITS * LS_UNIT_INPUTS;
using fetcher = weight_fetcher<STAGE_UNITS>;

struct layout {
    int tiles, parts;                   /* Of one matrix in a block; of a tile. */
    int first_blocks[LS_STACK_MAX + 1]; /* For each matrix. */
    int copies, copy_units;             /* Of the row: two if a gate's halves have maps. */
    bool reorders;
    int slot_bytes, stages;
    outlook next;
    bool looks_early; /* If the ring holds all of this product's weights. Otherwise at its end. */
};

/* A warp's own. */
struct ring {
    char *slots;
    barrier *full;
    cursor at;
};

/* Stages [begin, end) of a run. A unit has so many PIECES with scales of their own. Past the run's
 * end, slots and row hold anything, which reaches only sums that are dropped. */
template <int BITS, int PIECES, class T>
__device__ void multiply(const layout &plan, ring &ring, const unpacker<T> &format,
                         const fetcher &source, const digit_row &row, int begin, int end,
                         float (&sums)[2])
{
    const int lane = threadIdx.x % WARP, units = source.run.inputs / LS_UNIT_INPUTS;
    const int unit_words = format.bits * LS_TILE_OUTPUTS;
    const byte_reader<T, BITS> codes(format.bits);
    for (int first = begin * STAGE_UNITS; first < end * STAGE_UNITS;
         first += STAGE_UNITS, ring.at.advance(plan.stages)) {
        char *slot = ring.slots + ring.at.stage * plan.slot_bytes;
        const uint32_t *words = (const uint32_t *)(slot + OUTER_ROOM) + lane / 4 * 2;
        const uint8_t *records = (const uint8_t *)slot + OUTER_ROOM + STAGE_UNITS * unit_words * 4;
        const int skipped = source.record(first, 0) & ~15;
        ring.full[ring.at.stage].wait(ring.at.phase);
#pragma unroll
        for (int step = 0; step < STAGE_UNITS; step += STEP_UNITS) {
            const int unit = first + step + lane % 4;
            const uint2 digits = row.digits[(first + step) * DIGIT_PAIRS + lane];
            const unit_facts facts = row.facts[unit];
            int own[PIECES][2];
#pragma unroll
            for (int other = 0; other < STEP_UNITS; other++) {
                uint32_t bytes[4];
                codes.read(words + (step + other) * unit_words, bytes);
#pragma unroll
                for (int piece = 0; piece < PIECES; piece++) {
                    const int2 products =
                        times_digits(bytes, PIECES == 1 ? digits : half_of(digits, piece));
                    if (other == 0 || other == lane % 4) {
                        own[piece][0] = products.x;
                        own[piece][1] = products.y;
                    }
                }
            }
#pragma unroll
            for (int piece = 0; piece < PIECES; piece++) {
                const float plain = PIECES == 1 ? facts.sum : facts.halves[piece];
                ls_scale scales[2];
                format.read_scales(records + (source.record(min(unit, units - 1), piece) - skipped),
                                   (const uint8_t *)slot, lane / 4 * 2, scales);
#pragma unroll
                for (int i = 0; i < 2; i++) {
                    const ls_scale &it = scales[i];
                    float sum =
                        sums[i] + it.scale * (own[piece][i] * facts.scale - it.zero * plain);
                    if (has_offsets(format.scaling))
                        sum += it.offset * plain;
                    sums[i] = unit < units ? sum : sums[i];
                }
            }
        }
        __syncwarp();
        const int later = first + plan.stages * STAGE_UNITS;
        if (later < end * STAGE_UNITS && elected())
            source.fetch(later, slot, ring.full[ring.at.stage]);
    }
}

/* Common formats have loops of their own. */
template <class T>
__device__ void multiply_run(const layout &plan, ring &ring, const unpacker<T> &format,
                             const fetcher &source, const digit_row &row, int begin, int end,
                             float (&sums)[2])
{
#define LS_MULTIPLY(bits, pieces, how)                                                             \
    multiply<bits, pieces>(plan, ring, how, source, row, begin, end, sums)
    const bool common = format.bits == 4 && source.run.group > 16;
    if (common && format.scaling == LS_SCALING_ZERO && format.dtype == LS_F16)
        LS_MULTIPLY(4, 1, four_bits(format, LS_SCALING_ZERO));
    else if (common && format.scaling == LS_SCALING_NESTED_OFFSET)
        LS_MULTIPLY(4, 1, four_bits(format, LS_SCALING_NESTED_OFFSET));
    else if (common && format.scaling == LS_SCALING_SQUARED)
        LS_MULTIPLY(4, 1, four_bits(format, LS_SCALING_SQUARED));
    else if (format.bits == 8)
        LS_MULTIPLY(8, 2, format);
    else if (source.run.group > 16)
        LS_MULTIPLY(0, 1, format);
    else
        LS_MULTIPLY(0, 2, format);
#undef LS_MULTIPLY
}

template <class T>
__device__ void write_results(const stack_job &job, const layout &plan, int index, int first_tile,
                              const float (*parts)[LS_TILE_OUTPUTS])
{
    const int start = job.first_outputs[index], height = job.first_outputs[index + 1] - start;
    const int output = first_tile * LS_TILE_OUTPUTS + threadIdx.x;
    if (threadIdx.x >= plan.tiles * LS_TILE_OUTPUTS || output >= height)
        return;
    auto total = [&](int half) {
        const int first = (half * plan.tiles + threadIdx.x / LS_TILE_OUTPUTS) * plan.parts;
        float sum = job.bias_of<T>(start + half * height + output);
        for (int part = 0; part < plan.parts; part++)
            sum += parts[first + part][threadIdx.x % LS_TILE_OUTPUTS];
        return sum;
    };
    float value = total(0);
    if (ls_epilogue_activates(job.epilogue))
        value = activation(job.epilogue)(value);
    if (ls_epilogue_gates(job.epilogue))
        value *= total(1);
    job.write<T>(blockIdx.y, start + output, value);
}

/* Block (x, y) has tiles x of pair y. */
template <class T>
__global__
__launch_bounds__(WARPS_MAX *WARP) void lone_product(const __grid_constant__ stack_job job,
                                                     const __grid_constant__ layout plan)
{
    extern __shared__ __align__(16) char shared[];
    __shared__ barrier full[WARPS_MAX][STAGES_MAX];
    __shared__ ls_matrix matrices[2];
    __shared__ float parts[WARPS_MAX][LS_TILE_OUTPUTS];
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    if (lane < STAGES_MAX)
        full[warp][lane].init(1);
    publish_shared();
    const int expert = job.begin_pair(blockIdx.y);
    if (expert < 0)
        return await_inputs();

    int index = 0;
    while (blockIdx.x >= plan.first_blocks[index + 1])
        index++;
    const int *described = (const int *)&job.matrices[expert * job.stack_size + index];
    const int halves = ls_epilogue_gates(job.epilogue) ? 2 : 1;
    for (int i = threadIdx.x; i < halves * sizeof(ls_matrix) / sizeof(int); i += blockDim.x)
        ((int *)matrices)[i] = described[i];
    __syncthreads();

    const int first_tile = (blockIdx.x - plan.first_blocks[index]) * plan.tiles;
    const int half = warp >= plan.tiles * plan.parts;
    const int tile = first_tile + warp / plan.parts - half * plan.tiles;
    const ls_matrix &matrix = matrices[half];
    const int copy_bytes = plan.copy_units * DIGIT_UNIT_BYTES;
    ring ring = {shared + plan.copies * copy_bytes + warp * plan.stages * plan.slot_bytes,
                 full[warp]};
    /* Each half of the block makes its own copy of the row, if there are two. */
    const int copy = half * (plan.copies - 1), threads = blockDim.x >> (plan.copies - 1);
    const digit_row row(shared + copy * copy_bytes, plan.copy_units);
    const digit_maker maker = {row, matrices[copy].inputs, (int)threadIdx.x - copy * threads,
                               threads};
    const T *in =
        (const T *)job.in + (size_t)(blockIdx.y / job.routed.pairs_per_input) * job.in_pitch;

    /* All that can be done without the row comes before the wait, in the first turn. */
    stretch<STAGE_INPUTS> mine(matrix, warp % plan.parts, plan.parts);
    if (tile * LS_TILE_OUTPUTS >= matrix.outputs)
        mine.end = 0;
    float sums[2] = {};
    bool first = true;
    do {
        const fetcher source(matrix, matrix.runs[mine.run], tile);
        const unpacker<T> format(matrix, source.run);
        const int end = mine.end_in_run();
        source.fill(mine.begin, end, ring.at, plan.stages, ring.slots, plan.slot_bytes, ring.full);
        if (first) {
            if (plan.reorders)
                maker.note_columns(matrices[copy].map, job.in_pitch);
            await_inputs();
            maker.make(in, plan.reorders);
            __syncthreads();
            if (warp == 0 && plan.looks_early)
                plan.next.prefetch();
        }
        first = false;
        multiply_run(plan, ring, format, source, row.from(mine.first_input / LS_UNIT_INPUTS),
                     mine.begin, end, sums);
        mine.leave_run();
    } while (mine.end > 0);
    if (warp == 0 && !plan.looks_early)
        plan.next.prefetch();
#pragma unroll
    for (int i = 0; i < 2; i++) {
        sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], 1);
        sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], 2);
        if (lane % 4 == 0)
            parts[warp][lane / 4 * 2 + i] = sums[i];
    }
    __syncthreads();
    write_results<T>(job, plan, index, first_tile, parts);
}

/* Fills first_blocks, and returns the blocks of one pair. */
int lay_out_blocks(const stack_job &job, const ls_weight &weight, layout &plan)
{
    const int matrices = ls_epilogue_gates(job.epilogue) ? 1 : weight.stack_size;
    for (int i = 0; i < LS_STACK_MAX; i++)
        plan.first_blocks[i + 1] =
            plan.first_blocks[i] + LS_CEIL_DIV(i < matrices ? weight.matrices[i].outputs : 0,
                                               plan.tiles * LS_TILE_OUTPUTS);
    return plan.first_blocks[LS_STACK_MAX];
}

/* The count whose waves end soonest, if a block's start costs as much as a tile. */
int best_tiles(const card &self, const stack_job &job, const ls_weight &weight, int most)
{
    int best = 1, least = INT_MAX;
    for (layout plan = {.tiles = most}; plan.tiles > 0; plan.tiles--) {
        const int blocks = lay_out_blocks(job, weight, plan) * job.rows;
        const int time =
            LS_CEIL_DIV(blocks, self.properties.multiProcessorCount) * (plan.tiles + 1);
        if (time < least) {
            least = time;
            best = plan.tiles;
        }
    }
    return best;
}

} // namespace

ls_status multiply_lone_hopper(card &self, const stack_job &job, const ls_weight &weight,
                               const ls_weight *next, bool *ran, ls_error *err)
{
    const auto matrices = all_matrices(job, weight);
    const int stacks = matrices.size() / weight.stack_size;
    const int halves = ls_epilogue_gates(job.epilogue) ? 2 : 1;
    const int stored = ls_stored_inputs(&weight, stacks);
    layout plan = {.copy_units = stored / LS_UNIT_INPUTS + STAGE_UNITS,
                   .reorders = ls_needs_ordering(&weight, stacks)};
    for (const ls_matrix &it : matrices) {
        if (it.coding != LS_CODING_INTEGER || it.run_count == 0)
            return LS_OK;
        for (int r = 0; r < it.run_count; r++)
            plan.slot_bytes = std::max(plan.slot_bytes, slot_bytes(it, it.runs[r], STAGE_UNITS));
    }
    if (stored == 0 || weight.inputs >= NO_COLUMN)
        return LS_OK;
    plan.copies = plan.reorders ? halves : 1;
    plan.tiles = best_tiles(self, job, weight, USUAL_WARPS / halves);

    const int tiles = halves * plan.tiles, part_bytes = tiles * plan.slot_bytes;
    const int row_bytes = plan.copies * plan.copy_units * DIGIT_UNIT_BYTES;
    const int room = SHARED_USUAL - row_bytes, stages = LS_CEIL_DIV(stored, STAGE_INPUTS);
    const bool much = !job.routed.tiles && stages > 8 * (USUAL_WARPS / tiles);
    const int parts_max = std::min((much ? WARPS_MAX : USUAL_WARPS) / tiles, stages);
    plan.parts = std::clamp(room / (2 * part_bytes), LS_CEIL_DIV(parts_max, 2), parts_max);
    const int stages_each = LS_CEIL_DIV(stages, plan.parts);
    plan.stages =
        std::min(std::clamp(room / (plan.parts * part_bytes), 2, STAGES_MAX), stages_each);
    plan.next = outlook_for(next, OUTLOOK_BYTES);
    plan.looks_early = plan.stages == stages_each;
    const size_t shared = std::max(row_bytes + plan.stages * plan.parts * part_bytes, SHARED_LEAST);
    if (shared > SHARED_MOST)
        return LS_OK;
    *ran = true;
    const dim3 blocks(lay_out_blocks(job, weight, plan), job.rows);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, lone_product<T>, {blocks, tiles * plan.parts * WARP, shared}, job,
                      plan);
    });
}

} // namespace ls
