#include "rank/speculation/draft_plan.h"

/* Embeddings are padded to various sizes; tokenizers that differ do so by more. */
#define PADDING_MAX 2048

ls_limits ls_draft_limits(const ls_limits *limits)
{
    return (ls_limits){.kv_cache_dtype = limits->kv_cache_dtype,
                       .enforce_eager = limits->enforce_eager};
}

ls_capacity ls_draft_capacity(const ls_capacity *capacity, const ls_config *draft)
{
    ls_capacity it = *capacity;
    it.vocabulary = draft->vocabulary;
    it.step_outputs = ls_step_samples(capacity);
    it.added_vocabulary = it.adapter_slots = it.adapter_places = it.host_blocks = 0;
    return it;
}

ls_status ls_draft_blame(ls_error *err)
{
    return ls_fail(err, err->status, "in the draft model: %s", err->message);
}

ls_status ls_draft_plan_add(const ls_setup *setup, const ls_capacity *capacity,
                            ls_memory_plan *plan, ls_error *err)
{
    const ls_config *draft = setup->draft_config;
    if (!draft)
        return LS_OK;
    /* Without a tokenizer, `lockstep plan` cannot know which ids are padding. */
    const int32_t own = setup->config->vocabulary;
    const int32_t least = setup->draft_runs ? capacity->sampled_vocabulary : own - PADDING_MAX;
    if (draft->vocabulary < least || draft->vocabulary > own + PADDING_MAX)
        return ls_fail(err, LS_ERR_OPTION,
                       "the draft model has %d token ids, and the model samples from %d; give "
                       "--speculative-model one with the same tokenizer",
                       draft->vocabulary, capacity->sampled_vocabulary);
    if (!ls_shard_is_last(&plan->shard))
        return LS_OK;

    const ls_setup alone = {.config = draft,
                            .inventory = setup->draft_inventory,
                            .limits = ls_draft_limits(&setup->limits),
                            .rank_count = plan->shard.rank_count,
                            .on_gpu = setup->on_gpu,
                            .dtype = setup->dtype};
    const ls_capacity limits = ls_draft_capacity(capacity, draft);
    ls_memory_plan its;
    if (ls_memory_plan_for(&alone, &limits, plan->shard.rank, &its, err) != LS_OK)
        return ls_draft_blame(err);
    plan->draft_weights = its.weights;
    plan->weights += its.weights;
    plan->activations += its.activations;
    plan->logits += its.logits;
    plan->graphs += its.graphs;
    plan->draft_block = its.block;
    plan->block += its.block;
    return LS_OK;
}
