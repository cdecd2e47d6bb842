/* A rank on the CPU backend, which is dressed up as a card that records graphs. */
#include "rank/rank.h"

#include "checkpoint/inventory.h"
#include "common/log.h"
#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define SLOTS 20
#define CARD ((size_t)64 << 20)

static ls_progress progress;
static struct {
    ls_backend_ops ops;
    void *context;
    ls_config config;
    ls_rank *rank;
    size_t allocated;
    int bucket, replays, linears, linear_rows;
    bool ran[SLOTS + 1], recorded[SLOTS + 1];
} spy;

static void spy_describe(void *context, ls_device_info *out)
{
    ls_backend_cpu.describe(context, out);
    strcpy(out->id, "GPU-0");
    out->memory_total = 4 * CARD;
    out->memory_free = out->memory_total - spy.allocated;
}

static ls_status spy_allocate(void *context, size_t size, void **out, ls_error *err)
{
    spy.allocated += size;
    return ls_backend_cpu.allocate(context, size, out, err);
}

static ls_status spy_begin(void *context, const ls_plan *plan, ls_error *err)
{
    spy.bucket = plan->bucket;
    spy.linears = 0;
    return ls_backend_cpu.begin(context, plan, err);
}

static ls_status spy_linear(void *context, const ls_linear_args *args, ls_error *err)
{
    spy.ran[spy.bucket] = true;
    spy.linears++;
    spy.linear_rows = args->rows;
    return ls_backend_cpu.linear(context, args, err);
}

static ls_status spy_record_begin(void *context, ls_error *err)
{
    (void)context, (void)err;
    assert_true(spy.ran[spy.bucket] && !spy.recorded[spy.bucket]);
    return LS_OK;
}

static ls_status spy_record_end(void *context, ls_error *err)
{
    (void)context, (void)err;
    spy.recorded[spy.bucket] = true;
    return LS_OK;
}

static ls_status spy_replay(void *context, ls_error *err)
{
    (void)context, (void)err;
    assert_true(spy.recorded[spy.bucket]);
    spy.replays++;
    return LS_OK;
}

static void start(ls_limits limits)
{
    memset(&spy, 0, sizeof spy);
    spy.config = small_config("{'hidden_size': 32}");
    spy.ops = ls_backend_cpu;
    spy.ops.describe = spy_describe;
    spy.ops.allocate = spy_allocate;
    spy.ops.begin = spy_begin;
    spy.ops.linear = spy_linear;
    spy.ops.record_begin = spy_record_begin;
    spy.ops.record_end = spy_record_end;
    spy.ops.replay = spy_replay;

    ls_error err;
    LS_EXPECT_OK(spy.ops.open(&(ls_backend_options){.thread_count = 1, .progress = &progress},
                              &spy.context, &err));
    limits.max_num_seqs = SLOTS;
    limits.max_num_batched_tokens = 64;
    ls_rank_options options = {.config = &spy.config,
                               .dummy_weights = true,
                               .limits = limits,
                               .backend = {&spy.ops, spy.context},
                               .device_sharers = 1,
                               .progress = &progress};
    LS_EXPECT_OK(ls_rank_create(&options, &spy.rank, &err));
    LS_EXPECT_OK(ls_rank_load(spy.rank, &err));
    LS_EXPECT_OK(ls_rank_start(spy.rank, &err));
}

static int stop(void **state)
{
    (void)state;
    ls_rank_destroy(&spy.rank);
    spy.ops.close(spy.context);
    return 0;
}

static const ls_limits small_cache = {.max_model_len = 64, .num_gpu_blocks_override = 8};

/* Runs one row of slot 0, which first gets a prompt of 20 tokens and 2 blocks if admit is set. */
static ls_status run_row(ls_row row, bool admit, ls_error *err)
{
    static const int32_t tokens[20] = {5, 6, 7}, blocks[] = {3, 1};
    static const ls_admission admission = {
        .sampling = {.top_p = 1, .repetition_penalty = 1, .logprobs = -1},
        .prompt_tokens = 20,
        .tokens = {0, 20}};
    row.blocks.count = admit ? 2 : row.blocks.count;
    ls_plan plan = {.step = 1,
                    .bucket = ls_plan_bucket(&row, 1, ls_rank_capacity(spy.rank)),
                    .admission_count = admit,
                    .admissions = &admission,
                    .row_count = 1,
                    .rows = &row,
                    .token_count = 20,
                    .tokens = tokens,
                    .block_count = 2,
                    .blocks = blocks};
    LS_TRY(ls_rank_submit(spy.rank, &plan, err));
    ls_result result;
    bool ready;
    LS_TRY(ls_rank_poll(spy.rank, &result, &ready, err));
    assert_true(ready && ls_rank_in_flight(spy.rank) == 0);
    return LS_OK;
}

static const ls_row whole_prompt = {.token_count = 20, .output_count = 1, .sample = 1};
static const ls_row decoding = {.position = 20, .token_count = 1, .output_count = 1, .sample = 1};

static void test_every_bucket_is_recorded_and_replayed(void **state)
{
    (void)state;
    start(small_cache);
    for (int rows = 1; rows <= SLOTS; rows++)
        assert_true(spy.recorded[ls_bucket_for(rows, ls_rank_capacity(spy.rank))]);
    ls_error err;
    LS_EXPECT_OK(run_row(whole_prompt, true, &err));
    assert_int_equal(spy.replays, 0);
    LS_EXPECT_OK(run_row(decoding, false, &err));
    assert_true(spy.replays == 1 && spy.linears == 0);
}

static void test_eager_records_nothing(void **state)
{
    (void)state;
    ls_limits limits = small_cache;
    limits.enforce_eager = true;
    start(limits);
    ls_error err;
    LS_EXPECT_OK(run_row(whole_prompt, true, &err));
    LS_EXPECT_OK(run_row(decoding, false, &err));
    assert_true(!spy.recorded[1] && spy.replays == 0 && spy.linears > 0);
}

static void test_only_outputs_pass_the_last_attention(void **state)
{
    (void)state;
    start(small_cache);
    ls_error err;
    LS_EXPECT_OK(run_row((ls_row){.token_count = 10}, true, &err));
    assert_int_equal(spy.linears, 3 * 4 + 1);
    LS_EXPECT_OK(run_row(
        (ls_row){.position = 10, .token_count = 10, .output_count = 3, .sample = 1}, false, &err));
    assert_true(spy.linears == 4 * 4 + 1 && spy.linear_rows == 3);
}

static void test_bad_rows_never_reach_the_backend(void **state)
{
    (void)state;
    start(small_cache);
    ls_error err;
    LS_EXPECT_FAILURE(run_row(decoding, false, &err), LS_ERR_RANK, "another generation");
    LS_EXPECT_OK(run_row(whole_prompt, true, &err));
    static const struct {
        ls_row row;
        const char *flaw;
    } cases[] = {
        {{.generation = 1, .token_count = 1}, "another generation"},
        {{.position = 21, .token_count = 1}, "beyond its tokens"},
        {{.position = 20, .token_count = 1, .output_count = 1}, "beyond its tokens"},
        {{.position = 3, .token_count = 1, .output_count = 1, .sample = 1}, "in place of a token"},
        {{.token_count = 1, .table_first = 3, .blocks = {0, 1}}, "gap"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        LS_EXPECT_FAILURE(run_row(cases[i].row, false, &err), LS_ERR_RANK, cases[i].flaw);
    LS_EXPECT_FAILURE(run_row(whole_prompt, true, &err), LS_ERR_RANK, "second tenant");

    ls_row row = decoding;
    for (; row.position < 2 * LS_BLOCK_TOKENS; row.position++)
        LS_EXPECT_OK(run_row(row, false, &err));
    LS_EXPECT_FAILURE(run_row(row, false, &err), LS_ERR_RANK, "beyond its blocks");
}

static void test_a_step_is_whole_once_its_masks_have_come(void **state)
{
    (void)state;
    start(small_cache);
    const ls_sampling greedy = {.top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    ls_admission admissions[3];
    ls_row rows[3];
    for (int32_t i = 0; i < 3; i++) {
        admissions[i] = (ls_admission){greedy, .slot = i, .prompt_tokens = 2, .masked = i != 1,
                                       .tokens = {0, 2}};
        rows[i] =
            (ls_row){.slot = i, .token_count = 2, .output_count = 1, .sample = 1, .blocks = {i, 1}};
    }
    const int32_t numbers[] = {0, 1, 2};
    const ls_plan plan = {.step = 1,
                          .admission_count = 3,
                          .admissions = admissions,
                          .row_count = 3,
                          .rows = rows,
                          .token_count = 2,
                          .tokens = numbers,
                          .block_count = 3,
                          .blocks = numbers};
    ls_error err;
    LS_EXPECT_OK(ls_rank_submit(spy.rank, &plan, &err));

    int32_t set[64] = {0};
    assert_true(ls_set_words(ls_rank_capacity(spy.rank)->vocabulary) <= (int)LS_COUNT(set));
    for (int32_t output = 0; output <= 2; output += 2) {
        assert_true(ls_rank_awaits_masks(spy.rank) && ls_rank_in_flight(spy.rank) == 0);
        LS_EXPECT_FAILURE(ls_rank_submit(spy.rank, &(ls_plan){.step = 2}, &err), LS_ERR_RANK,
                          "before the masks");
        ls_masked_output named = {1, 0};
        const ls_masks masks = {1, 1, 1, &named, set};
        LS_EXPECT_FAILURE(ls_rank_submit_masks(spy.rank, &masks, &err), LS_ERR_RANK, "not those");
        named.output = output;
        set[0] = 1 << (20 + output);
        LS_EXPECT_OK(ls_rank_submit_masks(spy.rank, &masks, &err));
    }
    ls_result result;
    bool ready;
    LS_EXPECT_OK(ls_rank_poll(spy.rank, &result, &ready, &err));
    assert_true(ready && !ls_rank_awaits_masks(spy.rank));
    assert_true(result.outputs[0].token == 20 && result.outputs[2].token == 22);
}

static void test_a_card_is_filled_to_its_utilization(void **state)
{
    (void)state;
    start((ls_limits){.gpu_memory_utilization = 0.25, .enforce_eager = true});
    assert_in_range(spy.allocated, CARD - CARD / 1000, CARD);

    ls_setup setup = {.config = &spy.config, .rank_count = 1, .on_gpu = true};
    const ls_capacity *capacity = ls_rank_capacity(spy.rank);
    ls_inventory inventory;
    ls_memory_plan plan;
    ls_error err;
    setup.inventory = &inventory;
    LS_EXPECT_OK(ls_inventory_take(&spy.config, NULL, NULL, &inventory, &err));
    LS_EXPECT_OK(ls_memory_plan_for(&setup, capacity, 0, &plan, &err));
    size_t planned = plan.weights + plan.activations + plan.logits + plan.block * capacity->blocks;
    /* Five workspaces are empty for a dense model on one rank, and each takes a byte. */
    assert_int_equal(spy.allocated, planned + 5);
}

int main(void)
{
    ls_log_set_level(LS_LOG_WARNING);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_every_bucket_is_recorded_and_replayed, stop),
        cmocka_unit_test_teardown(test_eager_records_nothing, stop),
        cmocka_unit_test_teardown(test_only_outputs_pass_the_last_attention, stop),
        cmocka_unit_test_teardown(test_bad_rows_never_reach_the_backend, stop),
        cmocka_unit_test_teardown(test_a_step_is_whole_once_its_masks_have_come, stop),
        cmocka_unit_test_teardown(test_a_card_is_filled_to_its_utilization, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
