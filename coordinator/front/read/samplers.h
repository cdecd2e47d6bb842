/* coordinator/front/read/samplers.h: from the samplers' fields to the terms of common/sampling.h.
 */
#pragma once
#include "coordinator/front/served.h"

/* Starts as {0}; free it even after a failure. */
typedef struct ls_samplers {
    ls_sampling sampling; /* The seed is not yet mixed with a choice's index. */
    ls_token_lists lists; /* A view of what follows. */
    ls_tokens allowed, breakers, bad_tokens;
    ls_buffer biases, bad_words;
} ls_samplers;

ls_status ls_samplers_read(const ls_served *served, const ls_body_fields *fields, ls_samplers *out,
                           ls_refusal *refusal);

/* About what a copy of the lists takes, in bytes. */
size_t ls_samplers_weight(const ls_samplers *self);

void ls_samplers_free(ls_samplers *self);
