/* common/rules.h: a sequence's token lists packed into words, as plans carry and slots keep them.
 * A set of ids, here and in masks, has bit id % 32 of word id / 32 set for each. */
#pragma once
#include "common/buffer.h"
#include "common/sampling.h"

/* The words of each part, in their order. */
typedef struct ls_rule_sizes {
    int32_t allowed, breakers; /* Sets, or 0. */
    int32_t biases;            /* Two for each: its id, and its bits. */
    int32_t bad_tokens;        /* Word after word. The last id of each is complemented. */
    int32_t stop_ids;          /* Only with min_tokens. */
} ls_rule_sizes;

typedef struct ls_rules {
    ls_rule_sizes sizes;
    const int32_t *allowed, *breakers, *biases, *bad_tokens, *stop_ids;
} ls_rules;

LS_PORTABLE int32_t ls_set_words(int32_t vocabulary)
{
    return LS_CEIL_DIV(vocabulary, 32);
}

LS_PORTABLE bool ls_set_has(const int32_t *set, int32_t id)
{
    return (uint32_t)set[id >> 5] >> (id & 31) & 1;
}

LS_PORTABLE int32_t ls_rule_words(ls_rule_sizes sizes)
{
    return sizes.allowed + sizes.breakers + sizes.biases + sizes.bad_tokens + sizes.stop_ids;
}

/* The most for one sequence, and for all the admissions of a plan. */
LS_PORTABLE int32_t ls_slot_rule_words(int32_t vocabulary)
{
    return 2 * ls_set_words(vocabulary) + 2 * LS_BIASES_MAX + LS_BAD_TOKENS_MAX + LS_STOP_IDS_MAX;
}

LS_PORTABLE int32_t ls_plan_rule_words(int32_t vocabulary)
{
    return 16 * ls_slot_rule_words(vocabulary);
}

LS_PORTABLE ls_rules ls_rules_in(const int32_t *words, ls_rule_sizes sizes)
{
    const int32_t *breakers = words + sizes.allowed, *biases = breakers + sizes.breakers;
    const int32_t *bad_tokens = biases + sizes.biases;
    ls_rules rules = {sizes, words, breakers, biases, bad_tokens, bad_tokens + sizes.bad_tokens};
    return rules;
}

/* Appends the words. Lists that the settings make no use of are left out. */
ls_rule_sizes ls_rules_pack(const ls_sampling *sampling, const ls_token_lists *lists,
                            ls_ids stop_ids, int32_t vocabulary, ls_buffer *out);

/* Whether they keep within the limits, the vocabulary and the `room` words that are there. */
bool ls_rules_fit(const int32_t *words, int32_t room, ls_rule_sizes sizes, int32_t vocabulary);
