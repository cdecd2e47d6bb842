#include "tests/unit/expect.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/options/names.h"
#include "common/log.h"
#include "common/memory.h"
#include "tests/unit/cli/other_engines.h"
#include "tests/unit/cli/parsing.h"

static void test_every_option_is_known_and_takes_its_default(void **state)
{
    (void)state;
    char *all = ls_string_copy(other_engines), *rest;
    int count = 0, failures = 0;
    for (char *word = strtok_r(all, " ", &rest); word; word = strtok_r(NULL, " ", &rest), count++) {
        char name[LS_NAME_SIZE];
        const char *value = ls_option_name_read(word, name);
        ls_option_name option;
        bool flag = !*value || strcmp(value, "=False") == 0;
        bool fine = ls_option_name_resolve(name, LS_CMD_SERVE, &option, &err) == LS_OK;
        if (fine && (option.arity == LS_ARITY_NONE) != flag)
            fine = !ls_fail(&err, LS_ERR_OPTION, "only one of the engines has it as a flag");
        if (fine && strcmp(value, "=?") != 0)
            fine = parse("serve --model m %s", word) == LS_OK &&
                   (!option.foreign || noted(option.name));
        if (!fine)
            print_error("%s: %s\n", word, err.message);
        failures += !fine;
    }
    free(all);
    assert_int_equal(failures, 0);
    assert_true(count > 400);
}

static void test_no_name_is_in_two_places(void **state)
{
    (void)state;
    ls_option_name listed, found;
    for (const ls_foreign_row *row = ls_foreign_table; row->options; row++) {
        assert_true(row->verdict == LS_NOTED || strchr(row->reason, ';')); /* Before its cure. */
        for (const char *at = row->options; ls_option_name_next(row, &at, &listed);) {
            if (!ls_option_name_find(listed.name, &found) || found.foreign != row)
                fail_msg("--%s is in two rows", listed.name);
        }
    }
    for (const ls_alias_row *row = ls_alias_table; row->alias; row++) {
        assert_null(ls_option_row_find(row->alias));
        assert_true(ls_option_name_find(row->alias, &found));
        assert_string_equal(found.name, row->name);
    }
}

static void test_a_missing_feature_is_refused_only_when_asked_for(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"--no-enable-lora --max-loras 1", "--enable-lora-bias", "cannot be loaded; merge"},
        {"--enable-lora --lora-dtype half", "--lora-target-modules a b", "every module"},
        {"--speculative-model None", "-sc.method eagle3", "use ngram or draft_model"},
        {"-sc {} --spec-tokens 0", "-sc.parallel_drafting true", "one after another"},
        {"--cpu-offload-gb 0.0", "--cpu-offload-gb 0.5", "--cpu-offload-gb 0.5 is not supported"},
        {"--kv-offloading-backend native", "--kv-transfer-config x", "never leave their host"},
        {"--max-lora-rank 64", "--disable-lora --lora-modules a=b c=d",
         "no use for --lora-modules"},
        {"-dp 2 -dpb mp", "-dp 2 -dpr 1", "one job holds every replica"},
        {"-q moe_wna16", "--nnodes 2 --runner pooling --seed 1 -dpn 4",
         "srun. Also not supported: --runner, --data-parallel-rank"},
        {"--runner generate", "--runner pooling", "only generates text"},
        {"--image-input-type=", "--image-input-type pixel_values", "never images"},
        {"--load-format bitsandbytes", "--load-format pt", "only safetensors and GGUF"},
        {"--kv-cache-dtype bfloat16", "--kv-cache-dtype int8", "fp8 takes as little"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        LS_EXPECT_OK(parse("serve m %s", cases[i][0]));
        assert_true(noted("changes nothing here: "));
        LS_EXPECT_FAILURE(parse("serve m %s", cases[i][1]), LS_ERR_OPTION, cases[i][2]);
    }
}

static void test_old_spellings_take_effect(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse("run --enforce-eager true m -gmu 0.5 --api-keys k --context-shift False -ep "
                       "--block-size 32 --revision None --max_model_len 32_768 -O3 --hf-token "
                       "--cuda-graph-sizes 1 2 4 --log-level CRITICAL --forced-num-gpu-blocks 9"));
    assert_int_equal(options.command, LS_CMD_SERVE);
    assert_string_equal(options.model, "m");
    assert_true(options.enforce_eager && options.enable_expert_parallel);
    assert_false(options.enable_prefix_caching);
    assert_true(options.gpu_memory_utilization == 0.5);
    assert_string_equal(options.api_keys.items[0], "k");
    assert_string_equal(options.hf_token, "true");
    assert_null(options.revision);
    assert_int_equal(options.num_gpu_blocks_override, 9);
    assert_int_equal(options.max_model_len, 32768);
    assert_int_equal(options.log_level, LS_LOG_ERROR);
    assert_true(noted("always holds 16 tokens") && noted("--optimization-level"));
    LS_EXPECT_OK(parse("run-batch --model m -i a -o b --disable-chunked-prefill"));
    assert_false(options.enable_chunked_prefill);
}

static void test_request_logging(void **state)
{
    (void)state;
    static const struct {
        const char *words;
        bool on;
    } cases[] = {{"", false},
                 {"--enable-log-requests", true},
                 {"--no-disable-log-requests", true},
                 {"--max-log-len 9", true},
                 {"--max-log-len None", false},
                 {"--disable-log-requests --max-log-len 9", false}};
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        LS_EXPECT_OK(parse("serve m %s", cases[i].words));
        assert_int_equal(options.enable_log_requests, cases[i].on);
    }
}

static void test_json_by_fields(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse("serve m --hf_overrides {\"a\":1} --hf-overrides.b_c.d 2.5 "
                       "--hf-overrides.b_c.e=x.y --hf-overrides.f+ p,q --hf-overrides.g False "
                       "--rope-scaling.factor 2 --rope-theta 1e6"));
    assert_string_equal(options.hf_overrides,
                        "{\"a\": 1, \"b_c\": {\"d\": 2.5, \"e\": \"x.y\"}, \"f\": [\"p\", \"q\"], "
                        "\"g\": false, \"rope_scaling\": {\"factor\": 2}, \"rope_theta\": "
                        "1000000.0}");
    LS_EXPECT_OK(parse("serve m --structured-outputs-config {\"backend\":\"xgrammar\"}"));
    assert_true(noted("--guided-decoding-backend"));
    LS_EXPECT_OK(parse("serve m --structured-outputs-config.reasoning_parser qwen3 "
                       "--structured-outputs-config.disable_any_whitespace True"));
    assert_string_equal(options.requests.reasoning_parser, "qwen3");
    assert_true(options.requests.disable_any_whitespace);

    static const char *const cases[][2] = {
        {"--rope-scaling {type:dynamic}", "--rope-scaling is not a JSON object: "},
        {"--rope-theta 5 --hf-overrides.rope_theta 6", "both set the RoPE"},
        {"--hf-overrides..a 1", "names no field"},
        {"--threads.a 1", "--threads has no fields"},
        {"--structured-outputs-config.threads 1", "the field threads is not supported"},
        {"--worker-use-rya", "did you mean --worker-use-ray?"},
        {"--swap-space", "--swap-space needs a value"},
        {"--model n", "named both"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        LS_EXPECT_FAILURE(parse("serve m %s", cases[i][0]), LS_ERR_OPTION, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_option_is_known_and_takes_its_default),
        cmocka_unit_test(test_no_name_is_in_two_places),
        cmocka_unit_test(test_a_missing_feature_is_refused_only_when_asked_for),
        cmocka_unit_test(test_old_spellings_take_effect),
        cmocka_unit_test(test_request_logging),
        cmocka_unit_test(test_json_by_fields),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ls_options_free(&options);
    return failures;
}
