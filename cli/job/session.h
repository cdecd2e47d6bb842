/* cli/job/session.h: the ranks of a job under their watchdogs, from MPI's start to its end.
 *
 * A failure is returned up to ls_session_settle, where it meets the other ranks at their next
 * ls_session_check. One rank prints it, and all leave with the same status. So a check belongs
 * between anything that may fail on one rank alone and the next collective. */
#pragma once
#include "cli/options.h"
#include "transport/watchdog/watchdog.h"

typedef struct ls_session {
    const ls_options *options;
    ls_world *world;
    ls_watchdog *watchdog;
    ls_progress *progress;
    bool failed; /* Every rank knows. */
} ls_session;

/* Once in a process, before any other thread starts. Checks the launch, starts mpirun if need be,
 * and sees that all ranks have the same build and options. Only the context and the callbacks of
 * `hooks` are read; it may be NULL. Close *out even after a failure. */
ls_status ls_session_open(const ls_options *options, const ls_watchdog_options *hooks,
                          ls_session *out, ls_error *err);

/* Collective. Fails, with an empty message, if another rank has brought a failure. */
ls_status ls_session_check(ls_session *self, ls_error *err);

/* Collective. Brings this rank's status and returns the job's, with an empty message. If others do
 * not come soon to hear of a failure, the watchdog reports it and this does not return. */
ls_status ls_session_settle(ls_session *self, ls_status status, ls_error *err);

/* Collective. Sets *rank to the first whose value is not rank 0's, or to 0. */
ls_status ls_session_compare(ls_session *self, uint64_t value, int *rank, ls_error *err);

void ls_session_set_phase(ls_session *self, ls_phase phase);

/* Collective. Settles, unless the job has failed already, and leaves MPI. */
ls_status ls_session_close(ls_session *self, ls_status status, ls_error *err);
