/* kernels/cuda/memory.cu: device and pinned memory, and what moves between them. */
#include <cuda_fp8.h>

#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{
namespace
{

template <class T>
__global__ void fill(T *to, size_t count, uint64_t seed, float mean, float deviation)
{
    await_inputs();
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)
        to[i] = T(mean + __fmul_rn(deviation, ls_random_bell(ls_random(seed, i))));
}

} // namespace

ls_status allocate(void *context, size_t size, void **out, ls_error *err)
{
    LS_CUDA(cudaSetDevice(device_of(context).options.device));
    cudaError_t code = cudaMalloc(out, LS_MAX(size, 1));
    if (code != cudaErrorMemoryAllocation)
        return cuda_status(code, "cudaMalloc", err);
    cudaGetLastError();
    size_t left = 0, total = 0;
    cudaMemGetInfo(&left, &total);
    return ls_fail(err, LS_ERR_MEMORY,
                   "%zu MiB do not fit on the GPU, which has %zu of %zu MiB free; end other "
                   "processes on it, lower --gpu-memory-utilization or use more ranks",
                   size >> 20, left >> 20, total >> 20);
}

void release(void *, void *memory)
{
    cudaFree(memory);
}

ls_status reserve_bytes(card &self, size_t size, void **out, ls_error *err)
{
    LS_TRY(allocate(static_cast<device *>(&self), size, out, err));
    self.owned.push_back(*out);
    LS_CUDA(cudaMemsetAsync(*out, 0, size, self.stream));
    LS_CUDA(cudaStreamSynchronize(self.stream));
    return LS_OK;
}

ls_status allocate_staging(void *context, size_t size, void **out, ls_error *err)
{
    LS_CUDA(cudaSetDevice(device_of(context).options.device));
    cudaError_t code = cudaHostAlloc(out, LS_MAX(size, 1), cudaHostAllocMapped);
    if (code != cudaErrorMemoryAllocation)
        return cuda_status(code, "cudaHostAlloc", err);
    cudaGetLastError();
    return ls_fail(err, LS_ERR_MEMORY,
                   "cannot pin %zu MiB of host memory; give the job more memory or raise ulimit -l",
                   size >> 20);
}

void release_staging(void *, void *memory)
{
    cudaFreeHost(memory);
}

ls_status upload(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    LS_CUDA(cudaSetDevice(device_of(context).options.device));
    LS_CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, cudaStreamPerThread));
    LS_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
    return LS_OK;
}

ls_status download(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    LS_CUDA(cudaStreamSynchronize(self.stream));
    LS_CUDA(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, self.stream));
    LS_CUDA(cudaStreamSynchronize(self.stream));
    return collectives_check(self, err);
}

ls_status fill_random(void *context, void *to, ls_dtype dtype, size_t count, uint64_t seed,
                      float mean, float deviation, ls_error *err)
{
    device &self = device_of(context);
    auto fill_as = [&]<class T>(T *typed) {
        grid size = {(unsigned)self.properties.multiProcessorCount * 8, 256};
        return launch(self, err, fill<T>, size, typed, count, seed, mean, deviation);
    };
    LS_TRY(dtype == LS_F32    ? fill_as((float *)to)
           : dtype == LS_F16  ? fill_as((__half *)to)
           : dtype == LS_BF16 ? fill_as((__nv_bfloat16 *)to)
           : dtype == LS_E4M3 ? fill_as((__nv_fp8_e4m3 *)to)
                              : fill_as((__nv_fp8_e5m2 *)to));
    /* Kernels read weights without awaiting the kernel ahead, and uploads use other streams. */
    LS_CUDA(cudaStreamSynchronize(self.stream));
    return LS_OK;
}

} // namespace ls
