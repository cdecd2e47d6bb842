/* rank/speculation/drafter.h: runs a draft model at the end of a step, for the rows that feed it.
 * It runs once the model's drafts are accepted, while the model's workspace still has the step's
 * hidden states. What it samples goes into the slots, as the next step's drafts. */
#pragma once
#include "rank/model/transformer.h"

typedef struct ls_drafter ls_drafter;

/* The model, whose backend is from open_drafter, and progress outlive it. */
ls_drafter *ls_drafter_create(const ls_transformer *model, const ls_capacity *capacity,
                              ls_progress *progress);

/* As ls_executor_warm_up, and before that, since it does not wait for its steps. */
ls_status ls_drafter_warm_up(ls_drafter *self, bool eager, ls_error *err);

/* Takes what it needs of a plan that has rows. */
void ls_drafter_note(ls_drafter *self, const ls_plan *plan);

/* Between that step's accept and finish. */
ls_status ls_drafter_propose(ls_drafter *self, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_drafter_destroy(ls_drafter **self);
