/* The scheduler's plans keep the stages of a pipeline busy, on a clock that the test keeps. A stage
 * takes one unit of time to read its weights, or longer if the plan has many tokens. */
#include <math.h>

#include "common/random.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/simulation.h"

#define SLOTS 64
#define FREE_TOKENS 4 /* So many cost no more than one. */

typedef struct pipeline {
    simulation *sim;
    int stages;
    double now, busy;                  /* The coordinator's time; a stage's time at work. */
    double free[SIMULATED_STAGES_MAX]; /* When each has done the plans so far. */
    double sampled[SLOTS];             /* When the slot's newest token is there. */
    double done[SIMULATED_PLANS_MAX];  /* By step, modulo their number. */
    int most_tokens;
} pipeline;

static pipeline pipeline_of(int stages, int microbatch_tokens)
{
    ls_schedule_options options = simulation_options();
    options.capacity.slots = SLOTS;
    options.capacity.blocks = 1024;
    options.stages = stages;
    options.microbatch_tokens = microbatch_tokens;
    return (pipeline){.sim = simulation_create(&options), .stages = stages};
}

static void run_last_plan(pipeline *self)
{
    ls_plan plan = simulation_last_plan(self->sim);
    double time = self->now;
    int tokens = 0;
    for (int i = 0; i < plan.admission_count; i++)
        self->sampled[plan.admissions[i].slot] = 0;
    for (int i = 0; i < plan.row_count; i++) {
        time = fmax(time, self->sampled[plan.rows[i].slot]);
        tokens += plan.rows[i].token_count;
    }
    double cost = fmax(1, (double)tokens / FREE_TOKENS);
    for (int stage = 0; stage < self->stages; stage++)
        time = self->free[stage] = fmax(time, self->free[stage]) + cost;
    for (int i = 0; i < plan.row_count; i++)
        self->sampled[plan.rows[i].slot] = plan.rows[i].sample ? time : 0;
    self->done[plan.step % SIMULATED_PLANS_MAX] = time;
    self->busy += cost;
    self->most_tokens = LS_MAX(self->most_tokens, tokens);
}

static void run_until_finished(pipeline *self, const simulated_sequence *sequence)
{
    simulation *sim = self->sim;
    while (sequence ? sequence->answer.finish == LS_FINISH_NONE : sim->finished < sim->count) {
        while (simulation_plan(sim))
            run_last_plan(self);
        assert_true(simulation_commit(sim));
        self->now = self->done[sim->model.step % SIMULATED_PLANS_MAX];
    }
}

static void test_decoding_keeps_every_stage_busy(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed++) {
        int stages = 2 + (int)(seed % (SIMULATED_STAGES_MAX - 1));
        int count = 4 * stages + (int)(ls_random(seed, 0) % (SLOTS - 4 * stages + 1));
        pipeline it = pipeline_of(stages, 8);
        for (int i = 0; i < count; i++) {
            ls_sequence_spec spec = simulation_spec(i, 1 + (int)(ls_random(seed, 1 + i) % 9), 120);
            simulation_submit(it.sim, spec);
        }
        run_until_finished(&it, NULL);
        /* A round lasts as long as its largest microbatch takes through all the stages. */
        int largest = LS_CEIL_DIV(count, stages);
        double possible = (double)count / (largest * stages);
        if (it.busy < 0.95 * possible * it.now)
            fail_msg("%d sequences keep %d stages busy for %.2f of the time", count, stages,
                     it.busy / it.now);
        simulation_finish(it.sim);
    }
}

static void test_few_sequences_go_as_fast_as_one(void **state)
{
    (void)state;
    for (int count = 1; count <= 8; count++) {
        pipeline it = pipeline_of(4, 8);
        for (int i = 0; i < count; i++)
            simulation_submit(it.sim, simulation_spec(i, 1, 100));
        run_until_finished(&it, NULL);
        assert_in_range(it.now, 4 * 100, 4 * 103);
        simulation_finish(it.sim);
    }
}

/* A coordinator that lags finds every result back when it plans. */
static void test_sequences_keep_level_in_an_empty_pipeline(void **state)
{
    (void)state;
    for (int stages = 2; stages <= SIMULATED_STAGES_MAX; stages++) {
        for (int count = 2; count <= 3 * stages; count++) {
            simulation *sim = pipeline_of(stages, 8).sim;
            for (int i = 0; i < count; i++)
                simulation_submit(sim, simulation_spec(i, 1, 60));
            int rows[SLOTS] = {0};
            while (sim->finished == 0) {
                assert_true(simulation_plan(sim));
                const ls_plan plan = simulation_last_plan(sim);
                for (int i = 0; i < plan.row_count; i++)
                    rows[plan.rows[i].slot]++;
                assert_true(simulation_commit(sim));
            }
            int total = 0;
            for (int slot = 0; slot < SLOTS; slot++)
                total += rows[slot];
            assert_in_range(total, 58 * count, 60 * count);
            simulation_finish(sim);
        }
    }
}

/* Four chunks take 7 turns of a quarter, where the whole prompt would take 4. */
static void test_a_prompt_is_cut_for_the_stages_beside_a_stream(void **state)
{
    (void)state;
    for (int least = 0; least <= 8; least += 8) {
        pipeline it = pipeline_of(4, least);
        simulated_sequence *stream = simulation_submit(it.sim, simulation_spec(0, 1, 100));
        run_until_finished(&it, simulation_submit(it.sim, simulation_spec(1, 1, 5)));
        double start = it.now, whole = 4.0 * 192 / FREE_TOKENS;
        run_until_finished(&it, simulation_submit(it.sim, simulation_spec(2, 192, 1)));
        assert_true(least > 0 ? it.now - start < 0.5 * whole : it.now - start >= whole);
        assert_in_range(it.most_tokens, least > 0 ? 48 : 192, least > 0 ? 50 : 193);
        assert_int_equal(stream->answer.finish, LS_FINISH_NONE);
        simulation_finish(it.sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_decoding_keeps_every_stage_busy),
        cmocka_unit_test(test_few_sequences_go_as_fast_as_one),
        cmocka_unit_test(test_sequences_keep_level_in_an_empty_pipeline),
        cmocka_unit_test(test_a_prompt_is_cut_for_the_stages_beside_a_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
