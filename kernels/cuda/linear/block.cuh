/* kernels/cuda/linear/block.cuh: what both packed kernels do around their products.
 * Block (x, y, z) has part x of the inputs, outputs y and rows z; with experts, its rows are the
 * pairs of one expert's tile. Each multiplying warp has 16 outputs, and for a gate half of them
 * have either matrix. Lane l has outputs l / 4 * 2 and the next. Parts are added in their order.
 * Under --deterministic the weight alone decides the parts, and where the rows fill the card, one
 * block goes through them all. */
#pragma once
#include <climits>

#include "kernels/cuda/linear/runs.cuh"
#include "kernels/cuda/linear/stack.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int WARPS_MAX = 8, ROWS_MAX = 128, PARTS_MAX = 8;
constexpr int SUMS_PITCH = WARPS_MAX * LS_TILE_OUTPUTS + 4;
constexpr int CUT_INPUTS = 256; /* Fixed parts are made of these, whatever a kernel's step. */

struct layout {
    int warps;                          /* That multiply. */
    int first_blocks[LS_STACK_MAX + 1]; /* Along y, for each matrix. */
    int slot_bytes;                     /* One warp's weights in a stage. */
    int stage_bytes, stages;
    float *partials; /* NULL if the parts form a cluster. */
    unsigned *arrivals;
    int fixed_parts; /* 0 without --deterministic. */
};

/* Fills first_blocks, and returns the blocks of one part. */
inline dim3 lay_out_blocks(const stack_job &job, const ls_weight &weight, int tile_rows,
                           layout &plan)
{
    const bool gated = ls_epilogue_gates(job.epilogue);
    for (int i = 0; i < LS_STACK_MAX; i++) {
        int outputs = i < (gated ? 1 : weight.stack_size) ? weight.matrices[i].outputs : 0;
        plan.first_blocks[i + 1] =
            plan.first_blocks[i] +
            LS_CEIL_DIV(outputs, plan.warps * LS_TILE_OUTPUTS / (gated ? 2 : 1));
    }
    return dim3(1, plan.first_blocks[LS_STACK_MAX],
                job.routed.tiles ? job.routed.tiles_max : LS_CEIL_DIV(job.rows, tile_rows));
}

/* The warps that one row's product has work for. */
inline int warps_of_one(const stack_job &job, const ls_weight &weight)
{
    return LS_CEIL_DIV(weight.outputs, LS_TILE_OUTPUTS) *
           (job.routed.tiles ? job.routed.tiles_of_one : 1);
}

/* In shared memory. */
struct block_lists {
    ls_matrix matrices[2];
    int out_rows[ROWS_MAX], in_rows[ROWS_MAX];
};

/* What one block multiplies. */
struct share {
    const block_lists *lists;
    int index;        /* Of its matrix, or of the gate. */
    int first_output; /* Within the matrix. */
    int outputs;      /* Of one matrix, if all were there. */
    int rows;         /* 0: the block has nothing to do. */

    __device__ const ls_matrix &matrix(int warp) const
    {
        return lists->matrices[warp * LS_TILE_OUTPUTS >= outputs];
    }

    /* Warps past the matrix's end repeat its last. */
    __device__ int tile(int warp) const
    {
        int output = first_output + (warp * LS_TILE_OUTPUTS & (outputs - 1));
        return min(output, lists->matrices[0].outputs - 1) / LS_TILE_OUTPUTS;
    }

    /* Calls work(run's index, run's first input, begin, end) for this block's steps. */
    template <int STEP, class Work> __device__ void each_run(const layout &plan, Work work) const
    {
        static_assert(STEP == CUT_INPUTS || 2 * STEP == CUT_INPUTS);
        const int shift = STEP < CUT_INPUTS && plan.fixed_parts;
        for (stretch<STEP> it(lists->matrices[0], blockIdx.x, gridDim.x, shift); it.end > 0;
             it.leave_run()) {
            if (it.begin < it.end_in_run())
                work(it.run, it.first_input, it.begin, it.end_in_run());
        }
    }
};

/* Adds up the fixed parts as a block goes through them all, and otherwise does nothing. A thread's
 * total is in memory, its elements STRIDE apart. */
template <int COUNT, int STRIDE> struct serial_parts {
    volatile float *total;
    int parts, cuts;
    int part = 1, cut = 0, next = INT_MAX; /* The cut at which that part begins. */

    __device__ serial_parts(int fixed_parts, const share &mine, volatile float *room)
        : total(room), parts(gridDim.x == 1 ? fixed_parts : 0)
    {
        if (parts <= 1)
            return;
        cuts = cuts_in<CUT_INPUTS>(mine.matrix(0));
        next = cuts / parts;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            total[i * STRIDE] = 0;
    }

    /* Before each step, which is counted within its run. */
    template <int STEP> __device__ void begin_step(int step, float (&sums)[COUNT])
    {
        if (parts <= 1 || step % (CUT_INPUTS / STEP) != 0 || cut++ < next)
            return;
        while (next < cut)
            next = cuts * ++part / parts;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            total[i * STRIDE] = total[i * STRIDE] + sums[i];
            sums[i] = 0;
        }
    }

    __device__ void end(float (&sums)[COUNT]) const
    {
#pragma unroll
        for (int i = 0; i < COUNT && parts > 1; i++)
            sums[i] += total[i * STRIDE];
    }
};

/* Admits the next kernel, and ends with a barrier unless there are no rows. */
template <int ROWS>
__device__ inline share find_share(const stack_job &job, const layout &plan, block_lists &lists)
{
    const routing &routed = job.routed;
    if (routed.tiles && !routed.settled)
        await_inputs(); /* First, so that the lists are settled for the kernels behind. */
    admit_next();
    const int first_row = blockIdx.z * ROWS;
    const expert_tile tile = routed.tiles
                                 ? routed.tiles[blockIdx.z]
                                 : expert_tile{0, first_row, min(ROWS, job.rows - first_row)};
    const int halves = ls_epilogue_gates(job.epilogue) ? 2 : 1;
    share mine = {
        .lists = &lists, .outputs = plan.warps / halves * LS_TILE_OUTPUTS, .rows = tile.count};
    if (tile.count == 0) {
        if (blockIdx.z == 0) /* Some block must, or the next kernel would overtake earlier ones. */
            await_inputs();
        return mine;
    }
    while (blockIdx.y >= plan.first_blocks[mine.index + 1])
        mine.index++;
    mine.first_output = (blockIdx.y - plan.first_blocks[mine.index]) * mine.outputs;
    const int *described = (const int *)&job.matrices[tile.expert * job.stack_size + mine.index];
    for (int i = threadIdx.x; i < halves * sizeof(ls_matrix) / sizeof(int); i += blockDim.x)
        ((int *)lists.matrices)[i] = described[i];
    if (threadIdx.x < tile.count) {
        int row = routed.tiles ? routed.order[tile.first + threadIdx.x] : tile.first + threadIdx.x;
        lists.out_rows[threadIdx.x] = row;
        lists.in_rows[threadIdx.x] = row / routed.pairs_per_input;
    }
    __syncthreads();
    return mine;
}

/* A multiplying warp's sums, to shared memory [rows][SUMS_PITCH]. */
template <int COUNT>
__device__ inline void spill_sums(const share &mine, const float (&sums)[COUNT], float *to)
{
    const int lane = threadIdx.x % WARP;
    to += threadIdx.x / WARP * LS_TILE_OUTPUTS + lane / 4 * 2;
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++) {
        int row = i / 2 * 8 + lane % 4 * 2 + i % 2, at = i / 2 * 4 + i % 2;
        if (row < mine.rows)
            *(float2 *)&to[row * SUMS_PITCH] = {sums[at], sums[at + 2]};
    }
}

/* Threads `first`, `first + stride` and so on share out the results. part_sum(x, i) is element i of
 * the sums of part x. */
template <class T, class PartSum>
__device__ void write_results(const stack_job &job, const layout &plan, const share &mine,
                              int first, int stride, PartSum part_sum)
{
    const int start = job.first_outputs[mine.index],
              height = job.first_outputs[mine.index + 1] - start;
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
        if (ls_epilogue_activates(job.epilogue))
            value = activation(job.epilogue)(rounded_if<T>(plan.fixed_parts, value));
        if (ls_epilogue_gates(job.epilogue))
            value *= rounded_if<T>(plan.fixed_parts,
                                   total(at + mine.outputs) + job.bias_of<T>(output + height));
        job.write<T>(mine.lists->out_rows[row], output, value);
    }
}

/* Adds up the parts' spilled sums, and writes the results. */
template <class T>
__device__ void finish(const stack_job &job, const layout &plan, const share &mine,
                       const float *sums, int rows_max)
{
    await_inputs();
    if (gridDim.x == 1) {
        __syncthreads();
        write_results<T>(job, plan, mine, threadIdx.x, blockDim.x,
                         [&](int, int at) { return sums[at]; });
    } else if (!plan.partials) {
        cluster_sync();
        write_results<T>(job, plan, mine, blockIdx.x * blockDim.x + threadIdx.x,
                         gridDim.x * blockDim.x,
                         [&](int x, int at) { return *in_block(sums + at, x); });
        cluster_leave(); /* The others may still be reading this block's sums. */
    } else {
        const int tile = blockIdx.z * gridDim.y + blockIdx.y, room = rows_max * SUMS_PITCH;
        float *partials = plan.partials + (size_t)tile * gridDim.x * room;
        __syncthreads();
        for (int i = threadIdx.x; i < mine.rows * SUMS_PITCH; i += blockDim.x)
            partials[blockIdx.x * room + i] = sums[i];
        if (arrives_last(plan.arrivals + tile, gridDim.x))
            write_results<T>(job, plan, mine, threadIdx.x, blockDim.x,
                             [&](int x, int at) { return __ldcg(partials + x * room + at); });
    }
}

} // namespace ls
