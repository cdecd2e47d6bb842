#include "coordinator/text/chat/conversation.h"

#include <string.h>
#include <strings.h>

#include "common/json.h"
#include "coordinator/jinja/values/unicode.h"

/* transformers' own, since a template may measure the content. */
#define END_WORD "CONTINUE_FINAL_MESSAGE_TAG"
#define END_MARK END_WORD " "

/* The text of a content part, or NULL if it is of another kind. */
static json_t *part_text(json_t *part)
{
    json_t *type = ls_json_member(part, "type");
    json_t *text = json_is_string(part)               ? part
                   : ls_json_is_text(type, "refusal") ? ls_json_member(part, "refusal")
                   : ls_json_is_text(type, "text") || ls_json_is_text(type, "input_text") ||
                           ls_json_is_text(type, "output_text")
                       ? ls_json_member(part, "text")
                       : NULL;
    return json_is_string(text) ? text : NULL;
}

/* The index of the first item that is not a text part, or the size of the array. */
static size_t count_text_parts(const json_t *parts)
{
    size_t count = 0;
    while (count < json_array_size(parts) && part_text(json_array_get(parts, count)))
        count++;
    return count;
}

/* With a line break between parts, as vLLM joins them. */
static bool join_parts(json_t *message)
{
    json_t *parts = ls_json_member(message, "content");
    if (!json_is_array(parts) || count_text_parts(parts) < json_array_size(parts))
        return false;
    ls_buffer joined = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *text = part_text(json_array_get(parts, i));
        ls_buffer_append_text(&joined, i > 0 ? "\n" : "");
        ls_buffer_append(&joined, json_string_value(text), json_string_length(text));
    }
    json_object_set_new(message, "content", json_stringn(ls_buffer_text(&joined), joined.size));
    ls_buffer_free(&joined);
    return true;
}

/* Replaces a member by a shallow copy that may be changed, and returns that. */
static json_t *own_member(json_t *object, const char *name)
{
    json_t *copy = json_copy(json_object_get(object, name));
    json_object_set_new(object, name, copy);
    return copy;
}

static json_t *own_item(json_t *array, size_t index)
{
    json_t *copy = json_copy(json_array_get(array, index));
    json_array_set_new(array, index, copy);
    return copy;
}

/* The messages of the next four functions continue "messages[N].". */

/* Templates have roles of their own, so any may pass. But many drop a message whose role they do
 * not know, so a usual one with the wrong case or with stray marks is refused. */
static ls_status check_role(const json_t *role, ls_error *err)
{
    static const char *const usual[] = {"system", "developer", "user", "assistant", "tool"};
    static const char marks[] = " \t\r\n.:";
    if (json_string_length(role) == 0)
        return ls_fail(err, LS_ERR_INPUT, "role must be a string, such as \"user\"");
    const char *word = json_string_value(role) + strspn(json_string_value(role), marks);
    for (size_t i = 0; i < LS_COUNT(usual); i++) {
        size_t size = strlen(usual[i]);
        if (strncasecmp(word, usual[i], size) == 0 && !word[size + strspn(word + size, marks)] &&
            !ls_json_is_text(role, usual[i]))
            return ls_fail(err, LS_ERR_INPUT, "role is misspelled; write \"%s\"", usual[i]);
    }
    return LS_OK;
}

static ls_status read_content(json_t *message, ls_error *err)
{
    json_t *content = ls_json_member(message, "content");
    if (ls_json_is_text(ls_json_member(message, "role"), "tool")) {
        /* Some templates take a tool's result as JSON, but none as parts. */
        if (json_array_size(content) > 0)
            join_parts(message);
        return LS_OK;
    }
    if (!content || json_is_string(content))
        return LS_OK;
    if (!json_is_array(content))
        return ls_fail(err, LS_ERR_INPUT, "content must be a string or a list of text parts");
    json_t *parts = own_member(message, "content");
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *part = json_array_get(parts, i), *text = part_text(part);
        if (!text)
            return ls_fail(err, LS_ERR_INPUT,
                           "content[%zu] is not text, and only text is supported; send {\"type\": "
                           "\"text\", \"text\": \"...\"}",
                           i);
        if (!ls_json_is_text(ls_json_member(part, "type"), "text"))
            json_array_set_new(parts, i, json_pack("{ss sO}", "type", "text", "text", text));
    }
    return LS_OK;
}

/* OpenAI sends arguments as JSON in a string, and templates expect them parsed. */
static ls_status read_arguments(json_t *function, size_t index, ls_error *err)
{
    json_t *arguments = ls_json_member(function, "arguments");
    if (arguments && !json_is_string(arguments))
        return LS_OK;
    json_error_t fault = {0};
    json_t *parsed = json_string_length(arguments) == 0
                         ? json_object()
                         : json_loadb(json_string_value(arguments), json_string_length(arguments),
                                      JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (!parsed)
        return ls_fail(
            err, LS_ERR_INPUT,
            "tool_calls[%zu].function.arguments %s, at byte %d; correct it or send \"{}\"", index,
            json_error_code(&fault) == json_error_numeric_overflow
                ? "has a number that needs over 64 bits"
                : "is not JSON",
            fault.position);
    json_object_set_new(function, "arguments", parsed);
    return LS_OK;
}

static ls_status read_message(json_t *message, ls_error *err)
{
    LS_TRY(check_role(ls_json_member(message, "role"), err));
    LS_TRY(read_content(message, err));

    /* Clients and templates each know the assistant's reasoning by one of two names. */
    if (!ls_json_member(message, "reasoning_content") && ls_json_member(message, "reasoning"))
        json_object_set(message, "reasoning_content", ls_json_member(message, "reasoning"));
    if (!ls_json_member(message, "reasoning") && ls_json_member(message, "reasoning_content"))
        json_object_set(message, "reasoning", ls_json_member(message, "reasoning_content"));

    json_t *calls = ls_json_member(message, "tool_calls");
    if (calls && !json_is_array(calls))
        return ls_fail(err, LS_ERR_INPUT, "tool_calls must be a list");
    if (json_array_size(calls) == 0) { /* Templates ask only whether the field is there. */
        json_object_del(message, "tool_calls");
        return LS_OK;
    }
    calls = own_member(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = own_item(calls, i), *function = ls_json_member(call, "function");
        if (!json_is_object(function ? function : call))
            return ls_fail(err, LS_ERR_INPUT,
                           "tool_calls[%zu] must be {\"function\": {\"name\", \"arguments\"}}", i);
        if (function)
            LS_TRY(read_arguments(own_member(call, "function"), i, err));
    }
    return LS_OK;
}

static ls_status read_messages(json_t *variables, ls_error *err)
{
    if (json_array_size(ls_json_member(variables, "messages")) == 0)
        return ls_fail(err, LS_ERR_INPUT,
                       "messages must be a list of one or more {\"role\", \"content\"}");
    json_t *messages = own_member(variables, "messages");
    for (size_t i = 0; i < json_array_size(messages); i++) {
        if (!json_is_object(json_array_get(messages, i)))
            return ls_fail(err, LS_ERR_INPUT, "messages[%zu] must be {\"role\", \"content\"}", i);
        if (read_message(own_item(messages, i), err) != LS_OK)
            return ls_fail(err, LS_ERR_INPUT, "messages[%zu].%s", i, err->message);
    }
    return LS_OK;
}

/* Templates are told of no tools, or no documents, by None. */
static ls_status read_objects(json_t *variables, const char *name, ls_error *err)
{
    json_t *list = ls_json_member(variables, name);
    if (!list)
        json_object_set_new(variables, name, json_null());
    bool valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        valid &= json_is_object(json_array_get(list, i));
    return valid ? LS_OK : ls_fail(err, LS_ERR_INPUT, "%s must be a list of objects", name);
}

static ls_status read_flag(json_t *variables, const char *name, bool *flag, ls_error *err)
{
    json_t *value = ls_json_member(variables, name);
    if (value && !json_is_boolean(value))
        return ls_fail(err, LS_ERR_INPUT, "%s must be true or false", name);
    *flag = value ? json_is_true(value) : *flag;
    return LS_OK;
}

/* What has the text that is continued: the final message, or the last part of its content. */
static json_t *final_holder(const json_t *variables, bool own, const char **key)
{
    json_t *messages = ls_json_member(variables, "messages");
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    json_t *parts = ls_json_member(message, "content");
    size_t count = json_array_size(parts);
    *key = count > 0 ? "text" : "content";
    if (count == 0)
        return message;
    return own ? own_item(own_member(message, "content"), count - 1)
               : json_array_get(parts, count - 1);
}

static ls_status mark_end(json_t *variables, ls_error *err)
{
    const char *key;
    json_t *holder = final_holder(variables, true, &key), *text = ls_json_member(holder, key);
    if (!json_is_string(text))
        return ls_fail(err, LS_ERR_INPUT,
                       "continue_final_message is set, but the final message has no text; give it "
                       "a content");
    ls_buffer marked = {0};
    ls_buffer_append(&marked, json_string_value(text), json_string_length(text));
    ls_buffer_append_text(&marked, END_MARK);
    json_object_set_new(holder, key, json_stringn(marked.data, marked.size));
    ls_buffer_free(&marked);
    return LS_OK;
}

ls_status ls_conversation_read(const json_t *body, ls_conversation *out, const char **field,
                               ls_error *err)
{
    static const char *const passed[] = {
        "messages",        "tools", "documents", "add_generation_prompt", "continue_final_message",
        "reasoning_effort"};
    json_t *variables = json_object();
    *out = (ls_conversation){.variables = variables};
    for (size_t i = 0; i < LS_COUNT(passed); i++)
        if (ls_json_member(body, passed[i]))
            json_object_set(variables, passed[i], ls_json_member(body, passed[i]));

    json_t *effort = ls_json_member(body, *field = "reasoning_effort");
    if (effort && !json_is_string(effort))
        return ls_fail(err, LS_ERR_INPUT, "reasoning_effort must be a string, such as \"low\"");
    json_t *more = ls_json_member(body, *field = "chat_template_kwargs");
    if (more && (json_object_get(more, "messages") || json_object_update(variables, more) != 0))
        return ls_fail(err, LS_ERR_INPUT,
                       "chat_template_kwargs must be an object of variables other than messages");

    *field = "messages";
    LS_TRY(read_messages(variables, err));
    LS_TRY(read_objects(variables, *field = "tools", err));
    LS_TRY(read_objects(variables, *field = "documents", err));
    out->has_tools = ls_json_member(variables, "tools");

    LS_TRY(read_flag(variables, *field = "continue_final_message", &out->continues, err));
    json_object_del(variables, "continue_final_message");
    bool adds_prompt = !out->continues;
    LS_TRY(read_flag(variables, *field = "add_generation_prompt", &adds_prompt, err));
    json_object_set_new(variables, "add_generation_prompt", json_boolean(adds_prompt));
    *field = "continue_final_message";
    if (out->continues && adds_prompt)
        return ls_fail(err, LS_ERR_INPUT,
                       "continue_final_message and add_generation_prompt are both true; the answer "
                       "either continues a message or starts one, so drop one of them");
    return out->continues ? mark_end(variables, err) : LS_OK;
}

static bool fill_content(json_t *message)
{
    return !ls_json_member(message, "content") &&
           json_object_set_new(message, "content", json_string("")) == 0;
}

static bool change_messages(ls_conversation *self, bool (*change)(json_t *message))
{
    json_t *messages = ls_json_member(self->variables, "messages");
    bool changed = false;
    for (size_t i = 0; i < json_array_size(messages); i++)
        changed |= change(json_array_get(messages, i));
    return changed;
}

bool ls_conversation_join_parts(ls_conversation *self)
{
    return change_messages(self, join_parts);
}

bool ls_conversation_fill_content(ls_conversation *self)
{
    return change_messages(self, fill_content);
}

static jinja_text without_final_space(jinja_text text)
{
    for (size_t at = text.size; at > 0 && jinja_is_space(jinja_text_previous(text, &at));)
        text.size = at;
    return text;
}

static jinja_text without_first_space(jinja_text text)
{
    size_t begin = 0;
    for (size_t at = 0; at < text.size && jinja_is_space(jinja_text_next(text, &at));)
        begin = at;
    return jinja_text_from(text, begin);
}

ls_status ls_conversation_cut(const ls_conversation *self, ls_buffer *prompt, size_t start,
                              ls_error *err)
{
    const char *key;
    json_t *holder = final_holder(self->variables, false, &key),
           *marked = ls_json_member(holder, key);
    jinja_text final = {json_string_value(marked), json_string_length(marked) - strlen(END_MARK)};
    final = without_first_space(without_final_space(final));

    jinja_text text = {ls_buffer_text(prompt) + start, prompt->size - start};
    size_t end = text.size;
    while (end > 0 && !jinja_text_ends(jinja_text_part(text, 0, end), jinja_text_of(END_WORD)))
        end--;
    if (end == 0 || !memmem(text.data, text.size, final.data, final.size))
        return ls_fail(err, LS_ERR_INPUT,
                       "continue_final_message is set, but the chat template drops or rewrites the "
                       "final message; use add_generation_prompt, or another template");
    jinja_text kept = jinja_text_part(text, 0, end - strlen(END_WORD));
    if (!jinja_text_has(text, end, " ")) /* The template trims, and would have trimmed the text. */
        kept = without_final_space(kept);
    ls_buffer_truncate(prompt, start + kept.size);
    return LS_OK;
}
