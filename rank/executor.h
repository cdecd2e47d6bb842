/* rank/executor.h: turns plans into a backend's steps. It mirrors each slot on the host, so that a
 * plan that would read a former tenant's tokens or blocks is refused before the device sees it. */
#pragma once
#include "rank/adapters/adapters.h"
#include "rank/model/transformer.h"
#include "rank/speculation/drafter.h"

typedef struct ls_executor ls_executor;

/* The model and progress outlive it. */
ls_executor *ls_executor_create(const ls_transformer *model, const ls_capacity *capacity,
                                ls_progress *progress);

/* Before the warm-up. They outlive it. */
void ls_executor_use_adapters(ls_executor *self, ls_adapters *adapters);

/* The drafter outlives it. */
void ls_executor_draft_with(ls_executor *self, ls_drafter *drafter);

/* On a backend that records, runs a blank step of every bucket and, unless eager, records it. */
ls_status ls_executor_warm_up(ls_executor *self, bool eager, ls_error *err);

/* As the functions of rank/rank.h with the same names. */
ls_status ls_executor_submit(ls_executor *self, const ls_plan *plan, ls_error *err);
bool ls_executor_awaits_masks(const ls_executor *self);
ls_status ls_executor_submit_masks(ls_executor *self, const ls_masks *masks, ls_error *err);
int ls_executor_in_flight(const ls_executor *self);
ls_status ls_executor_poll(ls_executor *self, ls_result *out, bool *ready, ls_error *err);
ls_status ls_executor_drain(ls_executor *self, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_executor_destroy(ls_executor **self);
