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
struct stage_links;

/* Pinned memory of one step in flight. Kernels read and write it in place, since a copy would
 * cost a switch of engines at both ends of every step. */
struct mailbox {
    char *plan;
    char *masks, *masks_end; /* The step's messages so far. */
    ls_output *results;
    ls_alternative *alternatives;
    int32_t *proposals;
    int proposal_count;
    cudaEvent_t done;
    uint64_t step;
    std::vector<int32_t> row_outputs;
};

/* What the host knows of the current step. With a bucket, launches depend on nothing else. */
struct step_sizes {
    int bucket;
    int tokens, prefill_tiles, verdicts;
    int single_rows;   /* The tokens of short rows. */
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

enum class sampler : uint8_t {
    plain,
    elaborate,
    masked
};

struct device : card {
    ls_backend_options options;
    device *target;        /* Whose card and slots these are, if this context only drafts. */
    ls_progress *progress; /* The device's view of options.progress. */
    bool progress_registered;

    ls_backend_shape shape;
    ls_rope *ropes; /* The shape's two. */
    step_state state;
    step_sizes sizes;
    std::vector<mailbox> mailboxes;
    uint64_t finished, collected;
    std::vector<ls_alternative> alternatives;
    std::unordered_map<int, graph> graphs; /* By bucket and adapter_reach. */
    float *sampled_logits;                 /* Last given to sample. */
    std::vector<sampler> samplers;         /* Of each slot. */
    /* What the elaborate ones sample in the current step. */
    std::vector<ls_masked_output> unmasked_outputs;

    void *decode_partials;
    unsigned *decode_arrivals;
    /* [sample][context_tokens + LS_BIASES_MAX]: the model's own, of seen and of biased tokens. */
    float *raw_logits;
    swap_lanes swap;
    adapter_state *adapters;
    ncclComm *nccl;
    uint64_t *collective_counts; /* Entered, finished. */
    ls_direct_sums direct;
    exchange_state *exchange;
    std::vector<void *> mapped_inboxes;
    void *ordered_terms;
    stage_links *links;
};

/* Of the step that has begun and is not finished. */
inline mailbox &current_mailbox(device &self)
{
    return self.mailboxes[self.finished % self.mailboxes.size()];
}

inline device &device_of(void *context)
{
    return *static_cast<device *>(context);
}

inline bool is_last_stage(const device &self)
{
    const ls_collectives *stages = self.options.stages;
    return !stages || stages->rank == stages->rank_count - 1;
}

} // namespace ls
