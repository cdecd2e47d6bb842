/* rank/state.h: what rank.c and the steps in startup/ share. Private to them. */
#pragma once
#include "common/log.h"
#include "rank/executor.h"
#include "rank/rank.h"
#include "rank/swap_space.h"

struct ls_rank {
    ls_rank_options options;
    ls_setup setup;
    ls_capacity capacity;
    ls_memory_plan plan;
    ls_inventory inventory;
    ls_loader loader; /* Its tensors are open until they are loaded. */
    ls_weights *weights;
    void *weight_memory;
    ls_range *vocabulary_shards;
    ls_transformer model; /* Its workspace and cache are ours. */
    size_t host_free;     /* Before any rank has loaded. */
    ls_swap_space *swap;
    ls_adapters *adapters;
    ls_executor *executor;
    /* The draft model, as a rank without an executor. Every stage lists it, and the last loads it.
     */
    ls_rank *draft;
    ls_drafter *drafter;
};

static inline ls_device_info describe(const ls_rank *self)
{
    ls_device_info info;
    self->options.backend.ops->describe(self->options.backend.context, &info);
    return info;
}

/* The first rank speaks for all, unless the log is asked for more. */
static inline bool speaks(const ls_rank *self)
{
    const ls_collectives *all = self->options.job ?: self->options.collectives;
    return !self->options.silent && (!all || all->rank == 0);
}

static inline ls_log_level news_level(const ls_rank *self)
{
    return speaks(self) ? LS_LOG_INFO : LS_LOG_DEBUG;
}

static inline bool holds_draft(const ls_rank *self)
{
    return self->draft && ls_shard_is_last(&self->model.shard);
}

static inline ls_status allocate(const ls_rank *self, size_t size, void **out, ls_error *err)
{
    ls_backend backend = self->options.backend;
    return backend.ops->allocate(backend.context, LS_MAX(size, 1), out, err);
}
