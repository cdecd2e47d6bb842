#include "transport/watchdog/watchdog.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "transport/watchdog/channel.h"
#include "transport/watchdog/report.h"

#define TICK 0.1       /* Seconds between beats. */
#define GAP_MAX 0.4    /* A longer pause of this thread counts as this long. */
#define GRACE 0.1      /* For the last messages of a rank that has gone, and for news of a death. */
#define DEPUTY_DELAY 3 /* How long a rank leaves a report to the one whose turn it is. */
#define DEATH_DELAY 3  /* How long a failure waits for news of a rank that has gone quiet. */
#define TABLE_RANKS 16 /* The table grows with the job, so a larger one sends it less often. */

enum {
    SIGNAL_DRAIN = 1,
    SIGNAL_STOP = 2
};

/* The kinds of message, and their payloads. */
enum {
    MESSAGE_BEAT,    /* beat_message, to rank 0. */
    MESSAGE_TABLE,   /* An ls_sighting for each rank, from rank 0. */
    MESSAGE_FAILURE, /* ls_error, to rank 0. */
    MESSAGE_END,     /* ls_error, either way: this has been reported. */
};

typedef struct beat_message {
    ls_beat beat;
    uint64_t signals;
} beat_message;

struct ls_watchdog {
    ls_watchdog_options options;
    pthread_t thread;
    int wake; /* An eventfd. */

    pthread_mutex_t lock; /* Of the group below. It is held for good once the job is ending. */
    ls_world *world;      /* NULL until ls_watchdog_connect. */
    ls_channel *channel;  /* NULL in a world of one. */
    ls_scene scene;
    ls_error own_failure;
    bool linked, leaving, quitting;
    int exit_code; /* While leaving. */
    double left;   /* The age at which it began to. */
    double age;    /* Seconds for which the thread has run. */

    /* Apart, so that a step never waits for a beat to be sent. */
    pthread_mutex_t plans_lock;
    ls_plan_note plans[LS_PLANS_KEPT];

    /* The thread's alone. */
    double next_beat, accused; /* By `age`; the latter is 0 while there is no verdict. */
    uint64_t beats, signals, signals_obeyed;
};

static uint64_t signals_taken;
static volatile sig_atomic_t final_code;

static void take_signal(int number)
{
    __atomic_fetch_or(&signals_taken, number == SIGUSR1 ? SIGNAL_DRAIN : SIGNAL_STOP,
                      __ATOMIC_RELAXED);
}

/* Every thread but the watchdog's blocks them, so no other has its system calls interrupted. */
static void mask_signals(int how)
{
    static const int taken[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LS_COUNT(taken); i++) {
        sigaction(taken[i], &(struct sigaction){.sa_handler = take_signal, .sa_flags = SA_RESTART},
                  NULL);
        sigaddset(&set, taken[i]);
    }
    pthread_sigmask(how, &set, NULL);
}

static void exit_now(int number)
{
    (void)number;
    _exit(final_code);
}

/* The process ends in so many seconds, whatever blocks: the log, a hook or MPI_Abort. */
static void set_last_resort(ls_status status, unsigned seconds)
{
    final_code = ls_status_exit_code(status);
    signal(SIGALRM, exit_now);
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    pthread_sigmask(SIG_UNBLOCK, &alarm_only, NULL);
    alarm(seconds);
}

/* Ends a job whose watchdogs are not linked. If every rank would say the same, rank 0 goes first,
 * and the launcher has usually ended the others before they speak. */
static _Noreturn void end_alone(ls_watchdog *self, const ls_error *why, bool shared)
{
    bool defers = shared && self->options.rank != 0;
    set_last_resort(why->status, defers ? DEPUTY_DELAY + 1 : 2);
    if (defers)
        ls_clock_sleep(DEPUTY_DELAY);
    ls_log(LS_LOG_ERROR, "%s", why->message);
    if (self->world)
        ls_world_abort(self->world, final_code);
    _exit(final_code);
}

/* Ends the job once `why` has been reported, by this rank or another. */
static _Noreturn void end(ls_watchdog *self, const ls_error *why, bool reported_here)
{
    bool first = self->scene.rank == 0;
    set_last_resort(why->status, first || !reported_here ? 3 : 1);
    ls_world_freeze(self->world);
    /* Rank 0 needs this too: a launcher continues a stopped rank before it kills it. */
    if (self->channel && (first || reported_here))
        ls_channel_send(self->channel, MESSAGE_END, why, sizeof *why);
    if (first && self->options.on_failure)
        self->options.on_failure(self->options.context, why->message);
    if (self->channel)
        ls_clock_sleep(GRACE / 2);
    if (first || reported_here)
        ls_world_abort(self->world, final_code);

    /* To exit now would have the launcher kill rank 0 before it has answered its clients. */
    for (ls_channel_message unread; ls_channel_link(self->channel, 0, 0) != LS_LINK_CLOSED;) {
        ls_channel_wait(self->channel, -1, TICK);
        ls_channel_receive(self->channel, &unread);
    }
    _exit(final_code);
}

static _Noreturn void report(ls_watchdog *self, ls_verdict verdict)
{
    pthread_mutex_lock(&self->plans_lock);
    memcpy(self->scene.plans, self->plans, sizeof self->plans);
    pthread_mutex_unlock(&self->plans_lock);
    ls_error why;
    ls_report_headline(&self->scene, verdict, &why);
    set_last_resort(why.status, 3);
    ls_log(LS_LOG_ERROR, "%s", why.message);
    if (ls_may_involve_others(why.status))
        ls_report_details(&self->scene, verdict);
    end(self, &why, true);
}

static void see(ls_sighting *rank, const ls_beat *beat)
{
    if (memcmp(&rank->beat, beat, sizeof *beat) != 0)
        rank->still = 0;
    rank->beat = *beat;
    rank->silent = 0;
}

static void see_failure(ls_scene *scene, int rank, const ls_error *failure)
{
    scene->ranks[rank].failed = true;
    while (rank > 0 && !scene->ranks[rank - 1].failed)
        rank--;
    if (rank == 0)
        scene->failure = *failure;
}

static void see_self(ls_watchdog *self)
{
    const ls_progress *progress = self->options.progress;
    ls_beat beat = {
        .phase = ls_progress_get(&progress->phase),
        .work = ls_progress_get(&progress->work),
        .step = ls_progress_get(&progress->step),
        .layer = ls_progress_get(&progress->layer),
        .steps_finished = ls_progress_get(&progress->steps_finished),
        .collectives_entered = ls_progress_get(&progress->collectives_entered),
        .collectives_finished = ls_progress_get(&progress->collectives_finished),
        .meetings = ls_progress_get(&self->world->meetings),
        .group_meetings = ls_progress_get(&self->world->group_meetings),
        .waits = ls_progress_get(&self->world->waits),
        .job_waits = ls_progress_get(&self->world->job_waits),
    };
    for (int hop = 0; hop < LS_HOP_COUNT; hop++)
        beat.hops[hop] = ls_progress_get(&progress->hops[hop]);
    see(&self->scene.ranks[self->scene.rank], &beat);
    if (self->own_failure.status != LS_OK && self->scene.rank == 0)
        see_failure(&self->scene, 0, &self->own_failure);
}

static void read_message(ls_watchdog *self, const ls_channel_message *message)
{
    ls_scene *scene = &self->scene;
    beat_message beat;
    ls_error failure;
    if (message->kind == MESSAGE_BEAT && message->size == sizeof beat) {
        memcpy(&beat, message->payload, sizeof beat);
        see(&scene->ranks[message->rank], &beat.beat);
        self->signals |= beat.signals;
    } else if (message->kind == MESSAGE_TABLE) {
        /* Most of rank 0's beats are only its own row. */
        memcpy(scene->ranks, message->payload,
               LS_MIN(message->size, scene->rank_count * sizeof(ls_sighting)));
    } else if (message->size == sizeof failure) {
        memcpy(&failure, message->payload, sizeof failure);
        if (message->kind == MESSAGE_END)
            end(self, &failure, false);
        see_failure(scene, message->rank, &failure);
    }
}

static void send_beat(ls_watchdog *self)
{
    const ls_scene *scene = &self->scene;
    if (scene->rank == 0) {
        bool whole = self->beats++ % LS_CEIL_DIV(scene->rank_count, TABLE_RANKS) == 0;
        ls_channel_send(self->channel, MESSAGE_TABLE, scene->ranks,
                        (whole ? scene->rank_count : 1) * sizeof(ls_sighting));
        return;
    }
    beat_message beat = {scene->ranks[scene->rank].beat, self->signals};
    ls_channel_send(self->channel, MESSAGE_BEAT, &beat, sizeof beat);
    if (self->own_failure.status != LS_OK)
        ls_channel_send(self->channel, MESSAGE_FAILURE, &self->own_failure, sizeof(ls_error));
}

/* Brings the scene up to date, `gap` seconds after the last time. */
static void observe(ls_watchdog *self, double gap)
{
    ls_scene *scene = &self->scene;
    int watched = scene->rank == 0 ? scene->rank_count : 1;
    for (int rank = 0; rank < scene->rank_count; rank++) {
        scene->ranks[rank].still += gap;
        scene->ranks[rank].silent += rank < watched ? gap : 0;
    }
    ls_channel_message message;
    while (self->channel && ls_channel_receive(self->channel, &message))
        read_message(self, &message);
    see_self(self);

    bool was_linked = self->linked;
    self->linked = !self->channel || ls_channel_is_complete(self->channel);
    if (!self->channel || (self->age < self->next_beat && self->linked == was_linked))
        return;
    self->next_beat = self->age + TICK;
    for (int rank = 0; rank < watched; rank++)
        scene->ranks[rank].link = ls_channel_link(self->channel, rank, self->options.timeout / 2);
    send_beat(self);
}

/* A killed rank stops beating at once, but while its driver lets go of the GPU, its link can
 * outlast NCCL's. So a failure is no cause until every rank has been heard since. */
static bool may_be_a_death(const ls_scene *scene, double waited)
{
    return ls_may_involve_others(scene->failure.status) && waited < DEATH_DELAY &&
           ls_find_silent(scene->ranks, scene->rank_count, waited - GRACE / 2) >= 0;
}

static void judge(ls_watchdog *self)
{
    const ls_scene *scene = &self->scene;
    ls_verdict verdict = scene->rank == 0
                             ? ls_judge(scene->ranks, scene->rank_count, self->options.timeout)
                             : ls_judge_presence(scene->ranks, 1, self->options.timeout);
    /* Rank 0 reports its own failure. */
    if (verdict.fault == LS_FAULT_NONE || (verdict.fault == LS_FAULT_FAILED && scene->rank != 0)) {
        self->accused = 0;
        return;
    }
    if (self->accused == 0)
        self->accused = self->age;
    /* When rank 0 is lost, rank 1 reports. */
    double delay = !self->channel ? 0 : scene->rank <= 1 ? GRACE : DEPUTY_DELAY;
    double waited = self->age - self->accused;
    bool doubtful =
        self->channel && verdict.fault == LS_FAULT_FAILED && may_be_a_death(scene, waited);
    if (waited >= delay && !doubtful)
        report(self, verdict);
}

static void obey_signals(ls_watchdog *self)
{
    if (self->signals == self->signals_obeyed || (self->linked && self->scene.rank != 0))
        return;
    /* After a death the launcher sends them, and the death is the news. */
    if (self->accused != 0)
        return;
    self->signals_obeyed = self->signals;
    const ls_watchdog_options *options = &self->options;
    if (self->linked && options->on_signal &&
        options->on_signal(options->context, !(self->signals & SIGNAL_STOP)))
        return;
    ls_error why;
    ls_error_record(&why, LS_ERR_INTERRUPTED, "a signal came during start-up; run it again");
    if (!self->linked)
        end_alone(self, &why, true);
    set_last_resort(why.status, 3);
    ls_log(LS_LOG_ERROR, "%s", why.message);
    end(self, &why, true);
}

static void keep_deadlines(ls_watchdog *self)
{
    if (self->leaving && self->age >= self->left + self->options.timeout) {
        ls_log(LS_LOG_WARNING, "MPI did not shut down in %g s; leaving without it",
               self->options.timeout);
        _exit(self->exit_code);
    }
    if (!self->linked && self->age >= self->options.startup_timeout) {
        ls_error why;
        ls_error_record(&why, LS_ERR_RANK,
                        "the ranks did not find each other in %g s; check that the launcher "
                        "started all of them and that their hosts can connect to each other, or "
                        "raise --startup-timeout",
                        self->options.startup_timeout);
        end_alone(self, &why, true);
    }
}

static void *watch(void *argument)
{
    ls_watchdog *self = argument;
    mask_signals(SIG_UNBLOCK);
    double before = ls_clock_now();
    pthread_mutex_lock(&self->lock);
    while (!self->quitting) {
        double now = ls_clock_now(), gap = LS_MIN(now - before, GAP_MAX);
        before = now;
        self->age += gap;
        self->signals |= ls_progress_get(&signals_taken);
        if (!self->leaving) {
            if (self->world)
                observe(self, gap);
            if (self->linked)
                judge(self);
            obey_signals(self);
        }
        keep_deadlines(self);

        ls_channel *channel = self->leaving ? NULL : self->channel;
        double rest = LS_MAX(self->next_beat - self->age, 0);
        pthread_mutex_unlock(&self->lock);
        if (channel)
            ls_channel_wait(channel, self->wake, rest);
        else
            poll(&(struct pollfd){.fd = self->wake, .events = POLLIN}, 1, (int)(TICK * 1000));
        eventfd_read(self->wake, &(eventfd_t){0});
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static void unlock_and_wake(ls_watchdog *self)
{
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake, 1);
}

ls_status ls_watchdog_create(const ls_watchdog_options *options, ls_watchdog **out, ls_error *err)
{
    mask_signals(SIG_BLOCK);
    ls_watchdog *self = LS_NEW(ls_watchdog, 1);
    self->options = *options;
    pthread_mutex_init(&self->lock, NULL);
    pthread_mutex_init(&self->plans_lock, NULL);
    self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int problem = self->wake < 0 ? errno : pthread_create(&self->thread, NULL, watch, self);
    *out = problem ? NULL : self;
    if (!problem)
        return LS_OK;
    if (self->wake >= 0)
        close(self->wake);
    free(self);
    return ls_fail(err, LS_ERR_RANK, "cannot start the watchdog: %s; raise ulimit -u and -n",
                   strerror(problem));
}

void ls_watchdog_connect(ls_watchdog *self, ls_world *world)
{
    ls_channel *channel = NULL;
    ls_error err;
    size_t payload_max = LS_MAX(sizeof(ls_error), world->size * sizeof(ls_sighting));
    ls_status status =
        world->size > 1 ? ls_channel_create(world, payload_max, &channel, &err) : LS_OK;

    pthread_mutex_lock(&self->lock);
    self->world = world;
    if (status != LS_OK)
        end_alone(self, &err, false);
    self->channel = channel;
    self->scene.rank = world->rank;
    self->scene.rank_count = world->size;
    self->scene.ranks = LS_NEW(ls_sighting, world->size);
    self->scene.members = LS_NEW(ls_member, world->size);
    memcpy(self->scene.members, world->members, world->size * sizeof(ls_member));
    self->scene.grid = world->grid;
    for (int rank = 0; rank < world->size; rank++)
        self->scene.ranks[rank].place = world->members[rank].place;
    unlock_and_wake(self);

    for (bool linked = false; !linked;) {
        ls_clock_sleep(0.001);
        pthread_mutex_lock(&self->lock);
        linked = self->linked;
        pthread_mutex_unlock(&self->lock);
    }
}

void ls_watchdog_note_members(ls_watchdog *self)
{
    pthread_mutex_lock(&self->lock);
    memcpy(self->scene.members, self->world->members, self->world->size * sizeof(ls_member));
    pthread_mutex_unlock(&self->lock);
}

void ls_watchdog_note_plan(ls_watchdog *self, const ls_plan *plan)
{
    ls_plan_note note = {.step = plan->step,
                         .rows = plan->row_count,
                         .admissions = plan->admission_count,
                         .releases = plan->release_count,
                         .bucket = plan->bucket};
    for (int row = 0; row < plan->row_count; row++)
        note.tokens += plan->rows[row].token_count;
    pthread_mutex_lock(&self->plans_lock);
    self->plans[plan->step % LS_PLANS_KEPT] = note;
    pthread_mutex_unlock(&self->plans_lock);
}

void ls_watchdog_fail(ls_watchdog *self, const ls_error *failure)
{
    pthread_mutex_lock(&self->lock);
    if (!self->linked)
        end_alone(self, failure, true);
    self->own_failure = *failure;
    unlock_and_wake(self);
    for (;;)
        pause();
}

void ls_watchdog_leave(ls_watchdog *self, int exit_code)
{
    pthread_mutex_lock(&self->lock);
    self->leaving = true;
    self->exit_code = exit_code;
    self->left = self->age;
    pthread_mutex_unlock(&self->lock);
}

void ls_watchdog_destroy(ls_watchdog **self)
{
    ls_watchdog *watchdog = *self;
    if (!watchdog)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->quitting = true;
    unlock_and_wake(watchdog);
    pthread_join(watchdog->thread, NULL);
    ls_channel_destroy(&watchdog->channel);
    close(watchdog->wake);
    free(watchdog->scene.ranks);
    free(watchdog->scene.members);
    free(watchdog);
    *self = NULL;
}
