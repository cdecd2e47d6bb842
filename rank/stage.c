#include "rank/stage.h"

#include <stdlib.h>

#include "common/memory.h"
#include "rank/step.h"

struct ls_stage {
    const ls_transformer *model;
    ls_backend backend;
    /* Of the current step. */
    size_t values;   /* In its hidden states. */
    int32_t outputs; /* 0 unless one of them is sampled. */

    /* On the first stage. A parcel is the tokens of one step that samples; they count from 1. */
    uint64_t parcels_due, parcels_taken;
    int32_t depth, *parcel_outputs; /* By number, modulo the depth. */
    uint64_t *slot_parcels;         /* The latest with a token for each slot's tenant. */
};

ls_stage *ls_stage_create(const ls_transformer *model, const ls_capacity *capacity)
{
    ls_stage *self = LS_NEW(ls_stage, 1);
    int32_t depth = ls_plans_in_flight(model->shard.stage_count);
    *self = (ls_stage){.model = model,
                       .backend = model->backend,
                       .depth = depth,
                       .parcel_outputs = LS_NEW(int32_t, depth),
                       .slot_parcels = LS_NEW(uint64_t, capacity->slots)};
    return self;
}

void ls_stage_destroy(ls_stage **self)
{
    if (!*self)
        return;
    free((*self)->parcel_outputs);
    free((*self)->slot_parcels);
    free(*self);
    *self = NULL;
}

ls_status ls_stage_prepare_blanks(ls_stage *self, const ls_capacity *capacity, ls_error *err)
{
    const ls_transformer *model = self->model;
    if (ls_shard_is_first(&model->shard))
        return LS_OK;
    return self->backend.ops->fill_random(
        self->backend.context, model->workspace[LS_WORKSPACE_RESIDUAL], model->activations,
        (size_t)capacity->step_tokens * model->config->hidden, 0, 0, 0, err);
}

static void measure(ls_stage *self, const ls_plan *plan)
{
    const ls_plan_totals totals = ls_plan_totals_of(plan);
    /* Padding goes along, or what a stage's own leaves there would grow from step to step. */
    self->values = (size_t)(plan->bucket ?: totals.tokens) * self->model->config->hidden;
    self->outputs = totals.samples ? totals.outputs : 0;
}

static ls_status take_up_to(ls_stage *self, uint64_t parcel, ls_error *err)
{
    while (self->parcels_taken < parcel) {
        int32_t outputs = self->parcel_outputs[++self->parcels_taken % self->depth];
        LS_TRY(self->backend.ops->take_back(self->backend.context, outputs, err));
    }
    return LS_OK;
}

/* A parcel that is `depth` old costs no wait: its result came before this plan was made. */
static ls_status take_needed(ls_stage *self, const ls_plan *plan, ls_error *err)
{
    uint64_t own = self->parcels_due + 1, needed = own - LS_MIN(own, (uint64_t)self->depth);
    for (int i = 0; i < plan->admission_count; i++)
        self->slot_parcels[plan->admissions[i].slot] = 0;
    for (int i = 0; i < plan->row_count; i++) {
        uint64_t *latest = &self->slot_parcels[plan->rows[i].slot];
        needed = LS_MAX(needed, *latest);
        if (plan->rows[i].sample)
            *latest = own;
    }
    LS_TRY(take_up_to(self, needed, err));
    if (self->outputs > 0)
        self->parcel_outputs[++self->parcels_due % self->depth] = self->outputs;
    return LS_OK;
}

ls_status ls_stage_begin(ls_stage *self, const ls_plan *plan, ls_error *err)
{
    const ls_shard *shard = &self->model->shard;
    const ls_backend_ops *ops = self->backend.ops;
    if (shard->stage_count <= 1)
        return ops->begin(self->backend.context, plan, err);

    measure(self, plan);
    if (ls_shard_is_first(shard))
        LS_TRY(take_needed(self, plan, err));
    LS_TRY(ops->begin(self->backend.context, plan, err));
    if (ls_shard_is_first(shard))
        return LS_OK;
    return ops->receive(self->backend.context, self->model->workspace[LS_WORKSPACE_RESIDUAL],
                        self->values, err);
}

ls_status ls_stage_pass_on(ls_stage *self, ls_error *err)
{
    if (ls_shard_is_last(&self->model->shard))
        return LS_OK;
    return self->backend.ops->send(
        self->backend.context, self->model->workspace[LS_WORKSPACE_RESIDUAL], self->values, err);
}

ls_status ls_stage_hand_back(ls_stage *self, ls_error *err)
{
    if (!ls_shard_is_last(&self->model->shard) || self->outputs == 0)
        return LS_OK;
    return self->backend.ops->hand_back(self->backend.context, self->outputs, err);
}

ls_status ls_stage_drain(ls_stage *self, ls_error *err)
{
    if (self->parcels_due == 0)
        return LS_OK;
    LS_TRY(take_up_to(self, self->parcels_due, err));
    char unread; /* A download waits for the device. */
    return self->backend.ops->download(self->backend.context, &unread,
                                       self->model->workspace[LS_WORKSPACE_RESIDUAL], 1, err);
}
