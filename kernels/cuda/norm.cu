/* kernels/cuda/norm.cu
 * residual += addend; out = gain * residual / sqrt(mean(residual^2) + epsilon), per row.
 * Mapping: one block per row, so batching never changes results. The tuned kernel keeps the row in
 * registers; the general one reads it twice.
 * Numerics: the residual is rounded as stored; the rest is fp32 in a fixed order, rounded once.
 * Cost: eight bytes per element; for a few rows, one trip to L2. */
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

constexpr int CHUNKS = 2; /* For each thread of the tuned kernel. */
constexpr int THREADS_MAX = 1024;

/* Before the wait, where the trip to host memory costs nothing. */
__device__ void report_layer(ls_progress *progress, int layer)
{
    if (blockIdx.x == 0 && threadIdx.x == 0)
        *(volatile uint64_t *)&progress->layer = layer;
}

template <class T>
__global__ __launch_bounds__(THREADS_MAX) void norm_tuned(ls_norm_args args, ls_progress *progress)
{
    admit_next();
    report_layer(progress, args.layer);
    int count = args.width / 8;
    size_t row = (size_t)blockIdx.x * count;
    chunk<T> gains[CHUNKS] = {}, values[CHUNKS] = {}, addends[CHUNKS] = {};
    auto each_chunk = [&](auto work) {
#pragma unroll
        for (int c = 0; c < CHUNKS; c++) {
            int i = threadIdx.x + c * blockDim.x;
            if (i < count)
                work(c, i);
        }
    };
    each_chunk([&](int c, int i) { gains[c] = ((const chunk<T> *)args.gain)[i]; });
    await_inputs();
    each_chunk([&](int c, int i) {
        values[c] = ((const chunk<T> *)args.residual)[row + i];
        if (args.addend)
            addends[c] = ((const chunk<T> *)args.addend)[row + i];
    });
    float squares = 0;
    each_chunk([&](int c, int i) {
#pragma unroll
        for (int e = 0; e < 8; e++) {
            values[c].at[e] = T(float(values[c].at[e]) + float(addends[c].at[e]));
            squares += float(values[c].at[e]) * float(values[c].at[e]);
        }
        if (args.addend)
            ((chunk<T> *)args.residual)[row + i] = values[c];
    });
    float scale = rsqrtf(block_sum(squares) / args.width + args.epsilon);
    each_chunk([&](int c, int i) {
#pragma unroll
        for (int e = 0; e < 8; e++)
            values[c].at[e] = T(float(values[c].at[e]) * scale * float(gains[c].at[e]));
        ((chunk<T> *)args.out)[row + i] = values[c];
    });
}

template <class T> __global__ void norm_general(ls_norm_args args, ls_progress *progress)
{
    report_layer(progress, args.layer);
    await_inputs();
    size_t row = (size_t)blockIdx.x * args.width;
    T *residual = (T *)args.residual + row;
    float squares = 0;
    for (int i = threadIdx.x; i < args.width; i += blockDim.x) {
        if (args.addend)
            residual[i] = T(float(residual[i]) + float(((const T *)args.addend)[row + i]));
        squares += float(residual[i]) * float(residual[i]);
    }
    float scale = rsqrtf(block_sum(squares) / args.width + args.epsilon);
    for (int i = threadIdx.x; i < args.width; i += blockDim.x)
        ((T *)args.out)[row + i] = T(float(residual[i]) * scale * float(((const T *)args.gain)[i]));
}

} // namespace

ls_status norm(void *context, const ls_norm_args *args, ls_error *err)
{
    device &self = device_of(context);
    int threads = LS_MAX(WARP, LS_ROUND_UP(LS_CEIL_DIV(args->width, 8 * CHUNKS), WARP));
    bool tuned = !self.options.general_only && args->width % 8 == 0 && threads <= THREADS_MAX;
    return with_type(self, [&]<class T>(T) {
        return launch(self, err, tuned ? norm_tuned<T> : norm_general<T>,
                      {(unsigned)args->rows, tuned ? threads : 256}, *args, self.progress);
    });
}

} // namespace ls
