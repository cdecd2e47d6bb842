/* kernels/cuda/backend.cu: opens a card, launches on it, and exports the table. */
#include <cstdio>

#include "kernels/cuda/adapters/adapters.cuh"
#include "kernels/cuda/operations.cuh"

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

__global__ void spin_forever(volatile uint64_t *never)
{
    while (*never != UINT64_MAX) {
#if LS_GENERATION >= 70
        __nanosleep(1000000);
#endif
    }
}

ls_status stall(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    return launch(self, err, spin_forever, {1, 1}, self.collective_counts);
}

ls_status count_devices(int *count, ls_error *err)
{
    return cuda_status(cudaGetDeviceCount(count), "looking for a GPU", err);
}

ls_status start(device &self, ls_error *err)
{
    if (ls_dtype_size(self.options.dtype) != 2)
        return ls_fail(err, LS_ERR_OPTION,
                       "the GPU computes in 16 bits; use --dtype bfloat16 or --device cpu");
    LS_CUDA(cudaSetDevice(self.options.device));
    LS_CUDA(cudaGetDeviceProperties(&self.properties, self.options.device));
    LS_TRY(choose_kernels(self, err));
    LS_CUDA(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));

    ls_progress *progress = self.options.progress;
    cudaError_t mapped = cudaHostRegister(progress, sizeof *progress, cudaHostRegisterMapped);
    self.progress_registered = mapped == cudaSuccess;
    if (mapped != cudaErrorHostMemoryAlreadyRegistered)
        LS_TRY(cuda_status(mapped, "mapping the watchdog's page", err));
    LS_CUDA(cudaHostGetDevicePointer(&self.progress, progress, 0));
    return reserve(self, 2, &self.collective_counts, err);
}

void close(void *context)
{
    device &self = device_of(context);
    steps_close(self);
    if (!self.target) {
        adapters_close(self);
        swap_close(self);
        collectives_close(self);
        cublas_close(self);
    }
    for (void *memory : self.owned)
        cudaFree(memory);
    if (self.progress_registered)
        cudaHostUnregister(self.options.progress);
    if (self.stream && !self.target)
        cudaStreamDestroy(self.stream);
    delete &self;
}

ls_status open(const ls_backend_options *options, void **context, ls_error *err)
{
    device *self =
        new device{{options->dtype, options->general_only, options->deterministic}, *options};
    ls_status status = start(*self, err);
    if (status != LS_OK)
        close(self);
    *context = status == LS_OK ? self : nullptr;
    return status;
}

ls_status configure(void *context, const ls_backend_shape *shape, ls_error *err)
{
    device &self = device_of(context);
    self.shape = *shape;
    size_t raws = (size_t)ls_step_samples(&shape->capacity) *
                  (shape->capacity.context_tokens + LS_BIASES_MAX);
    LS_TRY(steps_configure(self, err));
    LS_TRY(stages_configure(self, err));
    LS_TRY(attention_configure(self, err));
    LS_TRY(packed_configure(self, err));
    LS_TRY(reserve(self, raws, &self.raw_logits, err));
    return self.general_only || self.deterministic ? LS_OK : cublas_open(self, err);
}

ls_status open_drafter(void *context, const ls_backend_shape *shape, void **out, ls_error *err)
{
    device &target = device_of(context), &self = *new device(target);
    *out = &self;
    self.target = &target;
    self.shape = *shape;
    self.progress_registered = false;
    self.owned.clear();
    self.mailboxes.clear();
    self.graphs.clear();
    LS_TRY(steps_configure(self, err));
    return attention_configure(self, err);
}

void describe(void *context, ls_device_info *out)
{
    device &self = device_of(context);
    *out = {.activations = self.options.dtype,
            .fp8_products = self.hopper,
            .direct_sums = self.direct,
            .capability = self.capability,
            .code_capability = self.generation};
    snprintf(out->name, sizeof out->name, "%.127s", self.properties.name);
    char *at = stpcpy(out->id, "GPU");
    for (int i = 0; i < 16; i++) {
        bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        at += sprintf(at, "%s%02x", dash ? "-" : "", (uint8_t)self.properties.uuid.bytes[i]);
    }
    cudaMemGetInfo(&out->memory_free, &out->memory_total);
}

ls_status apply_linear(void *context, const ls_linear_args *args, ls_error *err)
{
    device &self = device_of(context);
    return self.sizes.adapter_reach == LS_REACH_NONE ? linear(self, *args, err)
                                                     : linear_before_amend(self, *args, err);
}

ls_status apply_experts(void *context, const ls_experts_args *args, ls_error *err)
{
    device &self = device_of(context);
    return experts(self, *args, &self.state.header->tokens, err);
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

extern "C" __attribute__((visibility("default"))) const ls_backend_ops ls_backend_cuda = {
    .version = LS_BACKEND_VERSION,
    .name = "cuda",
    .count_devices = ls::count_devices,
    .read_capability = ls::read_capability,
    .open = ls::open,
    .connect = ls::connect,
    .configure = ls::configure,
    .describe = ls::describe,
    .close = ls::close,
    .allocate = ls::allocate,
    .release = ls::release,
    .allocate_staging = ls::allocate_staging,
    .release_staging = ls::release_staging,
    .upload = ls::upload,
    .download = ls::download,
    .fill_random = ls::fill_random,
    .swap = ls::swap,
    .begin = ls::begin,
    .embed = ls::embed,
    .norm = ls::norm,
    .linear = ls::apply_linear,
    .attention = ls::attention,
    .pick = ls::pick,
    .experts = ls::apply_experts,
    .spread = ls::spread,
    .temper = ls::temper,
    .all_reduce = ls::all_reduce,
    .gather = ls::gather,
    .send = ls::send,
    .receive = ls::receive,
    .hand_back = ls::hand_back,
    .take_back = ls::take_back,
    .sample = ls::sample,
    .sample_masked = ls::sample_masked,
    .accept = ls::accept,
    .open_drafter = ls::open_drafter,
    .finish = ls::finish,
    .collect = ls::collect,
    .record_begin = ls::record_begin,
    .record_end = ls::record_end,
    .replay = ls::replay,
    .adapters = &ls::adapter_ops,
    .stall = ls::stall,
};
