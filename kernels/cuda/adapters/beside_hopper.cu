/* kernels/cuda/adapters/beside_hopper.cu
 * shrink.cuh and expand.cuh in one kernel, which runs beside a roomy product. Only the addition
 * waits for that product, and it has no other kernel to wait for.
 * Mapping: the first blocks shrink. They start first and wait for nothing, so the others may wait
 * for them. Those expand, in the order of amend.cu.
 * Numerics: the bits of the separate kernels. */
#include "kernels/cuda/adapters/expand.cuh"
#include "kernels/cuda/adapters/shrink.cuh"

namespace ls
{
namespace
{

constexpr int BLOCK_OUTPUTS = SHRINK_WARPS * EXPAND_OUTPUTS;

struct layout {
    dim3 shrinking;
    unsigned shrinkers;
    int first_columns[LS_STACK_MAX], columns; /* Of blocks: for each module; of all. */
    meeting *counts;
};

/* From one thread of each block, once it has no more use for the count of those that have shrunk.
 */
__device__ void leave(meeting &counts)
{
    if (atomicInc(&counts.left, gridDim.x - 1) == gridDim.x - 1)
        counts.shrunk = 0;
}

template <class T, int SIDES>
__global__ __launch_bounds__(SHRINK_THREADS,
                             3) void amend_beside(const __grid_constant__ amend_job job,
                                                  const __grid_constant__ layout plan)
{
    admit_next();
    meeting &counts = *plan.counts;
    if (blockIdx.x < plan.shrinkers) {
        const dim3 size = plan.shrinking;
        const unsigned line = blockIdx.x / size.x;
        shrink_block<T, true>(job, {blockIdx.x % size.x, line % size.y, line / size.y}, size);
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) {
            atomicAdd(&counts.shrunk, 1);
            __threadfence();
            leave(counts);
        }
        return;
    }
    const int from_end = gridDim.x - 1 - blockIdx.x;
    const int piece = from_end / plan.columns, column = from_end % plan.columns;
    const int half = piece / job.tiles * HALF_TILE;
    const block_rows rows(job, piece % job.tiles);
    if (half < rows.count) {
        if (threadIdx.x == 0) {
            while (*(volatile unsigned *)&counts.shrunk < plan.shrinkers)
                __nanosleep(100);
            __threadfence();
        }
        __syncthreads();
    }
    if (threadIdx.x == 0)
        leave(counts);
    const int module = (column >= plan.first_columns[1]) + (column >= plan.first_columns[2]);
    expand_block<T, T, SIDES, true>(job, rows, half, module,
                                    (column - plan.first_columns[module]) * BLOCK_OUTPUTS);
    if (from_end == 0) /* So that this kernel does not end before the product. */
        await_inputs();
}

} // namespace

ls_status amend_beside_hopper(card &self, const amend_job &job, meeting *counts, ls_error *err)
{
    static_assert(LS_STACK_MAX == 3);
    const ls_epilogue epilogue = job.args.epilogue;
    const int modules = ls_epilogue_gates(epilogue) ? 1 : job.args.target.count;
    layout plan = {.shrinking = shrink_blocks(job), .counts = counts};
    plan.shrinkers = plan.shrinking.x * plan.shrinking.y * plan.shrinking.z;
    for (int i = 0; i < LS_STACK_MAX; i++) {
        plan.first_columns[i] = plan.columns;
        plan.columns += i < modules ? LS_CEIL_DIV(job.args.target.outputs[i], BLOCK_OUTPUTS) : 0;
    }
    return with_type(self, [&]<class T>(T) {
        auto kernel = ls_epilogue_gates(epilogue) ? amend_beside<T, 2> : amend_beside<T, 1>;
        return launch(self, err, kernel,
                      {plan.shrinkers + 2 * job.tiles * plan.columns, SHRINK_THREADS}, job, plan);
    });
}

} // namespace ls
