/* kernels/cuda/rows.cu: operations that copy rows: the embedding, and picking outputs.
 * Mapping: one block per row. Padding rows get zeros. */
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = 512;

template <class Unit> __device__ void copy_units(Unit *to, const Unit *from, int count)
{
    for (int i = threadIdx.x; i < count; i += THREADS)
        to[i] = from ? from[i] : Unit{};
}

/* A row of -1 gives zeros. */
__device__ void copy_row(void *out, const void *table, int row, int width)
{
    uint16_t *to = (uint16_t *)out + (size_t)blockIdx.x * width;
    const uint16_t *from = row < 0 ? nullptr : (const uint16_t *)table + (size_t)row * width;
    if (width % 8 == 0)
        copy_units((uint4 *)to, (const uint4 *)from, width / 8);
    else
        copy_units(to, from, width);
}

__global__ void embed_rows(step_state step, ls_embed_args args)
{
    admit_next();
    int row = -1;
    if (blockIdx.x < step.header->tokens)
        row = step.tokens[blockIdx.x].id - args.vocabulary_first;
    await_inputs();
    copy_row(args.out, args.table.data, row < args.table.outputs ? row : -1, args.table.inputs);
}

__global__ void pick_rows(step_state step, ls_pick_args args)
{
    admit_next();
    int row = blockIdx.x < step.header->outputs ? step.outputs[blockIdx.x].token : -1;
    await_inputs();
    copy_row(args.out, args.in, row, args.width);
}

} // namespace

ls_status embed(void *context, const ls_embed_args *args, ls_error *err)
{
    device &self = device_of(context);
    return launch(self, err, embed_rows, {(unsigned)args->rows, THREADS}, self.state, *args);
}

ls_status pick(void *context, const ls_pick_args *args, ls_error *err)
{
    device &self = device_of(context);
    return launch(self, err, pick_rows, {(unsigned)args->outputs, THREADS}, self.state, *args);
}

} // namespace ls
