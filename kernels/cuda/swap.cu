/* kernels/cuda/swap.cu: moves KV blocks between the card and pinned host memory.
 * The copy engines do it, so no multiprocessor is taken from a step. Each direction has a stream,
 * and the list goes in slices, so that one slice comes in while the next goes out. */
#include "kernels/cuda/operations.cuh"

namespace ls
{
namespace
{

constexpr size_t SLICE_BYTES = 16 << 20;

ls_status open_lanes(device &self, ls_error *err)
{
    swap_lanes &lanes = self.swap;
    LS_CUDA(cudaStreamCreateWithFlags(&lanes.out, cudaStreamNonBlocking));
    LS_CUDA(cudaStreamCreateWithFlags(&lanes.in, cudaStreamNonBlocking));
    LS_CUDA(cudaEventCreateWithFlags(&lanes.mark, cudaEventDisableTiming));
    return LS_OK;
}

/* What `later` is given from now on follows what `earlier` has been given. */
ls_status order(device &self, cudaStream_t earlier, cudaStream_t later, ls_error *err)
{
    LS_CUDA(cudaEventRecord(self.swap.mark, earlier));
    LS_CUDA(cudaStreamWaitEvent(later, self.swap.mark));
    return LS_OK;
}

ls_status queue_copy(device &self, const ls_block_copy &it, ls_error *err)
{
    const bool out = it.to_host;
    const cudaMemcpyKind kind = out ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
    const cudaStream_t stream = out ? self.swap.out : self.swap.in;
    char *to = out ? it.host : it.device;
    const char *from = out ? it.device : it.host;
    const size_t to_stride = out ? it.size : it.stride, from_stride = out ? it.stride : it.size;
    if (it.stride <= self.properties.memPitch) {
        LS_CUDA(
            cudaMemcpy2DAsync(to, to_stride, from, from_stride, it.size, it.count, kind, stream));
        return LS_OK;
    }
    for (int i = 0; i < it.count; i++)
        LS_CUDA(cudaMemcpyAsync(to + i * to_stride, from + i * from_stride, it.size, kind, stream));
    return LS_OK;
}

/* Once the inward stream has done its part, all of them are done. */
ls_status queue_copies(device &self, const ls_block_copy *first, const ls_block_copy *end,
                       ls_error *err)
{
    while (first < end) {
        const ls_block_copy *last = first;
        for (size_t bytes = 0; last < end && bytes < SLICE_BYTES; last++) {
            bytes += last->size * last->count;
            if (last->to_host)
                LS_TRY(queue_copy(self, *last, err));
        }
        LS_TRY(order(self, self.swap.out, self.swap.in, err));
        for (; first < last; first++) {
            if (!first->to_host)
                LS_TRY(queue_copy(self, *first, err));
        }
    }
    return LS_OK;
}

} // namespace

ls_status swap(void *context, const ls_swap_args *args, ls_error *err)
{
    device &self = device_of(context);
    swap_lanes &lanes = self.swap;
    if (!lanes.mark)
        LS_TRY(open_lanes(self, err));
    self.chained = false;
    if (lanes.busy)
        LS_TRY(order(self, lanes.in, self.stream, err));
    lanes.busy = args->count > args->awaited;
    if (args->count == 0)
        return LS_OK;
    LS_TRY(order(self, self.stream, lanes.out, err));
    LS_TRY(queue_copies(self, args->copies, args->copies + args->awaited, err));
    if (args->awaited > 0)
        LS_TRY(order(self, lanes.in, self.stream, err));
    return queue_copies(self, args->copies + args->awaited, args->copies + args->count, err);
}

void swap_close(device &self)
{
    for (cudaStream_t stream : {self.swap.out, self.swap.in}) {
        if (stream)
            cudaStreamDestroy(stream);
    }
    if (self.swap.mark)
        cudaEventDestroy(self.swap.mark);
}

} // namespace ls
