/* The engine's thread, with this one as both its client and its rank. */
#include <stdlib.h>
#include <time.h>

#include "common/clock.h"
#include "common/memory.h"
#include "coordinator/schedule/engine.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/fake_grammar.h"
#include "tests/unit/schedule/simulation.h"

#define PATIENCE 60.0
#define SEQUENCES 40

typedef struct rig {
    ls_queue *plans, *results;
    ls_engine *engine;
    fake_model model;
    fake_answer answers[SEQUENCES];
} rig;

static void discard(void *bytes)
{
    ls_buffer_free(bytes);
    free(bytes);
}

static int set_up(void **state)
{
    ls_error err;
    ls_schedule_options options = simulation_options();
    rig *it = *state = LS_NEW(rig, 1);
    fake_model_init(&it->model, &options);
    LS_EXPECT_OK(ls_queue_create(&it->plans, &err));
    LS_EXPECT_OK(ls_queue_create(&it->results, &err));
    LS_EXPECT_OK(ls_engine_create(&options, it->plans, it->results, &it->engine, &err));
    return 0;
}

static int tear_down(void **state)
{
    rig *it = *state;
    ls_engine_destroy(&it->engine);
    ls_queue_destroy(&it->plans, discard);
    ls_queue_destroy(&it->results, discard);
    fake_model_free(&it->model);
    free(it);
    return 0;
}

static ls_sequence_spec spec_for(int id)
{
    ls_sequence_spec spec = simulation_spec(id % 5, 5 + 3 * id, 30);
    spec.id = id;
    return spec;
}

static void submit(rig *it, int id)
{
    ls_sequence_spec spec = spec_for(id);
    ls_engine_submit(it->engine, &spec, 1);
}

/* Waits for a plan and runs it. Returns its result, or NULL if it stops. */
static ls_buffer *run_plan(rig *it)
{
    ls_buffer *plan = ls_queue_pop(it->plans, PATIENCE), *result = LS_NEW(ls_buffer, 1);
    assert_non_null(plan);
    bool ran = fake_model_run(&it->model, plan, result);
    discard(plan);
    if (!ran)
        discard(result);
    return ran ? result : NULL;
}

/* Waits for a batch, and returns how many sequences it finishes. */
static int read_batch(rig *it)
{
    ls_events *batch = ls_queue_pop(ls_engine_events(it->engine), PATIENCE);
    assert_non_null(batch);
    int finished = 0;
    for (int i = 0; i < batch->count; i++) {
        fake_answer_add(&it->answers[batch->events[i].id], batch, &batch->events[i]);
        finished += batch->events[i].finish != LS_FINISH_NONE;
    }
    ls_events_free(batch);
    return finished;
}

static void test_sequences_are_answered(void **state)
{
    rig *it = *state;
    for (int id = 0; id < SEQUENCES; id++)
        submit(it, id);
    /* Every step of this workload samples, and so has news. */
    for (int finished = 0; finished < SEQUENCES; finished += read_batch(it))
        ls_queue_push(it->results, run_plan(it));
    for (int id = 0; id < SEQUENCES; id++) {
        ls_sequence_spec spec = spec_for(id);
        fake_answer_check(&it->answers[id], &it->model, &spec);
    }
    ls_schedule_stats stats = ls_engine_stats(it->engine);
    assert_int_equal(stats.sampled_tokens, SEQUENCES * 30);
    assert_true(stats.running + stats.waiting == 0 && stats.blocks_free == stats.blocks_total);
}

static void test_two_plans_go_out_and_a_cancel_waits_for_neither(void **state)
{
    rig *it = *state;
    submit(it, 0);
    discard(run_plan(it));
    discard(run_plan(it));
    ls_engine_cancel(it->engine, 7);
    ls_engine_cancel(it->engine, 0);
    assert_int_equal(read_batch(it), 1);
    assert_int_equal(it->answers[0].finish, LS_FINISH_CANCELLED);
    assert_null(ls_queue_pop(it->plans, 0));
}

static void test_stopping_finishes_all_and_stops_the_ranks(void **state)
{
    ls_error err;
    rig *it = *state;
    submit(it, 0);
    discard(run_plan(it));
    discard(run_plan(it));
    submit(it, 1);
    LS_EXPECT_OK(ls_engine_stop(it->engine, &err));
    LS_EXPECT_OK(ls_engine_stop(it->engine, &err));
    assert_int_equal(read_batch(it), 2);
    assert_null(run_plan(it));
    assert_null(ls_queue_pop(it->plans, 0));
}

static void take_masks(rig *it)
{
    ls_buffer *masks = ls_queue_pop(it->plans, PATIENCE);
    assert_non_null(masks);
    fake_model_add_masks(&it->model, masks);
    discard(masks);
}

/* Takes the plan's masks, in so many messages, and runs it. */
static ls_buffer *run_masked(rig *it, ls_buffer *plan, int messages)
{
    ls_buffer *result = LS_NEW(ls_buffer, 1);
    assert_non_null(plan);
    for (int i = 0; i < messages; i++)
        take_masks(it);
    assert_true(fake_model_run(&it->model, plan, result));
    discard(plan);
    return result;
}

static void test_a_plan_goes_ahead_of_its_masks_and_a_stop_waits_for_them(void **state)
{
    ls_error err;
    rig *it = *state;
    ls_sequence_spec spec = spec_for(0);
    spec.grammar = &fake_grammars[0];
    ls_engine_submit(it->engine, &spec, 1);
    ls_buffer *plan = ls_queue_pop(it->plans, PATIENCE);
    for (int step = 0; step < 5; step++) {
        ls_buffer *result = run_masked(it, plan, 1);
        plan = ls_queue_pop(it->plans, PATIENCE); /* Before the token that its mask depends on. */
        assert_null(ls_queue_pop(it->plans, 0));
        if (step == 4) {
            discard(result);
            break;
        }
        ls_queue_push(it->results, result);
        assert_int_equal(read_batch(it), 0);
    }
    LS_EXPECT_OK(ls_engine_stop(it->engine, &err));
    discard(run_masked(it, plan, 1));
    assert_null(run_plan(it));
    assert_int_equal(read_batch(it), 1);
    assert_int_equal(it->answers[0].sampled, 4);
    fake_answer_check(&it->answers[0], &it->model, &spec);
}

static void test_slow_masks_go_out_in_several_messages(void **state)
{
    rig *it = *state;
    static ls_grammar slow = {.length = 9, .seconds = 0.06};
    ls_sequence_spec specs[4];
    for (int id = 0; id < 4; id++) {
        specs[id] = simulation_spec(0, 5, 1);
        specs[id].id = id;
        specs[id].grammar = &slow;
    }
    ls_engine_submit(it->engine, specs, 4);
    ls_queue_push(it->results, run_masked(it, ls_queue_pop(it->plans, PATIENCE), 4));
    assert_int_equal(read_batch(it), 4);
}

static void test_a_bad_result_stops_it(void **state)
{
    ls_error err;
    rig *it = *state;
    submit(it, 0);
    discard(run_plan(it));
    ls_queue_push(it->results, run_plan(it));
    assert_null(run_plan(it));
    assert_int_equal(read_batch(it), 1);
    submit(it, 1);
    assert_int_equal(read_batch(it), 1);
    LS_EXPECT_FAILURE(ls_engine_stop(it->engine, &err), LS_ERR_RANK, "does not answer");
}

static void test_waiting_takes_no_processor_time(void **state)
{
    rig *it = *state;
    submit(it, 0);
    discard(run_plan(it));
    discard(run_plan(it));
    clock_t before = clock();
    ls_clock_sleep(0.2);
    assert_true(clock() - before < CLOCKS_PER_SEC / 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_sequences_are_answered, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_two_plans_go_out_and_a_cancel_waits_for_neither,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_stopping_finishes_all_and_stops_the_ranks, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            test_a_plan_goes_ahead_of_its_masks_and_a_stop_waits_for_them, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_slow_masks_go_out_in_several_messages, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_a_bad_result_stops_it, set_up, tear_down),
        cmocka_unit_test_setup_teardown(test_waiting_takes_no_processor_time, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
