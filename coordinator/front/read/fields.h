/* coordinator/front/read/fields.h: checks a request's body against the one table of fields, which has
 * OpenAI's and vLLM's. No field is passed over: it is read, or it has a value that changes nothing,
 * or it is refused by name. A null leaves the default. */
#pragma once
#include "transport/zmq/protocol.h"

typedef enum ls_form {
    LS_FORM_COMPLETION = 1,
    LS_FORM_CHAT = 2,
    LS_FORM_TOKENIZE = 4,
    LS_FORM_TOKENIZE_CHAT = 8,
    LS_FORM_DETOKENIZE = 16,
    LS_FORM_EMPTY = 32,
} ls_form;

/* Scalars have their type and range. The json_t are borrowed from the body, and have their outer
 * type and length. */
typedef struct ls_fields {
    json_t *model, *prompt, *messages, *tokens, *stop, *stop_token_ids, *cache_salt;
    json_t *stream_options;
    int64_t n, max_tokens, max_completion_tokens, seed, top_k, top_logprobs;
    double temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    bool logprobs; /* Chat's; completion's number of that name is top_logprobs. */
    bool echo, stream, include_usage, continuous_usage_stats;
    bool ignore_eos, include_stop_str_in_output, add_special_tokens, skip_special_tokens;
    bool return_token_ids, return_tokens_as_token_ids, return_token_strs;
} ls_fields;

/* Overwrites the fields that the body gives, so fill in the defaults first. */
ls_status ls_fields_read(ls_form form, const json_t *body, ls_fields *fields, ls_refusal *refusal);
