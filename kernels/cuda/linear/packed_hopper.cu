/* kernels/cuda/linear/packed_hopper.cu
 * out = epilogue(in * weight^T + bias) for integer and E4M3 weights, decoded into registers for
 * wgmma. At four bits, decoding takes half of all issue slots, so little else is left to those
 * warps. Mapping: as in block.cuh. Roles: two warpgroups decode and multiply. Each of their warps
 * fetches its own weights, the first before the kernel ahead has ended. The other warps fetch the
 * rows. Numerics: 16-bit weights, fp32 sums. */
#include <algorithm>

#include "kernels/cuda/ampere.cuh"
#include "kernels/cuda/linear/block.cuh"
#include "kernels/cuda/linear/fetcher.cuh"
#include "kernels/cuda/linear/fragments.cuh"

namespace ls
{
namespace
{

constexpr int MULTIPLIERS = WARPS_MAX * WARP;
template <int ROWS> constexpr int FEEDERS = ROWS <= 32 ? WARP : WARPGROUP;
constexpr int STAGES_MAX = 4;
constexpr int STEP_UNITS = 4; /* A quad of lanes reads their scales, a unit each. */

/* A stage holds the rows, as swizzled tiles of 64 inputs, and then a slot for each warp: outer
 * scales, codes and records. */
template <int ROWS> constexpr int STAGE_UNITS = ROWS <= 32 ? 2 * STEP_UNITS : STEP_UNITS;
template <int ROWS> constexpr int STAGE_INPUTS = STAGE_UNITS<ROWS> *LS_UNIT_INPUTS;
template <int ROWS> constexpr int ROWS_BYTES = ROWS *STAGE_INPUTS<ROWS> * 2;

/* Only tall tiles go through several parts. Their total follows the ring. */
template <int ROWS> constexpr bool SERIAL = ROWS > 32;
template <int ROWS> using part_total = serial_parts<ROWS / 2, MULTIPLIERS>;

struct ring {
    char *memory;
    barrier *full, *empty; /* Of the rows. */
    barrier *weights;      /* This warp's; it needs none for a slot that it has emptied itself. */
};

template <class T, int ROWS>
__device__ void feed_rows(const stack_job &job, const layout &plan, const share &mine,
                          const ring &ring)
{
    constexpr unsigned CHUNKS = STAGE_INPUTS<ROWS> / 8, AT_ONCE = FEEDERS<ROWS> / CHUNKS;
    const unsigned chunk = threadIdx.x % CHUNKS, first_row = (threadIdx.x - MULTIPLIERS) / CHUNKS;
    const T *in = (const T *)job.in + mine.index * job.in_stride;
    unsigned starts[ROWS / AT_ONCE];
#pragma unroll
    for (int i = 0; i < ROWS / AT_ONCE; i++)
        starts[i] = mine.lists->in_rows[first_row + i * AT_ONCE] * job.in_pitch;
    await_inputs();
    cursor at;
    mine.each_run<STAGE_INPUTS<ROWS>>(plan, [&](int r, int first_input, int begin, int end) {
        const int inputs = mine.matrix(0).runs[r].inputs;
        for (int index = begin; index < end; index++, at.advance(plan.stages)) {
            const int input = index * STAGE_INPUTS<ROWS> + chunk * 8;
            const T *from = in + first_input + min(input, inputs - 8);
            char *to =
                ring.memory + at.stage * plan.stage_bytes + chunk / 8 * ROWS * TILE_ROW_BYTES;
            ring.empty[at.stage].wait(at.phase - 1);
#pragma unroll
            for (int i = 0; i < ROWS / AT_ONCE; i++) {
                const unsigned row = first_row + i * AT_ONCE;
                if (row < mine.rows)
                    copy_chunk(to + row * TILE_ROW_BYTES + (chunk ^ row) % 8 * 16, from + starts[i],
                               input < inputs);
            }
            ring.full[at.stage].arrive_after_chunks();
        }
    });
}

/* One warp's stages [begin, end) of a run whose scales change only every GRAIN inputs. */
template <class T, int ROWS, class Codes, int GRAIN>
__device__ void multiply(const layout &plan, const ring &ring, cursor &at,
                         const unpacker<T> &format, const weight_fetcher<STAGE_UNITS<ROWS>> &source,
                         int begin, int end, part_total<ROWS> &parts, float (&sums)[ROWS / 2])
{
    constexpr int UNITS = STAGE_UNITS<ROWS>;
    const ls_run &run = source.run;
    const int lane = threadIdx.x % WARP, units = run.inputs / LS_UNIT_INPUTS;
    const int unit_words = format.bits * LS_TILE_OUTPUTS;
    const int slot_at =
        ROWS_BYTES<ROWS> + __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0) * plan.slot_bytes;
    const Codes codes(format.bits);
    const record_finder &record = source.record;
    for (int first = begin * UNITS; first < end * UNITS; first += UNITS, at.advance(plan.stages)) {
        char *stage = ring.memory + at.stage * plan.stage_bytes;
        const uint8_t *outer = (const uint8_t *)stage + slot_at;
        const uint32_t *words = (const uint32_t *)(outer + OUTER_ROOM) + lane / 4 * 2;
        const uint8_t *records = outer + OUTER_ROOM + UNITS * unit_words * 4;
        const int skipped = record(first, 0) & ~15;
        const uint64_t rows = operand(stage);
        parts.template begin_step<STAGE_INPUTS<ROWS>>(first / UNITS, sums);
        ring.weights[at.stage].wait(at.phase);
#pragma unroll
        for (int step = 0; step < UNITS; step += STEP_UNITS) {
            const int own = min(first + step + (GRAIN < 128 ? lane % 4 : 0), units - 1);
            pair_scales halves[2];
            halves[0] =
                read_pair_scales<T, Codes>(format, records + (record(own, 0) - skipped), outer);
            halves[1] = GRAIN == 16 && run.group == 16
                            ? read_pair_scales<T, Codes>(
                                  format, records + (record(own, 1) - skipped), outer)
                            : halves[0];
            uint32_t weights[STEP_UNITS][8];
            pair_scales it = halves[0];
#pragma unroll
            for (int unit = 0; unit < STEP_UNITS; unit++) {
                codes.decode(words + (step + unit) * unit_words, weights[unit]);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    if (GRAIN < 128 && i % (GRAIN / 4) == 0)
                        it = halves[i / 4].of_lane(unit, format.scaling);
                    uint32_t &pair = weights[unit][i];
                    if (Codes::INTEGERS)
                        pair = pair_subtract<T>(pair, twice<T>(it.zeros, i % 2));
                    pair = pair_multiply<T>(pair, twice<T>(it.factors, i % 2),
                                            twice<T>(it.offsets, i % 2));
                }
                pin(weights[unit]);
            }
            if (step == 0) {
                ring.full[at.stage].wait(at.phase);
                publish_shared();
            }
            pin(sums);
            products_begin();
#pragma unroll
            for (int k = 2 * step; k < 2 * (step + STEP_UNITS); k++)
                add_product<T, false>(
                    sums, weights[k / 2 - step] + k % 2 * 4,
                    operand_after(rows, k / 4 * ROWS * TILE_ROW_BYTES + k % 4 * 32));
            products_commit();
            __syncwarp(); /* Every lane has read the slot. */
            const int later = first + plan.stages * UNITS;
            if (step + STEP_UNITS == UNITS && later < end * UNITS && elected())
                source.fetch(later, stage + slot_at, ring.weights[at.stage]);
            products_wait<0>();
            pin(sums);
        }
        if (lane == 0)
            ring.empty[at.stage].arrive();
    }
}

/* For few rows, where decoding is what takes the time, common formats have loops of their own. */
template <class T, int ROWS>
__device__ void multiply_run(const layout &plan, const ring &ring, cursor &at, unpacker<T> format,
                             const weight_fetcher<STAGE_UNITS<ROWS>> &source, int begin, int end,
                             part_total<ROWS> &parts, float (&sums)[ROWS / 2])
{
    const ls_run &run = source.run;
    using nibbles = narrow_codes<T, 4>;
#define LS_MULTIPLY(how, ...)                                                                      \
    multiply<T, ROWS, __VA_ARGS__>(plan, ring, at, how, source, begin, end, parts, sums)
    const bool common = ROWS <= 64 && run.bits == 4 && run.group > 16;
    if (format.coding == LS_CODING_E4M3)
        LS_MULTIPLY(known(format, LS_CODING_E4M3, 8, LS_SCALING_PLAIN, format.dtype),
                    byte_codes<T, true>, 128);
    else if (run.bits == 8)
        LS_MULTIPLY(format, byte_codes<T, false>, 16);
    else if (run.bits == 4 && run.group % 128 == 0 && format.scaling == LS_SCALING_ZERO &&
             format.dtype == LS_F16)
        LS_MULTIPLY(four_bits(format, LS_SCALING_ZERO), nibbles, 128);
    else if (common && format.scaling == LS_SCALING_NESTED_OFFSET)
        LS_MULTIPLY(four_bits(format, LS_SCALING_NESTED_OFFSET), nibbles, 32);
    else if (common && format.scaling == LS_SCALING_SQUARED)
        LS_MULTIPLY(four_bits(format, LS_SCALING_SQUARED), nibbles, 32);
    else if (common)
        LS_MULTIPLY(format, nibbles, 32);
    else
        LS_MULTIPLY(format, narrow_codes<T, 0>, 16);
#undef LS_MULTIPLY
}

template <class T, int ROWS>
__global__ __launch_bounds__(MULTIPLIERS + FEEDERS<ROWS>, ROWS <= 32 ? 2 : 1) void packed_product(
    const __grid_constant__ stack_job job, const __grid_constant__ layout plan)
{
    extern __shared__ char shared[];
    __shared__ block_lists lists;
    __shared__ barrier full[STAGES_MAX], empty[STAGES_MAX], weights[WARPS_MAX][STAGES_MAX];
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP;
    const ring ring = {swizzle_aligned(shared), full, empty, weights[warp % WARPS_MAX]};
    if (lane < plan.stages && warp < WARPS_MAX) {
        ring.weights[lane].init(1);
    } else if (lane < plan.stages && warp == WARPS_MAX) {
        full[lane].init(FEEDERS<ROWS>);
        empty[lane].init(WARPS_MAX);
    }
    publish_shared();
    const share mine = find_share<ROWS>(job, plan, lists);
    if (mine.rows == 0)
        return;
    float sums[ROWS / 2] = {};
    if (warp < WARPS_MAX) {
        const ls_matrix &matrix = mine.matrix(warp);
        part_total<ROWS> parts(SERIAL<ROWS> ? plan.fixed_parts : 0, mine,
                               (float *)(ring.memory + plan.stages * plan.stage_bytes) +
                                   threadIdx.x);
        cursor at;
        mine.each_run<STAGE_INPUTS<ROWS>>(plan, [&](int r, int, int begin, int end) {
            const weight_fetcher<STAGE_UNITS<ROWS>> source(matrix, matrix.runs[r], mine.tile(warp));
            source.fill(begin, end, at, plan.stages,
                        ring.memory + ROWS_BYTES<ROWS> + warp * plan.slot_bytes, plan.stage_bytes,
                        ring.weights);
            multiply_run<T, ROWS>(plan, ring, at, unpacker<T>(matrix, source.run), source, begin,
                                  end, parts, sums);
        });
        parts.end(sums);
    } else {
        feed_rows<T, ROWS>(job, plan, mine, ring);
    }
    __syncwarp();
    __syncthreads(); /* The ring is free. */
    if (warp < WARPS_MAX)
        spill_sums(mine, sums, (float *)ring.memory);
    finish<T>(job, plan, mine, (const float *)ring.memory, ROWS);
}

int bounded_parts(const ls_weight &weight, int wanted)
{
    return std::clamp(std::min(wanted, weight.inputs / 512), 1, PARTS_MAX);
}

int fixed_parts(const card &self, const stack_job &job, const ls_weight &weight)
{
    return bounded_parts(weight,
                         parts_to_fill(self, LS_CEIL_DIV(warps_of_one(job, weight), WARPS_MAX)));
}

template <class T, int ROWS>
ls_status run(card &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    layout plan = {.warps = WARPS_MAX};
    for (const ls_matrix &it : all_matrices(job, weight)) {
        for (int r = 0; r < it.run_count; r++)
            plan.slot_bytes =
                std::max(plan.slot_bytes, slot_bytes(it, it.runs[r], STAGE_UNITS<ROWS>));
    }
    const bool pairs = ROWS <= 32; /* Two blocks share a multiprocessor. */
    dim3 blocks = lay_out_blocks(job, weight, ROWS, plan);
    const int busy = blocks.y * (job.routed.tiles ? job.routed.tiles_likely : blocks.z);
    int parts = bounded_parts(weight, pairs ? parts_to_fill(self, busy)
                                            : self.properties.multiProcessorCount * 3 / 4 / busy);
    if (self.deterministic) {
        plan.fixed_parts = fixed_parts(self, job, weight);
        parts = SERIAL<ROWS> && parts == 1 ? 1 : plan.fixed_parts;
    }
    blocks.x = parts;

    const int total_bytes = parts < plan.fixed_parts ? ROWS / 2 * MULTIPLIERS * sizeof(float) : 0;
    const int room = ((pairs ? 108 : 216) << 10) - total_bytes;
    plan.stage_bytes = LS_ROUND_UP(ROWS_BYTES<ROWS> + WARPS_MAX * plan.slot_bytes, SWIZZLE_BYTES);
    plan.stages = std::clamp(room / plan.stage_bytes, 2, STAGES_MAX);
    size_t shared = std::max<size_t>(plan.stages * plan.stage_bytes + total_bytes,
                                     ROWS * SUMS_PITCH * sizeof(float));
    return launch(
        self, err, packed_product<T, ROWS>,
        {blocks, MULTIPLIERS + FEEDERS<ROWS>, shared + SWIZZLE_BYTES, parts > 1 ? parts : 0}, job,
        plan);
}

} // namespace

bool hopper_unpacks(const ls_matrix &matrix)
{
    return matrix.coding == LS_CODING_INTEGER ||
           (matrix.coding == LS_CODING_E4M3 && matrix.scaling == LS_SCALING_PLAIN &&
            std::all_of(matrix.runs, matrix.runs + matrix.run_count, [](const ls_run &run) {
                return run.group % 128 == 0 || run.group >= run.inputs;
            }));
}

bool packed_hopper_equals_dense(const card &self, const stack_job &job, const ls_weight &weight)
{
    /* fragments.cuh and unpack.cuh round offsets and 8-bit codes differently. */
    auto has_same_values = [](const ls_matrix &it) {
        return it.coding == LS_CODING_INTEGER &&
               (it.scaling == LS_SCALING_PLAIN || it.scaling == LS_SCALING_ZERO) &&
               std::all_of(it.runs, it.runs + it.run_count,
                           [](const ls_run &run) { return run.bits < 8; });
    };
    return self.hopper && fixed_parts(self, job, weight) == 1 &&
           std::ranges::all_of(all_matrices(job, weight), has_same_values);
}

ls_status multiply_packed_hopper(card &self, const stack_job &job, const ls_weight &weight,
                                 ls_error *err)
{
    const int rows = job.routed.tiles ? job.routed.tile_rows : job.rows;
    return with_type(self, [&]<class T>(T) {
        auto chosen = rows <= 8    ? run<T, 8>
                      : rows <= 16 ? run<T, 16>
                      : rows <= 32 ? run<T, 32>
                      : rows <= 64 ? run<T, 64>
                                   : run<T, ROWS_MAX>;
        return chosen(self, job, weight, err);
    });
}

} // namespace ls
