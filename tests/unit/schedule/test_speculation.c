/* How many drafts the scheduler asks for. That they change no answer is checked by every
 * simulation, and at random in test_scheduler_random.c. */
#include "coordinator/schedule/speculation/lookup.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/fake_grammar.h"
#include "tests/unit/schedule/simulation.h"

#define DRAFTS 4
#define PROMPT 20
#define ANSWER 230

/* A step is bound by arithmetic from about so many tokens. */
static ls_step_cost cost_of(double size, double ridge)
{
    return (ls_step_cost){.fixed = size, .token = size / ridge, .several = 0.02 * size};
}

static simulation *start(ls_proposer proposer, int slots, double ridge)
{
    ls_schedule_options options = simulation_options();
    options.capacity.slots = slots;
    options.capacity.blocks = slots * FAKE_CONTEXT_MAX / LS_BLOCK_TOKENS * 2;
    options.capacity.row_drafts = DRAFTS;
    options.capacity.step_drafts = slots * DRAFTS;
    options.speculation = (ls_speculation){.proposer = proposer,
                                           .lookup_min = 1,
                                           .lookup_max = 8,
                                           .draft_vocabulary = FAKE_VOCABULARY,
                                           .cost = cost_of(1, ridge),
                                           .draft_cost = cost_of(0.15, ridge)};
    return simulation_create(&options);
}

static ls_schedule_stats answer(simulation *sim, int sequences)
{
    for (int i = 0; i < sequences; i++)
        simulation_submit(sim, simulation_spec(sim->count, PROMPT, ANSWER));
    simulation_drain(sim);
    return ls_scheduler_stats(sim->scheduler);
}

static void test_good_drafts_save_steps(void **state)
{
    (void)state;
    for (ls_proposer proposer = LS_PROPOSER_LOOKUP; proposer <= LS_PROPOSER_MODEL; proposer++) {
        simulation *sim = start(proposer, 1, 200);
        sim->model.echo_percent = sim->model.agreement_percent = 100;
        ls_schedule_stats stats = answer(sim, 1);
        assert_in_range(stats.steps, ANSWER / (1 + DRAFTS), ANSWER / DRAFTS);
        assert_int_equal(stats.steps + stats.drafts.accepted, ANSWER);
        assert_true(stats.drafts.accepted_at[DRAFTS - 1] > ANSWER / 6);
        simulation_finish(sim);
    }
}

static void test_a_lookup_that_misses_is_not_verified(void **state)
{
    (void)state;
    simulation *sim = start(LS_PROPOSER_LOOKUP, 1, 200);
    ls_schedule_stats stats = answer(sim, 8);
    assert_true(stats.drafts.rows < stats.steps / 20);
    simulation_finish(sim);
}

static void test_a_bad_draft_model_rests_and_is_tried_again(void **state)
{
    (void)state;
    simulation *sim = start(LS_PROPOSER_MODEL, 1, 200);
    ls_schedule_stats bad = answer(sim, 8);
    assert_in_range(bad.drafts.drafts, 10, bad.steps / 15);
    sim->model.agreement_percent = 100;
    ls_schedule_stats good = answer(sim, 8);
    assert_true(good.steps - bad.steps < bad.steps / 3);
    simulation_finish(sim);
}

static void test_drafts_shorten_with_load(void **state)
{
    (void)state;
    double lengths[3];
    for (int i = 0, rows = 1; i < 3; i++, rows *= 8) {
        simulation *sim = start(LS_PROPOSER_MODEL, rows, 12);
        sim->model.agreement_percent = 80;
        ls_schedule_stats stats = answer(sim, LS_MAX(rows, 8));
        lengths[i] =
            (double)stats.drafts.drafts / (double)(stats.sampled_tokens - stats.drafts.accepted);
        simulation_finish(sim);
    }
    assert_true(lengths[0] > 2 && lengths[1] < lengths[0] - 0.5 && lengths[2] < 0.1);
}

static void test_a_cached_prefix_is_fed_once(void **state)
{
    (void)state;
    simulation *sim = start(LS_PROPOSER_MODEL, 1, 200);
    sim->model.agreement_percent = 100;
    simulation_run(sim, simulation_spec(1, 200, 20));
    const uint64_t cold = sim->model.drafter.tokens_run;
    simulation_run(sim, simulation_spec(1, 201, 20));
    assert_true(cold > 200);
    assert_in_range(sim->model.drafter.tokens_run - cold, 10, 50);
    simulation_finish(sim);
}

static void test_a_lookup_resumes_near_its_last_match(void **state)
{
    (void)state;
    /* 5 6 is followed by 7 in the text being copied, and by other tokens before and after it. */
    const int32_t tokens[] = {5,  6,  20, 30, 31, 32, 33, 1, 2,  3, 4, 5, 6, 7, 8,
                              40, 41, 42, 43, 44, 45, 5,  6, 21, 1, 2, 3, 9, 5, 6};
    ls_lookup lookup = {0};
    ls_match_odds odds = {0};
    ls_lookup_follow(&lookup, (ls_ids){tokens, 26}, 2, 4, &odds);
    assert_int_equal(ls_lookup_guess(&lookup, tokens, 0), 3);
    ls_lookup_follow(&lookup, (ls_ids){tokens, 28}, 2, 4, &odds);
    assert_int_equal(lookup.matched, 0);
    ls_lookup_follow(&lookup, (ls_ids){tokens, LS_COUNT(tokens)}, 2, 4, &odds);
    assert_int_equal(ls_lookup_guess(&lookup, tokens, 0), 7);
    assert_int_equal(ls_lookup_guess(&lookup, tokens, 1), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_good_drafts_save_steps),
        cmocka_unit_test(test_a_lookup_that_misses_is_not_verified),
        cmocka_unit_test(test_a_bad_draft_model_rests_and_is_tried_again),
        cmocka_unit_test(test_drafts_shorten_with_load),
        cmocka_unit_test(test_a_cached_prefix_is_fed_once),
        cmocka_unit_test(test_a_lookup_resumes_near_its_last_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
