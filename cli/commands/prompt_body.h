/* cli/commands/prompt_body.h: the request that --prompt and the sampling options describe. */
#pragma once
#include <jansson.h>

#include "cli/options.h"

/* The body for "chat" with --chat, and otherwise for "completion". It has only the settings that
 * the command line names. The caller owns *out, which is NULL on failure. */
ls_status ls_prompt_body(const ls_options *options, json_t **out, ls_error *err);

/* The text of the first choice of a reply or a chunk, of either kind; NULL if it has none. */
const json_t *ls_prompt_answer(const json_t *body);
