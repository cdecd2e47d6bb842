/* kernels/cuda/adapters/shrink.cu
 * The products of an adapter's matrices with a product's inputs: a, as in shrink.cuh, and a whole
 * matrix that replaces the model's, for which a warp has all the inputs of 16 outputs. */
#include "kernels/cuda/adapters/shrink.cuh"

namespace ls
{
namespace
{

constexpr int WARP_OUTPUTS = 16;

template <class T, bool ALIGNED>
__global__ __launch_bounds__(SHRINK_THREADS,
                             3) void shrink_inputs(const __grid_constant__ amend_job job)
{
    shrink_block<T, ALIGNED>(job, blockIdx, gridDim);
    if (job.settled) {
        __threadfence();
        __syncthreads();
        admit_next();
    }
    if (threadIdx.x < WARP)
        stand_down();
}

/* The warps of blocks (x, *, z) share out the outputs of module z. */
template <class T, class Sum, bool ALIGNED>
__global__
__launch_bounds__(SHRINK_THREADS) void replace_sums(const __grid_constant__ amend_job job)
{
    const block_rows rows(job, blockIdx.x);
    admit_next();
    const ls_target &target = job.args.target;
    const int module = blockIdx.z, width = target.outputs[module], lane = threadIdx.x % WARP;
    const ls_delta delta = rows.delta(module);
    if (!delta.whole)
        return stand_down();
    await_inputs();
    const lane_rows in(job, rows);
    const T *bias = (const T *)job.args.bias;
    for (int first = (blockIdx.y * SHRINK_WARPS + threadIdx.x / WARP) * WARP_OUTPUTS; first < width;
         first += gridDim.y * SHRINK_WARPS * WARP_OUTPUTS) {
        const lane_rows weights(rows.image + delta.whole, first, width, target.inputs);
        float sums[2][4] = {};
        for (int input = 0; input < target.inputs; input += SPAN)
            multiply_span<T, ALIGNED>(job, weights, in, rows.count, input, sums);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const int row = rows.row(i / 4 * 8 + lane % 4 * 2 + i % 2);
            const int output = first + lane / 4 + (i & 2) * 4;
            if (row < 0 || output >= width)
                continue;
            const float offset = bias ? float(bias[job.first_outputs[module] + output]) : 0;
            ((Sum *)job.args.sums)[job.sum_at(row, module, output)] =
                Sum(sums[i / 4][i % 4] + offset);
        }
    }
}

} // namespace

ls_status shrink(card &self, const amend_job &job, ls_error *err)
{
    const ls_target &target = job.args.target;
    const dim3 blocks = shrink_blocks(job);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err,
                      target.inputs % 8 == 0 ? shrink_inputs<T, true> : shrink_inputs<T, false>,
                      {blocks, SHRINK_THREADS}, job);
    });
}

ls_status replace(card &self, const amend_job &job, ls_error *err)
{
    const ls_target &target = job.args.target;
    const int most = job.pairs.experts ? 2 : 2 * self.properties.multiProcessorCount;
    const dim3 blocks(job.tiles, LS_MIN(LS_CEIL_DIV(job.widest, SHRINK_WARPS * WARP_OUTPUTS), most),
                      target.count);
    return with_type(self, [&]<class T>(T) {
        auto into = [&]<class Sum>(Sum) {
            return target.inputs % 8 == 0 ? replace_sums<T, Sum, true>
                                          : replace_sums<T, Sum, false>;
        };
        return launch(self, err, job.args.epilogue == LS_EPILOGUE_FLOAT ? into(0.0f) : into(T{}),
                      {blocks, SHRINK_THREADS}, job);
    });
}

} // namespace ls
