/* kernels/cuda/card.cuh: one open card, and how kernels are launched on it: all that a product
 * needs. The plugin never logs: every failure goes back in an ls_error. */
#pragma once
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <unordered_set>
#include <vector>

#include "kernels/cuda/generation.cuh"

extern "C" {
#include "common/status.h"
#include "kernels/scratch.h"
}

namespace ls
{

struct cublas_state;

struct card {
    ls_dtype dtype; /* Like the next two, as in ls_backend_options. */
    bool general_only, deterministic;
    cudaDeviceProp properties;
    int capability;      /* The card's, or that of the one that it imitates. */
    int generation;      /* GENERATION in the code that it runs. */
    size_t shared_bytes; /* The most for a block. */
    bool hopper;         /* The kernels for sm_90a may run. */
    bool overlaps;       /* A kernel may start before the one ahead of it ends. */
    bool chained;        /* The next kernel may do so. */
    cudaStream_t stream;
    std::unordered_set<const void *> prepared_kernels;
    std::vector<void *> owned; /* Device memory that close frees. */

    float *product_partials; /* For cards without clusters. */
    unsigned *product_arrivals;
    cublas_state *cublas;
};

/* Both heed LOCKSTEP_CUDA_CAPABILITY. The second needs the current device's properties, and fills
 * in the fields from there to `overlaps`. */
ls_status read_capability(int index, int *capability, ls_error *err);
ls_status choose_kernels(card &self, ls_error *err);

/* Turns a failure into cause and cure. */
ls_status cuda_status(cudaError_t code, const char *what, ls_error *err);
#define LS_CUDA(call) LS_TRY(ls::cuda_status(call, #call, err))

/* Zeroed device memory that lasts until close. */
ls_status reserve_bytes(card &self, size_t size, void **out, ls_error *err);
template <class T> ls_status reserve(card &self, size_t count, T **out, ls_error *err)
{
    return reserve_bytes(self, count * sizeof(T), reinterpret_cast<void **>(out), err);
}

/* Calls work with a zero of the activations' type. */
template <class Work> ls_status with_type(const card &self, Work work)
{
    return self.dtype == LS_BF16 ? work(__nv_bfloat16{}) : work(__half{});
}

struct grid {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    int cluster = 0; /* Blocks along x, if the kernel uses clusters. */
};

ls_status launch_untyped(card &self, const void *kernel, grid size, void **arguments,
                         ls_error *err);

/* On Hopper the kernel may start while earlier ones run, so it must call await_inputs() before it
 * reads what they write and before it writes anything. */
template <class... Parameters>
ls_status launch(card &self, ls_error *err, void (*kernel)(Parameters...), grid size,
                 std::type_identity_t<Parameters>... arguments)
{
    void *pointers[] = {&arguments..., nullptr};
    return launch_untyped(self, reinterpret_cast<const void *>(kernel), size, pointers, err);
}

/* For kernels that must neither start early nor let the next one do so. */
template <class... Arguments> ls_status launch_alone(card &self, Arguments... arguments)
{
    self.chained = false;
    ls_status status = launch(self, arguments...);
    self.chained = false;
    return status;
}

} // namespace ls
