/* cli/job/ending.h: how a signal, a shutdown request or a failure reaches the threads of a job.
 * A process has one job. Any thread may call these. */
#pragma once
#include "cli/job/http.h"
#include "common/progress.h"
#include "coordinator/coordinator.h"

/* Whether one of them is ending the job. */
bool ls_job_is_ending(void);

/* Sleeps until it is. */
void ls_job_await_ending(void);

bool ls_ending_is_signalled(void);

/* Those to tell, until the next call. Either may be NULL. */
void ls_ending_attach(ls_coordinator *coordinator, ls_gateway *gateway);

/* From here on, a signal lets open requests finish, and a failure lets an errand save its work. */
void ls_ending_note_ready(void);

/* The watchdog's hooks, whose context is the job's ls_options. */
bool ls_ending_on_signal(void *context, bool drain);
void ls_ending_on_failure(void *context, const char *message);

/* These ignore their context. The second, for a replica that has stopped, stops the coordinator:
 * unless the job is stopping already, that replica's engine has failed. */
void ls_ending_on_shutdown(void *context);
void ls_ending_on_stopped(void *context);

/* Does not return after a failure: the watchdog has made its report, and ends the process. */
void ls_ending_yield_to_watchdog(void);

/* A function of the command, on a thread of its own. One runs at a time. */
typedef struct ls_errand {
    ls_status (*function)(void *context, ls_error *err);
    void *context;
    ls_status status;
    ls_error err;
} ls_errand;

ls_status ls_errand_start(ls_errand *self, ls_error *err);

/* Returns its status. It may wait on a pipe for as long as it likes, until a signal comes. */
ls_status ls_errand_await(ls_errand *self, ls_progress *progress, ls_error *err);
