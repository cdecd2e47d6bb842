/* kernels/cuda/adapters/adapters.cu: the table of kernels/adapters.h, with the kernels that are
 * not products. Mapping: one block per row. */
#include "kernels/cuda/adapters/adapters.cuh"

#include <algorithm>
#include <utility>

#include "kernels/cuda/linear/experts.cuh"
#include "kernels/cuda/linear/settling.cuh"
#include "kernels/cuda/operations.cuh"

namespace ls
{

struct adapter_state {
    assigned_rows rows[LS_ROW_KINDS];
    cudaEvent_t installed;
    settling product; /* The last, until it is amended. */
    meeting *counts;
};

namespace
{

constexpr int THREADS = 256;
constexpr int POSTED_TILES = 48, WIDEN_EACH = 16;

/* They travel as a kernel's parameters, which need no memory that outlasts the call. */
struct posted_tiles {
    ls_adapter_tile at[POSTED_TILES];
};

__global__ void post_tiles(const __grid_constant__ posted_tiles tiles, int first, assigned_rows to)
{
    const ls_adapter_tile &tile = tiles.at[blockIdx.x];
    if (threadIdx.x == 0)
        to.tiles[first + blockIdx.x] = tile;
    if ((int)threadIdx.x < tile.count)
        to.images[tile.rows[threadIdx.x]] = tile.image;
}

template <class T>
__global__ void amend_embedded(step_state step, const char *const *images, ls_amend_embed_args args,
                               ls_dtype dtype)
{
    admit_next();
    await_inputs();
    const char *image = (int)blockIdx.x < step.header->tokens ? images[blockIdx.x] : nullptr;
    if (!image)
        return;
    const ls_delta of_table = ls_deltas_of(image)[args.delta];
    const ls_delta of_positions = ls_deltas_of(image)[args.delta + 1];
    if (!ls_delta_acts(&of_table) && !ls_delta_acts(&of_positions))
        return;
    const ls_weight &table = args.plain.table;
    const step_token token = step.tokens[blockIdx.x];
    const int entry = token.id - args.plain.vocabulary_first;
    const size_t width = table.inputs;
    for (int i = threadIdx.x; i < width; i += THREADS) {
        float value = 0;
        if (entry >= 0 && entry < table.outputs)
            value = table.layout == LS_LAYOUT_DENSE
                        ? float(((const T *)table.data)[entry * width + i])
                        : ls_matrix_weight((const ls_matrix *)table.data, entry, i);
        if (entry >= 0 && entry < args.entries)
            value = ls_delta_look_up(image, &of_table, dtype, entry, i, width, value);
        value *= args.plain.scale != 0 ? args.plain.scale : 1;
        if (const T *positions = (const T *)args.plain.positions)
            value += ls_delta_look_up(image, &of_positions, dtype, token.position, i, width,
                                      float(positions[token.position * width + i]));
        ((T *)args.plain.out)[blockIdx.x * width + i] = T(value);
    }
}

template <class T> __global__ void amend_normed(const char *const *images, ls_amend_norm_args args)
{
    admit_next();
    const ls_norm_args &plain = args.plain;
    const char *image = images[blockIdx.x];
    const ls_delta delta = image ? ls_deltas_of(image)[args.delta] : ls_delta{};
    await_inputs();
    const size_t row = (size_t)blockIdx.x * plain.width;
    T *out = (T *)args.out + row;
    if (!ls_delta_acts(&delta)) {
        for (int i = threadIdx.x; i < plain.width && args.out != plain.out; i += THREADS)
            out[i] = ((const T *)plain.out)[row + i];
        return;
    }
    const T *in = (const T *)plain.residual + row;
    const T *gains = (const T *)(delta.whole ? image + delta.whole : plain.gain);
    const T *biases = (const T *)(delta.bias ? image + delta.bias : plain.bias);
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < plain.width; i += THREADS)
        sum += float(in[i]);
    const float mean = plain.centered ? block_sum(sum) / plain.width : 0;
    for (int i = threadIdx.x; i < plain.width; i += THREADS)
        squares += (float(in[i]) - mean) * (float(in[i]) - mean);
    const float scale = rsqrtf(block_sum(squares) / plain.width + plain.epsilon);
    for (int i = threadIdx.x; i < plain.width; i += THREADS)
        out[i] = T((float(in[i]) - mean) * (float(gains[i]) + plain.gain_offset) * scale +
                   (biases ? float(biases[i]) : 0));
}

/* Block (x, y) has slice y of row x. */
__global__ void widen_logits(const char *const *images, ls_widen_args args)
{
    admit_next();
    const char *image = args.assigned ? images[blockIdx.x] : nullptr;
    const int known =
        (image ? ((const ls_image_header *)image)->vocabulary : args.vocabulary) - args.ids.first;
    const int first = blockIdx.y * WIDEN_EACH * THREADS + threadIdx.x;
    const float *in = args.in + (size_t)blockIdx.x * args.in_width;
    await_inputs();
    float values[WIDEN_EACH];
#pragma unroll
    for (int i = 0, column = first; i < WIDEN_EACH; i++, column += THREADS)
        values[i] = column >= known ? -INFINITY : column < args.in_width ? in[column] : 0;
#pragma unroll
    for (int i = 0, column = first; i < WIDEN_EACH; i++, column += THREADS) {
        if (column < args.ids.count)
            args.out[(size_t)blockIdx.x * args.ids.count + column] = values[i];
    }
}

ls_status configure(void *context, ls_error *err)
{
    device &self = device_of(context);
    const ls_capacity &most = self.shape.capacity;
    self.adapters = new adapter_state{};
    for (assigned_rows &it : self.adapters->rows) {
        LS_TRY(reserve(self, ls_adapter_tiles_max(most.step_tokens, most.adapter_slots), &it.tiles,
                       err));
        LS_TRY(reserve(self, most.step_tokens, &it.images, err));
    }
    LS_TRY(reserve(self, 1, &self.adapters->counts, err));
    LS_CUDA(cudaEventCreateWithFlags(&self.adapters->installed,
                                     cudaEventDisableTiming | cudaEventBlockingSync));
    return LS_OK;
}

ls_status install(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    LS_CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, self.stream));
    LS_CUDA(cudaEventRecord(self.adapters->installed, self.stream));
    return LS_OK;
}

ls_status await_installs(void *context, ls_error *err)
{
    device &self = device_of(context);
    LS_CUDA(cudaSetDevice(self.options.device));
    LS_CUDA(cudaEventSynchronize(self.adapters->installed));
    return LS_OK;
}

ls_status assign(void *context, const ls_assignment *assignment, ls_error *err)
{
    device &self = device_of(context);
    self.sizes.adapter_reach = assignment->reach;
    for (int kind = 0; kind < LS_ROW_KINDS; kind++) {
        assigned_rows &rows = self.adapters->rows[kind];
        rows.tile_count = assignment->tile_counts[kind];
        for (int first = 0; first < rows.tile_count; first += POSTED_TILES) {
            const unsigned count = std::min(POSTED_TILES, rows.tile_count - first);
            posted_tiles posted;
            std::copy_n(assignment->tiles[kind] + first, count, posted.at);
            self.chained = false;
            LS_TRY(launch(self, err, post_tiles, {count, WARP}, posted, first, rows));
        }
    }
    self.chained = false;
    return LS_OK;
}

const assigned_rows &rows_of(void *context, ls_row_kind kind)
{
    return device_of(context).adapters->rows[kind];
}

ls_status amend_product(void *context, const ls_amend_args *args, ls_error *err)
{
    device &self = device_of(context);
    return amend(self, *args, rows_of(context, args->kind), {nullptr, 1, 1},
                 std::exchange(self.adapters->product, settling::none), self.adapters->counts, err);
}

ls_status amend_embed(void *context, const ls_amend_embed_args *args, ls_error *err)
{
    device &self = device_of(context);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, amend_embedded<T>, {(unsigned)args->plain.rows, THREADS},
                      self.state, rows_of(context, LS_ROWS_TOKENS).images, *args, self.dtype);
    });
}

ls_status amend_norm(void *context, const ls_amend_norm_args *args, ls_error *err)
{
    device &self = device_of(context);
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, amend_normed<T>, {(unsigned)args->plain.rows, THREADS},
                      rows_of(context, args->kind).images, *args);
    });
}

ls_status widen(void *context, const ls_widen_args *args, ls_error *err)
{
    const dim3 blocks(args->rows, LS_CEIL_DIV(args->ids.count, WIDEN_EACH * THREADS));
    return launch(device_of(context), err, widen_logits, {blocks, THREADS},
                  rows_of(context, args->kind).images, *args);
}

ls_status adapted_experts(void *context, const ls_experts_args *args,
                          const ls_expert_targets *targets, ls_error *err)
{
    device &self = device_of(context);
    auto multiply = [&](ls_linear_args product, const routing &routed) {
        const ls_amend_args amended = ls_expert_amendment(targets, &product);
        LS_TRY(linear_stacked(self, product, &routed, err));
        if (amended.target.count == 0)
            return LS_OK;
        return amend(self, amended, rows_of(context, targets->kind),
                     {routed.experts, args->chosen, routed.pairs_per_input}, settling::none,
                     nullptr, err);
    };
    return experts_by(self, *args, &self.state.header->tokens, multiply, err);
}

} // namespace

const ls_adapter_ops adapter_ops = {
    .configure = configure,
    .install = install,
    .await_installs = await_installs,
    .assign = assign,
    .amend = amend_product,
    .amend_embed = amend_embed,
    .amend_norm = amend_norm,
    .widen = widen,
    .experts = adapted_experts,
};

ls_status linear_before_amend(device &self, const ls_linear_args &args, ls_error *err)
{
    return linear_settling(self, args, &self.adapters->product, err);
}

void adapters_close(device &self)
{
    if (self.adapters && self.adapters->installed)
        cudaEventDestroy(self.adapters->installed);
    delete self.adapters;
}

} // namespace ls
