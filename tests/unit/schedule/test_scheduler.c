/* The scheduler's policy, case by case. Every case also checks all its plans and answers. */
#include "tests/unit/expect.h"
#include "tests/unit/schedule/simulation.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

static simulation *ample_simulation(void)
{
    ls_schedule_options options = simulation_options();
    return simulation_create(&options);
}

static simulation *tight_simulation(int blocks)
{
    ls_schedule_options options = simulation_options();
    options.capacity.blocks = blocks;
    options.capacity.context_tokens = blocks * LS_BLOCK_TOKENS;
    return simulation_create(&options);
}

static ls_plan next_plan(simulation *sim)
{
    if (sim->plan_count == LS_STEPS_IN_FLIGHT)
        simulation_commit(sim);
    assert_true(simulation_plan(sim));
    return simulation_last_plan(sim);
}

TEST(test_decoding_is_planned_ahead_but_not_past_max_tokens)
{
    simulation *sim = ample_simulation();
    simulation_submit(sim, simulation_spec(1, 20, 3));
    assert_int_equal(next_plan(sim).rows[0].token_count, 20);
    assert_int_equal(next_plan(sim).rows[0].position, 20);
    assert_false(simulation_plan(sim));
    assert_int_equal(next_plan(sim).bucket, 1);
    assert_int_equal(simulation_finish(sim).steps, 3);
}

TEST(test_a_slot_is_reused_while_its_last_row_is_in_flight)
{
    ls_schedule_options options = simulation_options();
    options.capacity.slots = 1;
    simulation *sim = simulation_create(&options);
    simulation_submit(sim, simulation_spec(1, 20, 1));
    simulation_submit(sim, simulation_spec(2, 20, 1));
    next_plan(sim);
    ls_plan plan = next_plan(sim);
    assert_true(plan.release_count == 1 && plan.admission_count == 1);
    simulation_finish(sim);
}

TEST(test_nothing_runs_when_nothing_is_asked)
{
    simulation *sim = ample_simulation();
    assert_int_equal(simulation_submit(sim, simulation_spec(1, 20, 0))->answer.finish,
                     LS_FINISH_LENGTH);
    assert_int_equal(simulation_finish(sim).steps, 0);
}

TEST(test_a_long_prompt_gets_what_decoding_leaves)
{
    ls_schedule_options options = simulation_options();
    options.capacity.step_tokens = 32;
    simulation *sim = simulation_create(&options);
    simulation_submit(sim, simulation_spec(1, 4, 50));
    simulation_submit(sim, simulation_spec(2, 200, 1));
    assert_int_equal(next_plan(sim).rows[1].token_count, 28);
    for (int i = 0; i < 5; i++) {
        ls_plan plan = next_plan(sim);
        assert_true(plan.row_count == 2 && plan.rows[0].sample);
        assert_true(plan.rows[1].token_count == 31 && plan.rows[1].output_count == 0);
    }
    simulation_finish(sim);
}

TEST(test_without_chunking_only_an_oversized_prompt_is_split)
{
    ls_schedule_options options = simulation_options();
    options.capacity.step_tokens = 32;
    options.chunked_prefill = false;
    simulation *sim = simulation_create(&options);
    simulation_submit(sim, simulation_spec(1, 20, 1));
    simulation_submit(sim, simulation_spec(2, 20, 1));
    simulation_submit(sim, simulation_spec(3, 40, 1));
    assert_int_equal(next_plan(sim).row_count, 1);
    ls_plan plan = next_plan(sim);
    assert_true(plan.rows[0].token_count == 20 && plan.rows[1].token_count == 12);
    simulation_finish(sim);
}

TEST(test_the_youngest_is_preempted_and_all_finish)
{
    simulation *sim = tight_simulation(4);
    const simulated_sequence *older = simulation_submit(sim, simulation_spec(1, 3, 50));
    const simulated_sequence *younger = simulation_submit(sim, simulation_spec(2, 3, 50));
    while (!older->answer.finish)
        next_plan(sim);
    assert_int_equal(sim->model.step, 50);
    assert_in_range(younger->answer.sampled, 1, 49);
    assert_int_equal(simulation_finish(sim).preemptions, 1);
}

TEST(test_small_prompts_do_not_starve_a_large_one)
{
    simulation *sim = tight_simulation(8);
    simulation_submit(sim, simulation_spec(1, 10, 20));
    ls_sequence_spec spec = simulation_spec(2, 128, 0);
    spec.score_prompt = true;
    const simulated_sequence *large = simulation_submit(sim, spec);
    for (int i = 0; i < 20; i++)
        simulation_submit(sim, simulation_spec(3 + i, 10, 20));
    simulation_drain(sim);
    assert_int_equal(large->first_step, 21);
    simulation_finish(sim);
}

TEST(test_siblings_wait_a_step_and_share_the_prompt)
{
    simulation *sim = ample_simulation();
    for (int i = 0; i < 4; i++)
        simulation_submit(sim, simulation_spec(1, 70, 2));
    simulation_submit(sim, simulation_spec(2, 10, 2));
    simulation_drain(sim);
    for (int i = 1; i < 4; i++)
        assert_true(sim->sequences[i].first_step == 2 &&
                    sim->sequences[i].answer.cached_tokens == 64);
    assert_int_equal(sim->sequences[4].first_step, 1);
    assert_int_equal(sim->model.tokens_run, 70 + 3 * 6 + 10 + 5);
    simulation_finish(sim);
}

TEST(test_what_is_served_from_the_cache)
{
    simulation *sim = ample_simulation();
    assert_int_equal(simulation_run(sim, simulation_spec(1, 64, 1)), 0);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 65, 1)), 64);
    /* The last token must run, to give logits. */
    assert_int_equal(simulation_run(sim, simulation_spec(1, 64, 1)), 48);

    ls_sequence_spec scored = simulation_spec(1, 65, 1), salted = scored;
    scored.score_prompt = true;
    assert_int_equal(simulation_run(sim, scored), 0);
    salted.salt = "s";
    salted.salt_size = 1;
    assert_int_equal(simulation_run(sim, salted), 0);
    assert_int_equal(simulation_run(sim, salted), 64);
    simulation_finish(sim);
}

TEST(test_generated_blocks_are_cached)
{
    simulation *sim = ample_simulation();
    simulated_sequence *first = simulation_submit(sim, simulation_spec(1, 10, 39));
    simulation_drain(sim);
    memcpy(first->prompt + 10, first->answer.tokens, 39 * sizeof(int32_t));
    ls_sequence_spec next_turn = simulation_spec(1, 49, 1);
    next_turn.prompt = first->prompt;
    assert_int_equal(simulation_run(sim, next_turn), 48);
    simulation_finish(sim);
}

TEST(test_a_grown_rope_shares_only_at_equal_lengths)
{
    ls_schedule_options options = simulation_options();
    options.growth_length = 40;
    simulation *sim = simulation_create(&options);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 35, 1)), 0);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 40, 1)), 32);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 41, 1)), 0);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 42, 1)), 0);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 41, 1)), 32);
    simulation_finish(sim);
}

TEST(test_the_least_recent_prompt_is_evicted_from_its_end)
{
    simulation *sim = tight_simulation(7);
    simulation_run(sim, simulation_spec(1, 33, 1));
    simulation_run(sim, simulation_spec(2, 33, 1));
    assert_int_equal(simulation_run(sim, simulation_spec(1, 33, 1)), 32);
    assert_int_equal(ls_scheduler_stats(sim->scheduler).blocks_cached, 4);
    simulation_run(sim, simulation_spec(3, 49, 1));
    assert_int_equal(simulation_run(sim, simulation_spec(1, 33, 1)), 32);
    assert_int_equal(simulation_run(sim, simulation_spec(2, 33, 1)), 16);
    simulation_finish(sim);
}

/* Whether it is still running, or has already let its blocks go, when the NaN comes back. */
TEST(test_nan_leaves_nothing_in_the_cache)
{
    for (int max_tokens = 1; max_tokens <= 3; max_tokens++) {
        simulation *sim = ample_simulation();
        sim->model.spoilt_step = 1;
        simulated_sequence *spoilt = simulation_submit(sim, simulation_spec(1, 70, max_tokens));
        simulation_drain(sim);
        assert_true(spoilt->answer.finish == LS_FINISH_NAN && spoilt->answer.sampled == 0);
        assert_int_equal(ls_scheduler_stats(sim->scheduler).blocks_cached, 0);
        spoilt->answer.finish = LS_FINISH_CANCELLED; /* Alone, it meets no fault. */
        assert_int_equal(simulation_run(sim, simulation_spec(1, 70, 3)), 0);
        simulation_finish(sim);
    }
}

TEST(test_a_result_must_answer_its_plan)
{
    ls_error err;
    simulation *sim = ample_simulation();
    const int32_t one = 1, none = 0;
    const ls_output good = {.token = 1}, bad = {.token = FAKE_VOCABULARY};
    const ls_result right = {1, 1, 1, 0, &one, &good, .alternatives = NULL};
    LS_EXPECT_FAILURE(ls_scheduler_commit(sim->scheduler, &right, &err), LS_ERR_RANK, "step 1");

    simulation_submit(sim, simulation_spec(1, 5, 2));
    next_plan(sim);
    const ls_result wrong[] = {{2, 1, 1, 0, &one, &good, .alternatives = NULL},
                               {1, 0, 0, 0, NULL, NULL, .alternatives = NULL},
                               {1, 1, 0, 0, &none, NULL, .alternatives = NULL},
                               {1, 1, 1, 0, &one, &bad, .alternatives = NULL}};
    for (size_t i = 0; i < LS_COUNT(wrong); i++)
        LS_EXPECT_FAILURE(ls_scheduler_commit(sim->scheduler, &wrong[i], &err), LS_ERR_RANK,
                          "does not answer");
    simulation_finish(sim);
}

TEST(test_a_pool_smaller_than_the_context_is_refused)
{
    ls_error err;
    ls_scheduler *scheduler;
    ls_schedule_options options = simulation_options();
    options.capacity.blocks = 15;
    LS_EXPECT_FAILURE(ls_scheduler_create(&options, &scheduler, &err), LS_ERR_MEMORY,
                      "--max-model-len");
    assert_null(scheduler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_decoding_is_planned_ahead_but_not_past_max_tokens),
        cmocka_unit_test(test_a_slot_is_reused_while_its_last_row_is_in_flight),
        cmocka_unit_test(test_nothing_runs_when_nothing_is_asked),
        cmocka_unit_test(test_a_long_prompt_gets_what_decoding_leaves),
        cmocka_unit_test(test_without_chunking_only_an_oversized_prompt_is_split),
        cmocka_unit_test(test_the_youngest_is_preempted_and_all_finish),
        cmocka_unit_test(test_small_prompts_do_not_starve_a_large_one),
        cmocka_unit_test(test_siblings_wait_a_step_and_share_the_prompt),
        cmocka_unit_test(test_what_is_served_from_the_cache),
        cmocka_unit_test(test_generated_blocks_are_cached),
        cmocka_unit_test(test_a_grown_rope_shares_only_at_equal_lengths),
        cmocka_unit_test(test_the_least_recent_prompt_is_evicted_from_its_end),
        cmocka_unit_test(test_nan_leaves_nothing_in_the_cache),
        cmocka_unit_test(test_a_result_must_answer_its_plan),
        cmocka_unit_test(test_a_pool_smaller_than_the_context_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
