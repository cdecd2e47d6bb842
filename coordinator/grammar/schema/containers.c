/* Objects and arrays, as automata over their members. A state is a position, among the declared
 * names or the items, and the formula that the remaining members must satisfy. */
#include "coordinator/grammar/schema/formula.h"
#include "coordinator/grammar/terms/distinct.h"

enum {
    SPLIT_MAX = 16,   /* Choices are written apart while that makes no more containers than this. */
    SKIPS_INLINE = 16 /* A state lists this many optional members itself, to keep steps shallow. */
};

typedef struct container {
    formula whole;
    value_type type;
    id_list names;     /* Of an object, in the order in which they are written. */
    int32_t positions; /* From here on, all members are treated alike. */
} container;

typedef struct container_state {
    const container *of;
    int32_t position;
    formula rest;
    term rule;    /* One member or more, and the closing bracket. */
    term written; /* The part of that which starts with the member at this position. */
    term after;   /* What follows a member that leads here. */
    bool may_end;
    const struct container_state *skipped; /* Where leaving this member out leads. */
} container_state;

static term byte_term(compiler *c, char byte)
{
    return term_range(c->s, byte, byte);
}

static term spaced(compiler *c, char sign)
{
    return TERM_SEQUENCE(c->s, c->space, byte_term(c, sign), c->space);
}

static term closing(compiler *c, const container *of)
{
    return byte_term(c, of->type == TYPE_OBJECT ? '}' : ']');
}

static const container_state *find_state(compiler *c, const container *of, int32_t position,
                                         formula rest)
{
    position = LS_MIN(position, of->positions);
    int32_t asked = ask(c, ASK_STATE, of->whole * 2 + (of->type == TYPE_OBJECT), position, rest);
    if (ANSWER(c, asked) == UNANSWERED) {
        term_store *s = c->s;
        container_state *state = RUN_NEW(c->run, container_state, 1);
        *state = (container_state){of, position, rest, term_rule(s),
                                   .may_end = members_may_end(c, rest)};
        term more = TERM_SEQUENCE(s, byte_term(c, ','), c->space, state->rule);
        state->after =
            term_cat(s, c->space, state->may_end ? term_or(s, more, closing(c, of)) : more);
        ANSWER(c, asked) = c->states.count;
        RUN_PUSH(c->run, &c->states, state);
    }
    return c->states.at[ANSWER(c, asked)];
}

static term string_term(compiler *c, formula f)
{
    term content = scalar_term(c, formula_restrict(c, f, TYPE_STRING), TYPE_STRING);
    return characters_quoted(c->s, term_settle(c->s, content));
}

/* The member's value, and all that follows it. */
static term write_value(compiler *c, const container_state *state, member m)
{
    member_ways ways = member_write(c, state->rest, m);
    term t = TERM_NOTHING;
    for (size_t i = 0; i < ways.count; i++) {
        term value = ways.at[i].rest ? value_term(c, ways.at[i].value) : TERM_NOTHING;
        if (value) {
            term after = find_state(c, state->of, state->position + 1, ways.at[i].rest)->after;
            t = term_or(c->s, t, term_cat(c->s, value, after));
        }
    }
    return t;
}

static term named(compiler *c, formula keys, term value)
{
    return value ? TERM_SEQUENCE(c->s, string_term(c, keys), spaced(c, ':'), value) : TERM_NOTHING;
}

static id_list undeclared_kinds(compiler *c, const container *of, formula rest)
{
    formula keys = formula_not(c, formula_among(c, of->names));
    return member_kinds(c, rest, formula_only(c, TYPE_STRING, keys));
}

/* Whether each of its conjuncts holds of every member alike. */
static bool is_uniform(compiler *c, formula f)
{
    for (int32_t i = 0; i < formula_part_count(c, f, FORM_ALL); i++) {
        counting n = formula_counting(c, formula_part(c, f, FORM_ALL, i));
        if (n.kind != FORM_UNIQUE && (n.kind != FORM_MOST || n.count > 0))
            return false;
    }
    return true;
}

/* The literal of a uniqueItems in the formula, or FORMULA_FALSE. */
static formula find_unique(compiler *c, formula f)
{
    formula found = FORMULA_FALSE;
    size_t base = formula_push_literals(c, f);
    for (size_t i = base; i < c->s->stack.count; i++)
        if (formula_kind_of(c, c->s->stack.at[i]) == FORM_UNIQUE)
            found = c->s->stack.at[i];
    c->s->stack.count = base;
    return found;
}

__attribute__((noreturn)) static void refuse_unique(compiler *c, formula unique)
{
    run_fail(c->run,
             "\"uniqueItems\" at %s: it can be enforced only on a plain list of strings; remove "
             "it, and drop repeats from the answer",
             c->words.at[formula_argument(c, unique, 0)].text.data);
}

static formula uniform_value(compiler *c, formula rest, member m)
{
    member_ways ways = member_write(c, rest, m);
    return ways.count ? ways.at[0].value : FORMULA_FALSE;
}

/* The members after the first `written`. */
static term further(compiler *c, term one, sized size, int32_t written)
{
    return term_repeat(c->s, term_cat(c->s, spaced(c, ','), one), LS_MAX(size.min - written, 0),
                       size.max == TERM_UNBOUNDED ? size.max : size.max - written);
}

static term distinct_of(compiler *c, formula strings, term separator, int32_t min, int32_t max)
{
    strings = formula_restrict(c, strings, TYPE_STRING);
    term quoted = characters_quoted(c->s, scalar_term(c, strings, TYPE_STRING));
    return distinct_strings(c->s, quoted, separator, min, max);
}

static term write_uniform_items(compiler *c, const container *of, sized size)
{
    formula value = uniform_value(c, size.rest, (member){SELECT_INDEX, of->positions});
    formula unique = size.max == 1 ? FORMULA_FALSE : find_unique(c, size.rest);
    if (!unique) {
        term item = value_term(c, value);
        return term_cat(c->s, item, further(c, item, size, 1));
    }
    if (!formula_implies(c, value, formula_only(c, TYPE_STRING, FORMULA_TRUE)))
        refuse_unique(c, unique);
    return distinct_of(c, value, spaced(c, ','), LS_MAX(size.min, 1), size.max);
}

/* As many names as minProperties still needs are kept distinct. */
static term write_uniform_members(compiler *c, const container *of, sized size)
{
    term_store *s = c->s;
    id_list kinds = undeclared_kinds(c, of, size.rest);
    term one = TERM_NOTHING, needed = TERM_NOTHING;
    for (size_t i = 0; i < kinds.count; i++) {
        term value = value_term(c, uniform_value(c, size.rest, (member){SELECT_KEYS, kinds.at[i]}));
        one = term_or(s, one, named(c, kinds.at[i], value));
        if (size.min > 1 && value) {
            term rest = term_cat(s, spaced(c, ':'), value);
            term separator = term_cat(s, rest, spaced(c, ','));
            term names = distinct_of(c, kinds.at[i], separator, size.min, size.min);
            needed = term_or(s, needed, term_cat(s, names, rest));
        }
    }
    return term_cat(s, size.min > 1 ? needed : one, further(c, one, size, LS_MAX(size.min, 1)));
}

static term write_member(compiler *c, container_state *state)
{
    const container *of = state->of;
    sized size = formula_sized(c, state->rest);
    if (size.max != TERM_UNBOUNDED && size.max < LS_MAX(size.min, 1))
        return TERM_NOTHING;
    if (state->position == of->positions && is_uniform(c, size.rest)) {
        term members = of->type == TYPE_ARRAY ? write_uniform_items(c, of, size)
                                              : write_uniform_members(c, of, size);
        return TERM_SEQUENCE(c->s, members, c->space, closing(c, of));
    }
    if (of->type == TYPE_ARRAY) {
        formula unique = find_unique(c, state->rest);
        if (unique)
            refuse_unique(c, unique);
        return write_value(c, state, (member){SELECT_INDEX, state->position});
    }
    if (state->position < of->positions) {
        member m = {SELECT_NAME, of->names.at[state->position]};
        formula rest = member_skip(c, state->rest, m);
        state->skipped = rest ? find_state(c, of, state->position + 1, rest) : NULL;
        return named(c, formula_among(c, (id_list){&m.which, 1}), write_value(c, state, m));
    }
    id_list kinds = undeclared_kinds(c, of, state->rest);
    term t = TERM_NOTHING;
    for (size_t i = 0; i < kinds.count; i++) {
        term value = write_value(c, state, (member){SELECT_KEYS, kinds.at[i]});
        t = term_or(c->s, t, named(c, kinds.at[i], value));
    }
    return t;
}

void containers_finish(compiler *c)
{
    for (size_t i = 0; i < c->states.count; i++) {
        container_state *state = c->states.at[i];
        state->written = write_member(c, state);
    }
    for (size_t i = 0; i < c->states.count; i++) {
        const container_state *state = c->states.at[i];
        size_t base = c->s->stack.count;
        do {
            vector_push(&c->s->stack, state->written);
            state = state->skipped;
        } while (state && state->position % SKIPS_INLINE);
        vector_push(&c->s->stack, state ? state->rule : TERM_NOTHING);
        term_define(c->s, c->states.at[i]->rule, term_gather(c->s, KIND_OR, base));
    }
}

/* Declared names come first, then required ones, then those that only conditions mention. */
static void find_positions(compiler *c, container *of)
{
    bool *seen = RUN_NEW(c->run, bool, of->type == TYPE_OBJECT ? c->words.count : 0);
    size_t base = formula_push_literals(c, of->whole);
    for (int pass = 0; pass < 3; pass++) {
        for (size_t i = base; i < c->s->stack.count; i++) {
            formula literal = c->s->stack.at[i];
            counting n = formula_counting(c, literal);
            if (n.kind < FORM_SOME || n.selector == SELECT_KEYS)
                continue;
            if (n.selector != SELECT_NAME) {
                of->positions = LS_MAX(of->positions, n.which + (n.selector == SELECT_INDEX));
            } else if (!seen[n.which] &&
                       (pass == 2 || (n.claim != FORMULA_FALSE && (pass || n.kind == FORM_MOST) &&
                                      formula_has_conjunct(c, of->whole, literal)))) {
                seen[n.which] = true;
                RUN_PUSH(c->run, &of->names, n.which);
                of->positions++;
            }
        }
    }
    c->s->stack.count = base;
}

/* Whether the choices of an ANY declare members, so that each has an order of its own. */
static bool declares(compiler *c, formula any)
{
    int32_t declaring = 0;
    for (int32_t i = 0; i < formula_arity(c, any); i++) {
        formula choice = formula_argument(c, any, i);
        bool found = false;
        for (int32_t j = 0; j < formula_part_count(c, choice, FORM_ALL) && !found; j++) {
            counting n = formula_counting(c, formula_part(c, choice, FORM_ALL, j));
            run_spend(c->run, 1);
            found = n.kind == FORM_UNIQUE || (n.kind == FORM_MOST && n.claim != FORMULA_FALSE);
        }
        declaring += found;
    }
    return declaring > 1;
}

static term container_term(compiler *c, formula f, value_type type, int32_t copies);

/* With the conjunct at this index replaced by each of its choices. */
static term split_container(compiler *c, formula f, int32_t index, value_type type, int32_t copies)
{
    formula any = formula_part(c, f, FORM_ALL, index);
    size_t terms = c->s->stack.count;
    for (int32_t choice = 0; choice < formula_arity(c, any); choice++) {
        size_t base = c->s->stack.count;
        for (int32_t i = 0; i < formula_part_count(c, f, FORM_ALL); i++)
            vector_push(&c->s->stack,
                        i == index ? formula_argument(c, any, choice) : formula_argument(c, f, i));
        term t = container_term(c, formula_gather(c, FORM_ALL, base), type, copies);
        vector_push(&c->s->stack, t);
    }
    return term_gather(c->s, KIND_OR, terms);
}

static term build_container(compiler *c, formula f, value_type type, int32_t copies)
{
    if (formula_kind_of(c, f) == FORM_ANY)
        return split_container(c, f, 0, type, copies);
    if (!(f = formula_prune(c, f)))
        return TERM_NOTHING;
    for (int32_t i = 0; i < formula_part_count(c, f, FORM_ALL); i++) {
        formula part = formula_part(c, f, FORM_ALL, i);
        if (formula_kind_of(c, part) == FORM_ANY && copies < SPLIT_MAX && declares(c, part))
            return split_container(c, f, i, type, copies * formula_arity(c, part));
    }
    container *of = RUN_NEW(c->run, container, 1);
    *of = (container){.whole = f, .type = type};
    find_positions(c, of);
    const container_state *start = find_state(c, of, 0, f);
    return TERM_SEQUENCE(c->s, byte_term(c, type == TYPE_OBJECT ? '{' : '['), c->space,
                         term_or(c->s, start->rule, start->may_end ? closing(c, of) : 0));
}

static term container_term(compiler *c, formula f, value_type type, int32_t copies)
{
    int32_t asked = ask(c, ASK_CONTAINER_TERM, f, type, 0);
    if (ANSWER(c, asked) != UNANSWERED)
        return ANSWER(c, asked);
    run_enter(c->run);
    term t = build_container(c, f, type, copies);
    run_leave(c->run);
    return keep_answer(c, asked, t);
}

term value_term(compiler *c, formula f)
{
    int32_t asked = ask(c, ASK_VALUE_TERM, f, 0, 0);
    if (ANSWER(c, asked) != UNANSWERED)
        return ANSWER(c, asked);
    term kinds[TYPE_COUNT];
    for (value_type type = 0; type < TYPE_COUNT; type++) {
        formula part = formula_restrict(c, f, type);
        kinds[type] = type == TYPE_STRING  ? string_term(c, f)
                      : type < TYPE_STRING ? term_settle(c->s, scalar_term(c, part, type))
                                           : container_term(c, part, type, 1);
    }
    return keep_answer(c, asked, term_any_of(c->s, kinds, TYPE_COUNT));
}
