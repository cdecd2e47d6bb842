/* kernels/cuda/linear/lone_experts.cu
 * The products of one token's experts, if their weights are dense. Which they are is known only
 * when the router has ended, so what counts is how soon all the loads are under way.
 * Mapping: a warp has two rows of weights: neighbours, or the two factors of a gate.
 * Numerics: fp32 sums in a fixed order. */
#include <algorithm>

#include "kernels/cuda/linear/stack.cuh"

namespace ls
{
namespace
{

constexpr int WARPS = 4, AT_ONCE = 4;

/* Block (x, y) has outputs x of pair y. */
template <class T>
__global__ __launch_bounds__(WARPS *WARP) void lone_expert(const __grid_constant__ stack_job job)
{
    const int expert = job.begin_pair(blockIdx.y), lane = threadIdx.x % WARP;
    const bool gated = ls_epilogue_gates(job.epilogue);
    const int output = (blockIdx.x * WARPS + threadIdx.x / WARP) * (gated ? 1 : 2);
    if (expert < 0 || output >= job.out_pitch)
        return await_inputs();
    const ls_matrix *matrices = &job.matrices[expert * job.stack_size];
    const size_t chunks = job.in_pitch / 8;
    const uint4 *weights[2] = {(const uint4 *)matrices[0].data + output * chunks,
                               (const uint4 *)matrices[gated].data + (output + !gated) * chunks};
    const chunk<T> *in =
        (const chunk<T> *)job.in + blockIdx.y / job.routed.pairs_per_input * chunks;
    float sums[2] = {};
    for (int first = lane; first < LS_ROUND_UP(chunks, WARP); first += AT_ONCE * WARP) {
        uint4 loaded[AT_ONCE][2] = {};
#pragma unroll
        for (int i = 0; i < 2 * AT_ONCE; i++) {
            if (const int at = first + i / 2 * WARP; at < chunks)
                loaded[i / 2][i % 2] = __ldcs(weights[i % 2] + at);
        }
        await_inputs();
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const chunk<T> inputs = first + i * WARP < chunks ? in[first + i * WARP] : chunk<T>{};
#pragma unroll
            for (int e = 0; e < 16; e++)
                sums[e / 8] += float(inputs.at[e % 8]) * float(((const T *)loaded[i])[e]);
        }
    }
    sums[0] = warp_sum(sums[0]);
    sums[1] = warp_sum(sums[1]);
    if (gated && lane == 0)
        job.write<T>(blockIdx.y, output, activation(job.epilogue)(sums[0]) * sums[1]);
    else if (!gated && lane < 2)
        job.write<T>(blockIdx.y, output + lane, lane ? sums[1] : sums[0]);
}

} // namespace

ls_status multiply_lone_experts(card &self, const stack_job &job, const ls_weight &weight,
                                bool *ran, ls_error *err)
{
    const bool gated = ls_epilogue_gates(job.epilogue);
    auto suits = [&](const ls_matrix &it) {
        return it.coding == LS_CODING_DENSE && it.inputs == weight.inputs;
    };
    const bool plain = job.epilogue == LS_EPILOGUE_NONE && job.stack_size == 1;
    if (!(gated || (plain && job.out_pitch % 2 == 0)) || job.bias || weight.inputs == 0 ||
        !std::ranges::all_of(all_matrices(job, weight), suits))
        return LS_OK;
    *ran = true;
    const dim3 blocks(LS_CEIL_DIV(job.out_pitch, gated ? WARPS : 2 * WARPS), job.rows);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, lone_expert<T>, {blocks, WARPS * WARP}, job);
    });
}

} // namespace ls
