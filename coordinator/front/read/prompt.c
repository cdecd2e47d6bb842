#include "coordinator/front/read/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

int32_t ls_count_characters(const char *text, size_t size)
{
    int32_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += (text[i] & 0xC0) != 0x80;
    return count;
}

ls_status ls_require_tokenizer(const ls_served *served, const char *param, ls_refusal *refusal)
{
    if (!served->tokenizer)
        return ls_refuse(refusal, LS_ERROR_INVALID, "no_tokenizer", param,
                         "%s needs a tokenizer, and this server runs without one; use token ids, "
                         "or start it without --skip-tokenizer-init",
                         param);
    return LS_OK;
}

ls_status ls_read_token_ids(const json_t *array, const char *param, int32_t vocabulary,
                            ls_tokens *out, ls_refusal *refusal)
{
    out->count = out->capacity = json_array_size(array);
    out->ids = LS_NEW(int32_t, out->count);
    for (size_t i = 0; i < out->count; i++) {
        const json_t *id = json_array_get(array, i);
        if (!json_is_integer(id) || json_integer_value(id) < 0 ||
            json_integer_value(id) >= vocabulary)
            return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_value", param,
                             "item %zu of %s is not a token id; give integers from 0 to %d", i,
                             param, vocabulary - 1);
        out->ids[i] = (int32_t)json_integer_value(id);
    }
    return LS_OK;
}

static ls_status encode(const ls_served *served, const char *text, size_t size, const char *param,
                        bool add_special, size_t tokens_max, ls_tokens *out, ls_refusal *refusal)
{
    ls_refusal_label(refusal, LS_ERROR_INVALID, "context_length_exceeded", param);
    ls_status status = ls_tokenizer_encode(served->tokenizer, text, size, add_special, tokens_max,
                                           out, &refusal->error);
    if (status != LS_OK && tokens_max == (size_t)served->context_tokens)
        return ls_fail(&refusal->error, status,
                       "the prompt must fit the model's maximum context length, but %s",
                       refusal->error.message);
    return status;
}

/* Keeps the last tokens and a BOS before them, or the first. Returns whether any were cut. */
static bool truncate_tokens(const ls_served *served, const ls_body_fields *fields,
                            ls_tokens *tokens)
{
    size_t most = (size_t)fields->truncate_prompt_tokens;
    if (most == 0 || tokens->count <= most)
        return false;
    const char *side = json_string_value(fields->given.truncation_side);
    if (!side || strcmp(side, "left") == 0) {
        size_t bos = most > 1 && served->tokenizer &&
                     tokens->ids[0] == ls_tokenizer_named_id(served->tokenizer, "bos_token");
        memmove(tokens->ids + bos, tokens->ids + tokens->count - most + bos,
                (most - bos) * sizeof *tokens->ids);
    }
    tokens->count = tokens->capacity = most;
    tokens->ids = ls_resize(tokens->ids, most, sizeof *tokens->ids);
    return true;
}

/* Text is echoed as it was given, ids as they decode. Special tokens that the text does not spell,
 * such as an added BOS, take no room in it. */
static void prepare_echo(const ls_tokenizer *tokenizer, const json_t *given, ls_prompt *self)
{
    self->offsets = LS_NEW(int32_t, self->tokens.count);
    if (!tokenizer)
        return;
    if (json_is_string(given))
        ls_buffer_append(&self->text, json_string_value(given), json_string_length(given));
    else
        ls_tokenizer_decode(tokenizer, self->tokens.ids, self->tokens.count, false, &self->text);
    const char *text = ls_buffer_text(&self->text);
    self->characters = ls_count_characters(text, self->text.size);

    size_t at = 0;
    int32_t offset = 0;
    for (size_t i = 0; i < self->tokens.count; i++) {
        size_t size;
        const char *bytes = ls_tokenizer_bytes(tokenizer, self->tokens.ids[i], &size);
        if (size > 0 && bytes[0] == ' ' && text[at] != ' ') { /* Added by the normalizer. */
            bytes++;
            size--;
        }
        size = LS_MIN(size, self->text.size - at);
        if (ls_tokenizer_is_special(tokenizer, self->tokens.ids[i]) &&
            memcmp(text + at, bytes, size) != 0)
            size = 0;
        self->offsets[i] = offset;
        offset += ls_count_characters(text + at, size);
        at += size;
    }
}

ls_status ls_prompt_from_value(const ls_served *served, const json_t *value, const char *param,
                               const ls_body_fields *fields, size_t tokens_max, ls_prompt *out,
                               ls_refusal *refusal)
{
    tokens_max = fields->truncate_prompt_tokens ? LS_TOKENIZED_MAX : tokens_max;
    if (json_is_string(value)) {
        LS_TRY(ls_require_tokenizer(served, param, refusal));
        LS_TRY(encode(served, json_string_value(value), json_string_length(value), param,
                      fields->add_special_tokens, tokens_max, &out->tokens, refusal));
    } else if (!json_is_array(value)) {
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_value", param,
                         "%s must be a string, an array of token ids, or an array of either",
                         param);
    } else if (json_array_size(value) > tokens_max) {
        return ls_refuse(refusal, LS_ERROR_INVALID, "context_length_exceeded", param,
                         "the model's maximum context length is %d tokens, and %s has %zu; "
                         "shorten it",
                         served->context_tokens, param, json_array_size(value));
    } else {
        LS_TRY(ls_read_token_ids(value, param, served->vocabulary, &out->tokens, refusal));
    }
    bool cut = truncate_tokens(served, fields, &out->tokens);
    if (fields->echo)
        prepare_echo(served->tokenizer, cut ? NULL : value, out);
    return LS_OK;
}

/* The body as the server's options have the template see it. The caller owns the result. */
static json_t *with_settings(const ls_served *served, const json_t *body)
{
    json_t *copy = json_copy((json_t *)body);
    const char *choice = json_string_value(json_object_get(body, "tool_choice"));
    if (served->settings.exclude_tools_when_tool_choice_none && choice &&
        strcmp(choice, "none") == 0)
        json_object_del(copy, "tools");
    if (served->defaults.template_variables) {
        json_t *variables = json_deep_copy(served->defaults.template_variables);
        const char *name;
        json_t *value;
        json_object_foreach(copy, name, value)
        {
            if (!json_is_null(value)) /* Such as reasoning_effort: the request's prevails. */
                json_object_del(variables, name);
        }
        json_object_update(variables, json_object_get(body, "chat_template_kwargs"));
        json_object_set_new(copy, "chat_template_kwargs", variables);
    }
    return copy;
}

/* Appends the text of the final message, if that is the assistant's. */
static void read_final_message(const json_t *body, ls_buffer *out)
{
    const json_t *messages = json_object_get(body, "messages");
    const json_t *final = json_array_get(messages, json_array_size(messages) - 1);
    if (strcmp(json_string_value(json_object_get(final, "role")), "assistant") != 0)
        return;
    const json_t *content = json_object_get(final, "content");
    for (size_t i = 0; i < LS_MAX(json_array_size(content), 1); i++) {
        const json_t *part = json_is_array(content) ? json_array_get(content, i) : content;
        part = json_is_object(part) ? json_object_get(part, "text") : part;
        ls_buffer_append_text(out, i > 0 ? "\n" : "");
        ls_buffer_append(out, json_string_value(part), json_string_length(part));
    }
}

static void read_ending(const ls_served *served, const json_t *body, const ls_body_fields *fields,
                        const ls_buffer *prompt, ls_prompt *out)
{
    read_final_message(body, &out->text);
    bool continues = json_is_true(json_object_get(body, "continue_final_message"));
    if (served->reasoning)
        out->thought = ls_reasoning_after(served->reasoning, ls_buffer_text(prompt), prompt->size,
                                          continues ? ls_buffer_text(&out->text) : NULL);
    if (!fields->echo)
        ls_buffer_free(&out->text);
}

ls_status ls_prompt_from_chat(const ls_served *served, const json_t *body,
                              const ls_body_fields *fields, size_t tokens_max, ls_prompt *out,
                              ls_refusal *refusal)
{
    LS_TRY(ls_require_tokenizer(served, "messages", refusal));
    ls_buffer text = {0};
    const char *param = "messages";
    tokens_max = fields->truncate_prompt_tokens ? LS_TOKENIZED_MAX : tokens_max;
    json_t *seen = with_settings(served, body);
    ls_status status =
        ls_chat_template_render(served->chat_template, seen, &text, &param, &refusal->error);
    json_decref(seen);
    if (status == LS_OK)
        read_ending(served, body, fields, &text, out);
    if (status == LS_OK)
        status = encode(served, ls_buffer_text(&text), text.size, "messages",
                        fields->add_special_tokens, tokens_max, &out->tokens, refusal);
    else
        ls_refusal_label(refusal, LS_ERROR_INVALID, "invalid_value", param);
    ls_buffer_free(&text);
    LS_TRY(status);

    /* The template and the tokenizer may each have written a BOS. */
    int32_t *ids = out->tokens.ids, bos = ls_tokenizer_named_id(served->tokenizer, "bos_token");
    if (fields->add_special_tokens && out->tokens.count >= 2 && ids[0] == bos && ids[1] == bos)
        memmove(ids, ids + 1, --out->tokens.count * sizeof *ids);
    truncate_tokens(served, fields, &out->tokens);
    return LS_OK;
}

void ls_prompt_free(ls_prompt *self)
{
    free(self->tokens.ids);
    free(self->offsets);
    ls_buffer_free(&self->text);
    *self = (ls_prompt){0};
}
