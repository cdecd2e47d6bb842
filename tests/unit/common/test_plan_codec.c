#include "common/plan.h"
#include "tests/unit/expect.h"

static const ls_capacity capacity = {.slots = 4,
                                     .context_tokens = 32,
                                     .step_tokens = 8,
                                     .step_outputs = 4,
                                     .admitted_tokens = 32,
                                     .blocks = 10,
                                     .vocabulary = 100,
                                     .sampled_vocabulary = 100};

typedef struct sample {
    ls_plan plan;
    ls_admission admission;
    int32_t release;
    ls_row rows[2];
    ls_command command;
    int32_t tokens[5], blocks[2], rules[9];
} sample;

/* A decode beside a new prompt. */
static void sample_init(sample *self)
{
    *self = (sample){
        .plan = {.step = 7,
                 .admission_count = 1,
                 .release_count = 1,
                 .row_count = 2,
                 .token_count = 5,
                 .block_count = 2,
                 .rule_count = 9,
                 .admissions = &self->admission,
                 .releases = &self->release,
                 .rows = self->rows,
                 .commands = &self->command,
                 .tokens = self->tokens,
                 .blocks = self->blocks,
                 .rules = self->rules},
        .admission = {{.seed = 9, .top_p = 1},
                      .slot = 3,
                      .prompt_tokens = 5,
                      .tokens = {0, 5},
                      .rules = {.allowed = 4, .biases = 2, .bad_tokens = 2, .stop_ids = 1}},
        .release = 3,
        .rows = {{0, 1, 16, 1, 1, 1, .table_first = 1, .blocks = {0, 1}},
                 {3, 0, 0, 5, 2, 1, .blocks = {1, 1}}},
        .tokens = {1, 99, 0, 4, 5},
        .blocks = {9, 0},
        .rules = {-1, 0, 6, 1, 99, 0x3F800000, 7, ~99, 2}};
}

static void test_a_plan_comes_back_and_no_other_length_does(void **state)
{
    (void)state;
    sample sent;
    sample_init(&sent);
    ls_buffer bytes = {0};
    ls_plan_encode(&sent.plan, &bytes);
    ls_error err;
    ls_plan got;
    LS_EXPECT_OK(ls_plan_decode(bytes.data, bytes.size, &capacity, &got, &err));
    assert_memory_equal(&got, &sent.plan, offsetof(ls_plan, admissions));
    assert_memory_equal(got.admissions, &sent.admission, sizeof sent.admission);
    assert_int_equal(got.releases[0], sent.release);
    assert_memory_equal(got.rows, sent.rows, sizeof sent.rows);
    assert_memory_equal(got.tokens, sent.tokens, sizeof sent.tokens);
    assert_memory_equal(got.blocks, sent.blocks, sizeof sent.blocks);
    assert_memory_equal(got.rules, sent.rules, sizeof sent.rules);

    for (size_t size = 0; size <= bytes.size + 1; size++) {
        if (size != bytes.size)
            LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, size, &capacity, &got, &err), LS_ERR_RANK,
                              "not a step plan");
    }
    ls_capacity narrow = capacity;
    narrow.admitted_tokens = sent.plan.token_count - 1;
    LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, bytes.size, &narrow, &got, &err), LS_ERR_RANK,
                      "bad header");
    bytes.data[16]++; /* The reserved word. */
    LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, bytes.size, &capacity, &got, &err), LS_ERR_RANK,
                      "not a step plan");
    bytes.data[16]--;
    bytes.data[4]++; /* The version. */
    LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, bytes.size, &capacity, &got, &err), LS_ERR_RANK,
                      "run one build on every node");
    ls_buffer_free(&bytes);
}

#define AT(field) offsetof(sample, field)

static void test_a_plan_that_exceeds_the_capacity_is_refused(void **state)
{
    (void)state;
    static const struct {
        size_t offset;
        int32_t value;
        const char *words;
    } flaws[] = {
        {AT(plan.bucket), 2, "bad bucket"},
        {AT(plan.command_count), 1, "bad commands"},
        {AT(release), 4, "bad releases"},
        {AT(tokens[4]), 100, "bad tokens"},
        {AT(tokens[0]), -1, "bad tokens"},
        {AT(blocks[1]), 10, "bad blocks"},
        {AT(admission.slot), -1, "bad admissions"},
        {AT(admission.prompt_tokens), 0, "bad admissions"},
        {AT(admission.prompt_tokens), 6, "bad admissions"},
        {AT(admission.tokens.first), INT32_MAX, "bad admissions"},
        {AT(admission.sampling.logprobs), LS_LOGPROBS_MAX + 1, "bad admissions"},
        {AT(admission.sampling.temperature), -1, "bad admissions"}, /* A NaN. */
        {AT(admission.first_rule), 1, "bad admissions"},
        {AT(admission.first_rule), -1, "bad admissions"},
        {AT(admission.rules.allowed), 3, "bad admissions"},
        {AT(admission.rules.biases), 1, "bad admissions"},
        {AT(admission.rules.stop_ids), -1, "bad admissions"},
        {AT(rules[4]), 100, "bad admissions"},
        {AT(rules[7]), ~100, "bad admissions"},
        {AT(rules[8]), -1, "bad admissions"},
        {AT(rows[0].slot), 4, "bad rows"},
        {AT(rows[0].position), 31, "bad rows"}, /* The sampled token would not fit. */
        {AT(rows[0].output_count), 0, "bad rows"},
        {AT(rows[0].table_first), 2, "bad rows"},
        {AT(rows[1].token_count), INT32_MAX, "bad rows"},
        {AT(rows[1].blocks.count), 2, "bad rows"},
        {AT(rows[1].token_count), 8, "bad totals"},
        {AT(rows[1].output_count), 4, "bad totals"},
    };
    for (size_t i = 0; i < LS_COUNT(flaws); i++) {
        sample sent;
        sample_init(&sent);
        memcpy((char *)&sent + flaws[i].offset, &flaws[i].value, sizeof(int32_t));
        ls_buffer bytes = {0};
        ls_plan_encode(&sent.plan, &bytes);
        ls_error err;
        ls_plan got;
        LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, bytes.size, &capacity, &got, &err),
                          LS_ERR_RANK, flaws[i].words);
        ls_buffer_free(&bytes);
    }
}

static void test_groups_and_swaps_keep_within_the_capacity(void **state)
{
    (void)state;
    static const struct {
        ls_command command;
        int32_t groups;
        const char *words;
    } cases[] = {
        {{LS_COMMAND_SWAP_IN, {9, 2, 1}}, 1, NULL},
        {{LS_COMMAND_SWAP_OUT, {10, 2, 0}}, 1, "bad commands"},
        {{LS_COMMAND_SWAP_OUT, {9, 3, 0}}, 1, "bad commands"},
        {{LS_COMMAND_SWAP_IN, {9, 2, LS_SWAP_BEHIND}}, 1, "bad commands"},
        {{LS_COMMAND_SWAP_OUT, {9, 2, LS_SWAP_BEHIND}}, 1, NULL},
        {{LS_COMMAND_SWAP_OUT, {9, 2, LS_SWAP_BEHIND + 1}}, 1, "bad commands"},
        {{LS_COMMAND_SWAP_IN, {9, 2, 1}}, 2, "bad rows"}, /* The last row lacks a group's block. */
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_capacity wider = capacity;
        wider.host_blocks = 3;
        wider.groups.full = cases[i].groups;
        sample sent;
        sample_init(&sent);
        sent.command = cases[i].command;
        sent.plan.command_count = 1;
        ls_buffer bytes = {0};
        ls_plan_encode(&sent.plan, &bytes);
        ls_error err;
        ls_plan got;
        ls_status status = ls_plan_decode(bytes.data, bytes.size, &wider, &got, &err);
        if (cases[i].words)
            LS_EXPECT_FAILURE(status, LS_ERR_RANK, cases[i].words);
        else
            LS_EXPECT_OK(status);
        ls_buffer_free(&bytes);
    }
}

static void test_drafts_keep_within_the_capacity(void **state)
{
    (void)state;
    static const struct {
        size_t offset;
        int32_t value;
    } cases[] = {
        {AT(rows[0].slack), 1},                               /* As it is. The others are wrong. */
        {AT(rows[0].slack), 17},      {AT(rows[0].slack), 2}, /* It then lacks a guess. */
        {AT(rows[0].draft_count), 1}, {AT(rows[0].draft_count), -1},  {AT(rows[0].output_count), 2},
        {AT(rows[0].sample), 0},      {AT(rows[0].guesses.first), 3}, {AT(rows[0].proposals), 3},
        {AT(rows[0].proposals), 0}, /* Only proposals may follow tokens that are not yet known. */
        {AT(rows[0].feed.first), 17}, {AT(rows[1].feed.count), 1},    {AT(rows[1].slack), 1},
    };
    ls_capacity wider = capacity;
    wider.row_drafts = wider.step_drafts = 2;
    wider.step_outputs = 6;
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        sample sent;
        sample_init(&sent);
        ls_row *row = &sent.rows[0];
        row->token_count = row->output_count = 3;
        row->draft_count = row->proposals = 2;
        row->slack = 1;
        row->guesses = (ls_range){1, 3};
        row->feed = (ls_range){18, 2};
        memcpy((char *)&sent + cases[i].offset, &cases[i].value, sizeof(int32_t));
        ls_buffer bytes = {0};
        ls_plan_encode(&sent.plan, &bytes);
        ls_error err;
        ls_plan got;
        ls_status status = ls_plan_decode(bytes.data, bytes.size, &wider, &got, &err);
        if (i > 0)
            LS_EXPECT_FAILURE(status, LS_ERR_RANK, "bad rows");
        else
            LS_EXPECT_OK(status);
        ls_buffer_free(&bytes);
    }
}

static void test_a_result_comes_back_if_its_counts_add_up(void **state)
{
    (void)state;
    int32_t row_outputs[] = {2, 0};
    ls_output outputs[] = {{5, -1, 1, 2.5f, 3}, {.token = LS_TOKEN_NAN}};
    const ls_alternative alternative = {6, -0.5f};
    const ls_result sent = {7, 2, 2, 1, row_outputs, outputs, .alternatives = &alternative};
    ls_buffer bytes = {0};
    ls_result_encode(&sent, &bytes);
    ls_error err;
    ls_result got;
    LS_EXPECT_OK(ls_result_decode(bytes.data, bytes.size, &got, &err));
    assert_true(got.step == 7 && got.row_count == 2 && got.output_count == 2);
    assert_memory_equal(got.row_outputs, row_outputs, sizeof row_outputs);
    assert_memory_equal(got.outputs, outputs, sizeof outputs);
    assert_memory_equal(got.alternatives, &alternative, sizeof alternative);
    for (size_t size = 0; size < bytes.size; size++)
        LS_EXPECT_FAILURE(ls_result_decode(bytes.data, size, &got, &err), LS_ERR_RANK, "result");

    int32_t *counts[] = {&row_outputs[1], &outputs[1].alternative_count};
    for (size_t i = 0; i < LS_COUNT(counts); i++) {
        *counts[i] = 1;
        ls_buffer_truncate(&bytes, 0);
        ls_result_encode(&sent, &bytes);
        LS_EXPECT_FAILURE(ls_result_decode(bytes.data, bytes.size, &got, &err), LS_ERR_RANK,
                          "not a step result");
        *counts[i] = 0;
    }
    ls_buffer_free(&bytes);
}

static ls_status resend(const ls_masks *sent, ls_buffer *bytes, ls_masks *got, ls_error *err)
{
    ls_buffer_truncate(bytes, 0);
    ls_masks_encode(sent, &capacity, bytes);
    return ls_masks_decode(bytes->data, bytes->size, &capacity, got, err);
}

static void test_masks_come_back_if_they_name_what_is_there(void **state)
{
    (void)state;
    ls_masked_output outputs[] = {{0, 1}, {1, LS_NO_MASK}, {3, 0}};
    const int32_t sets[] = {1, 2, 3, 4, -1, -2, -3, 5};
    const ls_masks sent = {7, 3, 2, outputs, sets};
    ls_buffer bytes = {0};
    ls_error err;
    ls_masks got;
    LS_EXPECT_OK(resend(&sent, &bytes, &got, &err));
    assert_true(got.step == 7 && got.output_count == 3 && got.mask_count == 2);
    assert_memory_equal(got.outputs, outputs, sizeof outputs);
    assert_memory_equal(got.masks, sets, sizeof sets);
    for (size_t size = 0; size < bytes.size; size++)
        LS_EXPECT_FAILURE(ls_masks_decode(bytes.data, size, &capacity, &got, &err), LS_ERR_RANK,
                          "not a step mask");

    const ls_masked_output flaws[] = {{4, 0}, {-1, 0}, {3, 2}, {3, -2}};
    for (size_t i = 0; i < LS_COUNT(flaws); i++) {
        outputs[2] = flaws[i];
        LS_EXPECT_FAILURE(resend(&sent, &bytes, &got, &err), LS_ERR_RANK, "not a step mask");
    }
    ls_buffer_free(&bytes);
}

static void test_buckets_hold_their_rows_within_the_slots(void **state)
{
    (void)state;
    for (int slots = 1; slots < 1500; slots += 37) {
        const ls_capacity room = {.slots = slots, .step_tokens = 2048};
        for (int rows = 1; rows <= slots; rows++) {
            int bucket = ls_bucket_for(rows, &room);
            assert_in_range(bucket, rows, LS_MIN(slots, 2 * rows));
            assert_int_equal(ls_bucket_for(bucket, &room), bucket);
        }
    }
    sample mixed;
    sample_init(&mixed);
    assert_int_equal(ls_plan_bucket(mixed.rows, 1, &capacity), 1);
    assert_int_equal(ls_plan_bucket(mixed.rows, 2, &capacity), 0);
}

static void test_adapters_keep_within_the_capacity(void **state)
{
    (void)state;
    static const struct {
        ls_command command;
        int32_t row_adapter;
        const char *path, *words; /* Without a path there is no source. */
    } cases[] = {
        {{LS_COMMAND_USE_ADAPTER, {2, 2}}, 2, NULL, NULL},
        {{LS_COMMAND_USE_ADAPTER, {0, 0}}, 0, NULL, "bad commands"},
        {{LS_COMMAND_USE_ADAPTER, {3, 0}}, 0, NULL, "bad commands"},
        {{LS_COMMAND_USE_ADAPTER, {1, 3}}, 0, NULL, "bad commands"},
        {{LS_COMMAND_AWAIT_ADAPTER, {0}}, 3, NULL, "bad rows"},
        {{LS_COMMAND_READ_ADAPTER, {2}}, 0, "sql", NULL},
        {{LS_COMMAND_READ_ADAPTER, {2}}, 0, NULL, "bad commands"},
        {{LS_COMMAND_READ_ADAPTER, {0, 8}}, 0, "", NULL},
        {{LS_COMMAND_READ_ADAPTER, {0, 9}}, 0, "", "bad commands"},
    };
    ls_capacity adapted = capacity;
    adapted.adapter_slots = 2;
    adapted.adapter_places = 3;
    adapted.adapter_rank = 8;
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        sample sent;
        sample_init(&sent);
        ls_adapter_source source = {.hash = {7}};
        if (cases[i].path) {
            memcpy(source.path, cases[i].path, strlen(cases[i].path));
            sent.plan.adapter = &source;
        }
        sent.plan.command_count = 1;
        sent.command = cases[i].command;
        sent.rows[1].adapter = cases[i].row_adapter;
        ls_buffer bytes = {0};
        ls_plan_encode(&sent.plan, &bytes);
        ls_error err;
        ls_plan got;
        if (cases[i].words) {
            LS_EXPECT_FAILURE(ls_plan_decode(bytes.data, bytes.size, &adapted, &got, &err),
                              LS_ERR_RANK, cases[i].words);
        } else {
            LS_EXPECT_OK(ls_plan_decode(bytes.data, bytes.size, &adapted, &got, &err));
            assert_true(cases[i].path ? memcmp(got.adapter, &source, sizeof source) == 0
                                      : !got.adapter);
        }
        ls_buffer_free(&bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_plan_comes_back_and_no_other_length_does),
        cmocka_unit_test(test_a_plan_that_exceeds_the_capacity_is_refused),
        cmocka_unit_test(test_groups_and_swaps_keep_within_the_capacity),
        cmocka_unit_test(test_adapters_keep_within_the_capacity),
        cmocka_unit_test(test_drafts_keep_within_the_capacity),
        cmocka_unit_test(test_a_result_comes_back_if_its_counts_add_up),
        cmocka_unit_test(test_masks_come_back_if_they_name_what_is_there),
        cmocka_unit_test(test_buckets_hold_their_rows_within_the_slots),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
