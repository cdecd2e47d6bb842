/* A leader's last message is empty. Sends are synchronous, so one that completes has arrived, and
 * one that does not tells of a broken link while the watchdogs still hear each other. */
#include "transport/mpi/relay.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/memory.h"
#include "common/progress.h"
#include "common/thread.h"
#include "transport/mpi/backoff.h"
#include "transport/mpi/private.h"

#define TAG 0
#define SPIN_SECONDS 20e-6
#define GAP_MAX 0.4 /* A longer pause, as of a suspended job, counts as this long. */

typedef struct transfer {
    STAILQ_ENTRY(transfer) in_line;
    MPI_Request request;
    ls_buffer *bytes;
} transfer;

typedef STAILQ_HEAD(transfers, transfer) transfers;

typedef struct route {
    int peer;
    ls_queue *outgoing, *incoming;
    transfers sending, receiving;
    double unanswered; /* Seconds since a send last completed, while one is under way. */
    bool ended;        /* The leader's last message has left, or come. */
} route;

typedef struct ls_courier {
    ls_relay_options options;
    ls_thread thread;
    int queue_count, route_count;
    route *routes;
    struct pollfd *watched; /* By route. */
} courier;

static transfer *begin(transfers *line, ls_buffer *bytes)
{
    transfer *made = LS_NEW(transfer, 1);
    made->bytes = bytes;
    STAILQ_INSERT_TAIL(line, made, in_line);
    return made;
}

/* Sets *out to the bytes of the oldest transfer if it is done, and otherwise to NULL. */
static ls_status take_done(transfers *line, ls_buffer **out, ls_error *err)
{
    transfer *first = STAILQ_FIRST(line);
    int done = 0;
    *out = NULL;
    if (first)
        LS_TRY(ls_mpi_check(MPI_Test(&first->request, &done, MPI_STATUS_IGNORE), err));
    if (done) {
        *out = first->bytes;
        STAILQ_REMOVE_HEAD(line, in_line);
        free(first);
    }
    return LS_OK;
}

static ls_status send_some(courier *self, route *it, double gap, bool *acted, ls_error *err)
{
    const ls_world *world = self->options.world;
    for (ls_buffer *bytes; (bytes = ls_queue_pop(it->outgoing, 0)); *acted = true)
        LS_TRY(ls_mpi_check(MPI_Issend(bytes->data, (int)bytes->size, MPI_BYTE, it->peer, TAG,
                                       world->mpi->relay, &begin(&it->sending, bytes)->request),
                            err));
    for (;;) {
        ls_buffer *sent;
        LS_TRY(take_done(&it->sending, &sent, err));
        if (!sent)
            break;
        it->ended |= sent->size == 0;
        it->unanswered = 0;
        ls_buffer_destroy(sent);
    }
    it->unanswered += STAILQ_EMPTY(&it->sending) ? 0 : LS_MIN(gap, GAP_MAX);
    if (it->unanswered < self->options.timeout)
        return LS_OK;
    return ls_fail(err, LS_ERR_RANK,
                   "%s for rank %d on %s have not arrived in %.0f s; check MPI's link between the "
                   "two, by running lockstep doctor under this launcher",
                   world->rank == 0 ? "plans" : "results", it->peer, world->members[it->peer].host,
                   it->unanswered);
}

static ls_status begin_receiving(courier *self, bool *acted, ls_error *err)
{
    const ls_world *world = self->options.world;
    /* A probe looks first and fetches afterwards: only a second one sees what has just come. */
    for (int misses = 0; misses < 2;) {
        MPI_Message message;
        MPI_Status envelope;
        int found, size;
        LS_TRY(ls_mpi_check(
            MPI_Improbe(MPI_ANY_SOURCE, TAG, world->mpi->relay, &found, &message, &envelope), err));
        misses += !found;
        if (!found)
            continue;
        *acted = true;
        route *it = &self->routes[LS_MAX(world->members[envelope.MPI_SOURCE].place.replica - 1, 0)];
        MPI_Get_count(&envelope, MPI_BYTE, &size);
        transfer *made = begin(&it->receiving, LS_NEW(ls_buffer, 1));
        LS_TRY(ls_mpi_check(MPI_Imrecv(ls_buffer_extend(made->bytes, size), size, MPI_BYTE,
                                       &message, &made->request),
                            err));
    }
    return LS_OK;
}

static ls_status deliver(courier *self, route *it, ls_error *err)
{
    for (;;) {
        ls_buffer *bytes;
        LS_TRY(take_done(&it->receiving, &bytes, err));
        if (!bytes)
            return LS_OK;
        if (bytes->size > 0) {
            ls_queue_push(it->incoming, bytes);
            continue;
        }
        ls_buffer_destroy(bytes);
        it->ended = true;
        self->options.on_stopped(self->options.context);
    }
}

static ls_status carry(courier *self, ls_error *err)
{
    double last = ls_clock_now(), before = last;
    for (;;) {
        ls_mpi_stop_if_frozen(self->options.world);
        double now = ls_clock_now();
        bool acted = false, open = false;
        LS_TRY(begin_receiving(self, &acted, err));
        for (route *it = self->routes; it < self->routes + self->route_count; it++) {
            LS_TRY(deliver(self, it, err));
            LS_TRY(send_some(self, it, now - before, &acted, err));
            open |= !it->ended || !STAILQ_EMPTY(&it->sending);
        }
        if (!open)
            return LS_OK;
        before = now;
        last = acted ? now : last;
        double nap = ls_backoff(now - last, SPIN_SECONDS);
        if (nap > 0)
            ppoll(self->watched, self->route_count,
                  &(struct timespec){.tv_nsec = (long)(nap * 1e9)}, NULL);
    }
}

static void *run_thread(void *argument)
{
    courier *self = argument;
    ls_error failure;
    if (carry(self, &failure) != LS_OK)
        self->options.on_failure(self->options.context, &failure);
    return NULL;
}

static void add_route(courier *self, int peer, ls_queue *outgoing, ls_queue *incoming)
{
    self->watched[self->route_count] =
        (struct pollfd){.fd = ls_queue_descriptor(outgoing), .events = POLLIN};
    route *it = &self->routes[self->route_count++];
    *it = (route){.peer = peer, .outgoing = outgoing, .incoming = incoming};
    STAILQ_INIT(&it->sending);
    STAILQ_INIT(&it->receiving);
}

ls_status ls_relay_start(const ls_relay_options *options, ls_relay *out, ls_error *err)
{
    const ls_world *world = options->world;
    int count = world->rank == 0 ? world->grid.replicas : 1;
    courier *self = LS_NEW(courier, 1);
    *self = (courier){.options = *options,
                      .queue_count = count,
                      .routes = LS_NEW(route, count),
                      .watched = LS_NEW(struct pollfd, count)};
    *out = (ls_relay){LS_NEW(ls_queue *, count), LS_NEW(ls_queue *, count), self};
    if (world->replica.rank != 0)
        return LS_OK;
    for (int i = 0; i < count; i++) {
        LS_TRY(ls_queue_create(&out->plans[i], err));
        LS_TRY(ls_queue_create(&out->results[i], err));
        if (world->rank != 0)
            add_route(self, 0, out->results[i], out->plans[i]);
        else if (i > 0)
            add_route(self, ls_world_rank_at(world, (ls_place){.replica = i}), out->plans[i],
                      out->results[i]);
    }
    if (self->route_count == 0)
        return LS_OK;
    return ls_thread_start(&self->thread, "ls-relay", run_thread, self, err);
}

void ls_relay_finish(ls_relay *self)
{
    courier *it = self->courier;
    if (!it->thread.joinable)
        return;
    ls_world *world = it->options.world;
    if (world->rank != 0)
        ls_queue_push(self->results[0], LS_NEW(ls_buffer, 1));
    ls_progress_add(&world->job_waits, 1);
    ls_thread_join(&it->thread);
    ls_progress_add(&world->job_waits, -1);
}

void ls_relay_free(ls_relay *self)
{
    if (!self->courier)
        return;
    for (int i = 0; i < self->courier->queue_count; i++) {
        ls_queue_destroy(&self->plans[i], ls_buffer_destroy);
        ls_queue_destroy(&self->results[i], ls_buffer_destroy);
    }
    free(self->plans);
    free(self->results);
    free(self->courier->routes);
    free(self->courier->watched);
    free(self->courier);
    *self = (ls_relay){0};
}
