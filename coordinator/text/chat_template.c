#include "coordinator/text/chat_template.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/memory.h"
#include "coordinator/jinja/jinja.h"
#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/chat/sources.h"

typedef struct compiled {
    ls_jinja *jinja; /* NULL if the template is missing or bad, as the refusal says. */
    char *origin;
    bool takes_parts;
    ls_error refusal;
} compiled;

struct ls_chat_template {
    compiled plain, tool_use;
    bool has_tool_use;
    json_t *named_tokens;
};

static ls_status refuse_missing(json_t *sources, ls_error *err)
{
    if (json_object_size(sources) == 0)
        return ls_fail(err, LS_ERR_INPUT,
                       "there is no chat template, so the model cannot chat; use its instruct "
                       "version, ask for a completion, or pass a template with --chat-template");
    ls_buffer names = {0};
    for (void *at = json_object_iter(sources); at; at = json_object_iter_next(sources, at))
        ls_buffer_append_format(&names, "%s%s", names.size ? ", " : "", json_object_iter_key(at));
    ls_error_record(err, LS_ERR_INPUT,
                    "the chat templates (%s) include no default; name one with --chat-template",
                    ls_buffer_text(&names));
    ls_buffer_free(&names);
    return LS_ERR_INPUT;
}

static ls_status compile(compiled *self, json_t *sources, const char *name)
{
    ls_error *err = &self->refusal;
    json_t *source = json_object_get(sources, name), *text = json_object_get(source, "text");
    if (!source)
        return refuse_missing(sources, err);
    self->origin = ls_string_copy(json_string_value(json_object_get(source, "origin")));
    if (json_string_length(text) == 0)
        return ls_fail(err, LS_ERR_INPUT,
                       "the chat template in %s is empty; pass one with --chat-template",
                       self->origin);
    if (ls_jinja_compile(json_string_value(text), json_string_length(text), &self->jinja, err) !=
        LS_OK)
        return ls_fail(err, LS_ERR_INPUT,
                       "the chat template in %s is wrong at %s; correct it, or pass another with "
                       "--chat-template",
                       self->origin, err->message);
    self->takes_parts = ls_jinja_loops_over(self->jinja, "content");
    return LS_OK;
}

/* Fails with the first refusal, having tried both templates. */
static ls_status compile_both(ls_chat_template *self, json_t *sources, ls_error *err)
{
    self->has_tool_use = json_object_get(sources, "tool_use");
    if (self->has_tool_use && compile(&self->tool_use, sources, "tool_use") != LS_OK)
        *err = self->tool_use.refusal;
    if (compile(&self->plain, sources, "default") != LS_OK)
        *err = self->plain.refusal;
    return self->plain.jinja && (self->tool_use.jinja || !self->has_tool_use) ? LS_OK : err->status;
}

static json_t *copy_named_tokens(const ls_tokenizer *tokenizer)
{
    size_t count = 0;
    const ls_named_token *tokens = tokenizer ? ls_tokenizer_named_tokens(tokenizer, &count) : NULL;
    json_t *variables = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(variables, tokens[i].name, json_string(tokens[i].text));
    return variables;
}

ls_status ls_chat_template_load(const char *folder, const ls_tokenizer *tokenizer,
                                const char *choice, ls_chat_template **out, ls_error *err)
{
    ls_chat_template *self = *out = LS_NEW(ls_chat_template, 1);
    self->named_tokens = copy_named_tokens(tokenizer);
    json_t *sources;
    ls_error fault = {0};
    ls_status status = choice ? ls_chat_sources_of_choice(folder, choice, &sources, &fault)
                              : ls_chat_sources_of_model(folder, &sources, &fault);
    bool is_lacking = status == LS_OK && json_object_size(sources) == 0;
    if (status == LS_OK)
        status = compile_both(self, sources, &fault);
    else
        self->plain.refusal = fault;
    json_decref(sources);

    if (status != LS_OK && choice) {
        ls_chat_template_destroy(out);
        return is_lacking ? ls_fail(err, LS_ERR_OPTION,
                                    "%s has no chat_template; name a .jinja file instead", choice)
                          : ls_fail(err, LS_ERR_OPTION, "%s", fault.message);
    }
    if (status != LS_OK && !is_lacking)
        ls_log(LS_LOG_WARNING, "chat requests may be refused: %s", fault.message);
    return LS_OK;
}

static ls_status render(const compiled *template, ls_conversation *conversation, ls_buffer *prompt,
                        ls_error *err)
{
    if (!template->jinja)
        return ls_fail(err, LS_ERR_INPUT, "%s", template->refusal.message);
    if (!template->takes_parts)
        ls_conversation_join_parts(conversation);
    if (ls_jinja_render(template->jinja, conversation->variables, prompt, err) == LS_OK)
        return LS_OK;

    /* Templates disagree on content: some recognize a tool call by its null, others fail on any
     * but a string. What transformers can render stays as it is; the rest gets strings. */
    bool changed = ls_conversation_join_parts(conversation);
    changed |= ls_conversation_fill_content(conversation);
    if (changed && ls_jinja_render(template->jinja, conversation->variables, prompt, err) == LS_OK)
        return LS_OK;
    return ls_fail(err, LS_ERR_INPUT,
                   "the chat template in %s stopped at %s; change the request, or use another "
                   "template",
                   template->origin, err->message);
}

ls_status ls_chat_template_render(const ls_chat_template *self, const json_t *body,
                                  ls_buffer *prompt, const char **field, ls_error *err)
{
    size_t start = prompt->size;
    const char *culprit = NULL;
    ls_conversation conversation;
    ls_status status = ls_conversation_read(body, &conversation, &culprit, err);
    if (status == LS_OK) {
        culprit = "messages";
        json_object_update_missing(conversation.variables, self->named_tokens);
        bool uses_tools = conversation.has_tools && self->has_tool_use;
        status = render(uses_tools ? &self->tool_use : &self->plain, &conversation, prompt, err);
    }
    if (status == LS_OK && conversation.continues) {
        culprit = "continue_final_message";
        status = ls_conversation_cut(&conversation, prompt, start, err);
    }
    json_decref(conversation.variables);
    if (status != LS_OK) {
        ls_buffer_truncate(prompt, start);
        if (field)
            *field = culprit;
    }
    return status;
}

void ls_chat_template_destroy(ls_chat_template **self)
{
    if (!*self)
        return;
    ls_jinja_destroy(&(*self)->plain.jinja);
    ls_jinja_destroy(&(*self)->tool_use.jinja);
    free((*self)->plain.origin);
    free((*self)->tool_use.origin);
    json_decref((*self)->named_tokens);
    free(*self);
    *self = NULL;
}
