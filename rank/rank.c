/* A rank that has started, and its end. startup/ brings it there. */
#include "rank/rank.h"

#include <stdlib.h>

#include "rank/speculation/step_cost.h"
#include "rank/state.h"

const ls_capacity *ls_rank_capacity(const ls_rank *self)
{
    return &self->capacity;
}

void ls_rank_step_costs(const ls_rank *self, ls_step_cost *model, ls_step_cost *draft)
{
    *model = ls_step_cost_of(&self->model, self->setup.on_gpu);
    if (self->draft)
        *draft = ls_step_cost_of(&self->draft->model, self->setup.on_gpu);
}

ls_status ls_rank_submit(ls_rank *self, const ls_plan *plan, ls_error *err)
{
    if (self->swap)
        LS_TRY(ls_swap_space_obey(self->swap, plan, err));
    return ls_executor_submit(self->executor, plan, err);
}

bool ls_rank_awaits_masks(const ls_rank *self)
{
    return ls_executor_awaits_masks(self->executor);
}

ls_status ls_rank_submit_masks(ls_rank *self, const ls_masks *masks, ls_error *err)
{
    return ls_executor_submit_masks(self->executor, masks, err);
}

int ls_rank_in_flight(const ls_rank *self)
{
    return ls_executor_in_flight(self->executor);
}

ls_status ls_rank_poll(ls_rank *self, ls_result *out, bool *ready, ls_error *err)
{
    return ls_executor_poll(self->executor, out, ready, err);
}

ls_status ls_rank_drain(ls_rank *self, ls_error *err)
{
    return ls_executor_drain(self->executor, err);
}

bool ls_rank_is_on_gpu(const ls_rank *self)
{
    return self->setup.on_gpu;
}

static void release(const ls_rank *self, void *memory)
{
    if (memory)
        self->options.backend.ops->release(self->options.backend.context, memory);
}

void ls_rank_destroy(ls_rank **self)
{
    ls_rank *rank = *self;
    if (!rank)
        return;
    ls_executor_destroy(&rank->executor);
    ls_drafter_destroy(&rank->drafter);
    ls_rank_destroy(&rank->draft);
    ls_backend own = rank->model.backend;
    if (own.context && own.context != rank->options.backend.context)
        own.ops->close(own.context);
    ls_adapters_destroy(&rank->adapters);
    ls_swap_space_destroy(&rank->swap);
    release(rank, rank->model.cache);
    release(rank, rank->weight_memory);
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        release(rank, rank->model.workspace[i]);
    ls_loader_free(&rank->loader);
    ls_tensors_close(&rank->loader.source.tensors);
    free(rank->weights);
    free(rank->vocabulary_shards);
    free(rank);
    *self = NULL;
}
