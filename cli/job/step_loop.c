#include "cli/job/step_loop.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "transport/mpi/backoff.h"
#include "transport/mpi/plan_channel.h"

#define IDLE_AFTER 0.05     /* Seconds without a plan. */
#define DEVICE_SPIN_MAX 1.0 /* A step that takes longer will not notice a sleep. */

typedef struct loop {
    ls_session *session;
    ls_rank *rank;
    ls_queue *plans, *results;
    ls_buffer plan;
    bool stopping;
} loop;

static void report_nan(const loop *self, const ls_result *result)
{
    int count = 0;
    for (int i = 0; i < result->output_count; i++)
        count += result->outputs[i].token == LS_TOKEN_NAN;
    const ls_member *me = &self->session->world->members[0];
    if (count > 0)
        ls_log(LS_LOG_ERROR,
               "rank 0 on %s [%s] found NaN logits in step %" PRIu64 ", at %d of %d outputs, and "
               "only their requests fail; check the weights, or in place of float16 use --dtype "
               "bfloat16",
               me->host, me->device, result->step, count, result->output_count);
}

static ls_status return_result(loop *self, bool *ready, ls_error *err)
{
    ls_result result;
    LS_TRY(ls_rank_poll(self->rank, &result, ready, err));
    if (*ready && self->results) {
        report_nan(self, &result);
        ls_buffer *bytes = LS_NEW(ls_buffer, 1);
        ls_result_encode(&result, bytes);
        ls_queue_push(self->results, bytes);
    }
    return LS_OK;
}

/* Leaves the next plan or masks in self->plan, if one comes within `nap` seconds. */
static ls_status fetch_plan(loop *self, double nap, bool *fetched, ls_error *err)
{
    ls_world *world = self->session->world;
    if (!self->plans) {
        if (nap > 0)
            ls_clock_sleep(nap);
        return ls_plan_channel_receive(world, &self->plan, fetched, err);
    }
    /* The queue wakes its reader, so rank 0 can sleep for long. */
    bool may_rest = nap > 0 && ls_rank_in_flight(self->rank) == 0;
    ls_buffer *popped = ls_queue_pop(self->plans, may_rest ? IDLE_AFTER : nap);
    *fetched = popped != NULL;
    if (!popped)
        return LS_OK;
    ls_buffer_free(&self->plan);
    self->plan = *popped;
    free(popped);
    return ls_plan_channel_send(world, &self->plan, err);
}

static ls_status run_plan(loop *self, ls_error *err)
{
    ls_plan plan;
    LS_TRY(
        ls_plan_decode(self->plan.data, self->plan.size, ls_rank_capacity(self->rank), &plan, err));
    for (int i = 0; i < plan.command_count; i++)
        self->stopping |= plan.commands[i].kind == LS_COMMAND_STOP;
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
    if (in_flight > 0) {
        LS_TRY(return_result(self, acted, err));
        if (*acted)
            return LS_OK;
        sched_yield();
    } else if (awaits_masks) {
        /* Should they never come, the watchdog names rank 0, whose coordinator owes them. */
        if (!self->plans)
            ls_progress_add(&session->progress->work, 1);
    } else if (waited >= IDLE_AFTER) {
        ls_progress_add(&session->progress->work, 1);
        ls_session_set_phase(session, LS_PHASE_IDLE);
    }

    if (self->stopping || in_flight == LS_STEPS_IN_FLIGHT) {
        if (nap > 0)
            ls_clock_sleep(nap);
        return LS_OK;
    }
    LS_TRY(fetch_plan(self, nap, acted, err));
    return !*acted ? LS_OK : awaits_masks ? run_masks(self, err) : run_plan(self, err);
}

ls_status ls_step_loop_run(ls_session *session, ls_rank *rank, ls_queue *plans, ls_queue *results,
                           ls_error *err)
{
    loop self = {session, rank, plans, results, .stopping = false};
    ls_status status = LS_OK;
    double last = ls_clock_now();
    while (status == LS_OK && (!self.stopping || ls_rank_in_flight(rank) > 0)) {
        bool acted = false;
        status = turn(&self, ls_clock_now() - last, &acted, err);
        if (acted)
            last = ls_clock_now();
    }
    ls_buffer_free(&self.plan);
    return status;
}
