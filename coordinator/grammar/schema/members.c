/* What is left of a formula about an object or an array after one member.
 *
 * A restricted formula has no negations, so it never hurts for a literal to hold. Each literal that
 * counts the member therefore gives two ways: the value meets the literal's claim, or nothing is
 * asked of the value and the literal takes the loss. */
#include "coordinator/grammar/schema/formula.h"

enum {
    OVERLAP_MAX = 3 /* No name is written that more patterns than this must match at once. */
};

static bool key_is_surely(compiler *c, member m, formula claim)
{
    if (m.selector == SELECT_NAME)
        return scalar_holds(c, formula_restrict(c, claim, TYPE_STRING), m.which);
    return formula_implies(c, m.which, claim);
}

bool member_is_counted(compiler *c, member m, counting n)
{
    if (n.selector == SELECT_FROM)
        return m.selector != SELECT_INDEX || m.which >= n.which;
    if (n.selector != SELECT_KEYS)
        return n.selector == (int32_t)m.selector && n.which == m.which;
    return n.kind == FORM_SOME ? key_is_surely(c, m, n.which)
                               : !key_is_surely(c, m, formula_not(c, n.which));
}

static void list_literals(compiler *c, formula f)
{
    if (c->tables->marks.at[f] == c->mark)
        return;
    c->tables->marks.at[f] = c->mark;
    if (!formula_is_junction(c, f)) {
        vector_push(&c->s->stack, f);
        return;
    }
    run_enter(c->run);
    run_spend(c->run, formula_arity(c, f) / 8);
    for (int32_t i = 0; i < formula_arity(c, f); i++)
        list_literals(c, formula_argument(c, f, i));
    run_leave(c->run);
}

size_t formula_push_literals(compiler *c, formula f)
{
    size_t base = c->s->stack.count;
    c->mark++;
    list_literals(c, f);
    return base;
}

typedef struct change {
    formula literal, into;
} change;

typedef struct changes {
    change *at;
    size_t count;
} changes;

/* `ending` takes each literal that has no change for what it is if no more members come. */
static formula rewrite(compiler *c, formula f, bool ending)
{
    if (c->tables->marks.at[f] == c->mark)
        return c->tables->results.at[f];
    if (!formula_is_junction(c, f))
        return ending ? formula_kind_of(c, f) != FORM_SOME : f;
    run_enter(c->run);
    run_spend(c->run, formula_arity(c, f) / 8);
    size_t base = c->s->stack.count;
    formula_kind kind = formula_kind_of(c, f);
    formula absorbing = kind == FORM_ANY, part = !absorbing;
    for (int32_t i = 0; i < formula_arity(c, f) && part != absorbing; i++) {
        part = rewrite(c, formula_argument(c, f, i), ending);
        vector_push(&c->s->stack, part);
    }
    formula result = formula_gather(c, kind, base);
    run_leave(c->run);
    c->tables->marks.at[f] = c->mark;
    return c->tables->results.at[f] = result;
}

static formula apply(compiler *c, formula f, changes list)
{
    c->mark++;
    run_spend(c->run, list.count / 8);
    for (size_t i = 0; i < list.count; i++) {
        c->tables->marks.at[list.at[i].literal] = c->mark;
        c->tables->results.at[list.at[i].literal] = list.at[i].into;
    }
    return list.count ? rewrite(c, f, false) : f;
}

bool members_may_end(compiler *c, formula f)
{
    c->mark++;
    return rewrite(c, f, true);
}

/* The literals that count the member, each as yet unchanged. */
static changes find_counting(compiler *c, formula f, member m)
{
    changes list = {0};
    size_t base = formula_push_literals(c, f), end = c->s->stack.count;
    for (size_t i = base; i < end; i++) {
        formula literal = c->s->stack.at[i];
        counting n = formula_counting(c, literal);
        if (n.kind >= FORM_SOME && member_is_counted(c, m, n))
            RUN_PUSH(c->run, &list, (change){literal, literal});
    }
    c->s->stack.count = base;
    return list;
}

formula member_skip(compiler *c, formula f, member m)
{
    changes list = find_counting(c, f, m);
    for (size_t i = 0; i < list.count; i++) {
        counting n = formula_counting(c, list.at[i].literal);
        if (n.selector == SELECT_NAME)
            list.at[i].into = n.kind == FORM_MOST;
    }
    return apply(c, f, list);
}

typedef struct chooser {
    compiler *c;
    formula whole;
    member member;
    changes list;
    member_ways ways;
    formula forced; /* What the value must satisfy in every way. */
} chooser;

static bool is_replaceable(const chooser *self, counting n)
{
    return n.kind == FORM_SOME && self->member.selector == SELECT_KEYS;
}

static formula outcome(const chooser *self, counting n, bool met)
{
    if (n.selector == SELECT_NAME || n.selector == SELECT_INDEX)
        return met;
    /* An undeclared name may come twice, and must then count once. */
    if (is_replaceable(self, n) && n.count > 1)
        met = false;
    n.count -= met == (n.kind == FORM_SOME);
    return formula_count(self->c, n);
}

/* Decides the literals from `at` on. `last`: no member may follow, since one of the same name would
 * replace the value that a literal relies on. */
static void choose(chooser *self, size_t at, formula value, bool last)
{
    compiler *c = self->c;
    change *list = self->list.at;
    counting n = {0};
    run_enter(c->run);
    for (; at < self->list.count; at++) {
        n = formula_counting(c, list[at].literal);
        /* Only what is forced also holds for a later member of the same name. */
        formula known = is_replaceable(self, n) ? self->forced : value;
        bool met = n.claim != FORMULA_FALSE && formula_implies(c, known, n.claim);
        if (!met && n.claim != FORMULA_FALSE)
            break;
        list[at].into = outcome(self, n, met);
    }
    formula rest = apply(c, self->whole, (changes){list, at});
    if (rest != FORMULA_FALSE && at == self->list.count) {
        if (last)
            rest = members_may_end(c, rest)
                       ? formula_count(c, (counting){FORM_MOST, SELECT_FROM, 0, FORMULA_FALSE, 0})
                       : FORMULA_FALSE;
        RUN_PUSH(c->run, &self->ways, (struct member_way){value, rest});
    } else if (rest != FORMULA_FALSE) {
        formula met = outcome(self, n, true), unmet = outcome(self, n, false);
        formula narrowed = formula_and(c, value, n.claim);
        list[at].into = met;
        formula if_met = apply(c, self->whole, (changes){list, at + 1});
        list[at].into = unmet;
        bool matters = if_met != apply(c, self->whole, (changes){list, at + 1});
        choose(self, at + 1, value, last);
        list[at].into = met;
        if (matters && !formula_implies(c, narrowed, FORMULA_FALSE))
            choose(self, at + 1, narrowed, last || is_replaceable(self, n));
    }
    run_leave(c->run);
}

member_ways member_write(compiler *c, formula f, member m)
{
    chooser self = {c, f, m, .list = find_counting(c, f, m)};

    /* The claims that must be met come first, so that the others are judged by them. */
    size_t base = c->s->stack.count;
    for (size_t i = 0; i < self.list.count; i++) {
        counting n = formula_counting(c, self.list.at[i].literal);
        if (outcome(&self, n, false) == FORMULA_FALSE &&
            formula_has_conjunct(c, f, self.list.at[i].literal))
            vector_push(&c->s->stack, n.claim);
    }
    self.forced = formula_gather(c, FORM_ALL, base);
    if (self.forced != FORMULA_FALSE)
        choose(&self, 0, self.forced, false);
    return self.ways;
}

static void split_keys(compiler *c, id_list selectors, formula keys, int overlap, id_list *out)
{
    if (formula_implies(c, keys, FORMULA_FALSE))
        return;
    run_enter(c->run);
    size_t at = 0;
    while (at < selectors.count && (formula_implies(c, keys, selectors.at[at]) ||
                                    formula_implies(c, keys, formula_not(c, selectors.at[at]))))
        at++;
    if (at == selectors.count) {
        RUN_PUSH(c->run, out, keys);
    } else {
        id_list rest = {selectors.at + at + 1, selectors.count - at - 1};
        split_keys(c, rest, formula_and(c, keys, formula_not(c, selectors.at[at])), overlap, out);
        if (overlap < OVERLAP_MAX)
            split_keys(c, rest, formula_and(c, keys, selectors.at[at]), overlap + 1, out);
    }
    run_leave(c->run);
}

id_list member_kinds(compiler *c, formula f, formula keys)
{
    id_list selectors = {0}, kinds = {0};
    size_t base = formula_push_literals(c, f), end = c->s->stack.count;
    for (size_t i = base; i < end; i++) {
        formula literal = c->s->stack.at[i];
        counting n = formula_counting(c, literal);
        if (n.kind < FORM_SOME || n.selector != SELECT_KEYS)
            continue;
        if (n.kind == FORM_MOST && n.claim == FORMULA_FALSE && formula_has_conjunct(c, f, literal))
            keys = formula_and(c, keys, formula_not(c, n.which));
        else
            RUN_PUSH(c->run, &selectors, n.which);
    }
    c->s->stack.count = base;
    split_keys(c, selectors, keys, 0, &kinds);
    return kinds;
}
