#include <stdio.h>

#include "common/memory.h"
#include "tests/unit/expect.h"
#include "tests/unit/tools/transcript.h"

static const char *const style_names[] = {"hermes", "llama3_json", "mistral", "qwen3_coder"};

static ls_toolset toolset_named(const char *name)
{
    const ls_tool_style *style;
    ls_error err;
    LS_EXPECT_OK(ls_tool_style_choose(name, NULL, &style, &err));
    return toolset_of(style);
}

/* The tables below write ' for ". The caller frees the result. */
static char *quoted(const char *text)
{
    char *copy = ls_string_copy(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

/* `expected` is REASONING|CONTENT|CALLS. */
static void expect(const ls_toolset *tools, ls_thought start, const char *written,
                   const char *expected)
{
    char *text = quoted(written), *wanted = quoted(expected);
    ls_slice all = {text, strlen(text)};
    transcript whole = transcribe(tools, start, all, 0, 0);
    char *got = ls_string_format("%s|%s|%s", ls_buffer_text(&whole.reasoning),
                                 ls_buffer_text(&whole.content), ls_buffer_text(&whole.calls));
    assert_string_equal(got, wanted);
    assert_true(is_steady(tools, start, all, &whole, 1));
    transcript_free(&whole);
    free(got);
    free(text);
    free(wanted);
}

static void test_calls_of_each_style(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"hermes", "Sure.\n<tool_call>\n{'name': 'f', 'arguments': {'s': 'é}\\''}}\n</tool_call>\n",
         "|Sure.|f:{'s': 'é}\\''}"},
        {"hermes", "<tool_call>{'name':'g'}</tool_call>\n<tool_call>{'name':'h','arguments':null}",
         "||g:{};h:{}"},
        {"hermes", "A <tool_call>{'arguments': {'n': 1}, 'name': 'f'}</tool_call>B",
         "|A B|f:{'n': 1}"},
        {"hermes", "<tool_call>{'name': 'f', 'arguments': '{\\'n\\': 1}'}", "||f:{'n': 1}"},
        {"hermes", "<tool_call>{'name': 'f', 'arguments': {'s': '</tool_call>'}}</tool_call>",
         "||f:{'s': '</tool_call>'}"},
        {"hermes", "<tool_call>{'name': 'f', 'arguments': {'n': 1}</tool_call>A", "|A|f:{'n': 1}"},
        {"hermes", "<tool_call>{'name': 'f', 'arguments': {'s': 'cu", "||f:{'s': 'cu"},
        {"hermes", "<tool_call>{'name': 'g', 'arguments': {}}\n</tool_", "||g:{}"},
        {"hermes", "<tool_call>{'name': 'f", "|<tool_call>{'name': 'f|"},
        {"hermes", "<tool_call>{'name': 'f', 'n': 1}", "|<tool_call>{'name': 'f', 'n': 1}|"},
        {"hermes", " Write <tool_call> or <tool ", "| Write <tool_call> or <tool |"},
        {"hermes", "{'name': 'g'}", "|{'name': 'g'}|"},

        {"llama3_json", "{'name': 'f', 'parameters': {'n': [{}]}}", "||f:{'n': [{}]}"},
        {"llama3_json", "<|python_tag|>{'type': 'function', 'name': 'g'}; {'name': 'g'}",
         "||g:{};g:{}"},
        {"llama3_json", "{'name': 'Bob'}", "|{'name': 'Bob'}|"},
        {"llama3_json", "As in {'name': 'g'}", "|As in {'name': 'g'}|"},
        {"llama3_json", "<|python_tag|>print(1)", "|<|python_tag|>print(1)|"},

        {"mistral",
         "[TOOL_CALLS] [{'name': 'f', 'arguments': {'n': 1}, 'id': 'a'}, {'name': 'g'}] A",
         "|A|f:{'n': 1};g:{}"},
        {"mistral", "A[TOOL_CALLS]f[CALL_ID]a[ARGS]{'n': 1}[TOOL_CALLS]g[ARGS]{}[TOOL_CALLS]g{}",
         "|A|f:{'n': 1};g:{};g:{}"},
        {"mistral", "[TOOL_CALLS]no call", "|[TOOL_CALLS]no call|"},

        {"qwen3_coder",
         "<tool_call>\n<function=f>\n<parameter=s>\n1\n'\n</parameter>\n<parameter=n>\n1\n"
         "</parameter>\n<parameter=b>\nTrue\n</parameter>\n<parameter=t>\nx\n</parameter>\n"
         "</function>\n</tool_call>",
         "||f:{'s': '1\\n\\'', 'n': 1, 'b': true, 't': 'x'}"},
        {"qwen3_coder", "<tool_call><function=g></function></tool_call>", "||g:{}"},
        {"qwen3_coder", "<tool_call><function=f><parameter=s>\ncu", "||f:{'s': 'cu"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_toolset tools = toolset_named(cases[i][0]);
        expect(&tools, LS_THOUGHT_PAST, cases[i][1], cases[i][2]);
        ls_toolset_free(&tools);
    }
}

static void test_one_call_and_calls_only_at_the_start(void **state)
{
    (void)state;
    ls_toolset tools = toolset_named("mistral");
    tools.at_start = true;
    expect(&tools, LS_THOUGHT_PAST, "'[TOOL_CALLS]g{}'", "|'[TOOL_CALLS]g{}'|");
    tools.single = true;
    expect(&tools, LS_THOUGHT_PAST, "[TOOL_CALLS]g{}[TOOL_CALLS]f{}", "||g:{}");
    ls_toolset_free(&tools);
}

static void test_reasoning(void **state)
{
    (void)state;
    ls_toolset tools = toolset_named("hermes");
    expect(&tools, LS_THOUGHT_AHEAD, "<think>\na\n\nb\n</think>\n\n c", "a\n\nb| c|");
    expect(&tools, LS_THOUGHT_AHEAD, "\n<thin k", "|\n<thin k|");
    expect(&tools, LS_THOUGHT_AHEAD, "a<think>b</think>", "|a<think>b</think>|");
    expect(&tools, LS_THOUGHT_OPEN, "a</think>b</think>", "a|b</think>|");
    expect(&tools, LS_THOUGHT_OPEN, "<think>a\n</thi", "a\n</thi||");
    expect(&tools, LS_THOUGHT_OPEN, "<tool_call>{'name':'f'}</think><tool_call>{'name':'g'}",
           "<tool_call>{'name':'f'}||g:{}");
    ls_toolset_free(&tools);

    const ls_reasoning_style think = {"<think>", "</think>"};
    assert_int_equal(ls_reasoning_after(&think, "<think>\n", 8, NULL), LS_THOUGHT_OPEN);
    assert_int_equal(ls_reasoning_after(&think, "</think>\n", 9, NULL), LS_THOUGHT_PAST);
    assert_int_equal(ls_reasoning_after(&think, "<think>?", 8, NULL), LS_THOUGHT_AHEAD);
    assert_int_equal(ls_reasoning_after(&think, "<think>a", 8, "<think>a"), LS_THOUGHT_OPEN);
    assert_int_equal(ls_reasoning_after(&think, "a", 1, "a"), LS_THOUGHT_PAST);
}

static size_t count_marks(const ls_buffer *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->size; i++)
        count += text->data[i] == '@';
    return count;
}

/* No piece of syntax has an @, so each must come out again: as reasoning, content or a call. */
static void test_any_chunking_gives_the_same_and_loses_nothing(void **state)
{
    (void)state;
    static const char *const pieces[] = {"<tool_call>",
                                         "</tool_call>",
                                         "[TOOL_CALLS]",
                                         "[ARGS]",
                                         "<|python_tag|>",
                                         "<think>",
                                         "</think>",
                                         "<tool_call>{'name': 'f', 'arguments': {",
                                         "[TOOL_CALLS][{'name': 'f'",
                                         "{'name': 'g'",
                                         ", 'parameters': {",
                                         "{'arguments': {'@': 1}",
                                         ", 'name': '@'",
                                         "'s': '@'",
                                         "}",
                                         "}}",
                                         "}",
                                         "{",
                                         "[",
                                         "]",
                                         ",",
                                         ";",
                                         "'",
                                         "\\",
                                         " ",
                                         "\n",
                                         "<",
                                         "null",
                                         "@",
                                         "é@",
                                         "@ ",
                                         "<tool_call><function=f>",
                                         "<parameter=s>",
                                         "<parameter=n>",
                                         "</parameter>",
                                         "</function>"};
    ls_toolset sets[LS_COUNT(style_names)];
    for (size_t i = 0; i < LS_COUNT(sets); i++)
        sets[i] = toolset_named(style_names[i]);
    int with_calls = 0;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        ls_buffer text = {0};
        for (uint64_t i = 0; i < 1 + seed % 13; i++) {
            char *piece = quoted(pieces[ls_random(seed, i) % LS_COUNT(pieces)]);
            ls_buffer_append_text(&text, piece);
            free(piece);
        }
        const ls_toolset *tools = &sets[seed % LS_COUNT(sets)];
        ls_thought start = seed % 7 < 5 ? LS_THOUGHT_PAST : (ls_thought)(seed % 7 - 4);
        transcript whole = transcribe(tools, start, ls_slice_of(&text), 0, 0);
        size_t marks =
            count_marks(&whole.reasoning) + count_marks(&whole.content) + count_marks(&whole.calls);
        if (!is_steady(tools, start, ls_slice_of(&text), &whole, seed) ||
            marks != count_marks(&text))
            fail_msg("seed %d, %s: %s", (int)seed, tools->style->name, text.data);
        with_calls += whole.count > 0;
        transcript_free(&whole);
        ls_buffer_free(&text);
    }
    assert_true(with_calls > 2000);
    for (size_t i = 0; i < LS_COUNT(sets); i++)
        ls_toolset_free(&sets[i]);
}

/* What the template writes for two calls, or for one, from its first marker on. */
static void check_read_back(const ls_chat_template *template, const ls_tool_style *style)
{
    const char *call = "{'id': '123456789', 'type': 'function', 'function': {'name': 'f',"
                       " 'arguments': {'s': 'a b', 'n': [1]}}}";
    bool two = style->between;
    char *written = ls_string_format(
        "{'add_generation_prompt': false, 'tools': [{'type': 'function', 'function': {'name': 'f',"
        " 'description': 'F', 'parameters': {'type': 'object', 'properties': {}}}}], 'messages':"
        " [{'role': 'user', 'content': 'QUESTION'},"
        "  {'role': 'assistant', 'content': '', 'tool_calls': [%s%s%s]}]}",
        call, two ? ", " : "", two ? call : "");
    char *json = quoted(written);
    json_t *body = json_loads(json, 0, NULL);
    ls_buffer prompt = {0};
    ls_error err;
    LS_EXPECT_OK(ls_chat_template_render(template, body, &prompt, NULL, &err));
    const char *answer = strstr(strstr(prompt.data, "QUESTION"), style->bare ? "{" : style->open);
    assert_non_null(answer);

    ls_toolset tools = toolset_of(style);
    transcript read = transcribe(&tools, LS_THOUGHT_PAST, (ls_slice){answer, strlen(answer)}, 4, 1);
    assert_string_equal(ls_buffer_text(&read.calls),
                        two ? "f:{\"s\": \"a b\", \"n\": [1]};f:{\"s\": \"a b\", \"n\": [1]}"
                            : "f:{\"s\": \"a b\", \"n\": [1]}");
    transcript_free(&read);
    ls_toolset_free(&tools);
    ls_buffer_free(&prompt);
    json_decref(body);
    free(json);
    free(written);
}

static void test_real_templates_show_their_style_and_are_read_back(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "hermes"},
        {"Qwen-Qwen2.5-7B-Instruct", "hermes"},
        {"Qwen-Qwen3-0.6B", "hermes"},
        {"Qwen-Qwen3-Instruct-2507", "hermes"},
        {"Qwen3-Coder", "qwen3_coder"},
        {"Qwen3.5-4B", "qwen3_coder"},
        {"meta-llama-Llama-3.1-8B-Instruct", "llama3_json"},
        {"meta-llama-Llama-3.2-3B-Instruct", "llama3_json"},
        {"meta-llama-Llama-3.3-70B-Instruct", "llama3_json"},
        {"mistralai-Mistral-Nemo-Instruct-2407", "mistral"},
        {"Mistral-Small-3.2-24B-Instruct-2506", "mistral"},
        {"GLM-4.6", "none"},
        {"CohereForAI-c4ai-command-r-plus-tool_use", "none"},
        {"meetkai-functionary-medium-v3.2", "none"},
        {"meta-llama-Meta-Llama-3-8B-Instruct", "none"},
        {"google-gemma-3-it", "none"},
    };
    const char *data = getenv("LOCKSTEP_TEST_DATA");
    if (!data || !*data)
        skip();
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        /* The tokenizer names the tokens that the templates write. */
        char *folder = ls_string_format("%s/checkpoints/stories260K", data);
        char *path = ls_string_format("%s/chat-templates/%s.jinja", data, cases[i][0]);
        ls_tokenizer *tokenizer;
        ls_chat_template *template;
        const ls_tool_style *style;
        ls_error err;
        LS_EXPECT_OK(ls_tokenizer_load(folder, &tokenizer, &err));
        LS_EXPECT_OK(ls_chat_template_load(folder, tokenizer, path, &template, &err));
        LS_EXPECT_OK(ls_tool_style_choose(NULL, template, &style, &err));
        assert_string_equal(style ? style->name : "none", cases[i][1]);
        if (style)
            check_read_back(template, style);
        ls_chat_template_destroy(&template);
        ls_tokenizer_destroy(&tokenizer);
        free(path);
        free(folder);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_calls_of_each_style),
        cmocka_unit_test(test_one_call_and_calls_only_at_the_start),
        cmocka_unit_test(test_reasoning),
        cmocka_unit_test(test_any_chunking_gives_the_same_and_loses_nothing),
        cmocka_unit_test(test_real_templates_show_their_style_and_are_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
