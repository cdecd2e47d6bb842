/* kernels/cuda/device.cuh: one open card, and how kernels are launched on it.
 * The plugin never logs: every failure goes back in an ls_error. */
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "kernels/cuda/step.cuh"

struct ncclComm;

namespace ls
{

struct cublas_state;

/* Pinned memory of one step in flight. Kernels read and write it in place, since a copy would
 * cost a switch of engines at both ends of every step. */
struct mailbox {
    char *plan;
    char *masks, *masks_end; /* The step's messages so far. */
    ls_output *results;
    ls_alternative *alternatives;
    cudaEvent_t done;
    uint64_t step;
    std::vector<int32_t> row_outputs;
};

/* What the host knows of the current step. With a bucket, launches depend on nothing else. */
struct step_sizes {
    int bucket;
    int tokens, single_rows, prefill_tiles;
};

struct graph {
    cudaGraphExec_t kernels;
    float *logits; /* That it samples from, if it does. */
};

struct device {
    ls_backend_options options;
    cudaDeviceProp properties;
    bool hopper;   /* The kernels for sm_90a may run. */
    bool overlaps; /* A kernel may start before the one ahead of it ends. */
    bool chained;  /* The next kernel may do so. */
    cudaStream_t stream;
    std::unordered_set<const void *> prepared_kernels;
    std::vector<void *> owned; /* Device memory that close frees. */
    ls_progress *progress;     /* The device's view of options.progress. */
    bool progress_registered;
    int reported_layer;

    ls_backend_shape shape;
    ls_rope *ropes; /* The shape's two. */
    step_state state;
    step_sizes sizes;
    mailbox mailboxes[LS_STEPS_IN_FLIGHT];
    uint64_t finished, collected;
    std::vector<ls_alternative> alternatives;
    std::unordered_map<int, graph> graphs; /* By bucket. */
    float *sampled_logits;                 /* Last given to sample. */
    /* The slots that are neither plain nor masked, and what they sample in the current step. */
    std::vector<bool> unmasked_slots;
    std::vector<ls_masked_output> unmasked_outputs;

    void *decode_partials;
    unsigned *decode_arrivals;
    /* [slot][context_tokens + LS_BIASES_MAX]: the model's own, of seen and of biased tokens. */
    float *raw_logits;
    float *product_partials; /* For cards without clusters. */
    unsigned *product_arrivals;
    cublas_state *cublas;
    ncclComm *nccl;
    uint64_t *collective_counts; /* Entered, finished. */
};

inline device &device_of(void *context)
{
    return *static_cast<device *>(context);
}

/* Turns a failure into cause and cure. */
ls_status cuda_status(cudaError_t code, const char *what, ls_error *err);
#define LS_CUDA(call) LS_TRY(ls::cuda_status(call, #call, err))

/* Zeroed device memory that lasts until close. */
ls_status reserve_bytes(device &self, size_t size, void **out, ls_error *err);
template <class T> ls_status reserve(device &self, size_t count, T **out, ls_error *err)
{
    return reserve_bytes(self, count * sizeof(T), reinterpret_cast<void **>(out), err);
}

/* Calls work with a zero of the activations' type. */
template <class Work> ls_status with_type(const device &self, Work work)
{
    return self.options.dtype == LS_BF16 ? work(__nv_bfloat16{}) : work(__half{});
}

struct grid {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    int cluster = 0; /* Blocks along x, if the kernel uses clusters. */
};

ls_status launch_untyped(device &self, const void *kernel, grid size, void **arguments,
                         ls_error *err);

/* On Hopper the kernel may start while earlier ones run, so it must call await_inputs() before it
 * reads what they write and before it writes anything. */
template <class... Parameters>
ls_status launch(device &self, ls_error *err, void (*kernel)(Parameters...), grid size,
                 std::type_identity_t<Parameters>... arguments)
{
    void *pointers[] = {&arguments..., nullptr};
    return launch_untyped(self, reinterpret_cast<const void *>(kernel), size, pointers, err);
}

} // namespace ls
