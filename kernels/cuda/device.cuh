/* kernels/cuda/device.cuh: an open card with its slots, steps and peers. */
#pragma once
#include <unordered_map>
#include <vector>

#include "kernels/cuda/card.cuh"
#include "kernels/cuda/step.cuh"

struct ncclComm;

namespace ls
{

struct adapter_state;
struct exchange_state;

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
    int adapter_reach; /* Each has graphs of its own. */
};

struct graph {
    cudaGraphExec_t kernels;
    float *logits; /* That it samples from, if it does. */
};

struct swap_lanes {
    cudaStream_t out, in;
    cudaEvent_t mark;
    bool busy; /* With copies that the steps' stream has not been told to wait for. */
};

struct device : card {
    ls_backend_options options;
    ls_progress *progress; /* The device's view of options.progress. */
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
    swap_lanes swap;
    adapter_state *adapters;
    ncclComm *nccl;
    uint64_t *collective_counts; /* Entered, finished. */
    ls_direct_sums direct;
    exchange_state *exchange;
    std::vector<void *> mapped_inboxes;
    void *ordered_terms;
};

inline device &device_of(void *context)
{
    return *static_cast<device *>(context);
}

} // namespace ls
