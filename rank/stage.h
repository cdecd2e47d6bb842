/* rank/stage.h: what a pipeline stage does around a step. Hidden states go from each stage to the
 * next. The last one hands sampled tokens back, and the first takes them only when a plan needs
 * them, so that it can run other microbatches meanwhile. With one stage, all of this does nothing.
 */
#pragma once
#include "rank/model/transformer.h"

typedef struct ls_stage ls_stage;

/* The model outlives it. */
ls_stage *ls_stage_create(const ls_transformer *model, const ls_capacity *capacity);

/* Before blank steps, which each stage runs by itself. */
ls_status ls_stage_prepare_blanks(ls_stage *self, const ls_capacity *capacity, ls_error *err);

/* In place of the backend's begin, for a plan with rows. */
ls_status ls_stage_begin(ls_stage *self, const ls_plan *plan, ls_error *err);

/* Once the model has run. */
ls_status ls_stage_pass_on(ls_stage *self, ls_error *err);

/* Just before the backend's finish. */
ls_status ls_stage_hand_back(ls_stage *self, ls_error *err);

/* After the last plan. Waits for the tokens that no plan needed, so that none is left on its way.
 */
ls_status ls_stage_drain(ls_stage *self, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_stage_destroy(ls_stage **self);
