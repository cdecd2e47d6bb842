/* kernels/cuda/rows.cu: operations that only move or map elements.
 * Mapping: one block per row. Padding rows of the embedding and of picked outputs get zeros. */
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

template <class T> __global__ void embed_rows(step_state step, ls_embed_args args)
{
    admit_next();
    const ls_weight &table = args.table;
    const bool padding = blockIdx.x >= step.header->tokens;
    const step_token token = step.tokens[blockIdx.x];
    int row = token.id - args.vocabulary_first;
    row = padding || row >= table.outputs ? -1 : row;
    await_inputs();
    if (table.layout == LS_LAYOUT_DENSE && args.scale == 0 && !args.positions)
        return copy_row(args.out, table.data, row, table.inputs);
    for (int i = threadIdx.x; i < table.inputs; i += THREADS) {
        float value = row < 0 ? 0
                      : table.layout == LS_LAYOUT_DENSE
                          ? float(((const T *)table.data)[(size_t)row * table.inputs + i])
                          : ls_matrix_weight((const ls_matrix *)table.data, row, i);
        value *= args.scale != 0 ? args.scale : 1;
        if (args.positions && !padding)
            value += float(((const T *)args.positions)[(size_t)token.position * table.inputs + i]);
        ((T *)args.out)[(size_t)blockIdx.x * table.inputs + i] = T(value);
    }
}

__global__ void spread_rows(ls_spread_args args)
{
    admit_next();
    await_inputs();
    const uint16_t *in = (const uint16_t *)args.in + (size_t)blockIdx.x * args.columns.count;
    for (int i = threadIdx.x; i < args.width; i += THREADS) {
        int column = i - args.columns.first;
        ((uint16_t *)args.out)[(size_t)blockIdx.x * args.width + i] =
            column >= 0 && column < args.columns.count ? in[column] : 0;
    }
}

__global__ void temper_logits(ls_temper_args args)
{
    admit_next();
    await_inputs();
    size_t i = (size_t)blockIdx.x * THREADS + threadIdx.x;
    if (i >= args.count)
        return;
    float logit = args.logits[i] * args.scale;
    args.logits[i] = args.cap != 0 ? args.cap * tanhf(logit / args.cap) : logit;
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
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, embed_rows<T>, {(unsigned)args->rows, THREADS}, self.state, *args);
    });
}

ls_status spread(void *context, const ls_spread_args *args, ls_error *err)
{
    return launch(device_of(context), err, spread_rows, {(unsigned)args->rows, THREADS}, *args);
}

ls_status temper(void *context, const ls_temper_args *args, ls_error *err)
{
    unsigned blocks = LS_CEIL_DIV(args->count, THREADS);
    return launch(device_of(context), err, temper_logits, {blocks, THREADS}, *args);
}

ls_status pick(void *context, const ls_pick_args *args, ls_error *err)
{
    device &self = device_of(context);
    return launch(self, err, pick_rows, {(unsigned)args->outputs, THREADS}, self.state, *args);
}

} // namespace ls
