#include "coordinator/tools/style.h"

#include <ctype.h>
#include <string.h>

#define HERMES                                                                                     \
    .open = "<tool_call>", .close = "</tool_call>", .first = "",                                   \
    .head = "<tool_call>\n{\"name\": \"",                                                          \
    .middle = "\", \"arguments\": ", .tail = "}\n</tool_call>", .between = "\n", .last = ""
#define MISTRAL .open = "[TOOL_CALLS]", .word = true, .short_ids = true

/* Of the styles that share a name, the first serves unless the template shows another. */
static const ls_tool_style styles[] = {
    /* Calls in XML are forced in the JSON form, whose arguments a schema can describe. */
    {"qwen3_coder", "<tool_call><function=", HERMES, .xml = true},
    {"hermes", "<tool_call>{\"name\":", HERMES},
    {"llama3_json", "<|end_header_id|>{\"name\":\"probe\",\"parameters\":",
     .open = "<|python_tag|>", .bare = true, .first = "", .head = "{\"name\": \"",
     .middle = "\", \"parameters\": ", .tail = "}", .last = ""},
    {"mistral", "[TOOL_CALLS][{", MISTRAL, .first = "[TOOL_CALLS][", .head = "{\"name\": \"",
     .middle = "\", \"arguments\": ", .tail = "}", .between = ", ", .last = "]"},
    {"mistral", "[TOOL_CALLS]probe", MISTRAL, .first = "", .head = "[TOOL_CALLS]",
     .middle = "[ARGS]", .tail = "", .between = "", .last = ""},
};

const ls_tool_style ls_tool_style_plain = {
    .name = "plain",
    .bare = true,
    .first = "",
    .head = "{\"name\": \"",
    .middle = "\", \"arguments\": ",
    .tail = "}",
    .between = "\n",
    .last = "",
};

/* What the template makes of a conversation with a call, without white space. */
static void render_probe(const ls_chat_template *template, ls_buffer *out)
{
    json_t *body = json_loads(
        "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"probe\","
        "   \"description\": \"A\", \"parameters\": {\"type\": \"object\", \"required\": [\"a\"],"
        "   \"properties\": {\"a\": {\"type\": \"string\", \"description\": \"A\"}}}}}],"
        " \"messages\": [{\"role\": \"user\", \"content\": \"A\"},"
        "  {\"role\": \"assistant\", \"tool_calls\": [{\"id\": \"123456789\","
        "   \"type\": \"function\","
        "   \"function\": {\"name\": \"probe\", \"arguments\": {\"a\": \"A\"}}}]},"
        "  {\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"A\"}]}",
        0, NULL);
    ls_error shows_no_style;
    (void)ls_chat_template_render(template, body, out, NULL, &shows_no_style);
    json_decref(body);
    size_t size = 0;
    for (size_t i = 0; i < out->size; i++) {
        if (!isspace((unsigned char)out->data[i]))
            out->data[size++] = out->data[i];
    }
    ls_buffer_truncate(out, size);
}

ls_status ls_tool_style_choose(const char *name, const ls_chat_template *template,
                               const ls_tool_style **out, ls_error *err)
{
    static const char *const synonyms[][2] = {{"llama4_json", "llama3_json"},
                                              {"qwen3_xml", "qwen3_coder"}};
    for (size_t i = 0; name && i < LS_COUNT(synonyms); i++)
        name = strcmp(name, synonyms[i][0]) == 0 ? synonyms[i][1] : name;

    ls_buffer probe = {0};
    if (template)
        render_probe(template, &probe);
    const ls_tool_style *named = NULL, *shown = NULL;
    for (const ls_tool_style *style = styles; style < styles + LS_COUNT(styles); style++) {
        if (name && strcmp(name, style->name) != 0)
            continue;
        if (name && !named)
            named = style;
        if (!shown && strstr(ls_buffer_text(&probe), style->sign))
            shown = style;
    }
    ls_buffer_free(&probe);
    *out = shown ? shown : named;
    if (name && !*out)
        return ls_fail(err, LS_ERR_OPTION,
                       "--tool-call-parser %s is not supported; give hermes, llama3_json, mistral "
                       "or qwen3_coder, or leave it out to go by the chat template",
                       name);
    return LS_OK;
}

bool ls_tool_style_has_marker(const ls_tool_style *self, const char *token)
{
    return (self->open && strcmp(token, self->open) == 0) ||
           (self->close && strcmp(token, self->close) == 0) ||
           (self->word && (strcmp(token, "[ARGS]") == 0 || strcmp(token, "[CALL_ID]") == 0));
}

ls_status ls_reasoning_style_choose(const char *name, const ls_reasoning_style **out, ls_error *err)
{
    /* vLLM's parsers for <think> differ in whether they assume that the prompt opened it. Here
     * the prompt itself tells. */
    static const ls_reasoning_style think = {"<think>", "</think>"};
    static const ls_reasoning_style mistral = {"[THINK]", "[/THINK]"};
    static const char *const thinkers[] = {"deepseek_r1", "deepseek_v3", "qwen3", "glm45", "olmo3"};
    *out = NULL;
    if (!name || !*name)
        return LS_OK;
    for (size_t i = 0; i < LS_COUNT(thinkers); i++)
        *out = strcmp(name, thinkers[i]) == 0 ? &think : *out;
    *out = strcmp(name, "mistral") == 0 ? &mistral : *out;
    if (!*out)
        return ls_fail(err, LS_ERR_OPTION,
                       "--reasoning-parser %s is not supported; give qwen3 or deepseek_r1 for a "
                       "model that writes <think>, or mistral for [THINK]",
                       name);
    return LS_OK;
}
