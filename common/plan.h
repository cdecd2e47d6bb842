/* common/plan.h: what every rank does in one step, and what comes back.
 *
 * Ranks decide nothing. Each keeps, on its device, a slot for every running sequence: its tokens,
 * its block table and its sampling settings. A plan first obeys commands, then releases slots,
 * then admits sequences, then runs rows. A sampled token is appended to its slot on the device, so
 * the next plan can name its position before the coordinator has learnt its value.
 *
 * A slot with a grammar is `masked`. A plan in which such a slot samples is followed, before the
 * next plan, by messages of masks. The step's forward half and its other rows do not wait for them.
 *
 * Plans, masks and results travel as versioned bytes that can be recorded and replayed. */
#pragma once
#include "common/block.h"
#include "common/buffer.h"
#include "common/groups.h"
#include "common/rules.h"
#include "common/status.h"

#define LS_PLAN_VERSION 4
#define LS_STEPS_IN_FLIGHT 2 /* That a rank has begun, and whose results it has not collected. */

/* Plans sent whose results have not come back: one at work in each pipeline stage, and the next. */
LS_PORTABLE int32_t ls_plans_in_flight(int32_t stages)
{
    return LS_MAX(stages, 1) + LS_STEPS_IN_FLIGHT - 1;
}

#define LS_DRAFTS_MAX 32 /* In one row. */

/* What memory was set aside for; no plan exceeds it. The same on all ranks. */
typedef struct ls_capacity {
    int32_t slots;
    int32_t context_tokens;  /* In one sequence, sampled ones included. */
    int32_t step_tokens;     /* Over a plan's rows. */
    int32_t step_outputs;    /* Over a plan's rows; at least slots + step_drafts. */
    int32_t admitted_tokens; /* Over a plan's admissions; at least context_tokens. */
    int32_t blocks;
    int32_t vocabulary;         /* Rows of the embedding: every token id is below it. */
    int32_t sampled_vocabulary; /* Ids from here up have no text, and are never chosen or listed. */
    int32_t added_vocabulary;   /* The last so many ids are not the model's, but for adapters. */
    int32_t adapter_slots;      /* On the device, numbered from 1; 0 without adapters. */
    int32_t adapter_places;     /* On the host, numbered from 0. */
    int32_t adapter_rank;
    ls_groups groups;
    int32_t host_blocks;   /* The swap space. */
    int32_t hidden_copies; /* Blocks that move to or from it in the time of a short step. */
    int32_t row_drafts, step_drafts; /* In one row, and over a plan's; 0 without speculation. */
} ls_capacity;

/* The most entries that ls_plan.blocks may have: cached prefixes, and what rows grow into. */
LS_PORTABLE int64_t ls_plan_blocks_max(const ls_capacity *it)
{
    int64_t whole = (int64_t)it->slots * LS_CEIL_DIV(it->context_tokens, LS_BLOCK_TOKENS);
    int64_t brought = ((int64_t)it->admitted_tokens + it->step_tokens) / LS_BLOCK_TOKENS;
    return ls_group_count(it->groups) * LS_MIN(whole, brought + 8 * (int64_t)it->slots);
}

/* A sequence takes a free slot, newly or after preemption. */
typedef struct ls_admission {
    ls_sampling sampling;
    int32_t slot;
    uint32_t generation;   /* Counts the slot's admissions, to catch a row of a former tenant. */
    int32_t prompt_tokens; /* Any tokens after those were sampled before a preemption. */
    int32_t masked;
    ls_range tokens;    /* Of ls_plan.tokens: all that the sequence has so far. */
    float mirostat_mu;  /* As its last output left it. */
    int32_t first_rule; /* Of ls_plan.rules. */
    ls_rule_sizes rules;
    int32_t vocabulary; /* Unless 0, takes the place of sampled_vocabulary. */
} ls_admission;

/* Whether steps 1 to 3 of common/sampling.h may change its logits. */
LS_PORTABLE bool ls_needs_edits(const ls_admission *it)
{
    return it->masked || ls_rule_words(it->rules) > 0 || it->sampling.dry_multiplier > 0 ||
           it->sampling.no_repeat_ngram_size > 0;
}

/* Runs the slot's tokens [position, position + token_count) and stores their keys and values.
 * It attends to blocks that it writes itself or that an earlier plan wrote, never to those that
 * another row of the same plan writes. A slot has at most one row in a plan.
 *
 * Its last output_count tokens each yield an output, about the position after. The last of them
 * samples if `sample` is set; all the others score the token that the slot already has there.
 * So a decoding row is {token_count 1, output_count 1, sample 1}, and the middle of a long prompt
 * has output_count 0, or token_count if the prompt is scored.
 *
 * A row verifies drafts if it has the slot's newest token and then draft_count guesses at the next
 * ones. Each of them samples, and the slot keeps the samples up to the first that is not the draft.
 * A later row may be planned before that is known. Its position is then the one that it has if
 * every draft stands, and it truly begins at the slot's newest token, at most `slack` earlier. */
typedef struct ls_row {
    int32_t slot;
    uint32_t generation;
    int32_t position, token_count;
    int32_t output_count, sample;
    int32_t draft_count;
    int32_t adapter;     /* An adapter slot; 0: the base model. */
    int32_t table_first; /* Where the new blocks go in the slot's block tables. */
    /* Of ls_plan.blocks, for the first group; as many follow for each other group. A slot's first
     * row brings its cached prefix too. In a sliding group, entries before the ls_window_start of
     * the row's position mean nothing, and must not be read through. */
    ls_range blocks;
    int32_t slack;
    /* Of ls_plan.tokens: one for each position from position - slack + 1 to the row's last, of
     * which it takes its drafts. None if those are the proposals of the slot's last row. */
    ls_range guesses;
    /* The positions that a draft model runs once this row has sampled. If there are proposals they
     * end with that sample, and the draft model goes on until it has so many drafts. After drafts,
     * they are always the last two, and move with the slot's true end. */
    ls_range feed;
    int32_t proposals;
} ls_row;

/* Whether its tokens attend as so many rows of one token. */
LS_PORTABLE bool ls_row_is_short(const ls_row *it)
{
    return it->token_count == 1 || it->draft_count > 0 || it->slack > 0;
}

LS_PORTABLE bool ls_row_speculates(const ls_row *it)
{
    return it->draft_count > 0 || it->slack > 0 || it->proposals > 0;
}

/* How many of its outputs, the last ones, sample. */
LS_PORTABLE int32_t ls_row_samples(const ls_row *it)
{
    return it->sample + it->draft_count;
}

/* The most outputs of a step that sample, and the most tokens of its short rows. */
LS_PORTABLE int32_t ls_step_samples(const ls_capacity *capacity)
{
    return capacity->slots + capacity->step_drafts;
}

typedef enum ls_command_kind {
    LS_COMMAND_STOP, /* Leave the step loop. The plan has no rows and gets no result. */
    /* {place, rank, seed}: empty the place, and start to read the plan's adapter into it while
     * steps go on. One at a time. Without a path, make up one of this rank on every projection. */
    LS_COMMAND_READ_ADAPTER,
    /* Have the result tell how the last read stands on all ranks. Without rows, wait a moment for
     * it; the plan then has a result all the same. */
    LS_COMMAND_AWAIT_ADAPTER,
    /* {adapter slot, place}: copy an adapter that was ready. Earlier steps keep the former one. */
    LS_COMMAND_USE_ADAPTER,
    /* {block, host block, ls_swap_time}: copy a block to or from the swap space, as ls_swap_args
     * says. They come in the order of their times. */
    LS_COMMAND_SWAP_OUT,
    LS_COMMAND_SWAP_IN,
} ls_command_kind;

typedef enum ls_swap_time {
    LS_SWAP_BEFORE, /* The plan's rows wait for it. */
    LS_SWAP_BESIDE, /* They do not touch its block. */
    /* Plus the block's group: one that a row which is not short completes goes out, each layer's
     * piece once that layer has written it. */
    LS_SWAP_BEHIND,
} ls_swap_time;

typedef struct ls_command {
    int32_t kind;
    int32_t arguments[3];
} ls_command;

typedef struct ls_adapter_source {
    unsigned char hash[32]; /* What ls_adapter_hash must give. */
    char path[4096];
} ls_adapter_source;

/* A view: it owns none of its arrays. */
typedef struct ls_plan {
    uint64_t step;  /* Counts plans, from 1. */
    int32_t bucket; /* ls_plan_bucket(). */
    int32_t admission_count, release_count, row_count, command_count, token_count, block_count;
    int32_t rule_count;
    const ls_admission *admissions;
    const int32_t *releases; /* Slots. */
    const ls_row *rows;      /* The short ones come first. */
    const ls_command *commands;
    const int32_t *tokens;
    const int32_t *blocks;
    const int32_t *rules;             /* At most ls_plan_rule_words(). */
    const ls_adapter_source *adapter; /* If a command reads one; otherwise NULL. */
} ls_plan;

typedef struct ls_masked_output {
    int32_t output; /* Counts the step's outputs. */
    int32_t mask;   /* Counts the message's masks. */
} ls_masked_output;

#define LS_NO_MASK (-1) /* The sequence has finished, so any token will do. */

/* A view. Between them, a step's messages name each output that a masked slot samples, in order. */
typedef struct ls_masks {
    uint64_t step;
    int32_t output_count, mask_count; /* Outputs may share a mask, and each mask is used. */
    const ls_masked_output *outputs;
    const int32_t *masks; /* Sets of the tokens that may be chosen, ls_set_words() each. */
} ls_masks;

/* Log-probabilities are the model's own, over the whole vocabulary, before any sampling setting. */
typedef struct ls_output {
    int32_t token; /* Sampled or scored, or one of the three below. */
    float logprob; /* 0 if the slot asked for none. */
    int32_t alternative_count;
    float mirostat_mu; /* After a token that Mirostat drew; otherwise 0. */
    int32_t rank;      /* Of a scored token: 1 + how many are likelier. 0 for a sampled one. */
} ls_output;

/* The slot then continues with token 0, until the coordinator releases it. */
#define LS_TOKEN_NAN (-1)  /* The logits were not numbers. */
#define LS_TOKEN_NONE (-2) /* Every token was banned. */

#define LS_TOKEN_DROPPED (-3) /* The output came after a wrong draft. */

typedef struct ls_alternative {
    int32_t token;
    float logprob;
} ls_alternative;

typedef enum ls_adapter_state {
    LS_ADAPTER_UNASKED,
    LS_ADAPTER_READING,
    LS_ADAPTER_READY,
    LS_ADAPTER_REFUSED, /* By some rank. No rank reads any more, and the place is not to be used. */
} ls_adapter_state;

/* A view. Every plan that has rows gets one result, in order. */
typedef struct ls_result {
    uint64_t step;
    int32_t row_count, output_count, alternative_count;
    const int32_t *row_outputs;         /* How many outputs each row of the plan yielded. */
    const ls_output *outputs;           /* Row after row. */
    const ls_alternative *alternatives; /* Output after output; likeliest, then lowest id, first. */
    ls_adapter_state adapter_state;
    const char *adapter_refusal; /* "Cause; cure" if it was refused; otherwise NULL. */
    int32_t proposal_count;
    const int32_t *proposals; /* Row after row. */
} ls_result;

/* The token count that a plan is padded to if it can replay a recorded graph, which it can when
 * every row is short and samples; otherwise 0. */
int ls_plan_bucket(const ls_row *rows, int row_count, const ls_capacity *capacity);

/* The least bucket that holds so many tokens, from 1 to ls_step_samples(). */
int ls_bucket_for(int tokens, const ls_capacity *capacity);

/* All append to an empty buffer. */
void ls_plan_encode(const ls_plan *plan, ls_buffer *out);
void ls_masks_encode(const ls_masks *masks, const ls_capacity *capacity, ls_buffer *out);
void ls_result_encode(const ls_result *result, ls_buffer *out);

/* All point *out into bytes, which are aligned as malloc aligns. A plan that is decoded keeps
 * within the capacity and indexes nothing out of bounds. */
ls_status ls_plan_decode(const void *bytes, size_t size, const ls_capacity *capacity, ls_plan *out,
                         ls_error *err);
ls_status ls_masks_decode(const void *bytes, size_t size, const ls_capacity *capacity,
                          ls_masks *out, ls_error *err);
ls_status ls_result_decode(const void *bytes, size_t size, ls_result *out, ls_error *err);
