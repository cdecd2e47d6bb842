/* coordinator/schedule/sequence.h: one sequence: its tokens, its blocks and their keys, and how far
 * it has come. Private to this folder, but for ls_sequence_root.
 *
 * The output at position p is about token p + 1: a score while that is in the prompt, and a sample
 * afterwards. A sequence needs each output from its first to `end` exactly once, so one counter
 * serves for prompts, scores, decoding and recomputing alike. */
#pragma once
#include <sys/queue.h>

#include "coordinator/schedule/kv/blocks.h"
#include "coordinator/schedule/speculation/drafting.h"
#include "coordinator/schedule/terms.h"

typedef enum ls_sequence_state {
    LS_SEQUENCE_WAITING,
    LS_SEQUENCE_RUNNING,  /* The only state with a slot and blocks. */
    LS_SEQUENCE_DRAINING, /* Its last row is in flight. */
    LS_SEQUENCE_FINISHED, /* Kept only for its rows in flight, which are discarded. */
} ls_sequence_state;

typedef struct ls_sequence {
    /* What every step reads comes first, in as few cache lines as can be. */
    TAILQ_ENTRY(ls_sequence) in_line;
    ls_sequence_state state;
    int32_t prompt_tokens;
    int32_t end;          /* Tokens from here on are never run. */
    int32_t adapter_slot; /* Once it has passed its adapter's gate. */
    int32_t position;     /* Of its next row. */
    int32_t asked;        /* The position of the next output to plan. */
    int32_t answered;     /* The position of the next output to come back. */
    int32_t slack;        /* Drafts in flight, which `position` and `asked` take to be right. */
    uint64_t last_step;   /* That had a row of it; 0 before the first. */
    int32_t rows_in_flight;
    int32_t cached_tokens;
    int32_t slot;

    int32_t room; /* For tokens, in each of the three arrays. */
    int32_t token_count, key_count, block_count;
    int32_t *tokens; /* Those that the coordinator knows; the slot may have more. */
    ls_block_key *keys;
    int32_t *blocks; /* block_count entries of `groups` each; the counts below are of entries. */
    int32_t groups;
    int32_t blocks_sent;      /* To the slot's table. */
    int32_t blocks_published; /* Or found in the cache. */
    int32_t blocks_passed;    /* By the window: the sliding groups have let go of theirs. */
    bool awaits_blocks;       /* It waits, and its prefix is the last to be evicted. */

    uint64_t id;
    struct ls_matcher *matcher; /* Has taken every sampled token that is known. Or NULL. */
    int32_t *stop_ids;
    int32_t stop_id_count;
    float mirostat_mu;
    /* Why the token at that position has no mask. The sequence ends if it gets there. */
    ls_finish without_mask;
    int32_t unmasked_position;

    ls_sampling sampling;
    ls_rule_sizes rule_sizes;
    ls_buffer rules;
    uint32_t api_key;
    ls_block_key root;       /* What the chain of keys starts from. */
    ls_adapter_spec adapter; /* All zeros for the base model. */
    bool trial, last_call;
    struct ls_lane *lane; /* At its adapter's gate, until it finishes. */

    ls_drafting drafting;

    struct ls_account *account;          /* Of its key, while it waits or runs. */
    TAILQ_ENTRY(ls_sequence) in_account; /* Or in its lane, before it has an account. */
    LIST_ENTRY(ls_sequence) in_bucket;
} ls_sequence;

/* What the chain of a sequence's keys starts from: sequences share blocks only if it is equal. */
ls_block_key ls_sequence_root(const ls_sequence_spec *spec, const ls_schedule_options *options);

/* Copies all that the spec points to. May be called from any thread. */
ls_sequence *ls_sequence_create(const ls_sequence_spec *spec, const ls_schedule_options *options);

/* It holds no blocks. */
void ls_sequence_destroy(ls_sequence *self);

/* Takes a sampled token. Returns the finish that the token itself brings, if any. */
ls_finish ls_sequence_append(ls_sequence *self, const ls_output *output);

/* How many tokens from `position` on could be run once the rows in flight have. */
static inline int32_t ls_sequence_backlog(const ls_sequence *self)
{
    int32_t in_slot = LS_MAX(self->prompt_tokens, self->asked + 1);
    return LS_MIN(in_slot, self->end) - self->position;
}

/* Starts to fetch what a step reads of it. It may have been destroyed. */
static inline void ls_sequence_prefetch(const ls_sequence *self)
{
    for (size_t at = 0; at < offsetof(ls_sequence, sampling); at += 64)
        __builtin_prefetch((const char *)self + at);
}

/* The key of the block with this index, whose tokens are all known. */
const ls_block_key *ls_sequence_key(ls_sequence *self, int32_t index);

/* The blocks of an entry of its tables, one for each layer group. */
static inline int32_t *ls_sequence_entry(const ls_sequence *self, int32_t index)
{
    return self->blocks + (size_t)index * self->groups;
}

/* Adds an entry of zeros, for the caller to put in blocks that it holds. */
int32_t *ls_sequence_add_entry(ls_sequence *self);
