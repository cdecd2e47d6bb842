/* coordinator/schedule/residence.h: which adapters the ranks hold on the host and on the device,
 * and the sequences that wait for theirs. Private to this folder.
 *
 * A sequence with an adapter waits at that adapter's gate, and joins the turns only once the
 * adapter has a slot. From then until its finish, through any preemption, it keeps the slot, so it
 * ends on the weights that it began with whatever becomes of the files. */
#pragma once
#include "coordinator/schedule/sketch.h"
#include "coordinator/schedule/turns.h"

typedef struct ls_residence ls_residence;

/* Has a sequence at a gate finish: a trial that went well, with a NULL refusal, or any whose
 * adapter a rank refused. It calls ls_residence_leave. */
typedef void ls_dismiss(void *context, ls_sequence *sequence, const char *refusal);

ls_residence *ls_residence_create(const ls_capacity *capacity, ls_dismiss *dismiss, void *context);

/* No sequence is left. Clears *self, which may be NULL. */
void ls_residence_destroy(ls_residence **self);

/* For a new sequence that has an adapter, and for any sequence that finishes. */
void ls_residence_arrive(ls_residence *self, ls_sequence *sequence);
void ls_residence_leave(ls_residence *self, ls_sequence *sequence);

/* Before a plan's rows are chosen: moves adapters, and lets sequences through. */
void ls_residence_plan(ls_residence *self, ls_sketch *sketch, ls_turns *turns);

/* After that: asks how a read stands. Returns whether the plan must go out even without rows. */
bool ls_residence_await(ls_residence *self, ls_sketch *sketch, bool any_in_flight);

void ls_residence_commit(ls_residence *self, const ls_result *result);

/* Fills in the figures about adapters. */
void ls_residence_count(const ls_residence *self, ls_schedule_stats *stats);
