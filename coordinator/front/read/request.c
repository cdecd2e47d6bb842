#include "coordinator/front/read/request.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "transport/zmq/pack.h"

#define UNSET (-1)
#define COMPLETION_TOKENS_DEFAULT 16
#define STOP_BYTES_MAX 8192 /* Together: each running choice has its own copy to search for. */
#define TOKENIZED_MAX (1 << 23)
#define TEMPERATURE_LEAST 1e-5 /* Below it, logits could overflow; the choice is greedy anyway. */

#define INVALID(param, ...)                                                                        \
    ls_refuse(refusal, LS_ERROR_INVALID, "invalid_value", param, __VA_ARGS__)

static ls_status check_model(const ls_served *served, const json_t *model, ls_refusal *refusal)
{
    for (size_t i = 0; i < json_array_size(served->names); i++) {
        if (!model || json_equal(model, json_array_get(served->names, i)))
            return LS_OK;
    }
    return ls_refuse(refusal, LS_ERROR_NOT_FOUND, "model_not_found", "model",
                     "the model \"%.200s\" is not served here; ask for \"%s\", or leave model out",
                     json_string_value(model), json_string_value(json_array_get(served->names, 0)));
}

static ls_status read_fields(const ls_served *served, ls_form form, const json_t *body,
                             ls_fields *fields, ls_refusal *refusal)
{
    *fields = (ls_fields){
        .n = 1,
        .max_tokens = UNSET,
        .max_completion_tokens = UNSET,
        .seed = UNSET,
        .top_logprobs = UNSET,
        .temperature = served->suggested.temperature,
        .top_k = served->suggested.top_k,
        .top_p = served->suggested.top_p,
        .min_p = served->suggested.min_p,
        .repetition_penalty = served->suggested.repetition_penalty,
        .add_special_tokens = form == LS_FORM_COMPLETION || form == LS_FORM_TOKENIZE,
        .skip_special_tokens = form != LS_FORM_DETOKENIZE,
    };
    LS_TRY(ls_fields_read(form, body, fields, refusal));
    const char *needed = form & (LS_FORM_CHAT | LS_FORM_TOKENIZE_CHAT) ? "messages"
                         : form == LS_FORM_DETOKENIZE                  ? "tokens"
                                                                       : "prompt";
    if (!fields->prompt && !fields->messages && !fields->tokens)
        return ls_refuse(refusal, LS_ERROR_INVALID, "missing_required_parameter", needed,
                         "the body has no %s; add that field", needed);
    return check_model(served, fields->model, refusal);
}

/* Settles the fields that depend on others. */
static ls_status reconcile(ls_fields *fields, bool chat, int64_t seed, ls_refusal *refusal)
{
    if (fields->stream_options && !fields->stream)
        return INVALID("stream_options", "stream_options needs \"stream\": true; add or remove it");
    if (fields->continuous_usage_stats && !fields->include_usage)
        return INVALID("stream_options", "continuous_usage_stats needs include_usage; add it");
    if (chat && fields->top_logprobs > 0 && !fields->logprobs)
        return INVALID("top_logprobs", "top_logprobs needs \"logprobs\": true; add or remove it");
    if (chat)
        fields->top_logprobs = fields->logprobs ? LS_MAX(fields->top_logprobs, 0) : UNSET;
    fields->logprobs = fields->top_logprobs != UNSET;
    if (fields->max_completion_tokens != UNSET)
        fields->max_tokens = fields->max_completion_tokens;
    if (fields->seed == UNSET)
        fields->seed = seed;
    return LS_OK;
}

static ls_sampling sampling_of(const ls_fields *fields, int32_t vocabulary)
{
    bool likeliest_only = (float)fields->top_p == 0;
    return (ls_sampling){
        .seed = (uint64_t)fields->seed,
        .temperature = fields->temperature < TEMPERATURE_LEAST ? 0 : (float)fields->temperature,
        .top_k = likeliest_only               ? 1
                 : fields->top_k < vocabulary ? (int32_t)LS_MAX(fields->top_k, 0)
                                              : 0,
        .top_p = likeliest_only ? 1 : (float)fields->top_p,
        .min_p = (float)fields->min_p,
        .repetition_penalty = (float)fields->repetition_penalty,
        .presence_penalty = (float)fields->presence_penalty,
        .frequency_penalty = (float)fields->frequency_penalty,
        .logprobs = (int32_t)fields->top_logprobs,
    };
}

static ls_status read_stops(ls_request *self, const ls_served *served, ls_refusal *refusal)
{
    const json_t *given = self->fields.stop;
    size_t count = json_is_string(given) ? 1 : json_array_size(given), total = 0;
    self->stops = LS_NEW(char *, count);
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_string(given) ? given : json_array_get(given, i);
        size_t size = json_string_length(stop);
        if (size == 0 || strlen(json_string_value(stop)) != size)
            return INVALID("stop", "each stop must be a string that is not empty and has no NUL");
        if ((total += size) > STOP_BYTES_MAX)
            return INVALID("stop", "the stops have more than %d bytes together; give fewer",
                           STOP_BYTES_MAX);
        LS_TRY(ls_require_tokenizer(served, "stop", refusal));
        self->stops[self->stop_count++] = ls_string_copy(json_string_value(stop));
        self->weight += size + 32;
    }

    ls_tokens *ids = &self->stop_ids;
    LS_TRY(ls_read_token_ids(self->fields.stop_token_ids, "stop_token_ids", served->vocabulary, ids,
                             refusal));
    if (!self->fields.ignore_eos && served->eos_count > 0) {
        ids->capacity += served->eos_count;
        ids->ids = ls_resize(ids->ids, ids->capacity, sizeof *ids->ids);
        for (int i = 0; i < served->eos_count; i++)
            ids->ids[ids->count++] = served->eos[i];
    }
    return LS_OK;
}

int32_t ls_request_max_tokens(const ls_request *self, const ls_served *served,
                              const ls_prompt *prompt)
{
    if (self->fields.max_tokens != UNSET)
        return (int32_t)self->fields.max_tokens;
    int32_t room = served->context_tokens - (int32_t)prompt->tokens.count;
    int32_t wanted =
        self->open_ended ? served->suggested.max_new_tokens : COMPLETION_TOKENS_DEFAULT;
    return wanted > 0 ? LS_MIN(wanted, room) : room;
}

static ls_status check_prompt(const ls_request *self, const ls_served *served,
                              const ls_prompt *prompt, ls_refusal *refusal)
{
    const char *param = self->chat ? "messages" : "prompt";
    int64_t tokens = (int64_t)prompt->tokens.count, room = served->context_tokens - tokens;
    if (tokens == 0)
        return INVALID(param, "the prompt is empty; give at least one token");
    for (const int32_t *id = prompt->tokens.ids; id < prompt->tokens.ids + tokens; id++) {
        if (*id >= served->vocabulary)
            return INVALID(param,
                           "the prompt has the token %s, id %d, which the model's %d embeddings "
                           "lack; remove it",
                           ls_tokenizer_piece(served->tokenizer, *id, NULL), *id,
                           served->vocabulary);
    }
    if (room < (self->fields.max_tokens != 0))
        return ls_refuse(refusal, LS_ERROR_INVALID, "context_length_exceeded", param,
                         "the model's maximum context length is %d tokens, and the prompt's %jd "
                         "leave none for an answer; shorten it",
                         served->context_tokens, (intmax_t)tokens);
    param = self->fields.max_completion_tokens != UNSET ? "max_completion_tokens" : "max_tokens";
    if (room < self->fields.max_tokens)
        return ls_refuse(refusal, LS_ERROR_INVALID, "context_length_exceeded", param,
                         "the model's maximum context length is %d tokens, but the prompt has %jd "
                         "and %s is %jd; shorten the prompt, or ask for at most %jd",
                         served->context_tokens, (intmax_t)tokens, param,
                         (intmax_t)self->fields.max_tokens, (intmax_t)room);
    return LS_OK;
}

static ls_status read_prompts(ls_request *self, const ls_served *served, const json_t *body,
                              ls_refusal *refusal)
{
    const ls_fields *fields = &self->fields;
    const json_t *first = json_array_get(fields->prompt, 0);
    bool several = json_is_string(first) || json_is_array(first);
    size_t count = several ? json_array_size(fields->prompt) : 1;
    if (count > LS_BODY_LIMITS.containers)
        return INVALID("prompt", "the request has more than %zu prompts; split it",
                       LS_BODY_LIMITS.containers);
    self->prompts = LS_NEW(ls_prompt, count);
    self->prompt_count = (int32_t)count;

    size_t tokens_max = served->context_tokens;
    size_t for_each_choice = self->stop_ids.count * sizeof(int32_t) + self->salt.size;
    for (size_t i = 0; i < count; i++) {
        ls_prompt *prompt = &self->prompts[i];
        const json_t *value = several ? json_array_get(fields->prompt, i) : fields->prompt;
        LS_TRY(self->chat ? ls_prompt_from_chat(served, body, fields, tokens_max, prompt, refusal)
                          : ls_prompt_from_value(served, value, "prompt", fields, tokens_max,
                                                 prompt, refusal));
        LS_TRY(check_prompt(self, served, prompt, refusal));
        size_t held = prompt->text.size + prompt->tokens.count * sizeof(int32_t);
        self->weight += (fields->n + 1) * held + fields->n * for_each_choice;
        if (self->weight > LS_REQUEST_WEIGHT_MAX)
            return ls_refuse(
                refusal, LS_ERROR_INVALID, "request_too_large", "n",
                "the prompts, n times over, take more than %d bytes; split the request",
                LS_REQUEST_WEIGHT_MAX);
    }
    self->choice_count = (int32_t)(count * fields->n);
    return LS_OK;
}

static ls_status fill(ls_request *self, const ls_served *served, const json_t *body, int64_t seed,
                      ls_refusal *refusal)
{
    ls_fields *fields = &self->fields;
    LS_TRY(
        read_fields(served, self->chat ? LS_FORM_CHAT : LS_FORM_COMPLETION, body, fields, refusal));
    LS_TRY(reconcile(fields, self->chat, seed, refusal));
    self->open_ended = self->chat || json_is_null(json_object_get(body, "max_tokens"));
    self->sampling = sampling_of(fields, served->vocabulary);
    if (fields->cache_salt && json_string_length(fields->cache_salt) == 0)
        return INVALID("cache_salt", "cache_salt is empty; give a secret, or leave it out");
    if (fields->cache_salt)
        ls_buffer_append(&self->salt, json_string_value(fields->cache_salt),
                         json_string_length(fields->cache_salt));
    LS_TRY(read_stops(self, served, refusal));
    LS_TRY(read_prompts(self, served, body, refusal));
    fields->model = fields->prompt = fields->messages = fields->stop = fields->stop_token_ids =
        fields->cache_salt = fields->stream_options = NULL;
    return LS_OK;
}

ls_status ls_request_read(const ls_served *served, bool chat, const json_t *body, int64_t seed,
                          ls_request **out, ls_refusal *refusal)
{
    *out = LS_NEW(ls_request, 1);
    (*out)->chat = chat;
    ls_status status = fill(*out, served, body, seed, refusal);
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
    ls_buffer_free(&request->salt);
    free(request);
    *self = NULL;
}

static void pack_tokenized(const ls_served *served, const ls_tokens *tokens, bool with_pieces,
                           ls_buffer *out)
{
    ls_pack_map(out, 4);
    ls_pack_integer_field(out, "count", (int64_t)tokens->count);
    ls_pack_integer_field(out, "max_model_len", served->context_tokens);
    ls_pack_text(out, "tokens");
    ls_pack_integers(out, tokens->ids, tokens->count);
    ls_pack_text(out, "token_strs");
    if (!with_pieces) {
        ls_pack_nil(out);
        return;
    }
    ls_pack_array(out, tokens->count);
    for (size_t i = 0; i < tokens->count; i++) {
        size_t size;
        const char *piece = ls_tokenizer_piece(served->tokenizer, tokens->ids[i], &size);
        ls_pack_string(out, piece, size);
    }
}

ls_status ls_answer_tokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                             ls_refusal *refusal)
{
    bool chat = json_object_get(body, "messages");
    ls_fields fields;
    LS_TRY(read_fields(served, chat ? LS_FORM_TOKENIZE_CHAT : LS_FORM_TOKENIZE, body, &fields,
                       refusal));
    ls_prompt prompt = {0};
    ls_status status =
        chat ? ls_prompt_from_chat(served, body, &fields, TOKENIZED_MAX, &prompt, refusal)
             : ls_prompt_from_value(served, fields.prompt, "prompt", &fields, TOKENIZED_MAX,
                                    &prompt, refusal);
    if (status == LS_OK)
        pack_tokenized(served, &prompt.tokens, fields.return_token_strs, out);
    ls_prompt_free(&prompt);
    return status;
}

static ls_status pack_detokenized(const ls_served *served, const ls_tokens *tokens,
                                  bool skip_special, ls_buffer *out, ls_refusal *refusal)
{
    size_t total = 0;
    for (size_t i = 0, size; i < tokens->count; i++) {
        ls_tokenizer_bytes(served->tokenizer, tokens->ids[i], &size);
        total += size;
    }
    if (total > LS_MESSAGE_BYTES_MAX)
        return ls_refuse(refusal, LS_ERROR_INVALID, "reply_too_large", "tokens",
                         "the text would be past %d bytes; split the tokens", LS_MESSAGE_BYTES_MAX);
    ls_buffer text = {0};
    ls_tokenizer_decode(served->tokenizer, tokens->ids, tokens->count, skip_special, &text);
    ls_pack_map(out, 1);
    ls_pack_text(out, "prompt");
    ls_pack_string(out, text.data, text.size);
    ls_buffer_free(&text);
    return LS_OK;
}

ls_status ls_answer_detokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                               ls_refusal *refusal)
{
    ls_fields fields;
    LS_TRY(read_fields(served, LS_FORM_DETOKENIZE, body, &fields, refusal));
    LS_TRY(ls_require_tokenizer(served, "tokens", refusal));
    ls_tokens tokens = {0};
    ls_status status =
        ls_read_token_ids(fields.tokens, "tokens", served->vocabulary, &tokens, refusal);
    if (status == LS_OK)
        status = pack_detokenized(served, &tokens, fields.skip_special_tokens, out, refusal);
    free(tokens.ids);
    return status;
}
