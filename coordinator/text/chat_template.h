/* coordinator/text/chat_template.h: turns a chat request into a prompt with the model's Jinja
 * template, byte for byte as transformers does. Once loaded, any number of threads may render. */
#pragma once
#include <jansson.h>

#include "coordinator/text/tokenizer.h"

typedef struct ls_chat_template ls_chat_template;

/* Reads the templates in the folder or GGUF file of the tokenizer, and copies its named tokens.
 * choice is --chat-template: a file, the name of one of the model's templates or a template's text;
 * NULL takes the model's own. A bad choice fails here. A model without a usable template loads, so
 * that it can serve completions, and every render says why it cannot chat.
 * With a choice, folder and tokenizer may be NULL. The caller owns *out, NULL on failure. */
ls_status ls_chat_template_load(const char *folder, const ls_tokenizer *tokenizer,
                                const char *choice, ls_chat_template **out, ls_error *err);

/* Appends the prompt, valid UTF-8, for an OpenAI chat body. Checks and reads messages, tools,
 * documents, add_generation_prompt, continue_final_message, reasoning_effort and
 * chat_template_kwargs, and no other field. The template writes its own BOS: tokenize the prompt
 * without adding special tokens.
 * Fails with LS_ERR_INPUT, leaving prompt as it was, and sets *field (if field is not NULL) to the
 * static name of the body's field at fault. */
ls_status ls_chat_template_render(const ls_chat_template *self, const json_t *body,
                                  ls_buffer *prompt, const char **field, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_chat_template_destroy(ls_chat_template **self);
