#include "tests/unit/expect.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/option_table.h"
#include "common/random.h"
#include "tests/unit/cli/parsing.h"

static ls_status parse_with(const char *yaml, const char *words)
{
    int file = memfd_create("options", 0);
    assert_int_equal(write(file, yaml, strlen(yaml)), strlen(yaml));
    ls_status status = parse("serve %s --config /proc/self/fd/%d", words, file);
    close(file);
    return status;
}

static const char usual[] = "\xEF\xBB\xBF---\r\n"
                            "# A comment\r\n"
                            "model: a/b\r\n"
                            "revision: 3.10\r\n"
                            "tokenizer: null\r\n"
                            "served_model_name: [no, 'y z']\r\n"
                            "max-model-len: 64K\r\n"
                            "threads: 1\r\n"
                            "threads: 2\r\n"
                            "enforce-eager: Yes\r\n"
                            "enable-prefix-caching: false\r\n"
                            "enable-lora: false\r\n"
                            "compilation-config: {mode: 3}\r\n"
                            "chat-template: |\r\n"
                            "  {{ a }}\r\n"
                            "  b\r\n"
                            "hf-overrides:\r\n"
                            "  a: &same {b: 1_000, c: 2.5, d: '3', e: off, f: ~, g: [0, 1.2.3]}\r\n"
                            "  h: {b: 0, <<: *same, g: x}\r\n"
                            "---\r\n";

static void test_values_keep_their_meaning(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse_with(usual, ""));
    assert_string_equal(options.model, "a/b");
    assert_string_equal(options.revision, "3.10");
    assert_null(options.tokenizer);
    assert_int_equal(options.served_model_names.count, 2);
    assert_string_equal(options.served_model_names.items[0], "no");
    assert_int_equal(options.max_model_len, 65536);
    assert_int_equal(options.threads, 2);
    assert_true(options.enforce_eager && !options.enable_prefix_caching);
    assert_true(noted("--compilation-config") && ls_options_given(&options, "threads"));
    assert_string_equal(options.chat_template, "{{ a }}\nb\n");
    assert_string_equal(
        options.hf_overrides,
        "{\"a\": {\"b\": 1000, \"c\": 2.5, \"d\": \"3\", \"e\": false, \"f\": null, \"g\": [0, "
        "\"1.2.3\"]}, \"h\": {\"b\": 0, \"c\": 2.5, \"d\": \"3\", \"e\": false, \"f\": null, "
        "\"g\": \"x\"}}");
}

static void test_the_command_line_prevails(void **state)
{
    (void)state;
    LS_EXPECT_OK(parse_with(usual, "c --served-model-name d --no-enforce-eager --revision None"));
    assert_string_equal(options.model, "c");
    assert_int_equal(options.served_model_names.count, 1);
    assert_string_equal(options.served_model_names.items[0], "d");
    assert_false(options.enforce_eager);
    assert_null(options.revision);
    LS_EXPECT_OK(parse_with("enable-lora: true", "m --no-enable-lora"));
}

static void test_mistakes_name_their_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "holds no options"},
        {"- a\n", "holds no options"},
        {"seed: 1\nmax-modle-len: 2", "line 2: unknown option --max-modle-len; did you mean"},
        {"\n\nthreads: many", "line 3: --threads takes a whole number"},
        {"enable-lora-bias: true", "line 1: --enable-lora-bias is not supported"},
        {"threads: [1, 2]", "one plain value"},
        {"curve: {a: 1}", "one plain value"},
        {"api-key:", "--api-key is empty"},
        {"api-key: []", "--api-key is empty"},
        {"seed: 1\n\tthreads: 2", "line 2: found a tab"},
        {"seed: 1\n---\nseed: 2", "line 3: a second document"},
        {"seed:\u00A01\nthreads: 2", "no-break spaces"},
        {"config: other.yaml", "belongs on the command line"},
        {"hf-overrides.a: 1", "not the name of an option"},
        {"revision: caf\xE9\n", "save it as UTF-8"},
        {"revision: \"a\\0b\"", "NUL"},
        {"revision: !env NAME", "the tag !env"},
        {"hf-overrides: &a {b: *a}", "deeper than 32 levels"},
        {"chat-template: {{ a }}", "put quotes"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        LS_EXPECT_FAILURE(parse_with(cases[i][0], "m"), LS_ERR_OPTION, cases[i][1]);
    LS_EXPECT_FAILURE(parse("serve m --config /nonexistent.yaml"), LS_ERR_OPTION, "nonexistent");
}

static void test_a_file_equals_its_command_line(void **state)
{
    (void)state;
    static const size_t sizes[] = {[LS_OPTION_FLAG] = sizeof(bool),
                                   [LS_OPTION_INTEGER] = sizeof(int),
                                   [LS_OPTION_LENGTH] = sizeof(int),
                                   [LS_OPTION_WIDE] = sizeof(int64_t),
                                   [LS_OPTION_REAL] = sizeof(double)};
    uint64_t drawn = 0;
    for (int round = 0; round < 10; round++) {
        for (const ls_option_row *row = ls_option_table; row->name; row++) {
            if (!(row->commands >> LS_CMD_SERVE & 1) || row->kind > LS_OPTION_REAL ||
                strcmp(row->name, "help") == 0)
                continue;
            char yaml[128];
            int value = (int)(ls_random(7, drawn++) % (2 << round));
            ls_status status = parse("serve m --%s=%d", row->name, value);
            ls_options typed = options;
            snprintf(yaml, sizeof yaml, "%s: %d", row->name, value);
            assert_int_equal(parse_with(yaml, "m"), status);
            assert_memory_equal((char *)&typed + row->offset, (char *)&options + row->offset,
                                sizes[row->kind]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_keep_their_meaning),
        cmocka_unit_test(test_the_command_line_prevails),
        cmocka_unit_test(test_mistakes_name_their_line),
        cmocka_unit_test(test_a_file_equals_its_command_line),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ls_options_free(&options);
    return failures;
}
