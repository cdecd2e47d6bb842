/* kernels/cuda/linear/stack.cu: takes a product with a stacked weight through its stages.
 * Inputs are put in the order of storage if they are not. Then few rows are multiplied with weights
 * that are decoded on the way, and many with a dense copy, which costs one pass over it. A gate is
 * part of the product where it can be. The general kernel here has a warp for each result. */
#include "kernels/cuda/linear/stack.cuh"

#include <algorithm>

#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int ORDER_THREADS = 256, ORDER_EACH = 4;

/* Block (x, y, z) writes slice z of row x for matrix y. */
__global__ void order_inputs(stack_job job, const uint16_t *in, int width, int pairs_per_input)
{
    admit_next();
    if (job.routed.tiles && !job.routed.settled)
        await_inputs();
    const int expert = job.routed.tiles ? job.routed.experts[blockIdx.x] : 0;
    const ls_matrix &matrix = job.matrices[max(expert, 0) * job.stack_size + blockIdx.y];
    const int first = (blockIdx.z * ORDER_THREADS + threadIdx.x) * ORDER_EACH;
    unsigned columns[ORDER_EACH];
#pragma unroll
    for (int i = 0; i < ORDER_EACH; i++)
        columns[i] = first + i >= matrix.inputs ? -1
                     : matrix.map               ? matrix.map[first + i]
                                                : first + i;
    await_inputs();
    if (expert < 0 || first >= job.in_pitch)
        return;
    in += (size_t)(blockIdx.x / pairs_per_input) * width;
    packed<uint16_t, ORDER_EACH> taken;
#pragma unroll
    for (int i = 0; i < ORDER_EACH; i++)
        taken.at[i] = columns[i] < width ? in[columns[i]] : 0;
    size_t place = blockIdx.y * job.in_stride + (size_t)blockIdx.x * job.in_pitch + first;
    *(packed<uint16_t, ORDER_EACH> *)((uint16_t *)job.in + place) = taken;
}

template <class T> __global__ void multiply_general(const __grid_constant__ stack_job job)
{
    await_inputs();
    const int output = blockIdx.x;
    for (int row = blockIdx.y; row < job.rows; row += gridDim.y) {
        int expert = job.routed.tiles ? job.routed.experts[row] : 0, index = 0;
        if (expert < 0)
            continue;
        while (output >= job.first_outputs[index + 1])
            index++;
        const ls_matrix *matrix = &job.matrices[expert * job.stack_size + index];
        const T *in = (const T *)job.in + index * job.in_stride +
                      (size_t)(row / job.routed.pairs_per_input) * job.in_pitch;
        float sum = 0;
        for (int i = threadIdx.x; i < matrix->inputs; i += WARP)
            sum += float(in[i]) * ls_matrix_weight(matrix, output - job.first_outputs[index], i);
        sum = warp_sum(sum) + job.bias_of<T>(output);
        if (threadIdx.x == 0)
            job.write<T>(row, output, sum);
    }
}

bool has_tuned_kernel(const card &self, const ls_weight &weight, int stacks)
{
    for (int i = 0; i < stacks * weight.stack_size; i++) {
        const ls_matrix &it = weight.matrices[i];
        if (it.coding == LS_CODING_DENSE && (it.inputs % 8 != 0 || it.dtype != self.dtype))
            return false;
    }
    return !self.general_only;
}

/* Whether a gate's two matrices can go through their inputs in step. */
bool halves_agree(const ls_weight &weight, int stacks)
{
    for (const ls_matrix *gate = weight.matrices; gate < weight.matrices + 2 * stacks; gate += 2) {
        const ls_matrix *up = gate + 1;
        if (gate->map != up->map || gate->inputs != up->inputs || gate->run_count != up->run_count)
            return false;
        for (int i = 0; i < gate->run_count; i++) {
            if (gate->runs[i].inputs != up->runs[i].inputs)
                return false;
        }
    }
    return true;
}

ls_weight dense_copy(const card &self, void *data, int outputs, int inputs)
{
    return {LS_LAYOUT_DENSE, self.dtype, outputs, inputs, data};
}

/* For inputs that are in order as they come. */
ls_status expand_together(card &self, const ls_linear_args &args, char *room, ls_error *err)
{
    ls_linear_args dense = args;
    dense.weight = dense_copy(self, room, args.weight.outputs, args.weight.inputs);
    for (int i = 0; i < args.weight.stack_size; i++) {
        LS_TRY(expand(self, args.weight, i, room, err));
        room += (size_t)args.weight.matrices[i].outputs * args.weight.inputs * 2;
    }
    return linear_dense(self, dense, err);
}

ls_status expand_in_turn(card &self, const stack_job &job, const ls_weight &weight, char *room,
                         ls_error *err)
{
    const size_t out_size = job.epilogue == LS_EPILOGUE_FLOAT ? 4 : 2;
    for (int i = 0; i < weight.stack_size; i++) {
        const ls_matrix &it = weight.matrices[i];
        if (it.outputs == 0)
            continue;
        LS_TRY(expand(self, weight, i, room, err));
        ls_linear_args dense = {.weight = dense_copy(self, room, it.outputs, it.inputs),
                                .bias = job.bias ? (const uint16_t *)job.bias + job.first_outputs[i]
                                                 : nullptr,
                                .epilogue = job.epilogue,
                                .rows = job.rows,
                                .in = (const uint16_t *)job.in + i * job.in_stride,
                                .out = (char *)job.out + job.first_outputs[i] * out_size};
        LS_TRY(linear_plain(self, dense, job.out_pitch, err));
    }
    return LS_OK;
}

/* A dense product wants rows without padding, and a bias that is aligned. */
bool suits_expansion(const stack_job &job, const ls_weight &weight)
{
    for (int i = 0; i < weight.stack_size; i++) {
        if (weight.matrices[i].inputs != job.in_pitch || job.first_outputs[i] % 8 != 0)
            return false;
    }
    return job.in_pitch > 0;
}

} // namespace

ls_status linear_stacked(card &self, const ls_linear_args &args, const routing *routed,
                         ls_error *err)
{
    const ls_weight &weight = args.weight;
    const int stacks = routed ? routed->held : 1;
    const bool gated = ls_epilogue_gates(args.epilogue);
    stack_job job = {.matrices = (const ls_matrix *)weight.data,
                     .stack_size = weight.stack_size,
                     .in = args.in,
                     .in_pitch = weight.inputs,
                     .rows = args.rows,
                     .routed = routed ? *routed : routing{.pairs_per_input = 1},
                     .bias = args.bias,
                     .epilogue = args.epilogue,
                     .out = args.out,
                     .out_pitch = result_width(args)};
    for (int i = 0; i < weight.stack_size; i++)
        job.first_outputs[i + 1] = job.first_outputs[i] + weight.matrices[i].outputs;

    const bool tuned = has_tuned_kernel(self, weight, stacks);
    if (tuned && !self.deterministic && (routed ? routed->lone : args.rows == 1)) {
        bool ran = false;
        if (routed)
            LS_TRY(multiply_lone_experts(self, job, weight, &ran, err));
        if (!ran && self.hopper)
            LS_TRY(multiply_lone_hopper(self, job, weight, args.next, &ran, err));
        if (ran)
            return LS_OK;
    }

    char *room = (char *)args.scratch + (gated ? ls_scratch_part(args.rows, weight.outputs, 2) : 0);
    const bool ordered = ls_needs_ordering(&weight, stacks);
    if (ordered) {
        job.in = room;
        job.in_pitch = LS_ROUND_UP(ls_stored_inputs(&weight, stacks), 8);
        job.in_stride = ls_scratch_part(args.rows, job.in_pitch, 2) / 2;
        room += weight.stack_size * job.in_stride * 2;
        dim3 blocks(args.rows, weight.stack_size,
                    LS_CEIL_DIV(job.in_pitch, ORDER_THREADS * ORDER_EACH));
        LS_TRY(launch(self, err, order_inputs, {blocks, ORDER_THREADS}, job,
                      (const uint16_t *)args.in, weight.inputs, job.routed.pairs_per_input));
        job.routed.pairs_per_input = 1;
    }

    const bool expands =
        tuned && !routed && suits_expansion(job, weight) &&
        ls_expansion_scratch(&weight, args.rows, self.dtype) > 0 &&
        (!self.deterministic || (!ordered && packed_hopper_equals_dense(self, job, weight)));
    if (expands && !ordered)
        return expand_together(self, args, room, err);
    const bool separate = ls_epilogue_activates(args.epilogue) &&
                          (!tuned || expands || (gated && !halves_agree(weight, stacks)));
    if (separate) {
        job.epilogue = LS_EPILOGUE_NONE;
        job.out = gated ? args.scratch : args.out;
        job.out_pitch = weight.outputs;
    }
    if (expands) {
        LS_TRY(expand_in_turn(self, job, weight, room, err));
    } else if (tuned) {
        bool ran = false;
        if (self.hopper && !self.deterministic)
            LS_TRY(multiply_few_hopper(self, job, weight, args.next, &ran, err));
        bool wide = self.hopper && std::ranges::all_of(all_matrices(job, weight), hopper_unpacks);
        if (!ran)
            LS_TRY((wide ? multiply_packed_hopper : multiply_packed)(self, job, weight, err));
    } else {
        LS_TRY(with_type(self, [&]<class T>(T) {
            grid size = {dim3(weight.outputs, LS_MIN(args.rows, 1024)), WARP};
            return launch(self, err, multiply_general<T>, size, job);
        }));
    }
    return separate ? activate(self, args, job.out, err) : LS_OK;
}

} // namespace ls
