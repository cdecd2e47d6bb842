/* coordinator/text/chat/sources.h: finds the text of chat templates.
 * Both functions give an object from each template's name to {"text", "origin"}, where the origin
 * is a file's name for messages. The caller owns *out, even after a failure. */
#pragma once
#include <jansson.h>

#include "common/status.h"

/* Those in the model's folder or GGUF file, if any. An unnamed one is "default". */
ls_status ls_chat_sources_of_model(const char *folder, json_t **out, ls_error *err);

/* Those that --chat-template stands for. folder may be NULL. */
ls_status ls_chat_sources_of_choice(const char *folder, const char *choice, json_t **out,
                                    ls_error *err);
