/* kernels/cuda/linear/packed.cu
 * out = epilogue(in * weight^T + bias), decoding the weights on their way to the tensor cores. It
 * serves every coding, on mma.sync or, where a card has none for the type, in fp32.
 * Mapping: as in block.cuh. A sum does not care for order, so a lane takes 32 adjacent inputs, as
 * they are stored, and pairs them with the same 32 of a row.
 * Numerics: fp32 sums. */
#include <algorithm>

#include "kernels/cuda/linear/block.cuh"
#include "kernels/cuda/linear/readers.cuh"

namespace ls
{
namespace
{

constexpr int SPLIT_BLOCKS_MAX = 1024,
              SPLIT_ROWS_MAX = 16384; /* Without clusters, over all blocks. */

__device__ void wait_for_stage(int stages)
{
    if (stages >= 6)
        copies_wait<4>();
    else
        copies_wait<1>();
}

/* Adds the product of a warp's slot and `count` rows, which are both in shared memory. */
template <class T, int ROWS, class Reader>
__device__ void add_step(const Reader &reader, const char *slot, const char *rows, const int &count,
                         float (&sums)[ROWS / 2])
{
    const int lane = threadIdx.x % WARP;
    unit_pairs weights;
    float2 scales;
    reader.read(slot, weights, scales);
#pragma unroll
    for (int first = 0; first < ROWS; first += 8) {
        if (first > 0 && first % 16 == 0 && first >= count) /* Two at a time overlap. */
            break;
        const int row = min(first + lane / 4, count - 1);
        const uint4 *chunks = (const uint4 *)(rows + row * STEP_ROW_BYTES);
        float unscaled[4] = {}, *to = Reader::SCALES_SUMS ? unscaled : sums + first / 2;
#pragma unroll
        for (int j = 0; j < UNIT_PAIRS; j += 4) {
            const uint4 eight = chunks[swizzled(lane % 4 * 4 + j / 4, row)];
            const uint32_t b[] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
            for (int k = 0; k < 4; k += 2) {
                const uint32_t a[] = {weights[0][j + k], weights[1][j + k], weights[0][j + k + 1],
                                      weights[1][j + k + 1]};
                mma<T>(to, a, b + k);
            }
        }
#pragma unroll
        for (int i = 0; Reader::SCALES_SUMS && i < 4; i++)
            sums[first / 2 + i] += unscaled[i] * (i < 2 ? scales.x : scales.y);
    }
}

/* The same without tensor cores, a row at a time, so that few rows cost little. */
template <class T, int ROWS, class Reader>
__device__ void add_step_in_floats(const Reader &reader, const char *slot, const char *rows,
                                   int count, float (&sums)[ROWS / 2])
{
    const int unit = threadIdx.x % STEP_UNITS;
    unit_floats weights;
    float2 scales = {1, 1};
    reader.read(slot, weights, scales);
#pragma unroll
    for (int first = 0; first < ROWS; first += 8) {
#pragma unroll 1
        for (int row = first; row < min(first + 8, count); row++) {
            const uint4 *chunks = (const uint4 *)(rows + row * STEP_ROW_BYTES);
            float both[2] = {}, in[8];
#pragma unroll
            for (int j = 0; j < 4; j++) {
                unpack_chunk<T>(chunks[swizzled(unit * 4 + j, row)], in);
#pragma unroll
                for (int i = 0; i < 16; i++)
                    both[i % 2] = fmaf(in[i / 2], weights[i % 2][8 * j + i / 2], both[i % 2]);
            }
            both[0] = __fmul_rn(warp_sum<STEP_UNITS>(both[0]), scales.x);
            both[1] = __fmul_rn(warp_sum<STEP_UNITS>(both[1]), scales.y);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[first / 2 + i] += row == first + 2 * unit + i % 2 ? both[i / 2] : 0;
        }
    }
}

/* Adds steps [begin, end) of one run, whose first input is at `in`. */
template <class T, int ROWS, class Reader>
__device__ void multiply(const stack_job &job, const layout &plan, const share &mine,
                         const Reader &reader, const T *in, int inputs, int begin, int end,
                         char *ring, serial_parts<ROWS / 2, 1> &parts, float (&sums)[ROWS / 2])
{
    const int rows_at = blockDim.x / WARP * plan.slot_bytes;
    const int slot_at = threadIdx.x / WARP * plan.slot_bytes, chunk = threadIdx.x % 16;
    const int first_row = threadIdx.x / 16;
    const T *own_row =
        in + (size_t)mine.lists->in_rows[min(first_row, mine.rows - 1)] * job.in_pitch;
    auto fetch_rows = [&](int step, char *stage) {
        const int input = step * STEP_INPUTS + chunk * 8, safe = min(input, inputs - 8);
        auto copy_row = [&](int row, const T *from) {
            copy_chunk(stage + rows_at + row * STEP_ROW_BYTES + swizzled(chunk, row) * 16,
                       from + safe, input < inputs);
        };
        if (first_row < mine.rows)
            copy_row(first_row, own_row);
        for (int row = first_row + blockDim.x / 16; ROWS > 8 && row < mine.rows;
             row += blockDim.x / 16)
            copy_row(row, in + (size_t)mine.lists->in_rows[row] * job.in_pitch);
    };
    const int ahead = copies_ahead() ? plan.stages - 1 : 0;
    for (int i = 0; i < ahead && begin + i < end; i++)
        reader.fetch(begin + i, ring + i * plan.stage_bytes + slot_at);
    await_inputs();
    for (int i = 0; i < ahead; i++) {
        if (begin + i < end)
            fetch_rows(begin + i, ring + i * plan.stage_bytes);
        copies_commit();
    }

    char *const last = ring + ahead * plan.stage_bytes;
    char *stage = ring, *vacant = last;
    for (int step = begin; step < end; step++) {
        wait_for_stage(plan.stages);
        __syncthreads();
        if (step + ahead < end) {
            reader.fetch(step + ahead, vacant + slot_at);
            fetch_rows(step + ahead, vacant);
        }
        copies_commit();
        if (!copies_ahead())
            __syncthreads();
        parts.template begin_step<STEP_INPUTS>(step, sums);
        if constexpr (has_mma<T>())
            add_step<T, ROWS>(reader, stage + slot_at, stage + rows_at, mine.rows, sums);
        else
            add_step_in_floats<T, ROWS>(reader, stage + slot_at, stage + rows_at, mine.rows, sums);
        vacant = stage;
        stage = stage == last ? ring : stage + plan.stage_bytes;
    }
    __syncthreads(); /* The ring is free. */
}

template <class T, int ROWS, class Reader>
__global__ __launch_bounds__(WARPS_MAX *WARP,
                             2) void packed_product(const __grid_constant__ stack_job job,
                                                    const __grid_constant__ layout plan)
{
    extern __shared__ __align__(128) char ring[];
    __shared__ block_lists lists;
    const share mine = find_share<ROWS>(job, plan, lists);
    if (mine.rows == 0)
        return;
    const ls_matrix &matrix = mine.matrix(threadIdx.x / WARP);
    const T *in = (const T *)job.in + mine.index * job.in_stride;
    float sums[ROWS / 2] = {};
    volatile float total[ROWS / 2];
    serial_parts<ROWS / 2, 1> parts(plan.fixed_parts, mine, total);
    mine.each_run<STEP_INPUTS>(plan, [&](int index, int first_input, int begin, int end) {
        const ls_run run = run_of(matrix, index);
        multiply<T, ROWS>(job, plan, mine, Reader(matrix, run, mine.tile(threadIdx.x / WARP)),
                          in + first_input, run.inputs, begin, end, ring, parts, sums);
    });
    parts.end(sums);
    spill_sums(mine, sums, (float *)ring);
    finish<T>(job, plan, mine, (const float *)ring, min(ROWS, job.rows));
}

template <class T, int ROWS, class Reader>
ls_status run(card &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    layout plan = {};
    for (const ls_matrix &it : all_matrices(job, weight)) {
        for (int r = 0; r < run_count(it); r++)
            plan.slot_bytes = std::max(plan.slot_bytes, Reader::slot_bytes(it, run_of(it, r)));
    }
    const int rows = std::min(ROWS, job.rows), room = self.shared_bytes - 4096;
    auto stage_bytes = [&](int warps) {
        return LS_ROUND_UP(warps * plan.slot_bytes + rows * STEP_ROW_BYTES, 128);
    };
    const int fewest = copies_ahead(self.generation) ? 3 : 1;
    /* Many warps share the cost of fetching many rows. */
    plan.warps = ROWS <= 8 || fewest * stage_bytes(WARPS_MAX) > room ? WARPS_MAX / 2 : WARPS_MAX;
    plan.stage_bytes = stage_bytes(plan.warps);
    plan.stages = fewest > 1 && 6 * plan.stage_bytes <= plan.warps * (12 << 10) ? 6 : fewest;

    dim3 blocks = lay_out_blocks(job, weight, ROWS, plan);
    const int all = blocks.y * blocks.z;
    const int busy = job.routed.tiles ? blocks.y * job.routed.tiles_likely : all;
    auto parts_for = [&](int warps) {
        const int wanted = 14 * self.properties.multiProcessorCount / warps;
        return std::clamp(std::min(wanted, weight.inputs / (2 * STEP_INPUTS)), 1, PARTS_MAX);
    };
    int parts = parts_for(busy * plan.warps), most = PARTS_MAX;
    if (!self.hopper) {
        most = std::max(std::min(SPLIT_BLOCKS_MAX / all, SPLIT_ROWS_MAX / (all * rows)), 1);
        plan.partials = self.product_partials;
        plan.arrivals = self.product_arrivals;
    }
    if (self.deterministic) {
        plan.fixed_parts = parts_for(warps_of_one(job, weight));
        parts = parts > 1 && plan.fixed_parts <= most ? plan.fixed_parts : 1;
    }
    blocks.x = parts = std::min(parts, most);
    size_t shared =
        std::max<size_t>(plan.stages * plan.stage_bytes, rows * SUMS_PITCH * sizeof(float));
    grid size = {blocks, plan.warps * WARP, shared, self.hopper && parts > 1 ? parts : 0};
    return launch(self, err, packed_product<T, ROWS, Reader>, size, job, plan);
}

template <class T, class Reader>
ls_status run_with(card &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    const int rows = job.routed.tiles ? job.routed.tile_rows : job.rows;
    return rows <= 8 ? run<T, 8, Reader>(self, job, weight, err)
                     : run<T, EXPERT_ROWS_MAX, Reader>(self, job, weight, err);
}

} // namespace

ls_status packed_configure(card &self, ls_error *err)
{
    if (self.hopper)
        return LS_OK;
    LS_TRY(reserve(self, SPLIT_BLOCKS_MAX, &self.product_arrivals, err));
    return reserve(self, SPLIT_ROWS_MAX * SUMS_PITCH, &self.product_partials, err);
}

ls_status multiply_packed(card &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    return with_type(self, [&]<class T>(T) {
        return std::ranges::all_of(all_matrices(job, weight), nibble_reader<T>::takes)
                   ? run_with<T, nibble_reader<T>>(self, job, weight, err)
                   : run_with<T, any_reader<T>>(self, job, weight, err);
    });
}

} // namespace ls
