/* Recursion: what rules match is the least solution of their definitions. */
#include "coordinator/grammar/terms/terms.h"

term term_rule(term_store *s)
{
    vector_push(&s->bodies, TERM_NOTHING);
    return TERM_MAKE(s, KIND_RULE, s->bodies.count - 1);
}

void term_define(term_store *s, term rule, term body)
{
    s->bodies.at[term_argument(s, rule, 0)] = body;
}

/* Lists the terms that hold rules, each after its parts and, but for cycles, a rule after its body.
 * In that order most grammars are solved in two rounds. */
static id_list order_terms(term_store *s)
{
    id_list order = {0};
    int32_t mark = ++s->marks;
    size_t base = s->stack.count;
    for (term root = s->keys.starts.count; root-- > 0;) {
        vector_push(&s->stack, root);
        while (s->stack.count > base) {
            term t = s->stack.at[--s->stack.count];
            if (t < 0)
                RUN_PUSH(&s->run, &order, ~t);
            if (t < 0 || !s->facts[t].has_rules || s->facts[t].mark == mark)
                continue;
            s->facts[t].mark = mark;
            vector_push(&s->stack, ~t);
            term_kind kind = term_kind_of(s, t);
            for (int32_t i = 0; i < (kind == KIND_REPEAT ? 1 : term_arity(s, t)); i++) {
                int32_t part = term_argument(s, t, i);
                vector_push(&s->stack, kind == KIND_RULE ? s->bodies.at[part] : part);
            }
        }
    }
    return order;
}

void terms_link(term_store *s)
{
    id_list order = order_terms(s);
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < order.count; i++) {
            run_spend(&s->run, 1 + term_arity(s, order.at[i]) / 4);
            changed |= term_describe(s, order.at[i]);
        }
    }
}

/* Apart from "", a term matches the rule in question followed by `tail`, or else `rest`. */
typedef struct split {
    term tail, rest;
} split;

typedef struct splitter {
    term_store *s;
    int32_t rule, mark;
    struct {
        split *at;
        size_t count;
    } known; /* By term, for those that have the mark. */
} splitter;

static split split_term(splitter *self, term t);

static split split_cat(splitter *self, term head, term tail)
{
    term_store *s = self->s;
    split first = split_term(self, head);
    split second = term_nullable(s, head) ? split_term(self, tail) : (split){0};
    return (split){term_or(s, term_cat(s, first.tail, tail), second.tail),
                   term_or(s, term_cat(s, first.rest, tail), second.rest)};
}

static split split_parts(splitter *self, term t)
{
    term_store *s = self->s;
    int32_t part = term_argument(s, t, 0);
    switch (term_kind_of(s, t)) {
    case KIND_CAT:
        return split_cat(self, part, term_argument(s, t, 1));
    case KIND_REPEAT: {
        split round = split_term(self, part);
        term rest = term_repeat_rest(s, t);
        return (split){term_cat(s, round.tail, rest), term_cat(s, round.rest, rest)};
    }
    case KIND_OR: {
        id_list tails = {0}, rests = {0};
        for (int32_t i = 0; i < term_arity(s, t); i++) {
            split one = split_term(self, term_argument(s, t, i));
            RUN_PUSH(&s->run, &tails, one.tail);
            RUN_PUSH(&s->run, &rests, one.rest);
        }
        term tail = term_any_of(s, tails.at, tails.count);
        return (split){tail, tail ? term_any_of(s, rests.at, rests.count) : TERM_NOTHING};
    }
    case KIND_RULE: /* A cycle is broken at its last rule, when the earlier ones have none. */
        if (part < self->rule)
            return split_term(self, s->bodies.at[part]);
        return (split){.tail = part == self->rule ? TERM_EMPTY : TERM_NOTHING};
    default:
        return split_term(self, part);
    }
}

static split split_term(splitter *self, term t)
{
    term_store *s = self->s;
    if (s->facts[t].mark == self->mark)
        return self->known.at[t];
    run_enter(&s->run);
    split result = s->facts[t].has_rules ? split_parts(self, t) : (split){0};
    if (result.tail == TERM_NOTHING)
        result.rest = term_nullable(s, t) ? TERM_MAKE(s, KIND_NONEMPTY, t) : t;
    while (self->known.count <= (size_t)t)
        RUN_PUSH(&s->run, &self->known, (split){0});
    s->facts[t].mark = self->mark;
    run_leave(&s->run);
    return self->known.at[t] = result;
}

void terms_remove_left_recursion(term_store *s)
{
    splitter self = {.s = s};
    RUN_PUSH(&s->run, &self.known, (split){0});
    for (; (size_t)self.rule < s->bodies.count; self.rule++) {
        self.mark = ++s->marks;
        term body = s->bodies.at[self.rule];
        split parts = split_term(&self, body);
        if (parts.tail == TERM_NOTHING)
            continue;
        term looped = term_cat(s, parts.rest, term_repeat(s, parts.tail, 0, TERM_UNBOUNDED));
        s->bodies.at[self.rule] = term_nullable(s, body) ? term_or(s, looped, TERM_EMPTY) : looped;
    }
    terms_link(s);
}
