#include "cli/commands/bench/planning.h"

#include <stdlib.h>

#include "cli/commands/bench/null_model.h"
#include "common/clock.h"
#include "common/memory.h"
#include "common/random.h"
#include "coordinator/schedule/scheduler.h"
#include "coordinator/schedule/sequence.h"

#define TIMED_STEPS 1000
#define WARMUP_GENERATIONS 3 /* By then the cache is full, and each new block evicts one. */

typedef struct trial {
    const ls_schedule_options *schedule;
    ls_scheduler *scheduler;
    int input_len, output_len;
    int32_t *prompt;
    uint64_t submitted;
    ls_buffer plan, result;
} trial;

/* Two steps' worth wait, so that no slot stays empty. */
static void top_up(trial *self)
{
    const ls_capacity *capacity = &self->schedule->capacity;
    ls_schedule_stats stats = ls_scheduler_stats(self->scheduler);
    int wanted = capacity->slots + 2 * LS_CEIL_DIV(capacity->slots, self->output_len);
    for (int open = stats.running + stats.waiting; open < wanted; open++) {
        uint64_t id = self->submitted++;
        for (int i = 0; i < self->input_len; i++)
            self->prompt[i] = (int32_t)(ls_random(id, i) % capacity->sampled_vocabulary);
        uint64_t stagger = LS_MIN(id + 1, (uint64_t)capacity->slots);
        ls_sequence_spec spec = {
            .id = id,
            .prompt = self->prompt,
            .prompt_tokens = self->input_len,
            .max_tokens = (int32_t)LS_CEIL_DIV(stagger * self->output_len, capacity->slots),
            .sampling = {.logprobs = -1, .top_p = 1, .repetition_penalty = 1}};
        ls_scheduler_submit(self->scheduler, ls_sequence_create(&spec, self->schedule));
    }
}

static ls_status step(trial *self, ls_planning_costs *costs, ls_error *err)
{
    ls_buffer_free(&self->plan);
    ls_buffer_free(&self->result);
    top_up(self);
    double start = ls_clock_now();
    ls_scheduler_plan(self->scheduler, &self->plan);
    double planned = ls_clock_now();
    LS_TRY(ls_null_model_answer(&self->schedule->capacity, &self->plan, &self->result, err));

    double answered = ls_clock_now();
    ls_result result;
    LS_TRY(ls_result_decode(self->result.data, self->result.size, &result, err));
    LS_TRY(ls_scheduler_commit(self->scheduler, &result, err));
    ls_events_free(ls_scheduler_events(self->scheduler));
    if (!costs)
        return LS_OK;
    ls_timings_add(&costs->commit, ls_clock_now() - answered, 1);
    ls_timings_add(&costs->plan, planned - start, 1);
    costs->rows += (double)result.row_count / TIMED_STEPS;
    costs->plan_bytes += (double)self->plan.size / TIMED_STEPS;
    costs->result_bytes += (double)self->result.size / TIMED_STEPS;
    return LS_OK;
}

ls_status ls_time_planning(const ls_schedule_options *schedule, int input_len, int output_len,
                           ls_planning_costs *out, ls_error *err)
{
    *out = (ls_planning_costs){0};
    trial self = {.schedule = schedule, .input_len = input_len, .output_len = output_len};
    LS_TRY(ls_scheduler_create(schedule, &self.scheduler, err));
    self.prompt = LS_NEW(int32_t, input_len);
    ls_status status = LS_OK;
    for (int i = -WARMUP_GENERATIONS * output_len; i < TIMED_STEPS && status == LS_OK; i++)
        status = step(&self, i >= 0 ? out : NULL, err);
    ls_scheduler_destroy(&self.scheduler);
    ls_buffer_free(&self.plan);
    ls_buffer_free(&self.result);
    free(self.prompt);
    return status;
}
