#include "rank/executor.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/memory.h"
#include "rank/stage.h"
#include "rank/step.h"

#define WARM_UP_POLL_SECONDS 100e-6

typedef struct slot {
    bool taken, masked;
    uint32_t generation;
    int32_t tokens, blocks; /* That it will hold once the submitted steps are done. */
    int32_t slack;          /* It may hold so many tokens fewer, if drafts are wrong. */
    uint64_t last_plan;     /* The last one that gave it a row, by plan_count. */
} slot;

/* A result to come. */
typedef struct due {
    uint64_t step;
    bool has_rows;
    ls_adapter_state adapter_state;
} due;

struct ls_executor {
    const ls_transformer *model;
    ls_backend backend;
    ls_stage *stage;
    ls_drafter *drafter;   /* Or NULL. */
    ls_adapters *adapters; /* Or NULL. */
    ls_capacity capacity;
    ls_progress *progress;
    bool recorded;
    bool speculates; /* In the current step. */
    int in_flight;
    due results[LS_STEPS_IN_FLIGHT]; /* Oldest first, and then that of a step that awaits masks. */
    uint64_t plan_count;
    /* The outputs of the current step that need masks. It is finished once all have had them. */
    uint64_t step;
    int32_t *masked_outputs, masked_count, masks_come;
    slot slots[];
};

ls_executor *ls_executor_create(const ls_transformer *model, const ls_capacity *capacity,
                                ls_progress *progress)
{
    ls_executor *self = ls_alloc(1, sizeof *self + capacity->slots * sizeof *self->slots);
    self->model = model;
    self->backend = model->backend;
    self->stage = ls_stage_create(model, capacity);
    self->capacity = *capacity;
    self->progress = progress;
    self->masked_outputs = LS_NEW(int32_t, ls_step_samples(capacity));
    return self;
}

void ls_executor_draft_with(ls_executor *self, ls_drafter *drafter)
{
    self->drafter = drafter;
}

void ls_executor_destroy(ls_executor **self)
{
    if (!*self)
        return;
    ls_stage_destroy(&(*self)->stage);
    free((*self)->masked_outputs);
    free(*self);
    *self = NULL;
}

void ls_executor_use_adapters(ls_executor *self, ls_adapters *adapters)
{
    self->adapters = adapters;
}

/* Should the device hang here, the watchdog ends the wait. */
static ls_status run_blank_step(ls_executor *self, int bucket, ls_reach reach, bool record,
                                ls_error *err)
{
    const ls_backend_ops *ops = self->backend.ops;
    void *context = self->backend.context;
    LS_TRY(ops->begin(context, &(ls_plan){.bucket = bucket}, err));
    if (self->adapters)
        LS_TRY(ls_slots_assign_blank(ls_adapters_slots(self->adapters), bucket, reach, err));
    if (record)
        LS_TRY(ops->record_begin(context, err));
    LS_TRY(ls_transformer_run(self->model, bucket, bucket, err));
    if (record)
        LS_TRY(ops->record_end(context, err));
    LS_TRY(ops->finish(context, err));
    for (;;) {
        ls_result result;
        bool ready = false;
        LS_TRY(ops->collect(context, &result, &ready, err));
        if (ready)
            break;
        ls_clock_sleep(WARM_UP_POLL_SECONDS);
    }
    ls_progress_add(&self->progress->work, 1);
    return LS_OK;
}

ls_status ls_executor_warm_up(ls_executor *self, bool eager, ls_error *err)
{
    if (!self->backend.ops->record_begin)
        return LS_OK;
    LS_TRY(ls_stage_prepare_blanks(self->stage, &self->capacity, err));
    for (int bucket = INT32_MAX; (bucket = ls_bucket_below(bucket, &self->capacity)) > 0;) {
        for (ls_reach reach = 0; reach < (self->adapters ? LS_REACH_COUNT : 1); reach++) {
            LS_TRY(run_blank_step(self, bucket, reach, false, err));
            if (!eager)
                LS_TRY(run_blank_step(self, bucket, reach, true, err));
        }
    }
    self->recorded = !eager;
    return LS_OK;
}

static ls_status refuse(const ls_plan *plan, int32_t slot_index, const char *flaw, ls_error *err)
{
    return ls_fail(err, LS_ERR_RANK,
                   "the plan of step %ju gives slot %d %s; please report this bug",
                   (uintmax_t)plan->step, slot_index, flaw);
}

/* Applies the row to its slot. Returns what is wrong with it, or NULL. */
static const char *mirror_row(slot *it, const ls_row *row, uint64_t plan_count)
{
    int32_t end = row->position + row->token_count;
    bool scores_next = row->output_count > 0 && !row->sample;
    if (!it->taken || it->generation != row->generation)
        return "a row of another generation";
    if (it->last_plan == plan_count)
        return "two rows";
    if (end - row->draft_count + scores_next > it->tokens)
        return "a row beyond its tokens";
    if (row->sample && end - row->draft_count < it->tokens - it->slack)
        return "a sample in place of a token that it has";
    if (row->slack > 0 && it->slack == 0)
        return "slack without drafts before it";
    if (row->blocks.count > 0 && row->table_first > it->blocks)
        return "a gap in its block table";
    if (row->blocks.count > 0)
        it->blocks = LS_MAX(it->blocks, row->table_first + row->blocks.count);
    if (row->sample) {
        it->tokens = end + 1;
        it->slack = row->slack + row->draft_count;
    }
    it->last_plan = plan_count;
    return end + row->proposals > it->blocks * LS_BLOCK_TOKENS ? "a row beyond its blocks" : NULL;
}

static ls_status mirror_plan(ls_executor *self, const ls_plan *plan, ls_error *err)
{
    self->plan_count++;
    for (int i = 0; i < plan->release_count; i++) {
        slot *it = &self->slots[plan->releases[i]];
        if (!it->taken)
            return refuse(plan, plan->releases[i], "a release while it is free", err);
        it->taken = false;
    }
    for (int i = 0; i < plan->admission_count; i++) {
        const ls_admission *admission = &plan->admissions[i];
        slot *it = &self->slots[admission->slot];
        if (it->taken)
            return refuse(plan, admission->slot, "a second tenant", err);
        if (plan->row_count == 0)
            return refuse(plan, admission->slot, "a tenant, but has no rows", err);
        *it = (slot){.taken = true,
                     .masked = admission->masked,
                     .generation = admission->generation,
                     .tokens = admission->tokens.count};
    }
    for (int i = 0; i < plan->row_count; i++) {
        const ls_row *row = &plan->rows[i];
        const char *flaw = mirror_row(&self->slots[row->slot], row, self->plan_count);
        if (flaw)
            return refuse(plan, row->slot, flaw, err);
    }
    return LS_OK;
}

/* Only the last stage samples, and so learns which drafts stand. */
static void note_drafts(ls_executor *self, const ls_plan *plan)
{
    self->speculates = false;
    for (int i = 0; i < plan->row_count && ls_shard_is_last(&self->model->shard); i++)
        self->speculates |= ls_row_speculates(&plan->rows[i]);
    if (self->drafter)
        ls_drafter_note(self->drafter, plan);
}

static void list_masked_outputs(ls_executor *self, const ls_plan *plan)
{
    self->step = plan->step;
    self->masked_count = self->masks_come = 0;
    for (int32_t i = 0, outputs = 0; i < plan->row_count; i++) {
        const ls_row *row = &plan->rows[i];
        outputs += row->output_count;
        for (int back = ls_row_samples(row); self->slots[row->slot].masked && back > 0; back--)
            self->masked_outputs[self->masked_count++] = outputs - back;
    }
}

bool ls_executor_awaits_masks(const ls_executor *self)
{
    return self->masks_come < self->masked_count;
}

static ls_status finish_if_whole(ls_executor *self, ls_error *err)
{
    if (ls_executor_awaits_masks(self))
        return LS_OK;
    if (self->speculates)
        LS_TRY(self->backend.ops->accept(self->backend.context, err));
    LS_TRY(ls_stage_hand_back(self->stage, err));
    if (self->drafter)
        LS_TRY(ls_drafter_propose(self->drafter, err));
    LS_TRY(self->backend.ops->finish(self->backend.context, err));
    self->in_flight++;
    return LS_OK;
}

ls_status ls_executor_submit(ls_executor *self, const ls_plan *plan, ls_error *err)
{
    if (ls_executor_awaits_masks(self))
        return ls_fail(err, LS_ERR_RANK,
                       "step %ju came before the masks of step %ju; please report this bug",
                       (uintmax_t)plan->step, (uintmax_t)self->step);
    if (ls_plan_has_result(plan) && self->in_flight == LS_STEPS_IN_FLIGHT)
        return ls_fail(err, LS_ERR_RANK,
                       "step %ju came with %d results not yet polled; please report this bug",
                       (uintmax_t)plan->step, self->in_flight);
    LS_TRY(mirror_plan(self, plan, err));
    due result = {plan->step, plan->row_count > 0, LS_ADAPTER_UNASKED};
    if (self->adapters)
        LS_TRY(ls_adapters_obey(self->adapters, plan, &result.adapter_state, err));
    if (!ls_plan_has_result(plan))
        return LS_OK;
    self->results[self->in_flight] = result;
    if (!result.has_rows) {
        self->in_flight++;
        return LS_OK;
    }
    LS_TRY(ls_stage_begin(self->stage, plan, err));
    const bool replays = plan->bucket > 0 && self->recorded;
    if (self->adapters)
        LS_TRY(ls_slots_assign(ls_adapters_slots(self->adapters), plan, replays, err));
    LS_TRY(ls_run_model(self->model, plan, self->recorded, err));
    LS_TRY(ls_stage_pass_on(self->stage, err));
    list_masked_outputs(self, plan);
    note_drafts(self, plan);
    return finish_if_whole(self, err);
}

ls_status ls_executor_submit_masks(ls_executor *self, const ls_masks *masks, ls_error *err)
{
    bool awaited = masks->step == self->step && masks->output_count > 0 &&
                   masks->output_count <= self->masked_count - self->masks_come;
    for (int i = 0; awaited && i < masks->output_count; i++)
        awaited = masks->outputs[i].output == self->masked_outputs[self->masks_come + i];
    if (!awaited)
        return ls_fail(err, LS_ERR_RANK,
                       "the masks of step %ju are not those that step %ju awaits; please report "
                       "this bug",
                       (uintmax_t)masks->step, (uintmax_t)self->step);
    self->masks_come += masks->output_count;
    if (ls_shard_is_last(&self->model->shard))
        LS_TRY(self->backend.ops->sample_masked(
            self->backend.context, self->model->workspace[LS_WORKSPACE_LOGITS], masks, err));
    ls_progress_add(&self->progress->work, 1);
    return finish_if_whole(self, err);
}

ls_status ls_executor_drain(ls_executor *self, ls_error *err)
{
    return ls_stage_drain(self->stage, err);
}

int ls_executor_in_flight(const ls_executor *self)
{
    return self->in_flight;
}

ls_status ls_executor_poll(ls_executor *self, ls_result *out, bool *ready, ls_error *err)
{
    *ready = false;
    if (self->in_flight == 0)
        return LS_OK;
    const due oldest = self->results[0];
    if (oldest.has_rows)
        LS_TRY(self->backend.ops->collect(self->backend.context, out, ready, err));
    else
        *out = (ls_result){.step = oldest.step};
    *ready |= !oldest.has_rows;
    if (!*ready)
        return LS_OK;
    out->adapter_state = oldest.adapter_state;
    if (oldest.adapter_state == LS_ADAPTER_REFUSED)
        out->adapter_refusal = ls_adapters_refusal(self->adapters);
    memmove(self->results, self->results + 1, sizeof self->results - sizeof oldest);
    self->in_flight--;
    return LS_OK;
}
