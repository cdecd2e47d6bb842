/* One API key's flood does not starve another's requests. */
#include "common/random.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/simulation.h"

enum {
    PATIENCE = 32, /* As docs/scheduling.md has it. */
    SLACK = 6      /* For the steps in flight. */
};

static simulated_sequence *submit(simulation *sim, uint32_t key, int prompt_tokens, int max_tokens)
{
    ls_sequence_spec spec = simulation_spec(sim->count, prompt_tokens, max_tokens);
    spec.key = key;
    return simulation_submit(sim, spec);
}

static void run_steps(simulation *sim, int steps)
{
    for (int i = 0; i < steps; i++) {
        while (simulation_plan(sim)) {
        }
        simulation_commit(sim);
    }
}

static void test_keys_start_in_turn(void **state)
{
    (void)state;
    ls_schedule_options options = simulation_options();
    options.capacity.slots = 1;
    simulation *sim = simulation_create(&options);
    const uint32_t keys[] = {7, 7, 7, 7, 2, 2, 9};
    for (size_t i = 0; i < LS_COUNT(keys); i++)
        submit(sim, keys[i], 4, 1);
    simulation_drain(sim);
    const uint64_t steps[] = {1, 4, 6, 7, 2, 5, 3};
    for (size_t i = 0; i < LS_COUNT(keys); i++)
        assert_int_equal(sim->sequences[i].first_step, steps[i]);
    assert_int_equal(simulation_finish(sim).preemptions, 0);
}

static void test_a_request_behind_a_flood_gets_the_next_free_slot(void **state)
{
    (void)state;
    for (int slots = 1; slots <= 4; slots++) {
        ls_schedule_options options = simulation_options();
        options.capacity.slots = slots;
        simulation *sim = simulation_create(&options);
        for (int i = 0; i < 100; i++)
            submit(sim, 0, 4, 5 + i % 4);
        for (int visit = 0; visit < 3; visit++) {
            run_steps(sim, 20);
            const uint64_t planned = sim->model.step + sim->plan_count;
            const simulated_sequence *newcomer = submit(sim, 1, 4, 2);
            run_steps(sim, 20);
            assert_int_equal(newcomer->answer.finish, LS_FINISH_LENGTH);
            for (int i = 0; i < 100; i++) {
                uint64_t started = sim->sequences[i].first_step;
                assert_true(started <= planned || started >= newcomer->first_step);
            }
        }
        assert_int_equal(simulation_finish(sim).preemptions, 0);
    }
}

/* Each of two keys asks again as soon as it has its answer. */
static void test_keys_that_come_and_go_do_not_starve_one_that_stays(void **state)
{
    (void)state;
    ls_schedule_options options = simulation_options();
    options.capacity.slots = 1;
    simulation *sim = simulation_create(&options);
    for (int i = 0; i < 5; i++)
        submit(sim, 0, 4, 6);
    const simulated_sequence *latest[] = {submit(sim, 1, 4, 6), submit(sim, 2, 4, 6)};
    for (int step = 0; step < 5 * 3 * 6; step++) {
        run_steps(sim, 1);
        for (uint32_t i = 0; i < LS_COUNT(latest); i++)
            latest[i] = latest[i]->answer.finish ? submit(sim, 1 + i, 4, 6) : latest[i];
    }
    assert_int_equal(sim->sequences[4].answer.finish, LS_FINISH_LENGTH);
    simulation_finish(sim);
}

static void test_a_key_that_is_alone_keeps_its_places(void **state)
{
    (void)state;
    ls_schedule_options options = simulation_options();
    simulation *sim = simulation_create(&options);
    for (int i = 0; i < 20; i++)
        submit(sim, 1, 4, 200);
    assert_int_equal(simulation_finish(sim).preemptions, 0);
}

static void test_two_floods_share_the_slots_and_then_leave_each_other_alone(void **state)
{
    (void)state;
    ls_schedule_options options = simulation_options();
    simulation *sim = simulation_create(&options);
    for (uint32_t key = 0; key < 2; key++) {
        for (int i = 0; i < 20; i++)
            submit(sim, key, 4, 240);
        run_steps(sim, 100);
    }
    int started = 0;
    for (int i = 20; i < 40; i++)
        started += sim->sequences[i].first_step > 0;
    assert_int_equal(started, options.capacity.slots / 2);
    assert_int_equal(ls_scheduler_stats(sim->scheduler).preemptions, started);
    simulation_finish(sim);
}

/* Whether slots, blocks or a step's tokens are what runs out, and whether the flood's answers are
 * long or short, a newcomer starts soon and is then not held up. */
static void test_a_request_gets_through_any_flood(void **state)
{
    (void)state;
    enum {
        ANSWER = 12
    };
    uint64_t longest_wait = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        ls_schedule_options options = simulation_options();
        options.capacity.slots = 2 + (int)(ls_random(seed, 0) % 7);
        options.capacity.blocks = seed % 3 == 0 ? 32 + (int)(ls_random(seed, 1) % 8) : 128;
        options.capacity.step_tokens = seed % 3 == 1 ? 3 : 512;
        simulation *sim = simulation_create(&options);
        for (int i = 0; i < (seed % 4 ? 24 : 120); i++)
            submit(sim, 0, 1 + (int)(ls_random(seed, 10 + i) % 3), seed % 4 ? 250 : 8);
        run_steps(sim, 5 + (int)(ls_random(seed, 2) % 100));

        uint64_t asked = sim->model.step;
        const simulated_sequence *newcomer = submit(sim, 1, 2, ANSWER);
        run_steps(sim, PATIENCE + 2 * SLACK + ANSWER);
        if (newcomer->answer.finish != LS_FINISH_LENGTH)
            fail_msg("seed %d: only %d tokens came", (int)seed, newcomer->answer.sampled);
        longest_wait = LS_MAX(longest_wait, newcomer->first_step - asked);
        assert_true(ls_scheduler_stats(sim->scheduler).waiting > 0 || seed % 4 == 0);
        simulation_finish(sim);
    }
    assert_in_range(longest_wait, PATIENCE, PATIENCE + SLACK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_keys_start_in_turn),
        cmocka_unit_test(test_a_request_behind_a_flood_gets_the_next_free_slot),
        cmocka_unit_test(test_keys_that_come_and_go_do_not_starve_one_that_stays),
        cmocka_unit_test(test_a_key_that_is_alone_keeps_its_places),
        cmocka_unit_test(test_two_floods_share_the_slots_and_then_leave_each_other_alone),
        cmocka_unit_test(test_a_request_gets_through_any_flood),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
