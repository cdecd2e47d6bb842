/* coordinator/schedule/speculation/lengths.h: how many drafts each row gets, so that a step is
 * expected to yield the most tokens for its time. */
#pragma once
#include "coordinator/schedule/speculation/settings.h"

/* A row that could have drafts. */
typedef struct ls_candidate {
    int32_t row, context;
    int32_t most;
    float chances[LS_DRAFTS_MAX]; /* That each draft stands; they never rise. */
    float unfed;    /* Tokens that the draft model has yet to run, for each step that will gain. */
    int32_t chosen; /* The answer. */
} ls_candidate;

/* The rows that decode in a step, candidates or not. */
typedef struct ls_step_load {
    int32_t rows;
    int64_t context; /* Over all of them. */
    int32_t room;    /* For drafts. */
} ls_step_load;

void ls_choose_lengths(const ls_speculation *settings, ls_step_load load, ls_candidate *candidates,
                       int count);
