/* tests/unit/schedule/fake_model.h: a rank that keeps real slots and blocks, and fails the test if
 * a plan breaks a rule of common/plan.h.
 *
 * Its "keys and values" are hashes, and a row checks every one that its block tables lead
 * to. They also depend on the length that a growing RoPE sees, and on the low byte of the seed,
 * which tests use to stand for the salt. So a block wrongly shared or reused fails the test.
 * Tokens also depend on a slot's rules, its masks and Mirostat's mu, which each sample moves on. */
#pragma once
#include "coordinator/schedule/terms.h"
#include "tests/unit/schedule/fake_drafter.h"

#define FAKE_VOCABULARY 50

typedef struct fake_slot {
    bool taken;
    uint32_t generation;
    uint64_t last_step;
    ls_sampling sampling;
    bool masked;
    float mirostat_mu;
    uint64_t rules; /* Their hash. */
    int32_t prompt_tokens, token_count, position;
    int32_t proposed; /* Drafts that follow its tokens. */
    int32_t tokens[FAKE_CONTEXT_MAX];
    fake_tables tables;
} fake_slot;

typedef struct fake_model {
    ls_schedule_options options;
    int32_t nan_odds;     /* One output in this many is NaN, always the same ones; 0: none. */
    uint64_t spoilt_step; /* What this step stores is NaN. */
    int32_t echo_percent; /* Of tokens that repeat the fifth before them, for lookups to find. */
    int32_t agreement_percent; /* Of the draft model's proposals that are right, but for masks. */
    uint64_t step, tokens_run;
    ls_buffer masks; /* For the next step. */
    size_t masks_used;
    fake_slot *slots;
    fake_cache cache;
    fake_drafter drafter;
} fake_model;

void fake_model_init(fake_model *self, const ls_schedule_options *options);
void fake_model_free(fake_model *self);

/* Takes a message of masks for the next plan that it will run. */
void fake_model_add_masks(fake_model *self, const ls_buffer *masks);

/* Appends the result to an empty buffer. False, with no result, for a plan that stops. */
bool fake_model_run(fake_model *self, const ls_buffer *plan, ls_buffer *result);

/* What it stores for each of a sequence's tokens. */
void fake_model_values(const fake_model *self, const ls_sequence_spec *spec, const int32_t *tokens,
                       int count, uint64_t *values);

/* What a sequence's events add up to. */
typedef struct fake_answer {
    int32_t scored, sampled;
    uint64_t digest; /* Of every token, log-probability and alternative, in order. */
    int32_t tokens[FAKE_CONTEXT_MAX]; /* Those sampled. */
    int32_t cached_tokens;
    ls_finish finish;
} fake_answer;

void fake_answer_add(fake_answer *self, const ls_events *batch, const ls_event *event);

/* Checks an answer against the sequence run alone, without slots, blocks or plans. If it was
 * cancelled, any beginning of that will do. */
void fake_answer_check(const fake_answer *self, const fake_model *model,
                       const ls_sequence_spec *spec);
