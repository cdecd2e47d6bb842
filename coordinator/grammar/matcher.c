#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/grammar/compiled.h"

/* Where the matcher is after a token. */
typedef struct position {
    int32_t token;
    term rest;
    bool complete;
    bool ended; /* An end token has come. */
    bool lost;  /* A limit was passed on the way here. */
} position;

struct ls_matcher {
    ls_grammar *grammar;
    uint64_t epoch; /* The grammar's, when `rest` was worked out. */
    int64_t replay_steps;
    position *positions; /* The start, then one for each token. */
    size_t count, capacity;
    int32_t *end_ids;
    size_t end_count;

    /* The arguments and result of the run in progress. */
    uint32_t *mask;
    position next;
};

static const char excess[] = "the grammar leaves too many readings of this text open; make it less "
                             "ambiguous, or lower its counts";

ls_matcher *ls_matcher_create(ls_grammar *grammar, const int32_t *end_ids, size_t end_count)
{
    ls_matcher *self = LS_NEW(ls_matcher, 1);
    *self = (ls_matcher){.grammar = ls_grammar_retain(grammar),
                         .positions = LS_NEW(position, 1),
                         .replay_steps = GRAMMAR_TOKEN_STEPS,
                         .count = 1,
                         .capacity = 1,
                         .end_ids = LS_NEW(int32_t, end_count),
                         .end_count = end_count};
    for (size_t i = 0; i < end_count; i++)
        self->end_ids[i] = end_ids[i];
    self->positions[0] = (position){.rest = grammar->start, .complete = grammar->matches_empty};
    return self;
}

void ls_matcher_destroy(ls_matcher **self)
{
    if (*self) {
        ls_grammar_release(&(*self)->grammar);
        free((*self)->positions);
        free((*self)->end_ids);
    }
    free(*self);
    *self = NULL;
}

static position *current(const ls_matcher *self)
{
    return &self->positions[self->count - 1];
}

/* Follows the tokens again if the grammar has forgotten their terms. That is rationed, since a text
 * whose terms alone make the grammar forget would be followed again for every token. */
static void catch_up(ls_matcher *self)
{
    ls_grammar *grammar = self->grammar;
    if (self->epoch == grammar->epoch)
        return;
    grammar->store.run.steps = self->replay_steps;
    self->replay_steps = 0;
    for (position *at = self->positions + 1; at <= current(self); at++)
        at->rest = automaton_step(&grammar->automaton, at[-1].rest, at->token);
    self->replay_steps = grammar->store.run.steps;
    grammar->store.run.steps = GRAMMAR_TOKEN_STEPS;
    self->epoch = grammar->epoch;
}

static ls_status attempt(ls_matcher *self, void (*work)(void *), ls_error *err)
{
    ls_grammar *grammar = self->grammar;
    term_store *store = &grammar->store;
    pthread_mutex_lock(&grammar->lock);
    store->stack.count = 0;
    ls_status status = run_attempt(&store->run, GRAMMAR_TOKEN_STEPS, excess, work, self, err);
    size_t bytes = terms_bytes(store) + automaton_bytes(&grammar->automaton);
    if (bytes > grammar->compiled_bytes + GRAMMAR_LEARNED_BYTES) {
        terms_truncate(store, grammar->compiled_terms);
        automaton_clear(&grammar->automaton);
        grammar->epoch++;
        bytes = grammar->compiled_bytes;
    }
    grammar->bytes = bytes;
    pthread_mutex_unlock(&grammar->lock);
    return status;
}

static void fill(void *context)
{
    ls_matcher *self = context;
    catch_up(self);
    automaton_fill(&self->grammar->automaton, current(self)->rest, self->mask);
}

static void set_end_tokens(const ls_matcher *self, uint32_t *mask, size_t words, bool allowed)
{
    for (size_t i = 0; i < self->end_count; i++) {
        size_t id = (uint32_t)self->end_ids[i];
        if (id / 32 < words)
            mask[id / 32] = (mask[id / 32] & ~(1u << id % 32)) | (uint32_t)allowed << id % 32;
    }
}

static ls_status fill_text(ls_matcher *self, uint32_t *mask, size_t words, ls_error *err)
{
    if (current(self)->lost)
        return ls_fail(err, LS_ERR_INPUT, "a limit was passed: %s", excess);
    size_t own_words = self->grammar->shared->tries.words;
    self->mask = words < own_words ? LS_NEW(uint32_t, own_words) : mask;
    ls_status status = attempt(self, fill, err);
    if (self->mask != mask) {
        memcpy(mask, self->mask, words * sizeof(*mask));
        free(self->mask);
    } else {
        memset(mask + own_words, 0, (words - own_words) * sizeof(*mask));
    }
    LS_TRY(status);

    set_end_tokens(self, mask, words, current(self)->complete);
    bool any = current(self)->complete;
    for (size_t i = 0; i < words && !any; i++)
        any = mask[i];
    return any ? LS_OK
               : ls_fail(err, LS_ERR_INPUT,
                         "no token can write what the grammar needs next; ask for other text, or "
                         "take that token out of the stop tokens");
}

ls_status ls_matcher_fill(ls_matcher *self, uint32_t *mask, size_t words, ls_error *err)
{
    ls_status status = current(self)->ended ? LS_OK : fill_text(self, mask, words, err);
    if (current(self)->ended || status != LS_OK) {
        memset(mask, 0, words * sizeof(*mask));
        set_end_tokens(self, mask, words, true);
    }
    return status;
}

static void step(void *context)
{
    ls_matcher *self = context;
    catch_up(self);
    position *next = &self->next;
    next->rest = automaton_step(&self->grammar->automaton, current(self)->rest, next->token);
    next->complete = term_nullable(&self->grammar->store, next->rest);
}

bool ls_matcher_accept(ls_matcher *self, int32_t token)
{
    position *next = &self->next;
    *next = (position){.token = token, .lost = current(self)->lost};
    for (size_t i = 0; i < self->end_count; i++)
        next->ended |= self->end_ids[i] == token;

    if (next->ended) {
        if (!(next->complete = current(self)->complete))
            return false;
    } else if (current(self)->ended || token < 0 ||
               token >= ls_tokenizer_count(self->grammar->shared->tries.tokenizer)) {
        return false;
    } else {
        /* The next mask reports a limit, as only it can. */
        ls_error unused;
        next->lost = next->lost || attempt(self, step, &unused) != LS_OK;
        if (!next->lost && next->rest == TERM_NOTHING)
            return false;
    }
    if (self->count == self->capacity) {
        self->capacity = 2 * self->capacity + 64;
        self->positions = ls_resize(self->positions, self->capacity, sizeof(position));
    }
    self->positions[self->count++] = *next;
    self->replay_steps = LS_MIN(self->replay_steps + GRAMMAR_REPLAY_STEPS, GRAMMAR_COMPILE_STEPS);
    return true;
}

void ls_matcher_undo(ls_matcher *self, size_t count)
{
    assert(count < self->count);
    self->count -= count;
}

bool ls_matcher_is_complete(const ls_matcher *self)
{
    return current(self)->complete;
}
