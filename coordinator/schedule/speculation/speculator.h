/* coordinator/schedule/speculation/speculator.h: adds drafts to the rows of a plan, in the room
 * that all else has left. It preempts nobody. Private to the scheduler. */
#pragma once
#include "coordinator/schedule/kv/cache.h"
#include "coordinator/schedule/speculation/lengths.h"

typedef struct ls_speculator {
    ls_speculation settings;
    ls_sketch *plan;
    ls_cache *cache;
    ls_candidate *candidates;
    ls_match_odds match_odds;
    ls_odds model_odds;
    /* For each block, the start of the key of the tokens that the draft model has run into it. */
    uint64_t *marks;
    int32_t spare_blocks;
    uint64_t awaited_step; /* The next plan waits for its result. */
    ls_draft_counts counts;
} ls_speculator;

/* The plan and the cache outlive it. */
void ls_speculator_init(ls_speculator *self, const ls_speculation *settings, ls_sketch *plan,
                        ls_cache *cache);
void ls_speculator_free(ls_speculator *self);

/* Whether a sequence must do without drafts. */
bool ls_speculation_bars(const ls_speculation *settings, const ls_sequence_spec *spec);

/* Once the plan has all its rows. It may take so many of the free blocks. */
void ls_speculator_extend_rows(ls_speculator *self, int32_t spare_blocks);

/* Takes the outputs of a row with so many drafts, of which `dropped` were wrong or came after one,
 * before the sequence does. */
void ls_speculator_note_verdict(ls_speculator *self, ls_sequence *sequence, int32_t drafts,
                                int32_t dropped);

/* Takes a row's proposals, after the sequence has taken its outputs. */
void ls_speculator_note_proposals(ls_sequence *sequence, ls_ids proposals);
