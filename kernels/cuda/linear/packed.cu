/* kernels/cuda/linear/packed.cu
 * out = epilogue(in * weight^T + bias), decoding the weights on their way to the tensor cores. It
 * serves every coding, and experts: then a block's rows are the pairs of one expert's tile.
 * Mapping: block (x, y, z) has part x of the inputs, outputs y and rows z. Each warp has 16 outputs;
 * for a gate, half of the warps have either matrix. A sum does not care for order, so a lane takes
 * 32 adjacent inputs, as they are stored, and pairs them with the same 32 of a row.
 * The first weights are fetched before the kernel ahead has ended.
 * Numerics: fp32 sums; the parts are added in their order. */
#include <algorithm>

#include "kernels/cuda/linear/readers.cuh"
#include "kernels/cuda/linear/stack.cuh"

namespace ls
{
namespace
{

constexpr int WARPS_MAX = 8, ROWS_MAX = 64, PARTS_MAX = 8;
constexpr int SUMS_PITCH = WARPS_MAX * LS_TILE_OUTPUTS + 4;
constexpr int SPLIT_BLOCKS_MAX = 1024, SPLIT_ROWS_MAX = 16384; /* Without clusters, over all blocks. */

struct layout {
    int first_blocks[LS_STACK_MAX + 1]; /* Along y, for each matrix. */
    int slot_bytes, stage_bytes, stages;
    float *partials; /* NULL if the parts form a cluster. */
    unsigned *arrivals;
};

/* What one block multiplies. */
struct share {
    int index;        /* Of its matrix, or of the gate. */
    int first_output; /* Within the matrix. */
    int outputs;      /* Of one matrix, if all were there. */
    int rows;
    const int *row_numbers; /* Shared memory: in the output, then ROWS_MAX further on in the input. */
};

__device__ void wait_for_stage(int stages)
{
    if (stages >= 8)
        copies_wait<6>();
    else if (stages >= 6)
        copies_wait<4>();
    else if (stages >= 4)
        copies_wait<2>();
    else
        copies_wait<1>();
}

/* Adds steps [begin, end) of one run, whose first input is at `in`. */
template <class T, int ROWS, class Reader>
__device__ void multiply(const stack_job &job, const layout &plan, const share &mine,
                         const Reader &reader, const T *in, int inputs, int begin, int end,
                         char *ring, float (&sums)[ROWS / 2])
{
    const int lane = threadIdx.x % WARP, rows_at = blockDim.x / WARP * plan.slot_bytes;
    const int slot_at = threadIdx.x / WARP * plan.slot_bytes, chunk = threadIdx.x % 16;
    const int first_row = threadIdx.x / 16;
    const T *own_row = in + (size_t)mine.row_numbers[ROWS_MAX + min(first_row, mine.rows - 1)] * job.in_pitch;
    auto fetch_rows = [&](int step, char *stage) {
        const int input = step * STEP_INPUTS + chunk * 8, safe = min(input, inputs - 8);
        auto copy_row = [&](int row, const T *from) {
            copy_chunk(stage + rows_at + row * STEP_ROW_BYTES + swizzled(chunk, row) * 16, from + safe,
                       input < inputs);
        };
        if (first_row < mine.rows)
            copy_row(first_row, own_row);
        for (int row = first_row + blockDim.x / 16; ROWS > 8 && row < mine.rows; row += blockDim.x / 16)
            copy_row(row, in + (size_t)mine.row_numbers[ROWS_MAX + row] * job.in_pitch);
    };
    const int ahead = plan.stages - 1;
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
        unit_pairs weights;
        float2 scales;
        reader.read(stage + slot_at, weights, scales);
#pragma unroll
        for (int first = 0; first < ROWS; first += 8) {
            if (ROWS > 16 && first >= mine.rows)
                break;
            const int row = min(first + lane / 4, mine.rows - 1);
            const uint4 *chunks = (const uint4 *)(stage + rows_at + row * STEP_ROW_BYTES);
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
        vacant = stage;
        stage = stage == last ? ring : stage + plan.stage_bytes;
    }
    __syncthreads(); /* The ring is free. */
}

/* Threads `first`, `first + stride` and so on share out the results. part_sum(x, i) is element i of
 * the sums of part x. */
template <class T, class PartSum>
__device__ void write_results(const stack_job &job, const share &mine, int first, int stride,
                              PartSum part_sum)
{
    const int start = job.first_outputs[mine.index], height = job.first_outputs[mine.index + 1] - start;
    auto total = [&](int at) {
        float parts[PARTS_MAX], sum = 0;
#pragma unroll
        for (int x = 0; x < PARTS_MAX; x++)
            parts[x] = x < gridDim.x ? part_sum(x, at) : 0;
#pragma unroll
        for (float part : parts)
            sum += part;
        return sum;
    };
    const int shift = __ffs(mine.outputs) - 1;
    for (int i = first; i < mine.rows * mine.outputs; i += stride) {
        const int row = i >> shift, column = i - (row << shift), at = row * SUMS_PITCH + column;
        const int output = start + mine.first_output + column;
        if (mine.first_output + column >= height)
            continue;
        float value = total(at) + job.bias_of<T>(output);
        if (activates(job.epilogue))
            value = activation(job.epilogue)(value);
        if (ls_epilogue_gates(job.epilogue))
            value *= total(at + mine.outputs) + job.bias_of<T>(output + height);
        job.write<T>(mine.row_numbers[row], output, value);
    }
}

template <class T>
__device__ void finish(const stack_job &job, const layout &plan, const share &mine, const float *sums,
                       int rows_max)
{
    if (gridDim.x == 1) {
        __syncthreads();
        write_results<T>(job, mine, threadIdx.x, blockDim.x, [&](int, int at) { return sums[at]; });
    } else if (!plan.partials) {
        cluster_sync();
        write_results<T>(job, mine, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x,
                         [&](int x, int at) { return *in_block(sums + at, x); });
        cluster_leave(); /* The others may still be reading this block's sums. */
    } else {
        const int tile = blockIdx.z * gridDim.y + blockIdx.y, room = rows_max * SUMS_PITCH;
        float *partials = plan.partials + (size_t)tile * gridDim.x * room;
        __syncthreads();
        for (int i = threadIdx.x; i < mine.rows * SUMS_PITCH; i += blockDim.x)
            partials[blockIdx.x * room + i] = sums[i];
        if (arrives_last(plan.arrivals + tile, gridDim.x))
            write_results<T>(job, mine, threadIdx.x, blockDim.x,
                             [&](int x, int at) { return __ldcg(partials + x * room + at); });
    }
}

template <class T, int ROWS, class Reader>
__global__ __launch_bounds__(WARPS_MAX *WARP, Reader::SCALES_SUMS && ROWS <= 16 ? 3 : 2) void packed_product(
    const __grid_constant__ stack_job job, const __grid_constant__ layout plan)
{
    extern __shared__ __align__(128) char ring[];
    __shared__ ls_matrix matrices[2];
    __shared__ int row_numbers[2 * ROWS_MAX];
    const routing &routed = job.routed;
    if (routed.tiles && !routed.settled)
        await_inputs(); /* First, so that the lists are settled for the kernels behind. */
    admit_next();
    const int first_row = blockIdx.z * ROWS;
    const expert_tile tile = routed.tiles ? routed.tiles[blockIdx.z]
                                          : expert_tile{0, first_row, min(ROWS, job.rows - first_row)};
    if (tile.count == 0) {
        if (blockIdx.z == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return;
    }

    const int halves = ls_epilogue_gates(job.epilogue) ? 2 : 1, warps = blockDim.x / WARP / halves;
    share mine = {.outputs = warps * LS_TILE_OUTPUTS, .rows = tile.count, .row_numbers = row_numbers};
    while (blockIdx.y >= plan.first_blocks[mine.index + 1])
        mine.index++;
    mine.first_output = (blockIdx.y - plan.first_blocks[mine.index]) * mine.outputs;
    const int *described = (const int *)&job.matrices[tile.expert * job.stack_size + mine.index];
    for (int i = threadIdx.x; i < halves * sizeof(ls_matrix) / sizeof(int); i += blockDim.x)
        ((int *)matrices)[i] = described[i];
    if (threadIdx.x < tile.count) {
        int row = routed.tiles ? routed.order[tile.first + threadIdx.x] : tile.first + threadIdx.x;
        row_numbers[threadIdx.x] = row;
        row_numbers[ROWS_MAX + threadIdx.x] = row / routed.pairs_per_input;
    }
    __syncthreads();

    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const ls_matrix &matrix = matrices[warp / warps];
    const int own_tile =
        min(mine.first_output / LS_TILE_OUTPUTS + warp % warps, (matrix.outputs - 1) / LS_TILE_OUTPUTS);
    int steps = 0;
    for (int r = 0; r < run_count(matrix); r++)
        steps += LS_CEIL_DIV(run_of(matrix, r).inputs, STEP_INPUTS);
    int begin = steps * blockIdx.x / gridDim.x, end = steps * (blockIdx.x + 1) / gridDim.x;
    const T *in = (const T *)job.in + mine.index * job.in_stride;
    float sums[ROWS / 2] = {};
    for (int r = 0; end > 0; r++) {
        const ls_run run = run_of(matrix, r);
        const int length = LS_CEIL_DIV(run.inputs, STEP_INPUTS);
        if (max(begin, 0) < min(end, length))
            multiply<T, ROWS>(job, plan, mine, Reader(matrix, run, own_tile), in, run.inputs,
                              max(begin, 0), min(end, length), ring, sums);
        in += run.inputs;
        begin -= length;
        end -= length;
    }

    float *tile_sums = (float *)ring; /* [rows][SUMS_PITCH] */
#pragma unroll
    for (int i = 0; i < ROWS / 4; i++) {
        int row = i / 2 * 8 + lane % 4 * 2 + i % 2, at = i / 2 * 4 + i % 2;
        if (row < mine.rows)
            *(float2 *)&tile_sums[row * SUMS_PITCH + warp * LS_TILE_OUTPUTS + lane / 4 * 2] = {
                sums[at], sums[at + 2]};
    }
    await_inputs();
    finish<T>(job, plan, mine, tile_sums, min(ROWS, job.rows));
}

template <class T, int ROWS, class Reader>
ls_status run(device &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    const routing &routed = job.routed;
    layout plan = {};
    int steps = 0;
    for (int i = 0; i < (routed.tiles ? routed.held : 1) * weight.stack_size; i++) {
        const ls_matrix &it = weight.matrices[i];
        steps = std::max(steps, LS_CEIL_DIV(it.inputs, STEP_INPUTS));
        for (int r = 0; r < run_count(it); r++)
            plan.slot_bytes = std::max(plan.slot_bytes, Reader::slot_bytes(it, run_of(it, r)));
    }

    const int rows = std::min(ROWS, job.rows), room = self.properties.sharedMemPerBlockOptin - 2048;
    auto stage_bytes = [&](int warps) {
        return LS_ROUND_UP(warps * plan.slot_bytes + rows * STEP_ROW_BYTES, 128);
    };
    const bool gated = ls_epilogue_gates(job.epilogue);
    int which = weight.outputs > 100000 ? 4 : gated || weight.outputs > 4 * weight.inputs ? 2 : weight.inputs > weight.outputs ? 3 : weight.inputs == weight.outputs ? 1 : 0;
    int warps = ROWS <= 8 || 3 * stage_bytes(WARPS_MAX) > room ? WARPS_MAX / 2 : WARPS_MAX;
    if (self.knobs[20 + which]) warps = self.knobs[20 + which];
    plan.stage_bytes = stage_bytes(warps);
    int wanted = (warps * 10 << 10) / plan.stage_bytes;
    if (self.knobs[15 + which]) wanted = self.knobs[15 + which];
    plan.stages = wanted >= 8 ? 8 : wanted >= 6 ? 6 : wanted >= 4 ? 4 : 3;

    for (int i = 0; i < LS_STACK_MAX; i++) {
        int outputs = i < (gated ? 1 : weight.stack_size) ? weight.matrices[i].outputs : 0;
        plan.first_blocks[i + 1] =
            plan.first_blocks[i] + LS_CEIL_DIV(outputs, warps * LS_TILE_OUTPUTS / (gated ? 2 : 1));
    }
    const int across = plan.first_blocks[LS_STACK_MAX];
    const int down = routed.tiles ? routed.tiles_max : LS_CEIL_DIV(job.rows, ROWS);
    const int busy_warps = warps * across * (routed.tiles ? routed.tiles_likely : down);
    int parts = std::min(14 * self.properties.multiProcessorCount / busy_warps, steps / 2);
    if (self.knobs[10 + which]) parts = self.knobs[10 + which];
    if (!self.hopper) {
        parts = std::min({parts, SPLIT_BLOCKS_MAX / (across * down), SPLIT_ROWS_MAX / (across * down * rows)});
        plan.partials = self.product_partials;
        plan.arrivals = self.product_arrivals;
    }
    parts = std::clamp(parts, 1, PARTS_MAX);

    size_t shared = std::max<size_t>(plan.stages * plan.stage_bytes, rows * SUMS_PITCH * sizeof(float));
    grid size = {dim3(parts, across, down), warps * WARP, shared, self.hopper && parts > 1 ? parts : 0};
    return launch(self, err, packed_product<T, ROWS, Reader>, size, job, plan);
}

template <class T, class Reader>
ls_status run_with(device &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    int rows = job.routed.tiles ? job.routed.tile_rows : packed_tile_rows(job.rows);
    auto chosen = rows == 8 ? run<T, 8, Reader> : rows == 16 ? run<T, 16, Reader> : run<T, ROWS_MAX, Reader>;
    return chosen(self, job, weight, err);
}

} // namespace

int packed_tile_rows(int rows)
{
    return rows <= 8 ? 8 : rows <= 16 ? 16 : ROWS_MAX;
}

ls_status packed_configure(device &self, ls_error *err)
{
    if (self.hopper)
        return LS_OK;
    LS_TRY(reserve(self, SPLIT_BLOCKS_MAX, &self.product_arrivals, err));
    return reserve(self, SPLIT_ROWS_MAX * SUMS_PITCH, &self.product_partials, err);
}

ls_status multiply_packed(device &self, const stack_job &job, const ls_weight &weight, ls_error *err)
{
    const int count = (job.routed.tiles ? job.routed.held : 1) * weight.stack_size;
    return with_type(self, [&]<class T>(T) {
        return std::all_of(weight.matrices, weight.matrices + count, nibble_reader<T>::takes)
                   ? run_with<T, nibble_reader<T>>(self, job, weight, err)
                   : run_with<T, any_reader<T>>(self, job, weight, err);
    });
}

} // namespace ls
