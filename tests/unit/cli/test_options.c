#include "tests/unit/expect.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/option_table.h"
#include "common/log.h"
#include "tests/unit/cli/parsing.h"

static void test_defaults(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse("serve some/model"));
    assert_int_equal(options.command, LS_CMD_SERVE);
    assert_string_equal(options.model, "some/model");
    assert_string_equal(options.bind, "tcp://127.0.0.1:5555");
    assert_int_equal(options.max_num_seqs, 256);
    assert_int_equal(options.log_level, LS_LOG_INFO);
    assert_true(options.enable_prefix_caching && options.enable_chunked_prefill);
    assert_true(options.watchdog_timeout == 30);
    assert_true(ls_options_given(&options, "model"));
    assert_false(ls_options_given(&options, "max-num-seqs"));
}

static void test_spellings(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse("serve --model=a=b --max_num_seqs 3 --max-num-seqs=4 -tp 2 --device CPU "
                       "--no-enable_prefix-caching --enforce-eager --enable-chunked-prefill=False "
                       "--served-model-name x y --api-key -k --served-model-name=z"));
    assert_string_equal(options.model, "a=b");
    assert_int_equal(options.max_num_seqs, 4);
    assert_int_equal(options.tensor_parallel_size, 2);
    assert_int_equal(options.device, LS_DEVICE_CPU);
    assert_true(options.enforce_eager);
    assert_false(options.enable_prefix_caching || options.enable_chunked_prefill);
    assert_int_equal(options.served_model_names.count, 3);
    assert_string_equal(options.served_model_names.items[2], "z");
    assert_string_equal(options.api_keys.items[0], "-k");

    LS_EXPECT_OK(parse("generate m --prompt --- --top-k -1 --seed 9223372036854775807"));
    assert_string_equal(options.prompt, "---");
    assert_int_equal(options.top_k, -1);
    assert_true(options.seed == INT64_MAX);

    LS_EXPECT_OK(parse("bench step --help"));
    assert_true(options.help && options.command == LS_CMD_BENCH_STEP);
}

static void test_suffixes(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t value;
    } sizes[] = {{"1k", 1000},         {"1K", 1024},          {"25.6k", 25600},
                 {"24G", 24LL << 30},  {"24GiB", 24LL << 30}, {"24GB", 24000000000},
                 {"1.5Mi", 3LL << 19}, {"1e3", 1000}};
    for (size_t i = 0; i < LS_COUNT(sizes); i++) {
        char line[64];
        snprintf(line, sizeof line, "serve m --kv-cache-memory-bytes %s", sizes[i].text);
        LS_EXPECT_OK(parse("%s", line));
        assert_int_equal(options.kv_cache_memory_bytes, sizes[i].value);
    }
    LS_EXPECT_OK(parse("serve m --max-model-len auto"));
    assert_int_equal(options.max_model_len, LS_CONTEXT_LONGEST);
}

static void test_refusals(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "no command"},
        {"sevre", "did you mean serve?"},
        {"--model m serve", "the command comes before"},
        {"bench", "bench step, bench throughput or"},
        {"serve", "serve needs --model"},
        {"serve m --shard-memory 80G,40", "40 is less than a megabyte; give the unit"},
        {"progress -i in", "progress needs --output-file"},
        {"serve m extra", "argument 3 belongs to no option"},
        {"serve m --tensor-parallel 2", "did you mean --tensor-parallel-size?"},
        {"serve m --no-enable-prefix-cache", "did you mean --no-enable-prefix-caching?"},
        {"serve m --no-bind", "unknown option --no-bind"},
        {"serve m --zzz", "see lockstep serve --help"},
        {"serve m --prompt a", "does not apply to serve, only to generate, submit"},
        {"serve m --block-size 2048", "not supported; give 16"},
        {"serve m --load-format onnx", "one of auto|safetensors|gguf|dummy"},
        {"serve m --bind", "needs a value"},
        {"serve m --revision --threads 2", "--revision needs a value"},
        {"serve m --api-key=", "--api-key is empty"},
        {"serve m --curve=maybe", "takes no value"},
        {"serve m --threads 1.5", "whole number"},
        {"serve m --threads 2x", "whole number"},
        {"serve m --threads 4294967297", "out of range"},
        {"serve m --max-model-len 0", "out of range"},
        {"serve m --seed 9223372036854775808", "out of range"},
        {"serve m --gpu-memory-utilization 90", "from 0.001 to 1"},
        {"serve m --watchdog-timeout nan", "out of range"},
        {"serve m --watchdog-timeout 30s", "takes a number"},
        {"serve m --skip-tokenizer-init --tokenizer t", "no use for --tokenizer"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        LS_EXPECT_FAILURE(parse("%s", cases[i][0]), LS_ERR_OPTION, cases[i][1]);
}

static void test_a_mistake_never_shows_a_key(void **state)
{
    (void)state;
    static const char *const lines[] = {"serve m --api-kye=secret", "serve m --admin-key a secret",
                                        "generate m --api-key=secret"};
    for (size_t i = 0; i < LS_COUNT(lines); i++) {
        assert_int_equal(parse("%s", lines[i]), LS_ERR_OPTION);
        assert_null(strstr(err.message, "secret"));
    }
}

static void test_any_two_letters_swapped_get_the_suggestion(void **state)
{
    (void)state;
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        for (size_t at = 1; row->name[at + 1]; at++) {
            char typo[64], line[128], hint[128];
            snprintf(typo, sizeof typo, "%s", row->name);
            typo[at] = row->name[at + 1];
            typo[at + 1] = row->name[at];
            if (typo[at] == typo[at + 1])
                continue;
            snprintf(line, sizeof line, "%s --%s",
                     ls_command_table[__builtin_ctz(row->commands)].name, typo);
            snprintf(hint, sizeof hint, "did you mean --%s?", row->name);
            LS_EXPECT_FAILURE(parse("%s", line), LS_ERR_OPTION, hint);
        }
    }
}

static void test_rows_are_distinct(void **state)
{
    (void)state;
    for (const ls_option_row *row = ls_option_table; row->name; row++) {
        assert_int_equal(row->required & ~row->commands, 0);
        for (const ls_option_row *other = row + 1; other->name; other++) {
            assert_string_not_equal(row->name, other->name);
            assert_int_not_equal(row->offset, other->offset);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_defaults),
        cmocka_unit_test(test_spellings),
        cmocka_unit_test(test_suffixes),
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_a_mistake_never_shows_a_key),
        cmocka_unit_test(test_any_two_letters_swapped_get_the_suggestion),
        cmocka_unit_test(test_rows_are_distinct),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ls_options_free(&options);
    return failures;
}
