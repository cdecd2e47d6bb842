/* coordinator/front/read/prompt.h: from a request's text, messages or ids to its tokens.
 */
#pragma once
#include "coordinator/front/read/fields.h"
#include "coordinator/front/served.h"
#include "coordinator/tools/reasoning.h"

#define LS_TOKENIZED_MAX (1 << 23) /* Tokens of a text that need not fit the context. */

/* Starts as {0}; free it even after a failure. */
typedef struct ls_prompt {
    ls_tokens tokens;
    ls_thought thought; /* Of a chat, if the server splits reasoning off. */
    /* Only with echo, which in a chat repeats a final message of the assistant. */
    ls_buffer text;
    int32_t characters;
    int32_t *offsets; /* Where each token starts in the text, in characters. */
} ls_prompt;

/* Each refuses more than tokens_max tokens, unless the fields ask for truncation. The value is a
 * string, or an array of ids that the body has under `param`. */
ls_status ls_prompt_from_value(const ls_served *served, const json_t *value, const char *param,
                               const ls_body_fields *fields, size_t tokens_max, ls_prompt *out,
                               ls_refusal *refusal);
ls_status ls_prompt_from_chat(const ls_served *served, const json_t *body,
                              const ls_body_fields *fields, size_t tokens_max, ls_prompt *out,
                              ls_refusal *refusal);

void ls_prompt_free(ls_prompt *self);

/* Fills an empty *out from an array of ids, each below `vocabulary`. */
ls_status ls_read_token_ids(const json_t *array, const char *param, int32_t vocabulary,
                            ls_tokens *out, ls_refusal *refusal);

/* Refuses `param` if the server runs without a tokenizer. */
ls_status ls_require_tokenizer(const ls_served *served, const char *param, ls_refusal *refusal);

/* Of valid UTF-8. */
int32_t ls_count_characters(const char *text, size_t size);
