#include "rank/speculation/drafter.h"

#include <stdlib.h>

#include "common/memory.h"
#include "rank/step.h"

struct ls_drafter {
    const ls_transformer *model;
    ls_capacity capacity;
    ls_progress *progress;
    bool recorded;
    uint64_t step;
    int32_t row_count, passes;
    ls_row *rows; /* Those of the step that have a feed. */
    ls_row *pass_rows;
};

ls_drafter *ls_drafter_create(const ls_transformer *model, const ls_capacity *capacity,
                              ls_progress *progress)
{
    ls_drafter *self = LS_NEW(ls_drafter, 1);
    *self = (ls_drafter){.model = model,
                         .capacity = *capacity,
                         .progress = progress,
                         .rows = LS_NEW(ls_row, capacity->slots),
                         .pass_rows = LS_NEW(ls_row, capacity->slots)};
    return self;
}

void ls_drafter_destroy(ls_drafter **self)
{
    if (!*self)
        return;
    free((*self)->rows);
    free((*self)->pass_rows);
    free(*self);
    *self = NULL;
}

ls_status ls_drafter_warm_up(ls_drafter *self, bool eager, ls_error *err)
{
    const ls_backend_ops *ops = self->model->backend.ops;
    void *context = self->model->backend.context;
    if (!ops->record_begin || eager)
        return LS_OK;
    for (int bucket = INT32_MAX; (bucket = ls_bucket_below(bucket, &self->capacity)) > 0;) {
        LS_TRY(ops->begin(context, &(ls_plan){.bucket = bucket}, err));
        LS_TRY(ls_transformer_run(self->model, bucket, bucket, err));
        LS_TRY(ops->record_begin(context, err));
        LS_TRY(ls_transformer_run(self->model, bucket, bucket, err));
        LS_TRY(ops->record_end(context, err));
        ls_progress_add(&self->progress->work, 1);
    }
    self->recorded = true;
    return LS_OK;
}

void ls_drafter_note(ls_drafter *self, const ls_plan *plan)
{
    self->step = plan->step;
    self->row_count = self->passes = 0;
    for (const ls_row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
        if (row->feed.count == 0)
            continue;
        self->rows[self->row_count++] = *row;
        self->passes = LS_MAX(self->passes, LS_MAX(row->proposals, 1));
    }
}

/* The first pass runs the feed, and each later one what the pass before it sampled. */
static ls_row row_in_pass(const ls_row *of, int32_t pass)
{
    ls_row row = {.slot = of->slot,
                  .generation = of->generation,
                  .position = pass == 0 ? of->feed.first : of->position + of->token_count + pass,
                  .token_count = pass == 0 ? of->feed.count : 1,
                  .sample = of->proposals > 0,
                  .slack = of->proposals > 0 ? of->slack + of->draft_count : 0};
    row.output_count = row.slack > 0 ? row.token_count : row.sample;
    return row;
}

static ls_status run_pass(ls_drafter *self, int32_t pass, ls_error *err)
{
    ls_plan plan = {.step = self->step, .rows = self->pass_rows};
    for (int is_short = 1; is_short >= 0; is_short--) {
        for (const ls_row *of = self->rows; of < self->rows + self->row_count; of++) {
            const ls_row row = row_in_pass(of, pass);
            if ((pass == 0 || pass < of->proposals) && ls_row_is_short(&row) == is_short)
                self->pass_rows[plan.row_count++] = row;
        }
    }
    plan.bucket = ls_plan_bucket(plan.rows, plan.row_count, &self->capacity);
    const ls_backend backend = self->model->backend;
    LS_TRY(backend.ops->begin(backend.context, &plan, err));
    return ls_run_model(self->model, &plan, self->recorded, err);
}

ls_status ls_drafter_propose(ls_drafter *self, ls_error *err)
{
    for (int32_t pass = 0; pass < self->passes; pass++)
        LS_TRY(run_pass(self, pass, err));
    return LS_OK;
}
