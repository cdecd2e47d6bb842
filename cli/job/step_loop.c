#include "cli/job/step_loop.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "rank/step.h"
#include "transport/mpi/backoff.h"
#include "transport/mpi/plan_channel.h"

#define IDLE_AFTER 0.05     /* Seconds without a plan. */
#define DEVICE_SPIN_MAX 1.0 /* A step that takes longer will not notice a sleep. */

typedef struct loop {
    ls_session *session;
    ls_rank *rank;
    bool on_gpu;
    ls_queue *plans, *results;
    ls_buffer plan;
    ls_buffer backlog; /* Of ls_buffer: what came while the device was full, oldest first. */
    int results_due;   /* On the leader of several stages: those that the last has yet to send. */
    bool depends;      /* The watchdog knows that it only waits for them. */
    bool stopping;
} loop;

static void report_nan(const loop *self, const ls_result *result)
{
    int count = 0;
    for (int i = 0; i < result->output_count; i++)
        count += result->outputs[i].token == LS_TOKEN_NAN;
    const ls_world *world = self->session->world;
    const ls_member *me = &world->members[world->rank];
    if (count > 0)
        ls_log(LS_LOG_ERROR,
               "rank %d on %s [%s] found NaN logits in step %" PRIu64 ", at %d of %d outputs, and "
               "only their requests fail; check the weights, or in place of float16 use --dtype "
               "bfloat16",
               world->rank, me->host, me->device, result->step, count, result->output_count);
}

static void push_result(const loop *self, ls_buffer bytes)
{
    ls_buffer *owned = LS_NEW(ls_buffer, 1);
    *owned = bytes;
    ls_queue_push(self->results, owned);
}

static ls_status return_result(loop *self, bool *ready, ls_error *err)
{
    ls_result result;
    LS_TRY(ls_rank_poll(self->rank, &result, ready, err));
    ls_world *world = self->session->world;
    if (!*ready || world->place.stage < world->grid.stages - 1 || world->place.tensor > 0)
        return LS_OK;
    report_nan(self, &result);
    ls_buffer bytes = {0};
    ls_result_encode(&result, &bytes);
    if (self->results) {
        push_result(self, bytes);
        return LS_OK;
    }
    ls_status status = ls_plan_channel_send_result(world, &bytes, err);
    ls_buffer_free(&bytes);
    return status;
}

static ls_status forward_result(loop *self, bool *received, ls_error *err)
{
    ls_buffer bytes = {0};
    ls_status status = ls_plan_channel_receive_result(self->session->world, &bytes, received, err);
    if (status != LS_OK || !*received) {
        ls_buffer_free(&bytes);
        return status;
    }
    push_result(self, bytes);
    self->results_due--;
    ls_progress_add(&self->session->progress->work, 1);
    return LS_OK;
}

static void set_depends(loop *self, bool depends)
{
    if (depends != self->depends)
        ls_world_depend(self->session->world, depends ? 1 : -1);
    self->depends = depends;
}

/* A later stage gets plans long before their turn, and the leader waits until they have left. */
static ls_status keep_for_later(loop *self, ls_error *err)
{
    ls_buffer bytes = {0};
    bool received;
    ls_status status = ls_plan_channel_receive(self->session->world, &bytes, &received, err);
    if (received)
        ls_buffer_append(&self->backlog, &bytes, sizeof bytes);
    return status;
}

static bool take_from_backlog(loop *self)
{
    ls_buffer *backlog = &self->backlog;
    if (backlog->size == 0)
        return false;
    ls_buffer_free(&self->plan);
    memcpy(&self->plan, backlog->data, sizeof self->plan);
    memmove(backlog->data, backlog->data + sizeof self->plan, backlog->size - sizeof self->plan);
    ls_buffer_truncate(backlog, backlog->size - sizeof self->plan);
    return true;
}

/* Leaves the next plan or masks in self->plan, if one comes within `nap` seconds. */
static ls_status fetch_plan(loop *self, double nap, bool *fetched, ls_error *err)
{
    ls_world *world = self->session->world;
    *fetched = take_from_backlog(self);
    if (*fetched)
        return LS_OK;
    if (!self->plans) {
        if (nap > 0)
            ls_clock_sleep(nap);
        return ls_plan_channel_receive(world, &self->plan, fetched, err);
    }
    /* The queue wakes its reader, so a leader can sleep for long. */
    bool may_rest = nap > 0 && ls_rank_in_flight(self->rank) == 0 && self->results_due == 0;
    ls_buffer *popped = ls_queue_pop(self->plans, may_rest ? IDLE_AFTER : nap);
    *fetched = popped != NULL;
    if (!popped)
        return LS_OK;
    ls_buffer_free(&self->plan);
    self->plan = *popped;
    free(popped);
    set_depends(self, false);
    /* A later stage on the CPU does not poll while it computes, and this rank does while it waits.
     */
    const ls_collectives *awaited = self->on_gpu ? &world->replica : &world->tensor;
    return ls_plan_channel_send(world, &self->plan, awaited->rank_count, err);
}

static ls_status run_plan(loop *self, ls_error *err)
{
    ls_plan plan;
    LS_TRY(
        ls_plan_decode(self->plan.data, self->plan.size, ls_rank_capacity(self->rank), &plan, err));
    for (int i = 0; i < plan.command_count; i++)
        self->stopping |= plan.commands[i].kind == LS_COMMAND_STOP;
    self->results_due +=
        self->plans && self->session->world->grid.stages > 1 && ls_plan_has_result(&plan);
    ls_watchdog_note_plan(self->session->watchdog, &plan);
    ls_progress_set(&self->session->progress->phase, LS_PHASE_STEP);
    return ls_rank_submit(self->rank, &plan, err);
}

static ls_status run_masks(loop *self, ls_error *err)
{
    ls_masks masks;
    LS_TRY(ls_masks_decode(self->plan.data, self->plan.size, ls_rank_capacity(self->rank), &masks,
                           err));
    return ls_rank_submit_masks(self->rank, &masks, err);
}

/* Does one thing if it can, having `waited` so long for the chance. A result goes first, since the
 * coordinator makes the next plan from it. */
static ls_status turn(loop *self, double waited, bool *acted, ls_error *err)
{
    ls_session *session = self->session;
    int in_flight = ls_rank_in_flight(self->rank);
    bool awaits_masks = ls_rank_awaits_masks(self->rank);
    double nap = ls_backoff(waited, in_flight > 0 ? DEVICE_SPIN_MAX : session->world->spin);
    if (self->results_due > 0) {
        LS_TRY(forward_result(self, acted, err));
        if (*acted)
            return LS_OK;
    }
    set_depends(self, self->results_due > awaits_masks && in_flight == 0);
    if (in_flight > 0) {
        LS_TRY(return_result(self, acted, err));
        if (*acted)
            return LS_OK;
        sched_yield();
    } else if (awaits_masks) {
        /* Should they never come, the watchdog names rank 0, whose coordinator owes them. */
        if (!self->plans)
            ls_progress_add(&session->progress->work, 1);
    } else if (waited >= IDLE_AFTER && self->results_due == 0) {
        ls_progress_add(&session->progress->work, 1);
        ls_session_set_phase(session, LS_PHASE_IDLE);
    }

    if (self->stopping || in_flight == LS_STEPS_IN_FLIGHT) {
        if (nap > 0)
            ls_clock_sleep(nap);
        return session->world->place.stage > 0 ? keep_for_later(self, err) : LS_OK;
    }
    LS_TRY(fetch_plan(self, nap, acted, err));
    return !*acted ? LS_OK : awaits_masks ? run_masks(self, err) : run_plan(self, err);
}

ls_status ls_step_loop_run(ls_session *session, ls_rank *rank, ls_queue *plans, ls_queue *results,
                           ls_error *err)
{
    loop self = {session, rank, ls_rank_is_on_gpu(rank), plans, results, .stopping = false};
    ls_status status = LS_OK;
    double last = ls_clock_now();
    while (status == LS_OK && (!self.stopping || ls_rank_in_flight(rank) + self.results_due > 0)) {
        bool acted = false;
        status = turn(&self, ls_clock_now() - last, &acted, err);
        if (acted)
            last = ls_clock_now();
    }
    set_depends(&self, false);
    while (take_from_backlog(&self)) {
    }
    ls_buffer_free(&self.backlog);
    ls_buffer_free(&self.plan);
    LS_TRY(status);
    LS_TRY(ls_rank_drain(rank, err));
    return ls_world_flush(session->world, err);
}
