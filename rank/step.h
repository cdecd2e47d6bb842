/* rank/step.h: what a plan asks of a rank, and how a model runs it. The executor and the drafter
 * share it. */
#pragma once
#include "rank/model/transformer.h"

/* Over a plan's rows, without padding. */
typedef struct ls_plan_totals {
    int32_t tokens, outputs;
    bool samples;
} ls_plan_totals;

ls_plan_totals ls_plan_totals_of(const ls_plan *plan);

/* Whether it has rows, or LS_COMMAND_AWAIT_ADAPTER. */
bool ls_plan_has_result(const ls_plan *plan);

/* For a plan that has begun: replays its bucket if those are recorded, or else runs it. */
ls_status ls_run_model(const ls_transformer *model, const ls_plan *plan, bool recorded,
                       ls_error *err);

/* The greatest bucket that is less than bound; 0 if there is none. */
int ls_bucket_below(int bound, const ls_capacity *capacity);
