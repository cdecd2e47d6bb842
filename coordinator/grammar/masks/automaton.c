#include "coordinator/grammar/masks/automaton.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/grammar/terms/distinct.h"

enum {
    LISTED_MAX = 512 /* A mask that adds more tokens to a slice is kept whole. */
};

size_t automaton_bytes(const automaton *self)
{
    return (self->rows.count + 2 * self->terms.count + self->masks.count) * sizeof(int32_t);
}

void automaton_clear(automaton *self)
{
    free(self->rows.at);
    free(self->terms.at);
    free(self->mask_at.at);
    free(self->masks.at);
    free(self->found.at);
    *self = (automaton){.store = self->store, .tries = self->tries};
}

static int32_t add_state(automaton *self, term t)
{
    if (automaton_bytes(self) > self->store->bytes_max)
        run_exceed(&self->store->run, "memory");
    memset(vector_extend(&self->rows, 256), -1, 256 * sizeof(int32_t));
    vector_push(&self->terms, t);
    vector_push(&self->mask_at, -1);
    return self->store->facts[t].state = self->terms.count - 1;
}

static int32_t state_of(automaton *self, term t)
{
    if (self->terms.count == 0)
        add_state(self, TERM_NOTHING);
    int32_t state = self->store->facts[t].state;
    return state || t == TERM_NOTHING ? state : add_state(self, t);
}

static int32_t learn(automaton *self, int32_t state, int byte)
{
    term t = self->terms.at[state];
    int32_t next = state_of(self, term_step(self->store, t, byte));
    ls_range alike = term_alike(self->store, t, byte);
    for (int32_t i = 0; i < alike.count; i++)
        self->rows.at[state * 256 + alike.first + i] = next;
    return next;
}

/* Finds the tokens that the state allows, but may leave out those of up to `known` characters. */
static void walk(automaton *self, const token_trie *trie, int32_t start, int known)
{
    int32_t states[TRIES_TOKEN_MAX + 1];
    states[0] = start;
    const int32_t *rows = self->rows.at;
    for (int32_t at = 0; at < trie->count;) {
        const trie_node *node = &trie->nodes[at];
        int32_t from = states[node->depth];
        int32_t next = node->longest <= known ? 0 : rows[from * 256 + node->byte];
        if (next < 0) {
            next = learn(self, from, node->byte);
            rows = self->rows.at;
        }
        if (next == 0) {
            at = node->next;
            continue;
        }
        if (node->token >= 0)
            vector_push(&self->found, node->token);
        states[node->depth + 1] = next;
        at++;
    }
}

static void expand(const automaton *self, int32_t slice, const int32_t *tokens, size_t count,
                   uint32_t *mask)
{
    size_t words = self->tries->words;
    memcpy(mask, self->tries->slices + slice * words, words * sizeof(*mask));
    for (size_t i = 0; i < count; i++)
        mask[tokens[i] >> 5] |= 1u << (tokens[i] & 31);
}

static void find_mask(automaton *self, int32_t state, uint32_t *mask)
{
    const token_tries *tries = self->tries;
    int32_t run = self->store->facts[self->terms.at[state]].run;
    int32_t slice = run >= tries->longest ? TRIES_SLICES : LS_MIN(run, TRIES_SLICES - 1);
    self->found.count = 0;
    if (slice < TRIES_SLICES)
        walk(self, &tries->plain, state, slice);
    walk(self, &tries->other, state, -1);
    size_t count = self->found.count;
    expand(self, slice, self->found.at, count, mask);

    bool listed = count <= LISTED_MAX;
    self->mask_at.at[state] = self->masks.count;
    int32_t *kept = vector_extend(&self->masks, 2 + (listed ? count : tries->words));
    kept[0] = slice;
    kept[1] = listed ? (int32_t)count : -1;
    if (!listed)
        memcpy(kept + 2, mask, tries->words * sizeof(*mask));
    else if (count > 0)
        memcpy(kept + 2, self->found.at, count * sizeof(int32_t));
}

/* A head with the same mask, which more states share: no token can see the end of a long count.
 * The mask may wrongly allow the doubtful tokens. */
static term simplify_head(automaton *self, term head, const ls_tokens **doubtful)
{
    term_store *s = self->store;
    int32_t horizon = self->tries->longest + 1;
    if (term_kind_of(s, head) == KIND_DISTINCT) {
        bool endless = *doubtful != &self->tries->item_enders && distinct_is_endless(s, head);
        *doubtful = endless ? &self->tries->item_judges : &self->tries->item_enders;
        return distinct_forgetful(s, head);
    }
    if (term_kind_of(s, head) != KIND_REPEAT || term_argument(s, head, 2) < horizon)
        return head;
    int32_t min = term_argument(s, head, 1);
    return term_repeat(s, term_argument(s, head, 0), LS_MIN(min, horizon), TERM_UNBOUNDED);
}

static term simplify(automaton *self, term t, const ls_tokens **doubtful)
{
    term_store *s = self->store;
    run_enter(&s->run);
    if (term_kind_of(s, t) == KIND_OR) {
        size_t base = s->stack.count;
        for (int32_t i = 0; i < term_arity(s, t); i++)
            vector_push(&s->stack, simplify(self, term_argument(s, t, i), doubtful));
        t = term_gather(s, KIND_OR, base);
    } else if (term_is_cat(s, t)) {
        term head = simplify(self, term_argument(s, t, 0), doubtful);
        t = term_cat(s, head, term_argument(s, t, 1));
    } else {
        t = simplify_head(self, t, doubtful);
    }
    run_leave(&s->run);
    return t;
}

static term step_bytes(term_store *s, term t, ls_slice bytes)
{
    for (size_t i = 0; i < bytes.size && t; i++)
        t = term_step(s, t, (uint8_t)bytes.data[i]);
    return bytes.size ? t : TERM_NOTHING;
}

term automaton_step(automaton *self, term t, int32_t token)
{
    char name[TRIES_NAME_SIZE];
    term as_text = step_bytes(self->store, t, tries_text(self->tries, token));
    return term_or(self->store, as_text, step_bytes(self->store, t, tries_name(token, name)));
}

void automaton_fill(automaton *self, term t, uint32_t *mask)
{
    const ls_tokens *doubtful = NULL;
    int32_t state = state_of(self, simplify(self, t, &doubtful));
    if (self->mask_at.at[state] < 0) {
        find_mask(self, state, mask);
    } else {
        const int32_t *kept = self->masks.at + self->mask_at.at[state];
        if (kept[1] < 0)
            memcpy(mask, kept + 2, self->tries->words * sizeof(*mask));
        else
            expand(self, kept[0], kept + 2, kept[1], mask);
    }

    for (size_t i = 0; doubtful && i < doubtful->count; i++) {
        int32_t token = doubtful->ids[i];
        uint32_t bit = 1u << token % 32;
        if (mask[token / 32] & bit && !automaton_step(self, t, token))
            mask[token / 32] &= ~bit;
    }
}
