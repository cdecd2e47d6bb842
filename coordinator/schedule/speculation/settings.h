/* coordinator/schedule/speculation/settings.h: how the scheduler speculates, and what came of it.
 */
#pragma once
#include "common/plan.h"
#include "common/step_cost.h"

typedef enum ls_proposer {
    LS_PROPOSER_NONE,
    LS_PROPOSER_LOOKUP, /* What followed the last tokens where the sequence had them before. */
    LS_PROPOSER_MODEL,  /* The ranks' draft model. */
    LS_PROPOSER_BLIND,  /* Random tokens, to time verification. */
} ls_proposer;

/* The capacity has the limits on drafts. {0} is no speculation. */
typedef struct ls_speculation {
    ls_proposer proposer;
    bool fixed;  /* As many drafts as there is room for, whether they pay or not. */
    bool staged; /* There are pipeline stages, of which only the last learns what is accepted. */
    /* No plan follows one with guesses until its result is in: for a device that has no queue to
     * keep full, and pays dearly for guesses that go on from a wrong one. */
    bool patient;
    bool untrained;                 /* The weights are made up, so acceptance means nothing. */
    int32_t lookup_min, lookup_max; /* Tokens that must match, and that are compared at most. */
    int32_t rows_max;               /* Steps that decode more have no drafts. 0: no limit. */
    int32_t tokens_max;             /* Nor do sequences that are longer. 0: no limit. */
    int32_t draft_vocabulary;       /* The draft model knows the ids below it. */
    ls_step_cost cost, draft_cost;
} ls_speculation;

/* Since the start. */
typedef struct ls_draft_counts {
    uint64_t rows, drafts, accepted;
    uint64_t accepted_at[LS_DRAFTS_MAX]; /* By place in the row. */
} ls_draft_counts;
