/* coordinator/schedule/speculation/drafting.h: what speculation keeps of one sequence. */
#pragma once
#include "common/plan.h"
#include "coordinator/schedule/speculation/lookup.h"

typedef struct ls_drafting {
    bool barred; /* It never has drafts. */
    ls_lookup lookup;

    /* With a draft model. */
    ls_odds odds;
    int32_t fed;      /* That has run the tokens before this position. */
    int32_t marked;   /* Blocks of which other sequences have been told so. */
    int32_t proposed; /* By its last row. */

    /* What its latest row takes drafts from, by position. */
    int32_t first_guess;
    int32_t guesses[2 * LS_DRAFTS_MAX];
} ls_drafting;

static inline const int32_t *ls_drafting_guesses(const ls_drafting *self, int32_t position)
{
    return &self->guesses[position - self->first_guess];
}

/* For a sequence that loses its slot and blocks. */
static inline void ls_drafting_rewind(ls_drafting *self)
{
    self->fed = self->marked = self->proposed = 0;
}
