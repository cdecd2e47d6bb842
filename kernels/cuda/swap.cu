/* kernels/cuda/swap.cu: moves KV blocks between the card and pinned host memory.
 * A block's pieces lie too far apart for the copy engines to take them quickly. So a short kernel
 * gathers a slice of blocks into a buffer, or scatters it, and the engines move that: they take no
 * multiprocessor from a step. Each direction has a buffer and a stream, so that one slice comes in
 * while the next goes out. */
#include <algorithm>

#include "kernels/cuda/operations.cuh"

namespace ls
{
namespace
{

constexpr size_t BUFFER_BYTES = LS_SWAP_SCRATCH / 2;
constexpr size_t STRANDS_MAX = 240;   /* What a kernel's arguments have room for. */
constexpr size_t PITCH_MAX = 1 << 30; /* Past 2 GiB the driver copies row by row. */
constexpr int THREADS = 256;
constexpr size_t BLOCK_BYTES = 32 << 10; /* For a block of threads. */

/* What `later` is given from now on follows what `earlier` has been given. */
ls_status order(device &self, cudaStream_t earlier, cudaStream_t later, ls_error *err)
{
    LS_CUDA(cudaEventRecord(self.swap.mark, earlier));
    LS_CUDA(cudaStreamWaitEvent(later, self.swap.mark));
    return LS_OK;
}

/* Pieces of one size, `stride` apart in the cache and adjacent in the buffer. */
struct strand {
    char *cache;
    uint32_t offset, count;
};

struct slice {
    size_t size, stride;
    char *buffer;
    strand strands[STRANDS_MAX];
};

/* Block (x, y) takes every gridDim.x-th run of 16-byte words of strand y. */
__global__ __launch_bounds__(THREADS) void shift(const __grid_constant__ slice job, bool to_buffer)
{
    const strand it = job.strands[blockIdx.y];
    const uint32_t words = job.size / sizeof(uint4);
    uint4 *buffer = (uint4 *)(job.buffer + it.offset);
    for (uint32_t i = blockIdx.x * THREADS + threadIdx.x; i < words * it.count;
         i += gridDim.x * THREADS) {
        uint4 *cached = (uint4 *)(it.cache + i / words * job.stride) + i % words;
        *(to_buffer ? buffer + i : cached) = *(to_buffer ? cached : buffer + i);
    }
}

ls_status open_lanes(device &self, ls_error *err)
{
    swap_lanes &lanes = self.swap;
    int least, greatest; /* So that their kernels do not queue behind a whole step. */
    LS_CUDA(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    LS_CUDA(cudaStreamCreateWithPriority(&lanes.out, cudaStreamNonBlocking, greatest));
    LS_CUDA(cudaStreamCreateWithPriority(&lanes.in, cudaStreamNonBlocking, greatest));
    LS_CUDA(cudaEventCreateWithFlags(&lanes.mark, cudaEventDisableTiming));
    /* Kernels can share a multiprocessor only if they agree on its split between L1 and shared. */
    LS_CUDA(cudaFuncSetAttribute(shift, cudaFuncAttributePreferredSharedMemoryCarveout,
                                 self.overlaps ? cudaSharedmemCarveoutMaxShared
                                               : cudaSharedmemCarveoutDefault));
    return LS_OK;
}

size_t bytes_of(const ls_block_copy &it)
{
    return it.size * it.count;
}

/* Copies of one direction and shape, which fit a buffer and touch nothing twice. Those of one size
 * at equal distances on the host cross the bus as one. */
ls_status queue_slice(device &self, char *buffers, std::vector<ls_block_copy> &copies,
                      ls_error *err)
{
    if (copies.empty())
        return LS_OK;
    std::ranges::sort(copies, {}, &ls_block_copy::host);
    const bool out = copies[0].to_host;
    const cudaStream_t stream = out ? self.swap.out : self.swap.in;
    slice job = {copies[0].size, copies[0].stride, buffers + out * BUFFER_BYTES};
    uint32_t offset = 0;
    for (size_t i = 0; i < copies.size(); offset += bytes_of(copies[i++]))
        job.strands[i] = {copies[i].device, offset, (uint32_t)copies[i].count};
    const dim3 blocks(LS_CEIL_DIV(bytes_of(copies[0]), BLOCK_BYTES), copies.size());

    if (out)
        shift<<<blocks, THREADS, 0, stream>>>(job, true);
    for (size_t first = 0, end = 0; first < copies.size(); first = end) {
        char *host = copies[first].host, *buffer = job.buffer + job.strands[first].offset;
        const size_t width = bytes_of(copies[first]);
        size_t pitch = first + 1 < copies.size() ? copies[first + 1].host - host : width;
        pitch = pitch <= PITCH_MAX ? pitch : width;
        while (end < copies.size() && copies[end].host == host + (end - first) * pitch &&
               bytes_of(copies[end]) == width && copies[end].slab == copies[first].slab)
            end++;
        char *to = out ? host : buffer, *from = out ? buffer : host;
        if (pitch == width || end - first == 1)
            LS_CUDA(cudaMemcpyAsync(to, from, (end - first) * width, cudaMemcpyDefault, stream));
        else
            LS_CUDA(cudaMemcpy2DAsync(to, out ? pitch : width, from, out ? width : pitch, width,
                                      end - first, cudaMemcpyDefault, stream));
    }
    if (!out)
        shift<<<blocks, THREADS, 0, stream>>>(job, false);
    return cuda_status(cudaGetLastError(), "a kernel launch", err);
}

/* The next slice of each direction. */
struct slices {
    char *buffers;
    std::vector<ls_block_copy> ways[2]; /* By to_host. */
    size_t bytes[2] = {};

    bool takes(const ls_block_copy &it) const
    {
        const auto &way = ways[it.to_host];
        auto clashes = [&](const ls_block_copy &other) {
            return other.host == it.host || other.device == it.device || other.size != it.size ||
                   other.stride != it.stride;
        };
        return way.size() < STRANDS_MAX && bytes[it.to_host] + bytes_of(it) <= BUFFER_BYTES &&
               std::ranges::none_of(way, clashes);
    }

    ls_status flush(device &self, ls_error *err)
    {
        LS_TRY(queue_slice(self, buffers, ways[true], err));
        LS_TRY(order(self, self.swap.out, self.swap.in, err));
        LS_TRY(queue_slice(self, buffers, ways[false], err));
        *this = {buffers};
        return LS_OK;
    }
};

/* Once the inward stream has done its part, all of them are done. */
ls_status queue_copies(device &self, char *buffers, const ls_block_copy *first,
                       const ls_block_copy *end, ls_error *err)
{
    slices next = {buffers};
    for (; first < end; first++) {
        /* A block that is larger than a buffer goes in parts. */
        for (ls_block_copy rest = *first; rest.count > 0;) {
            ls_block_copy part = rest;
            part.count = std::min<size_t>(rest.count, BUFFER_BYTES / rest.size);
            if (!next.takes(part))
                LS_TRY(next.flush(self, err));
            next.ways[part.to_host].push_back(part);
            next.bytes[part.to_host] += bytes_of(part);
            rest.device += part.count * part.stride;
            rest.host += bytes_of(part);
            rest.count -= part.count;
        }
    }
    return next.flush(self, err);
}

} // namespace

ls_status swap(void *context, const ls_swap_args *args, ls_error *err)
{
    device &self = device_of(context);
    swap_lanes &lanes = self.swap;
    if (!lanes.mark)
        LS_TRY(open_lanes(self, err));
    self.chained = false;
    if (lanes.busy && !args->within_step)
        LS_TRY(order(self, lanes.in, self.stream, err));
    lanes.busy = args->within_step || args->count > args->awaited;
    if (args->count == 0)
        return LS_OK;
    LS_TRY(order(self, self.stream, lanes.out, err));
    LS_TRY(queue_copies(self, args->scratch, args->copies, args->copies + args->awaited, err));
    if (args->awaited > 0)
        LS_TRY(order(self, lanes.in, self.stream, err));
    return queue_copies(self, args->scratch, args->copies + args->awaited,
                        args->copies + args->count, err);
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
