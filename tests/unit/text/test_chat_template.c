/* What the command line cannot show: the buffer, the field at fault, the body and threads. */
#include "tests/unit/expect.h"

#include <pthread.h>

#include "coordinator/text/chat_template.h"

static ls_chat_template *load(const char *source)
{
    ls_error err = {0};
    ls_chat_template *template;
    LS_EXPECT_OK(ls_chat_template_load(NULL, NULL, source, &template, &err));
    return template;
}

static void test_a_failure_names_its_field_and_keeps_the_prompt(void **state)
{
    (void)state;
    static const struct {
        const char *field, *value, *blamed, *words;
    } cases[] = {
        {"messages", "[]", "messages", "one or more"},
        {"tools", "1", "tools", "list of objects"},
        {"documents", "[1]", "documents", "list of objects"},
        {"reasoning_effort", "1", "reasoning_effort", "a string"},
        {"add_generation_prompt", "0", "add_generation_prompt", "true or false"},
        {"continue_final_message", "true", "continue_final_message", "drops or rewrites"},
        {"chat_template_kwargs", "{\"messages\": []}", "chat_template_kwargs", "other than"},
        {"chat_template_kwargs", "{\"fail\": true}", "messages", "line 1: no"},
    };
    ls_chat_template *template = load("text{{ raise_exception('no') if fail }}");
    ls_buffer prompt = {0};
    ls_buffer_append_text(&prompt, "before");
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        json_t *body = json_pack("{s[{ss ss}]}", "messages", "role", "user", "content", "Hi");
        json_object_set_new(body, cases[i].field,
                            json_loads(cases[i].value, JSON_DECODE_ANY, NULL));
        ls_error err = {0};
        const char *field = NULL;
        LS_EXPECT_FAILURE(ls_chat_template_render(template, body, &prompt, &field, &err),
                          LS_ERR_INPUT, cases[i].words);
        assert_string_equal(field, cases[i].blamed);
        assert_string_equal(prompt.data, "before");
        json_decref(body);
    }
    ls_buffer_free(&prompt);
    ls_chat_template_destroy(&template);
}

static void test_the_body_is_left_alone(void **state)
{
    (void)state;
    json_t *body = json_loads(
        "{\"continue_final_message\": true, \"messages\": ["
        "{\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"arguments\": \"{}\"}}]},"
        "{\"role\": \"assistant\", \"content\": [\"a\", {\"type\": \"text\", \"text\": \"b\"}]}]}",
        0, NULL);
    json_t *before = json_deep_copy(body);
    ls_chat_template *template = load("{% for m in messages %}{{ '>' + m.content }}{% endfor %}");
    ls_buffer prompt = {0};
    ls_buffer_append_text(&prompt, "before");
    ls_error err = {0};
    LS_EXPECT_OK(ls_chat_template_render(template, body, &prompt, NULL, &err));
    assert_string_equal(prompt.data, "before>>a\nb");
    assert_true(json_equal(body, before));
    ls_buffer_free(&prompt);
    ls_chat_template_destroy(&template);
    json_decref(before);
    json_decref(body);
}

typedef struct renderer {
    pthread_t thread;
    const ls_chat_template *template;
    int index, matches;
} renderer;

enum {
    ROUNDS = 500
};

static void *render_often(void *context)
{
    renderer *self = context;
    json_t *body = json_pack("{s[{ss}] s{si}}", "messages", "role", "user", "chat_template_kwargs",
                             "index", self->index);
    ls_buffer prompt = {0}, expected = {0};
    ls_buffer_append_format(&expected, "ab%d", self->index);
    for (int i = 0; i < ROUNDS; i++) {
        ls_error err;
        ls_buffer_truncate(&prompt, 0);
        self->matches +=
            ls_chat_template_render(self->template, body, &prompt, NULL, &err) == LS_OK &&
            strcmp(prompt.data, expected.data) == 0;
    }
    ls_buffer_free(&expected);
    ls_buffer_free(&prompt);
    json_decref(body);
    return NULL;
}

/* Strings grow in place, which a constant of the template must never do. */
static void test_threads_share_a_template(void **state)
{
    (void)state;
    ls_chat_template *template = load("{% set n = namespace(s='a' 'b') %}{{ n.s ~ index }}");
    renderer renderers[4];
    for (size_t i = 0; i < LS_COUNT(renderers); i++) {
        renderers[i] = (renderer){.template = template, .index = i};
        assert_int_equal(pthread_create(&renderers[i].thread, NULL, render_often, &renderers[i]),
                         0);
    }
    for (size_t i = 0; i < LS_COUNT(renderers); i++) {
        pthread_join(renderers[i].thread, NULL);
        assert_int_equal(renderers[i].matches, ROUNDS);
    }
    ls_chat_template_destroy(&template);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failure_names_its_field_and_keeps_the_prompt),
        cmocka_unit_test(test_the_body_is_left_alone),
        cmocka_unit_test(test_threads_share_a_template),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
