/* The scheduler's policy for sliding windows and for the swap space, case by case. */
#include "tests/unit/expect.h"
#include "tests/unit/schedule/simulation.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

static const ls_groups all_sliding = {.sliding = 1, .window = 32, .span = 4};
static const ls_groups mixed = {.full = 1, .sliding = 2, .window = 32, .span = 4};

static ls_schedule_options with_blocks(int blocks, int host_blocks)
{
    ls_schedule_options options = simulation_options();
    options.capacity.blocks = blocks;
    options.capacity.host_blocks = host_blocks;
    options.capacity.context_tokens = LS_MIN(blocks * LS_BLOCK_TOKENS, FAKE_CONTEXT_MAX);
    return options;
}

static ls_schedule_options with_groups(ls_groups groups, int blocks)
{
    ls_schedule_options options = simulation_options();
    options.capacity.groups = groups;
    options.capacity.blocks = blocks;
    return options;
}

static void step(simulation *sim)
{
    assert_true(simulation_plan(sim) && simulation_commit(sim));
}

TEST(test_a_whole_context_runs_in_the_blocks_that_it_needs_and_no_fewer)
{
    const struct {
        ls_groups groups;
        int blocks;
    } cases[] = {{all_sliding, 4}, {mixed, 16 + 2 * 4}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_schedule_options options = with_groups(cases[i].groups, cases[i].blocks);
        simulation *sim = simulation_create(&options);
        simulation_submit(sim, simulation_spec(1, 150, 106));
        simulation_drain(sim);
        assert_int_equal(sim->model.tokens_run, 255);
        assert_int_equal(simulation_finish(sim).preemptions, 0);

        ls_error err;
        ls_scheduler *none;
        options.capacity.blocks--;
        LS_EXPECT_FAILURE(ls_scheduler_create(&options, &none, &err), LS_ERR_MEMORY, "fewer");
    }
}

TEST(test_more_sequences_run_at_once_than_their_contexts_would_allow)
{
    ls_schedule_options options = with_groups(all_sliding, 8 * 5);
    simulation *sim = simulation_create(&options);
    for (int i = 0; i < 8; i++)
        simulation_submit(sim, simulation_spec(i, 20, 200));
    ls_schedule_stats stats = simulation_finish(sim);
    assert_true(stats.steps == 200 && stats.preemptions == 0);
}

TEST(test_a_prefix_is_found_by_its_last_window)
{
    for (int i = 0; i < 2; i++) {
        ls_schedule_options options = with_groups(i ? mixed : all_sliding, 128);
        simulation *sim = simulation_create(&options);
        simulation_run(sim, simulation_spec(1, 200, 1));
        assert_int_equal(simulation_run(sim, simulation_spec(1, 230, 1)), 192);
        assert_int_equal(simulation_run(sim, simulation_spec(1, 100, 1)), 96); /* Long passed. */
        simulation_finish(sim);

        /* Only the last window is left. */
        options.capacity.blocks = i ? 16 + 2 * 4 : 4;
        sim = simulation_create(&options);
        simulation_run(sim, simulation_spec(1, 250, 1));
        assert_int_equal(simulation_run(sim, simulation_spec(1, 255, 1)), 240);
        assert_int_equal(simulation_run(sim, simulation_spec(1, 100, 1)), 0);
        simulation_finish(sim);
    }
}

TEST(test_a_long_answer_does_not_flush_the_prefix_cache)
{
    ls_schedule_options options = with_groups(all_sliding, 12);
    simulation *sim = simulation_create(&options);
    simulation_run(sim, simulation_spec(1, 33, 1));
    const simulated_sequence *turn = simulation_submit(sim, simulation_spec(2, 16, 230));
    simulation_drain(sim);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 33, 1)), 32);

    /* The next turn finds it, though it leaves out its last 40 tokens. */
    int32_t prompt[FAKE_CONTEXT_MAX];
    ls_sequence_spec next = simulation_spec(2, 16 + 190, 1);
    next.prompt = memcpy(prompt, turn->prompt, 16 * sizeof *prompt);
    memcpy(prompt + 16, turn->answer.tokens, 190 * sizeof *prompt);
    assert_int_equal(simulation_run(sim, next), 192);
    simulation_finish(sim);
}

TEST(test_an_evicted_prefix_comes_back_from_the_host)
{
    for (int host_blocks = 0; host_blocks <= 32; host_blocks += 32) {
        ls_schedule_options options = with_blocks(10, host_blocks);
        simulation *sim = simulation_create(&options);
        simulation_run(sim, simulation_spec(1, 150, 1));
        simulation_run(sim, simulation_spec(2, 150, 1));
        assert_int_equal(simulation_run(sim, simulation_spec(1, 150, 1)), host_blocks ? 144 : 0);
        assert_int_equal(simulation_run(sim, simulation_spec(2, 150, 1)), host_blocks ? 144 : 0);
        /* What the host still has is not copied again. */
        ls_schedule_stats stats = simulation_finish(sim);
        assert_int_equal(stats.blocks_swapped_out, host_blocks ? 18 : 0);
        assert_int_equal(stats.blocks_swapped_in, host_blocks ? 18 : 0);
    }
}

TEST(test_a_prompt_that_fills_the_device_is_saved_as_it_is_written)
{
    ls_schedule_options options = with_blocks(10, 64);
    options.capacity.hidden_copies = 16;
    simulation *sim = simulation_create(&options);
    simulation_run(sim, simulation_spec(1, 150, 1));
    simulation_run(sim, simulation_spec(2, 150, 1));
    assert_int_equal(simulation_run(sim, simulation_spec(1, 150, 1)), 144);
    assert_true(sim->model.cache.trailed == 18 && sim->model.cache.awaited_out == 0);
    simulation_finish(sim);
}

/* Of two sequences that outgrow the device. */
static uint64_t tokens_recomputed(const ls_schedule_options *options)
{
    simulation *sim = simulation_create(options);
    simulation_submit(sim, simulation_spec(1, 60, 100));
    simulation_submit(sim, simulation_spec(2, 60, 100));
    simulation_drain(sim);
    uint64_t again = sim->model.tokens_run - 2 * 159;
    assert_int_equal(simulation_finish(sim).preemptions, 1);
    return again;
}

TEST(test_a_preempted_sequence_recomputes_at_most_its_last_block)
{
    for (int caching = 0; caching < 2; caching++) {
        ls_schedule_options options = with_blocks(10, 0);
        options.prefix_caching = caching;
        assert_int_equal(tokens_recomputed(&options), 80);
        options.capacity.host_blocks = 16;
        assert_in_range(tokens_recomputed(&options), 0, LS_BLOCK_TOKENS);
        options.recompute = !caching;
        assert_true(caching || tokens_recomputed(&options) == 80);
    }
}

TEST(test_other_prefixes_do_not_push_a_preempted_sequence_off_the_host)
{
    ls_schedule_options options = with_groups(all_sliding, 5);
    options.capacity.host_blocks = 3;
    simulation *sim = simulation_create(&options);
    simulation_submit(sim, simulation_spec(1, 20, 236)); /* Its passed blocks flood the host. */
    simulation_submit(sim, simulation_spec(2, 10, 100));
    while (ls_scheduler_stats(sim->scheduler).swapped == 0)
        step(sim);
    simulation_drain(sim);
    assert_in_range(sim->model.tokens_run - (255 + 109), 0, LS_BLOCK_TOKENS - 1);
    assert_true(simulation_finish(sim).blocks_swapped_in > 0);
}

TEST(test_running_sequences_wait_for_no_copy)
{
    ls_schedule_options options = with_blocks(20, 64);
    options.capacity.hidden_copies = 2;
    simulation *sim = simulation_create(&options);
    for (int theme = 1; theme <= 3; theme++)
        simulation_run(sim, simulation_spec(theme, 170, 1));
    const simulated_sequence *stream = simulation_submit(sim, simulation_spec(4, 5, 100));
    for (int i = 0; i < 8; i++)
        step(sim);

    fake_cache before = sim->model.cache;
    const simulated_sequence *back = simulation_submit(sim, simulation_spec(1, 170, 1));
    int steps = 0;
    for (; back->answer.finish == LS_FINISH_NONE; steps++)
        step(sim);
    assert_int_equal(back->answer.cached_tokens, 160);
    assert_int_equal(steps, 10 / 2 + 1);
    assert_int_equal(stream->answer.sampled, 8 + steps);
    simulation_drain(sim);
    assert_int_equal(sim->model.cache.awaited_in, before.awaited_in);
    assert_int_equal(sim->model.cache.awaited_out, before.awaited_out);
    simulation_finish(sim);
}

TEST(test_spoilt_blocks_leave_the_host_too)
{
    ls_schedule_options options = with_groups(all_sliding, 4);
    options.capacity.host_blocks = 32;
    simulation *sim = simulation_create(&options);
    sim->model.spoilt_step = 1;
    simulated_sequence *first = simulation_submit(sim, simulation_spec(1, 200, 1));
    simulation_drain(sim);
    assert_int_equal(first->answer.finish, LS_FINISH_NAN);
    assert_true(ls_scheduler_stats(sim->scheduler).blocks_swapped_out > 0);
    assert_int_equal(simulation_run(sim, simulation_spec(1, 100, 1)), 0);
    first->answer.finish = LS_FINISH_CANCELLED; /* Alone it would not have failed. */
    simulation_finish(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_whole_context_runs_in_the_blocks_that_it_needs_and_no_fewer),
        cmocka_unit_test(test_more_sequences_run_at_once_than_their_contexts_would_allow),
        cmocka_unit_test(test_a_prefix_is_found_by_its_last_window),
        cmocka_unit_test(test_a_long_answer_does_not_flush_the_prefix_cache),
        cmocka_unit_test(test_an_evicted_prefix_comes_back_from_the_host),
        cmocka_unit_test(test_a_prompt_that_fills_the_device_is_saved_as_it_is_written),
        cmocka_unit_test(test_a_preempted_sequence_recomputes_at_most_its_last_block),
        cmocka_unit_test(test_other_prefixes_do_not_push_a_preempted_sequence_off_the_host),
        cmocka_unit_test(test_running_sequences_wait_for_no_copy),
        cmocka_unit_test(test_spoilt_blocks_leave_the_host_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
