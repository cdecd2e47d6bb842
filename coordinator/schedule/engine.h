/* coordinator/schedule/engine.h: the thread that runs the scheduler. It keeps ls_plans_in_flight()
 * plans out while there is work, and sleeps while there is none. One other thread calls these
 * functions; only ls_engine_stop and ls_engine_destroy wait. */
#pragma once
#include "common/queue.h"
#include "coordinator/schedule/terms.h"

typedef struct ls_engine ls_engine;

/* Starts the thread. Both queues outlive the engine, and carry heap ls_buffer *, which whoever pops
 * one releases with ls_buffer_destroy: it pushes encoded plans, each followed by any
 * masks that it needs, and pops encoded results. */
ls_status ls_engine_create(const ls_schedule_options *options, ls_queue *plans, ls_queue *results,
                           ls_engine **out, ls_error *err);

/* Copies the sequences, which reach the scheduler together and in order: give all the choices of a
 * request in one call. The caller bounds how many are unfinished. */
void ls_engine_submit(ls_engine *self, const ls_sequence_spec *specs, int count);

/* The sequence still gets exactly one finish, which may be another that was already on its way, as
 * may tokens. An id that has finished is ignored. */
void ls_engine_cancel(ls_engine *self, uint64_t id);

/* Of ls_events *: a batch for each step that has news, and for cancellations. Poll its descriptor,
 * pop, and release each with ls_events_free. */
ls_queue *ls_engine_events(ls_engine *self);

/* At least as new as the last batch of events. */
ls_schedule_stats ls_engine_stats(ls_engine *self);

/* Cancels what is unfinished, pushes a plan with LS_COMMAND_STOP and joins the thread, without
 * waiting for results. The last events stay in the queue. Submit nothing afterwards; a second call
 * does nothing.
 * A result that does not answer its plan makes the engine do the same by itself, after logging why;
 * this then returns that error. */
ls_status ls_engine_stop(ls_engine *self, ls_error *err);

/* Stops it if need be. Clears *self, which may be NULL. */
void ls_engine_destroy(ls_engine **self);
