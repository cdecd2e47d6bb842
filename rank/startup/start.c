/* The memory that all ranks must agree on, the KV cache and the swap space; then the warm-up. */
#include <stdlib.h>

#include "common/memory.h"
#include "rank/kv_pool.h"
#include "rank/speculation/draft_plan.h"
#include "rank/state.h"

static ls_status least_over_ranks(const ls_rank *self, ls_block_offer *offer, ls_error *err)
{
    const ls_collectives *group = self->options.job ?: self->options.collectives;
    if (!group)
        return LS_OK;
    ls_block_offer *all = LS_NEW(ls_block_offer, group->rank_count);
    ls_status status = group->all_gather(group->context, offer, all, sizeof *offer, err);
    for (int i = 0; status == LS_OK && i < group->rank_count; i++)
        *offer = ls_blocks_least(*offer, all[i]);
    free(all);
    return status;
}

static ls_status agree_on_blocks(ls_rank *self, ls_error *err)
{
    /* Ranks that share a device must all have loaded before any looks at what is left. */
    ls_block_offer offer = {0};
    LS_TRY(least_over_ranks(self, &offer, err));

    /* A host counts memory as free until it is first touched. */
    const ls_memory_plan *plan = &self->plan;
    size_t to_come = self->setup.on_gpu ? plan->graphs : ls_memory_plan_fixed(plan) - plan->weights;
    ls_device_info device = describe(self);
    ls_device_memory memory = {.total = (double)device.memory_total,
                               .free = (double)device.memory_free -
                                       (double)to_come * self->setup.device_sharers};
    offer = ls_blocks_offered(&self->setup, &self->capacity, plan, memory);
    LS_TRY(least_over_ranks(self, &offer, err));
    return ls_capacity_settle(&self->setup, offer, &self->capacity, err);
}

static ls_status take_cache(ls_rank *self, ls_error *err)
{
    ls_transformer *model = &self->model;
    int planes = ls_transformer_planes(model);
    model->cache_stride =
        LS_ROUND_UP(ls_model_block(&self->plan) / planes * self->capacity.blocks, LS_ALIGNMENT);
    void *cache;
    LS_TRY(allocate(self, planes * model->cache_stride, &cache, err));
    model->cache = cache;

    /* A benchmark may attend to blocks that no step has written. */
    ls_dtype dtype = model->cache_dtype;
    for (int plane = 0; self->options.dummy_weights && plane < planes; plane++) {
        LS_TRY(model->backend.ops->fill_random(model->backend.context,
                                               model->cache + plane * model->cache_stride, dtype,
                                               model->cache_stride / ls_dtype_size(dtype),
                                               model->shard.layers.first + plane, 0, 1, err));
        ls_progress_add(&self->options.progress->work, 1);
    }
    return LS_OK;
}

/* Nothing depends on it but speed, so a host that has less gives what it can. */
static ls_status take_swap_space(ls_rank *self, ls_error *err)
{
    const ls_memory_plan *plan = &self->plan;
    ls_capacity *capacity = &self->capacity;
    size_t wanted = ls_swap_space_wanted(&self->setup);
    if (wanted == 0) {
        capacity->host_blocks = 0;
        return LS_OK;
    }
    double taken = (double)plan->adapter_place * capacity->adapter_places;
    if (!self->setup.on_gpu)
        taken += (double)(ls_memory_plan_fixed(plan) + plan->block * capacity->blocks);
    double room = ls_swap_space_room(self->host_free, self->options.host_sharers, taken);
    ls_block_offer offer = {.host = capacity->host_blocks};
    if ((double)ls_model_block(plan) * offer.host > room)
        offer.host = (int32_t)(room / (double)ls_model_block(plan));
    LS_TRY(least_over_ranks(self, &offer, err));

    int32_t allowed = offer.host;
    LS_TRY(ls_swap_space_fill(self->swap, allowed, self->options.progress, err));
    offer.host = ls_swap_space_blocks(self->swap);
    LS_TRY(least_over_ranks(self, &offer, err));
    if (speaks(self) && (offer.host < capacity->host_blocks || offer.host == 0))
        ls_log(LS_LOG_WARNING, "the swap space is %s a rank, and not %s: %s",
               ls_size_format((double)ls_model_block(plan) * offer.host).text,
               ls_size_format((double)wanted).text,
               capacity->host_blocks == 0 ? "that is less than a KV block; raise --swap-space"
               : offer.host < allowed
                   ? "no more could be pinned; raise ulimit -l, or lower --swap-space"
                   : "a host or its control group has too little memory free; give the job more, "
                     "or lower --swap-space");
    capacity->host_blocks = offer.host;
    return LS_OK;
}

static void log_memory(const ls_rank *self)
{
    const ls_memory_plan *plan = &self->plan;
    const ls_capacity *capacity = &self->capacity;
    double cache = (double)plan->block * capacity->blocks;
    double planned = (double)(plan->runtime + ls_memory_plan_fixed(plan)) + cache;
    ls_log(news_level(self),
           "KV cache: %d tokens in %s (%s), for up to %d sequences of up to %d tokens",
           ls_cache_tokens(capacity, capacity->blocks), ls_size_format(cache).text,
           ls_dtype_name(self->model.cache_dtype), capacity->slots, capacity->context_tokens);
    if (capacity->groups.sliding > 0)
        ls_log(news_level(self), "sliding layers keep only their window of %d tokens",
               capacity->groups.window);
    if (capacity->host_blocks > 0)
        ls_log(news_level(self), "swap space: %d tokens in %s of host memory",
               ls_cache_tokens(capacity, capacity->host_blocks),
               ls_size_format((double)ls_model_block(plan) * capacity->host_blocks).text);
    if (!self->setup.on_gpu) {
        ls_log(news_level(self), "memory: %s planned", ls_size_format(planned).text);
        return;
    }
    ls_device_info device = describe(self);
    ls_log(news_level(self), "memory: %s planned; %s of the card's %s in use",
           ls_size_format(planned).text,
           ls_size_format((double)(device.memory_total - device.memory_free)).text,
           ls_size_format((double)device.memory_total).text);
}

static ls_status start_draft(ls_rank *self, ls_error *err)
{
    ls_rank *draft = self->draft;
    draft->capacity = ls_draft_capacity(&self->capacity, draft->options.config);
    draft->plan.block = self->plan.draft_block;
    LS_TRY(take_cache(draft, err));
    self->drafter = ls_drafter_create(&draft->model, &draft->capacity, self->options.progress);
    ls_executor_draft_with(self->executor, self->drafter);
    return ls_drafter_warm_up(self->drafter, self->options.limits.enforce_eager, err);
}

ls_status ls_rank_start(ls_rank *self, ls_error *err)
{
    if (ls_swap_space_wanted(&self->setup) > 0)
        LS_TRY(ls_swap_space_create(&self->model, self->setup.on_gpu, &self->swap, err));
    LS_TRY(agree_on_blocks(self, err));
    LS_TRY(take_cache(self, err));
    LS_TRY(take_swap_space(self, err));
    self->executor = ls_executor_create(&self->model, &self->capacity, self->options.progress);
    ls_executor_use_adapters(self->executor, self->adapters);
    if (holds_draft(self))
        LS_TRY(start_draft(self, err));
    LS_TRY(ls_executor_warm_up(self->executor, self->options.limits.enforce_eager, err));
    log_memory(self);
    return LS_OK;
}
