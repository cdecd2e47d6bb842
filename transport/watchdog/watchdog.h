/* transport/watchdog/watchdog.h: a thread in every rank that ends the job when a rank dies, stops,
 * gets stuck or fails, after one report that names it.
 *
 * Ranks send their counters to rank 0, which judges and sends back the table of all. The others
 * judge only rank 0. The thread never calls the backend, and calls MPI only to abort. It also takes
 * SIGTERM, SIGINT, SIGUSR1 and SIGUSR2, so a process has at most one. */
#pragma once
#include "common/plan.h"
#include "common/progress.h"
#include "transport/mpi/world.h"

typedef struct ls_watchdog ls_watchdog;

typedef struct ls_watchdog_options {
    const ls_progress *progress; /* Outlives the watchdog. */
    double timeout;              /* Seconds without progress. */
    double startup_timeout;      /* Seconds until ls_watchdog_connect has returned. */
    int rank;                    /* As the launcher announced it. */

    /* Both are optional, and are called on rank 0 alone, on the watchdog's thread. */
    void *context;
    /* Some rank got a signal: SIGUSR1 asks to drain, any other to stop now. Returns false if the
     * job cannot stop in order yet; it is then aborted, as interrupted. */
    bool (*on_signal)(void *context, bool drain);
    /* The job is about to be aborted. It may take a second or so. */
    void (*on_failure)(void *context, const char *message);
} ls_watchdog_options;

/* Before MPI or any other thread starts. The caller owns *out, which is NULL on failure. */
ls_status ls_watchdog_create(const ls_watchdog_options *options, ls_watchdog **out, ls_error *err);

/* Collective. Links the watchdogs, or ends the job. The world outlives the watchdog. */
void ls_watchdog_connect(ls_watchdog *self, ls_world *world);

/* For reports: copies the world's members again; remembers a plan. */
void ls_watchdog_note_members(ls_watchdog *self);
void ls_watchdog_note_plan(ls_watchdog *self, const ls_plan *plan);

/* Ends the job for a failure of this rank that the others cannot know of. It is reported unless
 * another rank's death explains it. */
_Noreturn void ls_watchdog_fail(ls_watchdog *self, const ls_error *failure);

/* Call it before ls_world_finish. From now on ranks may vanish, and if this process has not ended
 * within the timeout, it exits with this code. Does not return if the job is being aborted. */
void ls_watchdog_leave(ls_watchdog *self, int exit_code);

/* Clears *self, which may be NULL. The signals stay blocked. */
void ls_watchdog_destroy(ls_watchdog **self);
