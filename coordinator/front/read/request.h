/* coordinator/front/read/request.h: reads a request's body: all the work that can be slow, and none
 * that needs the engine. From any thread. */
#pragma once
#include "common/plan.h"
#include "coordinator/front/read/prompt.h"
#include "coordinator/front/read/samplers.h"
#include "coordinator/tools/toolset.h"

#define LS_REQUEST_WEIGHT_MAX (128 << 20)

/* A completion or a chat that the engine can run. It has best_of choices for each prompt, of
 * which the reply holds n. */
typedef struct ls_request {
    ls_served served; /* A view. */
    bool chat;
    bool open_ended; /* Without max_tokens it may fill the context: a chat, or a null given. */
    ls_body_fields fields; /* With defaults filled in. Its json_t are NULL. */
    ls_samplers samplers;
    ls_toolset tools;
    ls_grammar *grammar;       /* Or NULL. */
    const char *grammar_param; /* Static: the field that asked for it. */
    char *id;                  /* request_id, or NULL. */
    int32_t prompt_count, choice_count;
    ls_prompt *prompts;
    size_t weight;      /* About what it and its sequences hold in memory, in bytes. */
    ls_tokens stop_ids; /* With the end tokens, unless those are ignored. */
    size_t stop_count;
    char **stops;
    ls_buffer salt;
} ls_request;

/* `seed` serves if the body has none. The caller owns *out, which is NULL on failure.
 * LS_ERR_BUSY, soon and with no refusal: it needs a grammar, and may_compile is not set. */
ls_status ls_request_read(const ls_served *served, bool chat, const json_t *body, int64_t seed,
                          bool may_compile, ls_request **out, ls_refusal *refusal);

/* The first step of that, for any form: the defaults, the body's fields, and the model's name. */
ls_status ls_request_fields(const ls_served *served, ls_form form, const json_t *body,
                            ls_body_fields *fields, ls_refusal *refusal);

/* How many tokens a choice of this prompt may sample. */
int32_t ls_request_max_tokens(const ls_request *self, const ls_prompt *prompt);

/* Clears *self, which may be NULL. */
void ls_request_destroy(ls_request **self);
