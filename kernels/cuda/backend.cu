/* kernels/cuda/backend.cu: opens a card, and exports the table. */
#include <cstdio>

#include "kernels/cuda/adapters/adapters.cuh"
#include "kernels/cuda/operations.cuh"

namespace ls
{
namespace
{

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
    graphs_close(self);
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

} // namespace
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
