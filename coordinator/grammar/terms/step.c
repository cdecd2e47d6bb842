/* Derivatives, each worked out once, and the search that keeps them free of dead ends. */
#include <stdlib.h>

#include "common/memory.h"
#include "coordinator/grammar/terms/distinct.h"

struct known_step {
    uint32_t key; /* The term and the byte; 0 in a free slot. */
    term next;
};

static struct known_step *find_step(const term_store *s, uint32_t key)
{
    for (size_t at = key * 0x9E3779B97F4A7C15u >> 36;; at++) {
        struct known_step *slot = &s->steps[at & (s->step_slots - 1)];
        if (slot->key == key || slot->key == 0)
            return slot;
    }
}

static void remember_step(term_store *s, uint32_t key, term next)
{
    if (2 * s->step_count >= s->step_slots) {
        struct known_step *old = s->steps;
        size_t old_slots = s->step_slots;
        s->step_slots = LS_MAX(2 * old_slots, 1024);
        s->steps = LS_NEW(struct known_step, s->step_slots);
        for (size_t i = 0; i < old_slots; i++)
            if (old[i].key)
                *find_step(s, old[i].key) = old[i];
        free(old);
        if (terms_bytes(s) > s->bytes_max)
            run_exceed(&s->run, "memory");
    }
    *find_step(s, key) = (struct known_step){key, next};
    s->step_count++;
}

static int cut_at_or_below(const byte_set *cuts, int byte)
{
    uint64_t bits = cuts->words[byte >> 6] & ~(uint64_t)0 >> (63 - (byte & 63));
    int word = byte >> 6;
    while (!bits && word > 0)
        bits = cuts->words[--word];
    return bits ? word * 64 + 63 - __builtin_clzll(bits) : 0;
}

ls_range term_alike(const term_store *s, term t, int byte)
{
    const byte_set *cuts = &s->facts[t].cuts;
    uint64_t bits = cuts->words[byte >> 6] & ~(uint64_t)1 << (byte & 63);
    int word = byte >> 6, low = cut_at_or_below(cuts, byte);
    while (!bits && word < 3)
        bits = cuts->words[++word];
    return (ls_range){low, (bits ? word * 64 + __builtin_ctzll(bits) : 256) - low};
}

/* Pushes each alternative of `t`, then `tail`, with what must be matched first as its head. */
static void push_followed(term_store *s, term t, term tail)
{
    bool several = term_kind_of(s, t) == KIND_OR;
    for (int32_t i = 0; i < (several ? term_arity(s, t) : 1); i++) {
        term head = several ? term_argument(s, t, i) : t, rest = tail;
        run_spend(&s->run, 1);
        if (tail != TERM_EMPTY)
            for (; term_is_cat(s, head); head = term_argument(s, head, 0))
                rest = term_cat(s, term_argument(s, head, 1), rest);
        vector_push(&s->stack, term_cat(s, head, rest));
    }
}

static term head_of(const term_store *s, term t)
{
    return term_is_cat(s, t) ? term_argument(s, t, 0) : t;
}

static int compare_heads(const void *a, const void *b, void *store)
{
    return head_of(store, *(const term *)a) - head_of(store, *(const term *)b);
}

/* Pops alternatives, and joins the tails of those with the same head. Without this an ambiguous
 * grammar could double its stacks at each level of nesting. */
static term merge(term_store *s, size_t base)
{
    size_t end = s->stack.count, kept = base;
    if (end - base == 1)
        return s->stack.at[--s->stack.count];
    if (end > base)
        qsort_r(s->stack.at + base, end - base, sizeof(term), compare_heads, s);
    for (size_t i = base, next; i < end; i = next) {
        term merged = s->stack.at[i], head = head_of(s, merged);
        for (next = i + 1; next < end && head_of(s, s->stack.at[next]) == head;)
            next++;
        if (next - i > 1) {
            for (size_t j = i; j < next; j++) {
                term t = s->stack.at[j];
                vector_push(&s->stack, term_is_cat(s, t) ? term_argument(s, t, 1) : TERM_EMPTY);
            }
            merged = term_cat(s, head, term_gather(s, KIND_OR, end));
        }
        s->stack.at[kept++] = merged;
    }
    s->stack.count = kept;
    return term_gather(s, KIND_OR, base);
}

static term step_remainder(term_store *s, term t, int byte)
{
    int32_t modulus = term_argument(s, t, 0), remainder = term_argument(s, t, 1);
    int32_t places = term_argument(s, t, 2), in_fraction = term_argument(s, t, 3);
    if (byte == '-' || byte == '.')
        return TERM_MAKE(s, KIND_REMAINDER, modulus, remainder, places, byte == '.');
    if (in_fraction && places == 0)
        return byte == '0' ? t : TERM_NOTHING;
    remainder = ((int64_t)remainder * 10 + byte - '0') % modulus;
    return TERM_MAKE(s, KIND_REMAINDER, modulus, remainder, places - in_fraction, in_fraction);
}

static term derive(term_store *s, term t, int byte)
{
    size_t base = s->stack.count;
    term part = term_argument(s, t, 0);
    switch (term_kind_of(s, t)) {
    case KIND_RANGE:
        return TERM_EMPTY;
    case KIND_CAT:
        for (; term_is_cat(s, t); t = term_argument(s, t, 1)) {
            part = term_argument(s, t, 0);
            run_spend(&s->run, 1);
            push_followed(s, term_step(s, part, byte), term_argument(s, t, 1));
            if (!term_nullable(s, part))
                return merge(s, base);
        }
        push_followed(s, term_step(s, t, byte), TERM_EMPTY);
        return merge(s, base);
    case KIND_OR:
        run_spend(&s->run, term_arity(s, t) / 4);
        for (int32_t i = 0; i < term_arity(s, t); i++)
            push_followed(s, term_step(s, term_argument(s, t, i), byte), TERM_EMPTY);
        return merge(s, base);
    case KIND_AND:
        for (int32_t i = 0; i < term_arity(s, t); i++)
            vector_push(&s->stack, term_step(s, term_argument(s, t, i), byte));
        return term_gather(s, KIND_AND, base);
    case KIND_NOT:
        return term_not(s, term_step(s, part, byte));
    case KIND_REPEAT:
        part = term_step(s, part, byte);
        push_followed(s, part, term_repeat_rest(s, t));
        return merge(s, base);
    case KIND_RULE:
        return term_step(s, s->bodies.at[part], byte);
    case KIND_NONEMPTY:
        return term_step(s, part, byte);
    case KIND_SETTLED:
        return term_settle(s, term_step(s, part, byte));
    case KIND_REMAINDER:
        return step_remainder(s, t, byte);
    case KIND_DISTINCT:
        return distinct_step(s, t, byte);
    }
    return TERM_NOTHING;
}

term term_step(term_store *s, term t, int byte)
{
    if (!byte_set_has(&s->facts[t].first, byte))
        return TERM_NOTHING;
    if (term_kind_of(s, t) == KIND_RANGE)
        return TERM_EMPTY;
    uint32_t key = (uint32_t)t << 8 | cut_at_or_below(&s->facts[t].cuts, byte);
    const struct known_step *known = s->steps ? find_step(s, key) : NULL;
    if (known && known->key)
        return known->next;

    run_enter(&s->run);
    term next = derive(s, t, byte);
    if (s->facts[next].shortest == TERM_NEVER)
        next = TERM_NOTHING;
    remember_step(s, key, next);
    run_leave(&s->run);
    return next;
}

/* A best-first search for a match. */
typedef struct search {
    struct {
        struct visit {
            term at;
            int32_t from, shortest;
        } * at;
        size_t count;
    } visits;
    id_list heap; /* The visits not yet followed; it never shrinks, `waiting` does. */
    size_t waiting;
} search;

static bool is_nearer(const search *self, int32_t a, int32_t b)
{
    int32_t first = self->visits.at[a].shortest, second = self->visits.at[b].shortest;
    return first != second ? first < second : a > b;
}

static void add_visit(term_store *s, search *self, term t, int32_t from)
{
    int32_t index = self->visits.count;
    s->facts[t].mark = s->marks;
    RUN_PUSH(&s->run, &self->visits, (struct visit){t, from, s->facts[t].shortest});
    if (self->waiting == self->heap.count)
        RUN_PUSH(&s->run, &self->heap, 0);
    size_t at = self->waiting++;
    for (; at > 0 && is_nearer(self, index, self->heap.at[(at - 1) / 2]); at = (at - 1) / 2)
        self->heap.at[at] = self->heap.at[(at - 1) / 2];
    self->heap.at[at] = index;
}

static int32_t take_nearest(search *self)
{
    int32_t *heap = self->heap.at, nearest = heap[0], last = heap[--self->waiting];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->waiting; at = child) {
        child += child + 1 < self->waiting && is_nearer(self, heap[child + 1], heap[child]);
        if (!is_nearer(self, heap[child], last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return nearest;
}

static bool is_known_dead(const term_facts *f)
{
    return f->dead || f->shortest == TERM_NEVER;
}

static bool is_known_alive(const term_facts *f)
{
    return f->alive || f->shortest == 0 || (!f->unsettled && f->shortest != TERM_NEVER);
}

bool term_is_alive(term_store *s, term t)
{
    if (is_known_dead(&s->facts[t]) || is_known_alive(&s->facts[t]))
        return is_known_alive(&s->facts[t]);
    search self = {0};
    s->marks++;
    add_visit(s, &self, t, -1);
    while (self.waiting > 0) {
        int32_t index = take_nearest(&self);
        term from = self.visits.at[index].at;
        for (int byte = 0; byte < 256; byte += term_alike(s, from, byte).count) {
            run_spend(&s->run, 1);
            term next = term_step(s, from, byte);
            if (is_known_alive(&s->facts[next])) {
                for (; index >= 0; index = self.visits.at[index].from)
                    s->facts[self.visits.at[index].at].alive = true;
                return true;
            }
            if (!is_known_dead(&s->facts[next]) && s->facts[next].mark != s->marks)
                add_visit(s, &self, next, index);
        }
    }
    for (size_t i = 0; i < self.visits.count; i++)
        s->facts[self.visits.at[i].at].dead = true;
    return false;
}

term term_settle(term_store *s, term t)
{
    if (!s->facts[t].unsettled)
        return t;
    return term_is_alive(s, t) ? TERM_MAKE(s, KIND_SETTLED, t) : TERM_NOTHING;
}
