/* coordinator/text/chat/conversation.h: from an OpenAI chat body to a template's variables. */
#pragma once
#include <jansson.h>

#include "common/buffer.h"
#include "common/status.h"

typedef struct ls_conversation {
    json_t
        *variables; /* messages, tools and the rest. Shares with the body what it leaves alone. */
    bool has_tools;
    bool continues; /* continue_final_message. */
} ls_conversation;

/* The caller owns out->variables, even after a failure, which sets *field. */
ls_status ls_conversation_read(const json_t *body, ls_conversation *out, const char **field,
                               ls_error *err);

/* Joins each content of text parts into a string. Returns whether there was any. */
bool ls_conversation_join_parts(ls_conversation *self);

/* Makes each null or missing content "". Returns whether there was any. */
bool ls_conversation_fill_content(ls_conversation *self);

/* The final message is continued by marking its end, which ls_conversation_read does, and cutting
 * the prompt there. The prompt starts at this position in the buffer. */
ls_status ls_conversation_cut(const ls_conversation *self, ls_buffer *prompt, size_t start,
                              ls_error *err);
