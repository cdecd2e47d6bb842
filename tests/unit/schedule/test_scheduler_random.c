/* Seeded workloads under random limits: whatever the scheduler does, each sequence gets the answer
 * that it gets alone. LOCKSTEP_SIMULATIONS sets how many are run. */
#include <stdlib.h>

#include "common/random.h"
#include "tests/unit/expect.h"
#include "tests/unit/schedule/fake_grammar.h"
#include "tests/unit/schedule/simulation.h"

static uint64_t seed, draws, runs;

static int between(int least, int most)
{
    return least + (int)(ls_random(seed, draws++) % (uint64_t)(most - least + 1));
}

static bool one_in(int odds)
{
    return between(1, odds) == 1;
}

static ls_groups random_groups(void)
{
    ls_groups it = {.full = between(0, 2), .sliding = between(1, 3), .window = between(1, 70)};
    it.span = LS_CEIL_DIV(it.window - 1, LS_BLOCK_TOKENS) + between(1, 4);
    return it;
}

static void speculate_at_random(ls_schedule_options *options)
{
    ls_capacity *it = &options->capacity;
    it->row_drafts = between(1, one_in(4) ? LS_DRAFTS_MAX : 6);
    it->step_drafts = between(1, it->slots * it->row_drafts);
    it->step_outputs = LS_MAX(it->step_outputs, ls_step_samples(it));
    options->speculation = (ls_speculation){
        .proposer = one_in(2) && it->groups.sliding == 0 ? LS_PROPOSER_MODEL : LS_PROPOSER_LOOKUP,
        .fixed = one_in(2),
        .patient = one_in(4),
        .staged = options->stages > 1,
        .lookup_min = between(1, 2),
        .lookup_max = between(2, 8),
        .rows_max = one_in(4) ? between(1, 4) : 0,
        .tokens_max = one_in(4) ? between(1, 100) : 0,
        .draft_vocabulary = FAKE_VOCABULARY,
        .cost = {.fixed = 1, .token = 0.01},
        .draft_cost = {.fixed = 0.1, .token = 0.001}};
}

static ls_schedule_options random_options(void)
{
    ls_schedule_options options = simulation_options();
    ls_capacity *it = &options.capacity;
    it->slots = between(1, 12);
    it->context_tokens = between(2, 160);
    it->step_tokens = between(1, one_in(3) ? 8 : 200);
    it->step_outputs = it->slots + between(0, 30);
    it->admitted_tokens = it->context_tokens + between(0, 300);
    it->groups = one_in(2) ? random_groups() : (ls_groups){0};
    int groups = ls_group_count(it->groups);
    it->blocks = ls_blocks_needed(it->groups, it->context_tokens) +
                 between(0, groups * (one_in(4) ? 60 : 6));
    it->host_blocks = one_in(2) ? between(1, groups * (one_in(2) ? 60 : 8)) : 0;
    it->hidden_copies = between(1, one_in(2) ? 4 : 40);
    options.recompute = one_in(6);
    options.growth_length = one_in(4) ? between(1, 100) : 0;
    options.prefix_caching = !one_in(5);
    options.chunked_prefill = !one_in(4);
    options.stages = one_in(3) ? between(2, SIMULATED_STAGES_MAX) : 1;
    options.microbatch_tokens = between(0, 20);
    if (one_in(2))
        speculate_at_random(&options);
    return options;
}

/* Often it begins as an earlier one did, and goes on with what that one sampled. */
static void submit_random(simulation *sim, int keys)
{
    static const int32_t stop_ids[] = {3, 17};
    int context = sim->model.options.capacity.context_tokens;
    int prompt_tokens = between(1, one_in(2) ? context : LS_MIN(context, 40));
    int room = context - prompt_tokens;
    ls_sequence_spec spec =
        simulation_spec(between(0, 3), prompt_tokens, one_in(3) ? room : between(0, room));
    int32_t prompt[FAKE_CONTEXT_MAX];
    spec.prompt = memcpy(prompt, spec.prompt, prompt_tokens * sizeof *prompt);
    if (sim->count > 0 && one_in(3)) {
        const simulated_sequence *earlier = &sim->sequences[between(0, sim->count - 1)];
        int asked = earlier->spec.prompt_tokens;
        memcpy(prompt, earlier->prompt, asked * sizeof *prompt);
        memcpy(prompt + asked, earlier->answer.tokens, earlier->answer.sampled * sizeof *prompt);
    }
    if (one_in(4))
        prompt[between(0, prompt_tokens - 1)] = 0;

    spec.salt = "ab";
    spec.salt_size = one_in(4) ? between(1, 2) : 0;
    spec.stop_ids = stop_ids;
    spec.stop_id_count = one_in(2) ? between(1, 2) : 0;
    spec.score_prompt = one_in(4);
    spec.sampling.logprobs = between(spec.score_prompt ? 0 : -1, 3);
    spec.key = between(0, keys - 1);
    spec.grammar = one_in(3) ? &fake_grammars[between(0, LS_COUNT(fake_grammars) - 1)] : NULL;
    spec.sampling.mirostat_mode = one_in(3) ? 2 : 0;
    spec.sampling.mirostat_tau = (float)between(1, 9);
    spec.sampling.min_tokens = one_in(6);
    spec.lists.allowed = (ls_ids){stop_ids, one_in(4) ? between(1, 2) : 0};
    for (int n = one_in(5) ? 3 : 1; n > 0; n--) {
        spec.sampling.seed = (uint64_t)between(0, 2) << 8 | spec.salt_size;
        simulation_submit(sim, spec);
    }
}

static void test_every_sequence_gets_its_own_answer(void **state)
{
    (void)state;
    const char *wanted = getenv("LOCKSTEP_SIMULATIONS");
    runs = wanted ? strtoull(wanted, NULL, 10) : 1000;
    uint64_t preemptions = 0, cached_tokens = 0, fetched = 0, awaited = 0, trailed = 0,
             accepted = 0, rejected = 0;
    uint64_t finishes[LS_FINISH_GRAMMAR + 1] = {0};
    for (seed = 0; seed < runs; seed++) {
        draws = 0;
        ls_schedule_options options = random_options();
        simulation *sim = simulation_create(&options);
        sim->model.nan_odds = one_in(4) ? 200 : 0;
        if (options.capacity.row_drafts > 0)
            sim->model.echo_percent = sim->model.agreement_percent = between(60, 100);
        int pace = between(2, 40), keys = between(1, 4);
        while (sim->count < 30) {
            if (one_in(pace))
                submit_random(sim, keys);
            if (sim->count > 0 && one_in(3 * pace))
                simulation_cancel(sim, between(LS_MAX(sim->count - 12, 0), sim->count - 1));
            if (one_in(4))
                simulation_send_masks(sim, between(1, 3));
            else if (one_in(3))
                simulation_commit(sim);
            else
                simulation_plan(sim);
        }
        simulation_drain(sim);
        for (int i = 0; i < sim->count; i++)
            finishes[sim->sequences[i].answer.finish]++;
        trailed += sim->model.cache.trailed;
        awaited += sim->model.cache.awaited_in;
        ls_schedule_stats stats = simulation_finish(sim);
        fetched += stats.blocks_swapped_in;
        assert_true(options.prefix_caching || stats.cached_tokens + stats.blocks_cached == 0);
        preemptions += stats.preemptions;
        accepted += stats.drafts.accepted;
        rejected += stats.drafts.drafts - stats.drafts.accepted;
        cached_tokens += stats.cached_tokens;
    }
    assert_int_equal(fake_matchers, 0);
    /* The workloads reach what they are meant to. */
    assert_true(preemptions > runs && cached_tokens > 16 * runs);
    assert_true(accepted > 10 * runs && rejected > 10 * runs);
    assert_true(trailed > runs && awaited > runs && fetched - awaited > runs / 2);
    for (ls_finish finish = LS_FINISH_STOP; finish <= LS_FINISH_GRAMMAR; finish++)
        assert_true(finishes[finish] > runs / 2);
}

static int name_failed_seed(void **state)
{
    (void)state;
    if (seed < runs)
        print_message("failed at seed %ju\n", (uintmax_t)seed);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_every_sequence_gets_its_own_answer, name_failed_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
