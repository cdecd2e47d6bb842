/* kernels/cuda/card.cu: launches kernels, and words what CUDA reports. */
#include "kernels/cuda/card.cuh"

namespace ls
{
namespace
{

const char *cure_for(cudaError_t code)
{
    switch (code) {
    case cudaErrorMemoryAllocation:
        return "lower --gpu-memory-utilization or --max-num-seqs, or use more ranks";
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorUnsupportedPtxVersion:
        return "install an NVIDIA driver at least as new as this build's CUDA; see lockstep doctor";
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
        return "check CUDA_VISIBLE_DEVICES, and that the job or container was given a GPU";
    case cudaErrorDevicesUnavailable:
        return "the card is in exclusive use; end the other process or choose another card";
    case cudaErrorNoKernelImageForDevice:
        return "rebuild with this card's compute capability in -Dgpu_architectures";
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
        return "the hardware is faulty; see nvidia-smi -q and use another node";
    default:
        return "look for an Xid line in dmesg; if there is none, try --general-kernels and report "
               "it";
    }
}

/* Kernels can share a multiprocessor only if they agree on its split between L1 and shared. */
ls_status prepare_kernel(card &self, const void *kernel, ls_error *err)
{
    cudaFuncAttributes compiled;
    LS_CUDA(cudaFuncGetAttributes(&compiled, kernel));
    int room = self.shared_bytes - compiled.sharedSizeBytes;
    if (self.shared_bytes > self.properties.sharedMemPerBlock)
        LS_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, room));
    if (self.overlaps)
        LS_CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                                     cudaSharedmemCarveoutMaxShared));
    return LS_OK;
}

} // namespace

ls_status cuda_status(cudaError_t code, const char *what, ls_error *err)
{
    if (code == cudaSuccess)
        return LS_OK;
    cudaGetLastError();
    ls_status status = code == cudaErrorMemoryAllocation ? LS_ERR_MEMORY : LS_ERR_DEVICE;
    return ls_fail(err, status, "CUDA reported \"%s\" (%s) in %.*s; %s", cudaGetErrorString(code),
                   cudaGetErrorName(code), (int)strcspn(what, "("), what, cure_for(code));
}

ls_status launch_untyped(card &self, const void *kernel, grid size, void **arguments, ls_error *err)
{
    if (size.blocks.x == 0 || size.blocks.y == 0 || size.blocks.z == 0)
        return LS_OK;
    if (self.prepared_kernels.insert(kernel).second)
        LS_TRY(prepare_kernel(self, kernel, err));

    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (self.overlaps && self.chained) {
        attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (size.cluster > 0) {
        attributes[count].id = cudaLaunchAttributeClusterDimension;
        attributes[count++].val.clusterDim = {(unsigned)size.cluster, 1, 1};
    }
    cudaLaunchConfig_t config = {size.blocks, dim3(size.threads), size.shared_bytes,
                                 self.stream, attributes,         count};
    self.chained = true;
    return cuda_status(cudaLaunchKernelExC(&config, kernel, arguments), "a kernel launch", err);
}

} // namespace ls
