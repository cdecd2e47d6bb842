#include "coordinator/grammar/schema/formula.h"

#include <stdlib.h>
#include <string.h>

enum {
    TABLE_BYTES_MAX = 32 << 20,
    IN_PROGRESS = -2,
};

static int32_t intern(compiler *c, key_pool *pool, const int32_t *key, size_t size)
{
    run_spend(c->run, 1 + size / 8);
    if (pool_bytes(pool) > TABLE_BYTES_MAX)
        run_exceed(c->run, "memory");
    return pool_intern(pool, key, size);
}

int32_t ask(compiler *c, question what, int32_t first, int32_t second, int32_t third)
{
    size_t asked = intern(c, &c->tables->questions, (int32_t[]){what, first, second, third}, 4);
    if (asked == c->tables->answers.count)
        vector_push(&c->tables->answers, UNANSWERED);
    return asked;
}

word word_of(compiler *c, ls_slice text)
{
    size_t size = text.size / 4 + 2;
    int32_t *key = RUN_NEW(c->run, int32_t, size);
    key[0] = text.size;
    text.data = memcpy(key + 1, text.data, text.size);
    size_t id = intern(c, &c->tables->words, key, size);
    if (id == c->words.count)
        RUN_PUSH(c->run, &c->words, (word_facts){.text = text});
    return id;
}

formula formula_intern(compiler *c, const int32_t *key, size_t size)
{
    size_t id = intern(c, &c->tables->formulas, key, size);
    if (id == c->tables->marks.count) {
        vector_push(&c->tables->marks, 0);
        vector_push(&c->tables->results, 0);
        vector_push(&c->tables->slots, 0);
    }
    return id;
}

void formulas_start(compiler *c)
{
    FORMULA_MAKE(c, FORM_ANY);
    FORMULA_MAKE(c, FORM_ALL);
}

formula formula_gather(compiler *c, formula_kind kind, size_t base)
{
    int_vector *stack = &c->s->stack;
    formula absorbing = kind == FORM_ANY ? FORMULA_TRUE : FORMULA_FALSE;
    size_t end = stack->count;
    /* A part is seen if its slot points back at it, so that passes keep their own marks. */
    int32_t *slots = c->tables->slots.at;
    vector_push(stack, kind);
    for (size_t i = base; i < end; i++) {
        formula whole = stack->at[i];
        if (whole == absorbing) {
            stack->count = base;
            return absorbing;
        }
        int32_t count = formula_part_count(c, whole, kind);
        run_spend(c->run, count / 8);
        for (int32_t j = 0; j < count; j++) {
            formula part = formula_part(c, whole, kind, j);
            size_t slot = slots[part];
            if (slot <= end || slot >= stack->count || stack->at[slot] != part) {
                slots[part] = stack->count;
                vector_push(stack, part);
            }
        }
    }
    size_t size = stack->count - end;
    stack->count = base;
    return size == 2 ? stack->at[end + 1] : formula_intern(c, stack->at + end, size);
}

formula formula_join(compiler *c, formula_kind kind, id_list parts)
{
    size_t base = c->s->stack.count;
    for (size_t i = 0; i < parts.count; i++)
        vector_push(&c->s->stack, parts.at[i]);
    return formula_gather(c, kind, base);
}

formula formula_and(compiler *c, formula a, formula b)
{
    return formula_join(c, FORM_ALL, (id_list){(formula[]){a, b}, 2});
}

formula formula_or(compiler *c, formula a, formula b)
{
    return formula_join(c, FORM_ANY, (id_list){(formula[]){a, b}, 2});
}

bool formula_has_conjunct(compiler *c, formula f, formula part)
{
    int32_t count = formula_part_count(c, f, FORM_ALL);
    run_spend(c->run, count / 16);
    for (int32_t i = 0; i < count; i++)
        if (formula_part(c, f, FORM_ALL, i) == part)
            return true;
    return false;
}

formula formula_not(compiler *c, formula f)
{
    if (f <= FORMULA_TRUE)
        return !f;
    return formula_kind_of(c, f) == FORM_NOT ? formula_argument(c, f, 0)
                                             : FORMULA_MAKE(c, FORM_NOT, f);
}

formula formula_when(compiler *c, value_type type, formula f)
{
    return f == FORMULA_TRUE ? f : FORMULA_MAKE(c, FORM_WHEN, type, f);
}

formula formula_only(compiler *c, value_type type, formula f)
{
    return formula_not(c, formula_when(c, type, formula_not(c, f)));
}

static int compare_words(const void *a, const void *b)
{
    return *(const word *)a - *(const word *)b;
}

formula formula_among(compiler *c, id_list words)
{
    if (words.count == 0)
        return FORMULA_FALSE;
    int32_t *key = RUN_NEW(c->run, int32_t, words.count + 2);
    key[0] = FORM_AMONG;
    key[1] = true;
    memcpy(key + 2, words.at, words.count * sizeof(word));
    qsort(key + 2, words.count, sizeof(word), compare_words);
    return formula_intern(c, key, words.count + 2);
}

formula formula_count(compiler *c, counting n)
{
    if (n.kind == FORM_SOME && (n.count <= 0 || n.claim == FORMULA_FALSE))
        return n.count <= 0;
    if (n.kind == FORM_MOST && n.count < 0)
        return FORMULA_FALSE;
    /* A property that may be anything still has a place in the order. */
    if (n.kind == FORM_MOST && n.claim == FORMULA_TRUE && n.selector != SELECT_NAME)
        return FORMULA_TRUE;
    return FORMULA_MAKE(c, n.kind, n.selector, n.which, n.claim, n.count);
}

static formula negate_literal(compiler *c, formula f)
{
    counting n = formula_counting(c, f);
    if (n.kind == FORM_UNIQUE) /* No item is ever made to repeat. */
        return FORMULA_FALSE;
    if (n.kind < FORM_SOME) {
        size_t size = formula_arity(c, f) + 1;
        int32_t *key = RUN_NEW(c->run, int32_t, size);
        memcpy(key, pool_key(&c->tables->formulas, f), size * sizeof(*key));
        key[1] = !key[1];
        return formula_intern(c, key, size);
    }
    n.count += n.kind == FORM_SOME ? -1 : 1;
    n.kind = n.kind == FORM_SOME ? FORM_MOST : FORM_SOME;
    n.claim = formula_not(c, n.claim);
    return formula_count(c, n);
}

static formula restricted(compiler *c, formula f, value_type type, bool holds);

/* Exactly one holds; or else none does, or two do. */
static formula restrict_one(compiler *c, formula f, value_type type, bool holds)
{
    id_list yes = {0}, no = {0}, ways = {0};
    for (int32_t i = 0; i < formula_arity(c, f); i++) {
        formula part = restricted(c, formula_argument(c, f, i), type, true);
        formula opposite = restricted(c, formula_argument(c, f, i), type, false);
        if (opposite == FORMULA_TRUE)
            continue;
        RUN_PUSH(c->run, &yes, part);
        RUN_PUSH(c->run, &no, opposite);
    }
    if (!holds)
        RUN_PUSH(c->run, &ways, formula_join(c, FORM_ALL, no));
    for (size_t i = 0; i < yes.count; i++) {
        run_spend(c->run, yes.count / 4);
        formula own = no.at[i];
        no.at[i] = FORMULA_TRUE;
        formula others =
            holds ? formula_join(c, FORM_ALL, no) : formula_join(c, FORM_ANY, (id_list){yes.at, i});
        no.at[i] = own;
        RUN_PUSH(c->run, &ways, formula_and(c, yes.at[i], others));
    }
    return formula_join(c, FORM_ANY, ways);
}

static formula target_formula(compiler *c, int32_t target)
{
    int32_t asked = ask(c, ASK_TARGET_FORMULA, target, 0, 0);
    return ANSWER(c, asked) != UNANSWERED
               ? ANSWER(c, asked)
               : keep_answer(c, asked, schema_read(c, c->targets.at[target]));
}

static formula restrict_parts(compiler *c, formula f, value_type type, bool holds)
{
    formula_kind kind = formula_kind_of(c, f);
    int32_t first = formula_argument(c, f, 0);
    size_t base = c->s->stack.count;
    switch (kind) {
    case FORM_ANY:
    case FORM_ALL: {
        bool needs_all = (kind == FORM_ALL) == holds;
        for (int32_t i = 0, part = needs_all; i < formula_arity(c, f) && part != !needs_all; i++) {
            part = restricted(c, formula_argument(c, f, i), type, holds);
            vector_push(&c->s->stack, part);
        }
        return formula_gather(c, needs_all ? FORM_ALL : FORM_ANY, base);
    }
    case FORM_ONE:
        return restrict_one(c, f, type, holds);
    case FORM_NOT:
        return restricted(c, first, type, !holds);
    case FORM_WHEN:
        return first == (int32_t)type ? restricted(c, formula_argument(c, f, 1), type, holds)
                                      : holds;
    case FORM_REF:
        return restricted(c, target_formula(c, first), type, holds);
    default:
        return holds ? f : negate_literal(c, f);
    }
}

static formula restricted(compiler *c, formula f, value_type type, bool holds)
{
    if (f <= FORMULA_TRUE)
        return f == holds;
    int32_t asked = ask(c, ASK_RESTRICTED, f, type, holds);
    if (ANSWER(c, asked) >= 0)
        return ANSWER(c, asked);
    if (ANSWER(c, asked) == IN_PROGRESS && formula_kind_of(c, f) == FORM_REF)
        run_fail(c->run,
                 "\"$ref\" leads from %s back to itself with no value in between; put the "
                 "recursion under properties or items",
                 place_path(c, c->targets.at[formula_argument(c, f, 0)]));
    ANSWER(c, asked) = IN_PROGRESS;
    run_enter(c->run);
    formula result = restrict_parts(c, f, type, holds);
    run_leave(c->run);
    return keep_answer(c, asked, result);
}

formula formula_restrict(compiler *c, formula f, value_type type)
{
    return restricted(c, f, type, true);
}

sized formula_sized(compiler *c, formula f)
{
    sized result = {.max = TERM_UNBOUNDED};
    size_t base = c->s->stack.count;
    for (int32_t i = 0; i < formula_part_count(c, f, FORM_ALL); i++) {
        formula part = formula_part(c, f, FORM_ALL, i);
        counting n = formula_counting(c, part);
        if (!counting_is_size(n))
            vector_push(&c->s->stack, part);
        else if (n.kind == FORM_SOME)
            result.min = LS_MAX(result.min, n.count);
        else if (result.max == TERM_UNBOUNDED || n.count < result.max)
            result.max = n.count;
    }
    result.rest = formula_gather(c, FORM_ALL, base);
    return result;
}
