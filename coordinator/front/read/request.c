#include "coordinator/front/read/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/front/read/structure.h"

#define COMPLETION_TOKENS_DEFAULT 16
#define STOP_BYTES_MAX 8192 /* Together: each running choice has its own copy to search for. */

static ls_status check_model(const ls_served *served, const json_t *model, ls_refusal *refusal)
{
    for (size_t i = 0; i < json_array_size(served->names); i++) {
        if (!model || json_equal(model, json_array_get(served->names, i)))
            return LS_OK;
    }
    return ls_refuse(refusal, LS_ERROR_NOT_FOUND, "model_not_found", "model",
                     "the model \"%.200s\" is not served here; ask for \"%s\"%s, leave model out, "
                     "or add the name to --served-model-name",
                     json_string_value(model), json_string_value(json_array_get(served->names, 0)),
                     served->catalog ? " or an adapter in the list of models" : "");
}

ls_status ls_request_fields(const ls_served *served, ls_form form, const json_t *body,
                            ls_body_fields *fields, ls_refusal *refusal)
{
    *fields = served->defaults.fields;
    fields->add_special_tokens = form == LS_FORM_COMPLETION || form == LS_FORM_TOKENIZE;
    fields->skip_special_tokens = form != LS_FORM_DETOKENIZE;
    LS_TRY(
        ls_body_fields_read(form, body, served->settings.ignore_unknown_fields, fields, refusal));
    const char *needed = form & (LS_FORM_CHAT | LS_FORM_TOKENIZE_CHAT) ? "messages"
                         : form == LS_FORM_DETOKENIZE                  ? "tokens"
                                                                       : "prompt";
    if (!fields->given.prompt && !fields->given.messages && !fields->given.tokens)
        return ls_refuse(refusal, LS_ERROR_INVALID, "missing_required_parameter", needed,
                         "the body has no %s; add that field", needed);
    return check_model(served, fields->given.model, refusal);
}

static ls_status check_together(const ls_body_fields *fields, bool chat, ls_refusal *refusal)
{
    if (fields->given.stream_options && !fields->stream)
        return ls_refuse_value(refusal, "stream_options",
                               "stream_options needs \"stream\": true; add or remove it");
    if (fields->continuous_usage_stats && !fields->include_usage)
        return ls_refuse_value(refusal, "stream_options",
                               "continuous_usage_stats needs include_usage; add it");
    if (chat && fields->top_logprobs > 0 && !fields->logprobs)
        return ls_refuse_value(refusal, "top_logprobs",
                               "top_logprobs needs \"logprobs\": true; add or remove it");
    if (fields->best_of != LS_UNSET && fields->best_of < fields->n)
        return ls_refuse_value(refusal, "best_of", "best_of must be at least n, which is %jd",
                               (intmax_t)fields->n);
    if (fields->stream && fields->best_of > fields->n)
        return ls_refuse_value(refusal, "best_of",
                               "the best choices are not known until all have ended; leave out "
                               "either stream or best_of");
    const char *side = json_string_value(fields->given.truncation_side);
    if (side && strcmp(side, "left") != 0 && strcmp(side, "right") != 0)
        return ls_refuse_value(refusal, "truncation_side",
                               "truncation_side must be \"left\" or \"right\"");
    return LS_OK;
}

/* Settles the fields that depend on others. */
static void reconcile(ls_request *self, const ls_served *served, int64_t seed)
{
    ls_body_fields *fields = &self->fields;
    if (self->chat)
        fields->top_logprobs = fields->logprobs ? LS_MAX(fields->top_logprobs, 0) : LS_UNSET;
    fields->logprobs = fields->top_logprobs != LS_UNSET;
    if (fields->max_completion_tokens != LS_UNSET)
        fields->max_tokens = fields->max_completion_tokens;
    if (served->defaults.tokens_max > 0)
        fields->max_tokens = LS_MIN(fields->max_tokens, served->defaults.tokens_max);
    if (fields->seed == LS_UNSET)
        fields->seed = seed;
    fields->best_of = LS_MAX(fields->best_of, fields->n);
    fields->include_usage |= fields->stream && served->settings.force_include_usage;

    /* A prompt that may be cut is cut far enough to leave room for the answer. */
    int64_t answer = fields->max_tokens != LS_UNSET ? fields->max_tokens : 1;
    int64_t room = LS_MAX(served->context_tokens - answer, 1);
    if (fields->truncate_prompt_tokens < 0 || fields->truncate_prompt_tokens > room)
        fields->truncate_prompt_tokens = room;
}

static ls_status read_stops(ls_request *self, const ls_served *served, ls_refusal *refusal)
{
    const json_t *given = self->fields.given.stop;
    size_t count = json_is_string(given) ? 1 : json_array_size(given), total = 0;
    self->stops = LS_NEW(char *, count);
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_string(given) ? given : json_array_get(given, i);
        size_t size = json_string_length(stop);
        if (size == 0 || strlen(json_string_value(stop)) != size)
            return ls_refuse_value(refusal, "stop",
                                   "each stop must be a string that is not empty and has no NUL");
        if ((total += size) > STOP_BYTES_MAX)
            return ls_refuse_value(refusal, "stop",
                                   "the stops have more than %d bytes together; give fewer",
                                   STOP_BYTES_MAX);
        LS_TRY(ls_require_tokenizer(served, "stop", refusal));
        self->stops[self->stop_count++] = ls_string_copy(json_string_value(stop));
        self->weight += size + 32;
    }

    ls_tokens *ids = &self->stop_ids;
    LS_TRY(ls_read_token_ids(self->fields.given.stop_token_ids, "stop_token_ids",
                             served->vocabulary, ids, refusal));
    if (!self->fields.ignore_eos && served->eos_count > 0) {
        ids->capacity += served->eos_count;
        ids->ids = ls_resize(ids->ids, ids->capacity, sizeof *ids->ids);
        for (int i = 0; i < served->eos_count; i++)
            ids->ids[ids->count++] = served->eos[i];
    }
    return LS_OK;
}

int32_t ls_request_max_tokens(const ls_request *self, const ls_prompt *prompt)
{
    const ls_served *served = &self->served;
    if (self->fields.max_tokens != LS_UNSET)
        return (int32_t)self->fields.max_tokens;
    int32_t room = served->context_tokens - (int32_t)prompt->tokens.count;
    int32_t wanted =
        self->open_ended ? (int32_t)self->fields.max_new_tokens : COMPLETION_TOKENS_DEFAULT;
    if (served->defaults.tokens_max > 0)
        wanted = LS_MIN(wanted, served->defaults.tokens_max);
    return wanted > 0 ? LS_MIN(wanted, room) : room;
}

static ls_status check_prompt(const ls_request *self, const ls_served *served,
                              const ls_prompt *prompt, ls_refusal *refusal)
{
    const char *param = self->chat ? "messages" : "prompt";
    int64_t tokens = (int64_t)prompt->tokens.count, room = served->context_tokens - tokens;
    if (tokens == 0)
        return ls_refuse_value(refusal, param, "the prompt is empty; give at least one token");
    for (const int32_t *id = prompt->tokens.ids; id < prompt->tokens.ids + tokens; id++) {
        if (*id >= served->vocabulary)
            return ls_refuse_value(
                refusal, param,
                "the prompt has the token %s, id %d, which the model's %d embeddings "
                "lack; remove it",
                ls_tokenizer_piece(served->tokenizer, *id, NULL), *id, served->vocabulary);
    }
    if (room < (self->fields.max_tokens != 0))
        return ls_refuse(refusal, LS_ERROR_INVALID, "context_length_exceeded", param,
                         "the model's maximum context length is %d tokens, and the prompt's %jd "
                         "leave none for an answer; shorten it",
                         served->context_tokens, (intmax_t)tokens);
    param = self->fields.max_completion_tokens != LS_UNSET ? "max_completion_tokens" : "max_tokens";
    if (room < self->fields.max_tokens)
        return ls_refuse(refusal, LS_ERROR_INVALID, "context_length_exceeded", param,
                         "the model's maximum context length is %d tokens, but the prompt has %jd "
                         "and %s is %jd; shorten the prompt, or ask for at most %jd",
                         served->context_tokens, (intmax_t)tokens, param,
                         (intmax_t)self->fields.max_tokens, (intmax_t)room);
    int32_t most = ls_request_max_tokens(self, prompt);
    if (self->fields.sampling.min_tokens > most)
        return ls_refuse_value(
            refusal, "min_tokens",
            "min_tokens is above the %d tokens that the answer may have; lower it, or "
            "raise max_tokens",
            most);
    return LS_OK;
}

static ls_status read_prompts(ls_request *self, const ls_served *served, const json_t *body,
                              ls_refusal *refusal)
{
    const ls_body_fields *fields = &self->fields;
    const json_t *first = json_array_get(fields->given.prompt, 0);
    bool several = json_is_string(first) || json_is_array(first);
    size_t count = several ? json_array_size(fields->given.prompt) : 1;
    if (count > LS_BODY_LIMITS.containers)
        return ls_refuse_value(refusal, "prompt", "the request has more than %zu prompts; split it",
                               LS_BODY_LIMITS.containers);
    self->prompts = LS_NEW(ls_prompt, count);
    self->prompt_count = (int32_t)count;

    size_t tokens_max = served->context_tokens;
    size_t for_each_choice = self->stop_ids.count * sizeof(int32_t) + self->salt.size +
                             ls_samplers_weight(&self->samplers);
    for (size_t i = 0; i < count; i++) {
        ls_prompt *prompt = &self->prompts[i];
        const json_t *value =
            several ? json_array_get(fields->given.prompt, i) : fields->given.prompt;
        LS_TRY(self->chat ? ls_prompt_from_chat(served, body, fields, tokens_max, prompt, refusal)
                          : ls_prompt_from_value(served, value, "prompt", fields, tokens_max,
                                                 prompt, refusal));
        LS_TRY(check_prompt(self, served, prompt, refusal));
        size_t held = prompt->text.size + prompt->tokens.count * sizeof(int32_t);
        self->weight += (fields->best_of + 1) * (held + for_each_choice);
        if (self->weight > LS_REQUEST_WEIGHT_MAX)
            return ls_refuse(
                refusal, LS_ERROR_INVALID, "request_too_large", "n",
                "the prompts, n times over, take more than %d bytes; split the request",
                LS_REQUEST_WEIGHT_MAX);
    }
    self->choice_count = (int32_t)(count * fields->best_of);
    return LS_OK;
}

static ls_status read_labels(ls_request *self, ls_refusal *refusal)
{
    const json_t *salt = self->fields.given.cache_salt, *id = self->fields.given.request_id;
    if (salt && json_string_length(salt) == 0)
        return ls_refuse_value(refusal, "cache_salt",
                               "cache_salt is empty; give a secret, or leave it out");
    if (salt)
        ls_buffer_append(&self->salt, json_string_value(salt), json_string_length(salt));
    for (size_t i = 0; i < json_string_length(id); i++) {
        if ((unsigned char)json_string_value(id)[i] < ' ')
            return ls_refuse_value(refusal, "request_id",
                                   "request_id has a control character; remove it");
    }
    if (id)
        self->id = ls_string_copy(json_string_value(id));
    return LS_OK;
}

static ls_status fill(ls_request *self, const ls_served *served, const json_t *body, int64_t seed,
                      bool may_compile, ls_refusal *refusal)
{
    ls_body_fields *fields = &self->fields;
    LS_TRY(ls_request_fields(served, self->chat ? LS_FORM_CHAT : LS_FORM_COMPLETION, body, fields,
                             refusal));
    LS_TRY(check_together(fields, self->chat, refusal));
    reconcile(self, served, seed);
    self->open_ended = self->chat || json_is_null(json_object_get(body, "max_tokens"));
    if (self->chat)
        LS_TRY(ls_toolset_read(body, served->tool_style, served->settings.auto_tool_choice,
                               &self->tools, refusal));
    self->weight += self->tools.weight;
    bool structured = ls_structure_is_asked(self);
    if (structured && !may_compile)
        return LS_ERR_BUSY;

    LS_TRY(read_labels(self, refusal));
    LS_TRY(ls_samplers_read(served, fields, &self->samplers, refusal));
    LS_TRY(read_stops(self, served, refusal));
    LS_TRY(read_prompts(self, served, body, refusal));
    if (structured)
        LS_TRY(ls_structure_compile(served, body, self, refusal));
    fields->given = (ls_field_values){0};
    return LS_OK;
}

ls_status ls_request_read(const ls_served *served, bool chat, const json_t *body, int64_t seed,
                          bool may_compile, ls_request **out, ls_refusal *refusal)
{
    *out = LS_NEW(ls_request, 1);
    (*out)->chat = chat;
    ls_served_view(served, body, &(*out)->served);
    ls_status status = fill(*out, &(*out)->served, body, seed, may_compile, refusal);
    if (status != LS_OK)
        ls_request_destroy(out);
    return status;
}

void ls_request_destroy(ls_request **self)
{
    ls_request *request = *self;
    if (!request)
        return;
    for (int32_t i = 0; i < request->prompt_count; i++)
        ls_prompt_free(&request->prompts[i]);
    for (size_t i = 0; i < request->stop_count; i++)
        free(request->stops[i]);
    free(request->prompts);
    free(request->stops);
    free(request->stop_ids.ids);
    free(request->id);
    ls_buffer_free(&request->salt);
    ls_samplers_free(&request->samplers);
    ls_toolset_free(&request->tools);
    ls_grammar_release(&request->grammar);
    ls_served_release(&request->served);
    free(request);
    *self = NULL;
}
