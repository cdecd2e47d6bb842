#include "cli/job/ending.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "cli/options.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"

/* For a job that is being aborted: to answer clients, and then for the command to save its work. */
#define REPLY_SECONDS 0.5
#define SAVE_SECONDS 1

/* What the threads of rank 0 tell each other. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    ls_coordinator *coordinator; /* While the watchdog may use them. */
    ls_gateway *gateway;
    bool ready, ending, signalled, failed;
    bool running; /* An errand is. */
    double grace; /* The least that a signal has left open requests; the watchdog's alone. */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static bool get(const bool *flag)
{
    return __atomic_load_n(flag, __ATOMIC_ACQUIRE);
}

static void set(bool *flag, bool value)
{
    pthread_mutex_lock(&shared.lock);
    __atomic_store_n(flag, value, __ATOMIC_RELEASE);
    pthread_cond_broadcast(&shared.changed);
    pthread_mutex_unlock(&shared.lock);
}

bool ls_job_is_ending(void)
{
    return get(&shared.ending);
}

void ls_job_await_ending(void)
{
    pthread_mutex_lock(&shared.lock);
    while (!get(&shared.ending))
        pthread_cond_wait(&shared.changed, &shared.lock);
    pthread_mutex_unlock(&shared.lock);
}

void ls_ending_attach(ls_coordinator *coordinator, ls_gateway *gateway)
{
    pthread_mutex_lock(&shared.lock);
    shared.coordinator = coordinator;
    shared.gateway = gateway;
    pthread_mutex_unlock(&shared.lock);
}

void ls_ending_on_shutdown(void *context)
{
    (void)context;
    set(&shared.ending, true);
}

bool ls_ending_on_signal(void *context, bool drain)
{
    const ls_options *options = context;
    if (!get(&shared.ready))
        return false;
    double seconds = options->command != LS_CMD_SERVE ? 0
                     : drain                          ? options->drain_timeout
                                                      : options->shutdown_timeout;
    /* Launchers and scripts repeat their signals. */
    if (!get(&shared.signalled) || seconds < shared.grace) {
        shared.grace = seconds;
        if (seconds > 0)
            ls_log(LS_LOG_INFO, "stopping on a signal; open requests have %g s to finish", seconds);
        else
            ls_log(LS_LOG_INFO, "stopping on a signal");
    }
    set(&shared.signalled, true);
    set(&shared.ending, true);
    pthread_mutex_lock(&shared.lock);
    if (shared.coordinator)
        ls_coordinator_stop(shared.coordinator, seconds);
    pthread_mutex_unlock(&shared.lock);
    return true;
}

void ls_ending_on_failure(void *context, const char *message)
{
    (void)context;
    set(&shared.failed, true);
    set(&shared.ending, true);
    pthread_mutex_lock(&shared.lock);
    if (shared.coordinator)
        ls_coordinator_fail(shared.coordinator, message, REPLY_SECONDS);
    if (shared.gateway)
        ls_gateway_flush(shared.gateway, REPLY_SECONDS);
    pthread_mutex_unlock(&shared.lock);
    double end = ls_clock_now() + SAVE_SECONDS;
    while (get(&shared.ready) && get(&shared.running) && ls_clock_now() < end)
        ls_clock_sleep(0.002);
}

void ls_ending_on_stopped(void *context)
{
    (void)context;
    set(&shared.ending, true);
    pthread_mutex_lock(&shared.lock);
    if (shared.coordinator)
        ls_coordinator_stop(shared.coordinator, 0);
    pthread_mutex_unlock(&shared.lock);
}

void ls_ending_note_ready(void)
{
    set(&shared.ready, true);
}

bool ls_ending_is_signalled(void)
{
    return get(&shared.signalled);
}

void ls_ending_yield_to_watchdog(void)
{
    while (get(&shared.failed))
        pause();
}

static void *run_errand(void *argument)
{
    ls_errand *self = argument;
    self->status = self->function(self->context, &self->err);
    set(&shared.running, false);
    return NULL;
}

ls_status ls_errand_start(ls_errand *self, ls_error *err)
{
    set(&shared.running, true);
    ls_thread thread = {0};
    LS_TRY(ls_thread_start(&thread, "ls-command", run_errand, self, err));
    pthread_detach(thread.handle);
    return LS_OK;
}

ls_status ls_errand_await(ls_errand *self, ls_progress *progress, ls_error *err)
{
    while (get(&shared.running)) {
        ls_progress_add(&progress->work, !get(&shared.signalled));
        ls_clock_sleep(0.002);
    }
    *err = self->err;
    return self->status;
}
