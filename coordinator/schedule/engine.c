#include "coordinator/schedule/engine.h"

#include <poll.h>
#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/thread.h"
#include "coordinator/schedule/scheduler.h"
#include "coordinator/schedule/sequence.h"

/* An idle engine that gets work lingers for the rest of a burst: until nothing has come for the
 * gap, or the limit has passed, or there is a step's worth. In seconds. */
#define LINGER_GAP 0.0003
#define LINGER_LIMIT 0.003

/* Masks that take longer go out in several messages, so that the watchdog sees progress. */
#define MASKS_SECONDS 0.05

typedef struct message {
    enum {
        SUBMIT,
        CANCEL,
        STOP
    } kind;
    uint64_t id;
    int count;
    ls_sequence *sequences[];
} message;

struct ls_engine {
    ls_schedule_options options;
    ls_queue *plans, *results, *inbox, *events;
    ls_thread thread;
    pthread_mutex_t stats_lock;
    ls_schedule_stats stats;

    /* The thread's own, until it is joined. */
    ls_scheduler *scheduler;
    uint64_t plans_sent;
    bool stopping;
    ls_error failure;
};

/* Frees the message. Returns how many prompt tokens it brought. */
static int64_t obey(ls_engine *self, message *order)
{
    int64_t tokens = 0;
    for (int i = 0; i < order->count; i++) {
        tokens += order->sequences[i]->prompt_tokens;
        ls_scheduler_submit(self->scheduler, order->sequences[i]);
    }
    if (order->kind == CANCEL)
        ls_scheduler_cancel(self->scheduler, order->id);
    self->stopping |= order->kind == STOP;
    free(order);
    return tokens;
}

static void read_inbox(ls_engine *self)
{
    ls_schedule_stats stats = ls_scheduler_stats(self->scheduler);
    bool idle = stats.running + stats.waiting == 0;
    double deadline = ls_clock_now() + LINGER_LIMIT, patience = 0;
    int64_t tokens = 0;
    for (message *order; (order = ls_queue_pop(self->inbox, patience));) {
        tokens += obey(self, order);
        bool linger = idle && tokens > 0 && tokens < self->options.capacity.step_tokens;
        patience = linger ? LS_MIN(LINGER_GAP, deadline - ls_clock_now()) : 0;
    }
}

static ls_status read_results(ls_engine *self, ls_error *err)
{
    ls_status status = LS_OK;
    for (ls_buffer *bytes; status == LS_OK && (bytes = ls_queue_pop(self->results, 0));) {
        ls_result result;
        status = ls_result_decode(bytes->data, bytes->size, &result, err);
        if (status == LS_OK)
            status = ls_scheduler_commit(self->scheduler, &result, err);
        ls_buffer_destroy(bytes);
    }
    return status;
}

static void send_bytes(ls_engine *self, ls_buffer bytes)
{
    ls_buffer *sent = LS_NEW(ls_buffer, 1);
    *sent = bytes;
    ls_queue_push(self->plans, sent);
}

/* All that can be built now. */
static void send_masks(ls_engine *self)
{
    for (;;) {
        double deadline = ls_clock_now() + MASKS_SECONDS;
        while (ls_scheduler_build_mask(self->scheduler) && ls_clock_now() < deadline) {
        }
        ls_buffer bytes = {0};
        if (!ls_scheduler_masks(self->scheduler, &bytes))
            return;
        send_bytes(self, bytes);
    }
}

static void send_plans(ls_engine *self)
{
    for (;;) {
        send_masks(self);
        ls_buffer bytes = {0};
        if (!ls_scheduler_plan(self->scheduler, &bytes))
            return;
        send_bytes(self, bytes);
        self->plans_sent++;
    }
}

/* A step that awaits masks gets them first. */
static void send_stop(ls_engine *self)
{
    ls_scheduler_cancel_all(self->scheduler);
    send_masks(self);
    const ls_command stop = {.kind = LS_COMMAND_STOP};
    ls_plan plan = {.step = self->plans_sent + 1, .command_count = 1, .commands = &stop};
    ls_buffer bytes = {0};
    ls_plan_encode(&plan, &bytes);
    send_bytes(self, bytes);
}

static void report(ls_engine *self)
{
    pthread_mutex_lock(&self->stats_lock);
    self->stats = ls_scheduler_stats(self->scheduler);
    pthread_mutex_unlock(&self->stats_lock);
    ls_events *events = ls_scheduler_events(self->scheduler);
    if (events)
        ls_queue_push(self->events, events);
}

static ls_status serve(ls_engine *self, ls_error *err)
{
    struct pollfd watched[] = {{.fd = ls_queue_descriptor(self->inbox), .events = POLLIN},
                               {.fd = ls_queue_descriptor(self->results), .events = POLLIN}};
    for (;;) {
        poll(watched, LS_COUNT(watched), -1);
        read_inbox(self);
        LS_TRY(read_results(self, err));
        if (self->stopping)
            return LS_OK;
        send_plans(self);
        report(self);
    }
}

/* A batch job has no metrics to ask. */
static void log_drafts(const ls_engine *self)
{
    const ls_draft_counts counts = ls_scheduler_stats(self->scheduler).drafts;
    if (counts.rows > 0 && !self->options.speculation.untrained)
        ls_log(LS_LOG_INFO, "%ju of %ju drafts were accepted: %.2f tokens from a row that had some",
               (uintmax_t)counts.accepted, (uintmax_t)counts.drafts,
               1 + (double)counts.accepted / (double)counts.rows);
}

static void *run_thread(void *argument)
{
    ls_engine *self = argument;
    if (serve(self, &self->failure) != LS_OK)
        ls_log(LS_LOG_ERROR, "%s", self->failure.message);
    send_stop(self);
    log_drafts(self);

    /* After a failure, whatever is still submitted gets its finish too. */
    struct pollfd inbox = {.fd = ls_queue_descriptor(self->inbox), .events = POLLIN};
    for (;;) {
        ls_scheduler_cancel_all(self->scheduler);
        report(self);
        if (self->stopping)
            return NULL;
        poll(&inbox, 1, -1);
        read_inbox(self);
    }
}

static ls_status start(ls_engine *self, ls_error *err)
{
    if (sodium_init() < 0)
        return ls_fail(err, LS_ERR_IO, "libsodium cannot start; make /dev/urandom readable");
    LS_TRY(ls_scheduler_create(&self->options, &self->scheduler, err));
    LS_TRY(ls_queue_create(&self->inbox, err));
    LS_TRY(ls_queue_create(&self->events, err));
    report(self);
    return ls_thread_start(&self->thread, "ls-engine", run_thread, self, err);
}

ls_status ls_engine_create(const ls_schedule_options *options, ls_queue *plans, ls_queue *results,
                           ls_engine **out, ls_error *err)
{
    *out = LS_NEW(ls_engine, 1);
    **out = (ls_engine){.options = *options,
                        .plans = plans,
                        .results = results,
                        .stats_lock = PTHREAD_MUTEX_INITIALIZER};
    ls_status status = start(*out, err);
    if (status != LS_OK)
        ls_engine_destroy(out);
    return status;
}

void ls_engine_submit(ls_engine *self, const ls_sequence_spec *specs, int count)
{
    message *order = ls_alloc(1, sizeof *order + (size_t)count * sizeof(ls_sequence *));
    order->kind = SUBMIT;
    order->count = count;
    for (int i = 0; i < count; i++)
        order->sequences[i] = ls_sequence_create(&specs[i], &self->options);
    ls_queue_push(self->inbox, order);
}

void ls_engine_cancel(ls_engine *self, uint64_t id)
{
    message *order = LS_NEW(message, 1);
    *order = (message){.kind = CANCEL, .id = id};
    ls_queue_push(self->inbox, order);
}

ls_queue *ls_engine_events(ls_engine *self)
{
    return self->events;
}

ls_schedule_stats ls_engine_stats(ls_engine *self)
{
    pthread_mutex_lock(&self->stats_lock);
    ls_schedule_stats stats = self->stats;
    pthread_mutex_unlock(&self->stats_lock);
    return stats;
}

ls_status ls_engine_stop(ls_engine *self, ls_error *err)
{
    if (!self->thread.joinable)
        return LS_OK;
    message *order = LS_NEW(message, 1);
    order->kind = STOP;
    ls_queue_push(self->inbox, order);
    ls_thread_join(&self->thread);
    if (self->failure.status != LS_OK)
        *err = self->failure;
    return self->failure.status;
}

void ls_engine_destroy(ls_engine **self)
{
    if (!*self)
        return;
    ls_error logged;
    ls_engine_stop(*self, &logged);
    ls_scheduler_destroy(&(*self)->scheduler);
    ls_queue_destroy(&(*self)->inbox, NULL);
    ls_queue_destroy(&(*self)->events, ls_events_free);
    pthread_mutex_destroy(&(*self)->stats_lock);
    free(*self);
    *self = NULL;
}
