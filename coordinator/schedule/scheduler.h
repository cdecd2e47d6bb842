/* coordinator/schedule/scheduler.h: chooses each step's rows, and turns results into events.
 * Single-threaded, with no clock or socket: the same calls give the same plans. */
#pragma once
#include "coordinator/schedule/terms.h"

typedef struct ls_scheduler ls_scheduler;
typedef struct ls_sequence ls_sequence;

/* The caller owns *out, which is NULL on failure. */
ls_status ls_scheduler_create(const ls_schedule_options *options, ls_scheduler **out,
                              ls_error *err);

/* Takes over a sequence from ls_sequence_create. */
void ls_scheduler_submit(ls_scheduler *self, ls_sequence *sequence);

/* They finish at once. An unknown id is ignored. */
void ls_scheduler_cancel(ls_scheduler *self, uint64_t id);
void ls_scheduler_cancel_all(ls_scheduler *self);

/* Appends the next plan to an empty buffer. False if ls_plans_in_flight() plans are out, if the
 * last one is still owed masks, or if nothing can run before the next submit, cancel or commit. */
bool ls_scheduler_plan(ls_scheduler *self, ls_buffer *out);

/* Builds the next mask that the last plan is owed. False if there is none, or if it depends on a
 * result that is not yet committed. After ls_scheduler_cancel_all none does. */
bool ls_scheduler_build_mask(ls_scheduler *self);

/* Appends a message of the masks built since the last one to an empty buffer. False if none were.
 */
bool ls_scheduler_masks(ls_scheduler *self, ls_buffer *out);

/* Takes the result of the oldest plan that is out. One that does not answer it changes nothing. */
ls_status ls_scheduler_commit(ls_scheduler *self, const ls_result *result, ls_error *err);

/* All events since the last call, for the caller to free. NULL if there are none. */
ls_events *ls_scheduler_events(ls_scheduler *self);

ls_schedule_stats ls_scheduler_stats(const ls_scheduler *self);

/* Clears *self, which may be NULL. */
void ls_scheduler_destroy(ls_scheduler **self);
