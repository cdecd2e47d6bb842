/* kernels/cuda/norm.cu
 * The residual's sum and its RMSNorm or LayerNorm, per row, as ls_norm_args defines them.
 * Mapping: one block per row, so batching never changes results. The tuned kernel keeps the row in
 * registers; the general one reads it again for each pass.
 * With REDUCES it first sums the addend over the ranks, by reduce/exchange.cuh.
 * Numerics: the residual is rounded as stored; the rest is fp32 in a fixed order, rounded once.
 * Cost: eight bytes per element; for a few rows, one trip to L2. */
#include "kernels/cuda/linear/rounded_row.cuh"
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/reduce/exchange.cuh"

namespace ls
{
namespace
{

constexpr int CHUNKS = 2; /* For each thread of the tuned kernel. */
constexpr int THREADS_MAX = 1024;
static_assert(LS_ROUNDING_NORM_WIDTH_MAX <= THREADS_MAX * CHUNKS * 8);

template <class To, class From> __device__ To bit_cast(const From &from)
{
    To to;
    memcpy((void *)&to, &from, sizeof to);
    return to;
}

/* Before the wait, where the trip to host memory costs nothing. */
__device__ void report_layer(ls_progress *progress, int layer)
{
    if (progress && blockIdx.x == 0 && threadIdx.x == 0)
        *(volatile uint64_t *)&progress->layer = layer;
}

#if CUDART_VERSION < 12040
#define __maxnreg__(count) __launch_bounds__(1024)
#endif

/* SHIFTED: it may be centered, or have a bias. The fewer registers, the more rows in flight. */
template <class T, bool SHIFTED, bool REDUCES = false>
__global__ __maxnreg__(SHIFTED ? 64 : 40) void norm_tuned(ls_norm_args args, ls_progress *progress,
                                                          exchange_state *peers)
{
    admit_next();
    report_layer(progress, args.layer);
    const int count = args.width / 8;
    const size_t row = (size_t)blockIdx.x * count;
    eight<T> gains[CHUNKS] = {}, biases[CHUNKS] = {}, values[CHUNKS] = {}, addends[CHUNKS] = {};
    auto each_chunk = [&](auto work) {
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
            int i = threadIdx.x + c * blockDim.x;
            if (i < count)
                work(c, i);
        }
    };
    auto total = [&](auto term) {
        float sum = 0;
        each_chunk([&](int c, int) {
#pragma unroll
            for (int e = 0; e < 8; e++)
                sum += term(values[c][e]);
        });
        return block_sum(sum);
    };
    each_chunk([&](int c, int i) {
        if (args.out)
            gains[c] = ((const eight<T> *)args.gain)[i];
        if (SHIFTED && args.bias)
            biases[c] = ((const eight<T> *)args.bias)[i];
    });
    await_inputs();
    each_chunk([&](int c, int i) {
        values[c] = ((const eight<T> *)args.residual)[row + i];
        if (args.addend)
            addends[c] = ((const eight<T> *)args.addend)[row + i];
    });
    if constexpr (REDUCES) {
        const exchange<T, 8> ranks(peers);
        each_chunk([&](int c, int i) { ranks.post(row + i, bit_cast<chunk<T>>(addends[c])); });
        ranks.meet();
        each_chunk([&](int c, int i) { addends[c] = bit_cast<eight<T>>(ranks.sum(row + i)); });
        ranks.leave();
    }
    each_chunk([&](int c, int i) {
        if (!args.addend)
            return;
        values[c] = eight<T>::of([&](int e) { return values[c][e] + addends[c][e]; });
        ((eight<T> *)args.residual)[row + i] = values[c];
    });
    if (!args.out)
        return;
    const float mean = SHIFTED && args.centered ? total([](float x) { return x; }) / args.width : 0;
    const float squares = total([&](float x) { return (x - mean) * (x - mean); });
    const float scale = rsqrtf(squares / args.width + args.epsilon);
    each_chunk([&](int c, int i) {
        values[c] = eight<T>::of([&](int e) {
            const float gain = (gains[c][e] + args.gain_offset) * scale;
            return SHIFTED ? (values[c][e] - mean) * gain + biases[c][e] : values[c][e] * gain;
        });
        if (!args.rounds)
            ((eight<T> *)args.out)[row + i] = values[c];
    });
    if (!args.rounds)
        return;
    float magnitude = 0;
    each_chunk([&](int c, int) { magnitude = greatest_magnitude(values[c], magnitude); });
    const rounded_row rounded((eight<T> *)args.out + row, args.width, magnitude);
    each_chunk([&](int c, int i) { rounded.write(i, values[c]); });
}

template <class T> __global__ void norm_general(ls_norm_args args, ls_progress *progress)
{
    report_layer(progress, args.layer);
    await_inputs();
    size_t row = (size_t)blockIdx.x * args.width;
    T *residual = (T *)args.residual + row;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < args.width; i += blockDim.x) {
        if (args.addend)
            residual[i] = T(float(residual[i]) + float(((const T *)args.addend)[row + i]));
        sum += float(residual[i]);
    }
    if (!args.out)
        return;
    const float mean = args.centered ? block_sum(sum) / args.width : 0;
    for (int i = threadIdx.x; i < args.width; i += blockDim.x)
        squares += (float(residual[i]) - mean) * (float(residual[i]) - mean);
    const float scale = rsqrtf(block_sum(squares) / args.width + args.epsilon);
    for (int i = threadIdx.x; i < args.width; i += blockDim.x) {
        float gain = (float(((const T *)args.gain)[i]) + args.gain_offset) * scale;
        float bias = args.bias ? float(((const T *)args.bias)[i]) : 0;
        ((T *)args.out)[row + i] = T((float(residual[i]) - mean) * gain + bias);
    }
}

} // namespace

ls_status norm(void *context, const ls_norm_args *args, ls_error *err)
{
    device &self = device_of(context);
    int threads = LS_MAX(WARP, LS_ROUND_UP(LS_CEIL_DIV(args->width, 8 * CHUNKS), WARP));
    bool tuned = !self.options.general_only && args->width % 8 == 0 && threads <= THREADS_MAX;
    ls_progress *progress = args->layer >= 0 ? self.progress : nullptr;
    const size_t count = (size_t)args->rows * args->width;
    const bool fuses =
        args->reduces && tuned && args->rows <= EXCHANGE_BLOCKS && count * 2 <= self.direct.bytes;
    if (args->reduces && !fuses)
        LS_TRY(all_reduce(context, const_cast<void *>(args->addend), count, err));
    return with_type(self, [&]<class T>(T) {
        if (!tuned)
            return launch(self, err, norm_general<T>, {(unsigned)args->rows, 256}, *args, progress);
        auto kernel = fuses                          ? norm_tuned<T, true, true>
                      : args->centered || args->bias ? norm_tuned<T, true>
                                                     : norm_tuned<T, false>;
        return launch(self, err, kernel, {(unsigned)args->rows, threads}, *args, progress,
                      self.exchange);
    });
}

} // namespace ls
