/* tests/unit/schedule/fake_grammar.h: matchers whose masks depend on every token that they have
 * taken, so that one that is early, late or another's changes the answer. A test program includes
 * this once, and the linker then takes these in place of the real ones. */
#pragma once
#include <stdlib.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/random.h"
#include "coordinator/grammar/grammar.h"
#include "tests/unit/schedule/fake_model.h"

struct ls_grammar {
    int32_t length;       /* After so many tokens it allows only the end tokens. */
    int32_t failure_odds; /* One mask in this many cannot be built; 0: none. */
    double seconds;       /* That a mask takes. */
};

struct ls_matcher {
    const ls_grammar *grammar;
    uint64_t ends, taken;
    int32_t count;
    uint64_t earlier[FAKE_CONTEXT_MAX + LS_DRAFTS_MAX]; /* `taken`, at each count. */
};

static __attribute__((unused)) ls_grammar fake_grammars[] = {
    {.length = FAKE_CONTEXT_MAX}, {.length = 12}, {.length = 40, .failure_odds = 25}};
static _Atomic int fake_matchers; /* That exist. */

static uint64_t fake_allowed(const ls_matcher *self)
{
    if (self->count >= self->grammar->length)
        return self->ends;
    return (ls_random(self->taken, 0) | 1) & (((uint64_t)1 << FAKE_VOCABULARY) - 1) & ~self->ends;
}

ls_matcher *ls_matcher_create(ls_grammar *grammar, const int32_t *end_ids, size_t end_count)
{
    ls_matcher *self = LS_NEW(ls_matcher, 1);
    self->grammar = grammar;
    for (size_t i = 0; i < end_count; i++)
        self->ends |= (uint64_t)1 << end_ids[i];
    fake_matchers++;
    return self;
}

void ls_matcher_destroy(ls_matcher **self)
{
    fake_matchers -= *self != NULL;
    free(*self);
    *self = NULL;
}

ls_status ls_matcher_fill(ls_matcher *self, uint32_t *mask, size_t words, ls_error *err)
{
    if (self->grammar->seconds > 0)
        ls_clock_sleep(self->grammar->seconds);
    for (size_t i = 0; i < words; i++)
        mask[i] = (uint32_t)(fake_allowed(self) >> 32 * i);
    int32_t odds = self->grammar->failure_odds;
    return odds && ls_random(self->taken, 1) % odds == 0
               ? ls_fail(err, LS_ERR_INPUT, "too ambiguous")
               : LS_OK;
}

bool ls_matcher_accept(ls_matcher *self, int32_t token)
{
    if (!(fake_allowed(self) >> token & 1))
        return false;
    self->earlier[self->count++] = self->taken;
    self->taken = ls_random(self->taken, token + 2);
    return true;
}

void ls_matcher_undo(ls_matcher *self, size_t count)
{
    self->count -= (int32_t)count;
    self->taken = self->earlier[self->count];
}
