/* coordinator/front/read/fields.h: checks a request's body against the one table of fields, which
 * has OpenAI's, vLLM's and Aphrodite's. No field is passed over: it is read, or it has a value that
 * changes nothing, or it is refused by name. A null leaves the default. */
#pragma once
#include "common/sampling.h"
#include "transport/zmq/protocol.h"

#define LS_UNSET (-1)

typedef enum ls_form {
    LS_FORM_COMPLETION = 1,
    LS_FORM_CHAT = 2,
    LS_FORM_TOKENIZE = 4,
    LS_FORM_TOKENIZE_CHAT = 8,
    LS_FORM_DETOKENIZE = 16,
    LS_FORM_DEFAULTS = 32, /* --override-generation-config. */
    LS_FORM_EMPTY = 64,
} ls_form;

/* The fields that are not scalars: borrowed from the body, with their outer type and length. */
typedef struct ls_field_values {
    json_t *model, *prompt, *messages, *tokens, *stop, *stop_token_ids, *cache_salt, *request_id;
    json_t *stream_options, *truncation_side;
    json_t *logit_bias, *allowed_token_ids, *custom_token_bans, *bad_words, *banned_phrases;
    json_t *dry_sequence_breakers;
    json_t *response_format, *structured_outputs;
    json_t *json, *regex, *choice, *grammar, *whitespace_pattern; /* In either spelling. */
} ls_field_values;

/* Scalars have their type and range. */
typedef struct ls_body_fields {
    ls_field_values given;
    ls_sampling sampling; /* As the client wrote them; see samplers.h. */
    int64_t n, best_of, max_tokens, max_completion_tokens, max_new_tokens, seed;
    int64_t top_logprobs, prompt_logprobs, truncate_prompt_tokens;
    bool logprobs; /* Chat's; completion's number of that name is top_logprobs. */
    bool echo, stream, include_usage, continuous_usage_stats, include_reasoning, temperature_last;
    bool ignore_eos, include_stop_str_in_output, add_special_tokens, skip_special_tokens;
    bool return_token_ids, return_tokens_as_token_ids, return_token_strs;
    bool json_object, disable_any_whitespace;
} ls_body_fields;

/* Overwrites the fields that the body gives, so fill in the defaults first. With `lenient`, a name
 * that is not in the table is logged, once, and not refused. */
ls_status ls_body_fields_read(ls_form form, const json_t *body, bool lenient,
                              ls_body_fields *fields, ls_refusal *refusal);
