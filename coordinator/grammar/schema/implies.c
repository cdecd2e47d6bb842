/* Quick proofs that one formula follows from another. They keep the automata of containers small:
 * a oneOf says of each choice that no other holds, which a discriminating property mostly settles.
 */
#include "coordinator/grammar/schema/formula.h"

enum {
    LEVELS = 3,             /* How deep into values a proof looks. */
    COUNTED_LENGTH_MAX = 64 /* A proof does not count characters beyond this. */
};

static bool implies(compiler *c, formula given, formula claim, int levels);

static bool size_follows(compiler *c, formula given, counting n)
{
    sized bounds = formula_sized(c, given);
    return n.kind == FORM_SOME ? bounds.min >= n.count
                               : bounds.max != TERM_UNBOUNDED && bounds.max <= n.count;
}

static bool scalar_follows(compiler *c, formula given, formula claim, value_type type)
{
    id_list words;
    if (scalar_list(c, given, type, &words)) {
        for (size_t i = 0; i < words.count; i++)
            if (!scalar_holds(c, claim, words.at[i]))
                return false;
        return true;
    }
    if (claim == FORMULA_FALSE)
        return !term_is_alive(c->s, scalar_term(c, given, type));
    if (counting_is_size(formula_counting(c, claim)))
        return size_follows(c, given, formula_counting(c, claim));
    sized bounds = formula_sized(c, given);
    term wide = scalar_term(c, bounds.max > COUNTED_LENGTH_MAX ? bounds.rest : given, type);
    term outside = term_not(c->s, scalar_term(c, claim, type));
    return !term_is_alive(c->s, term_and(c->s, wide, outside));
}

/* What the conjuncts say of one member. */
typedef struct member_facts {
    formula value;
    bool required;
} member_facts;

static member_facts describe_member(compiler *c, formula given, member m)
{
    bool required = false;
    int32_t count = formula_part_count(c, given, FORM_ALL);
    size_t base = c->s->stack.count;
    run_spend(c->run, count / 8);
    for (int32_t i = 0; i < count; i++) {
        counting n = formula_counting(c, formula_part(c, given, FORM_ALL, i));
        bool is_own = n.selector == (int32_t)m.selector && n.which == m.which;
        required |= n.kind == FORM_SOME && is_own;
        required |= n.kind == FORM_SOME && m.selector == SELECT_INDEX && n.count > m.which;
        if ((n.kind == FORM_SOME && is_own) ||
            (n.kind == FORM_MOST && n.count == 0 && member_is_counted(c, m, n)))
            vector_push(&c->s->stack, n.claim);
    }
    return (member_facts){formula_gather(c, FORM_ALL, base), required};
}

static bool is_single(counting n)
{
    return n.kind >= FORM_SOME && (n.selector == SELECT_NAME || n.selector == SELECT_INDEX);
}

/* Whether a member that must be there meets the claim of `wanted`, and is counted by it. */
static bool has_witness(compiler *c, formula given, counting wanted, int levels)
{
    for (int32_t i = 0; i < formula_part_count(c, given, FORM_ALL); i++) {
        counting n = formula_counting(c, formula_part(c, given, FORM_ALL, i));
        member m = {n.selector, n.which};
        run_spend(c->run, i % 8 == 0);
        if (n.kind == FORM_SOME && is_single(n) && member_is_counted(c, m, wanted) &&
            implies(c, describe_member(c, given, m).value, wanted.claim, levels))
            return true;
    }
    return false;
}

static bool container_follows(compiler *c, formula given, formula claim, int levels)
{
    counting n = formula_counting(c, claim);
    if (claim == FORMULA_FALSE)
        return has_witness(c, given, (counting){FORM_SOME, SELECT_FROM, 0, claim, 1}, levels);
    if (counting_is_size(n))
        return size_follows(c, given, n);
    if (is_single(n)) {
        member_facts facts = describe_member(c, given, (member){n.selector, n.which});
        return (facts.required || n.kind == FORM_MOST) && implies(c, facts.value, n.claim, levels);
    }
    return n.kind == FORM_SOME && n.count == 1 && has_witness(c, given, n, levels);
}

/* For restricted formulas. */
static bool follows(compiler *c, formula given, formula claim, value_type type, int levels)
{
    if (given == FORMULA_FALSE || claim == FORMULA_TRUE || formula_has_conjunct(c, given, claim))
        return true;
    bool is_scalar = type < TYPE_ARRAY;
    if (!is_scalar && levels == 0)
        return false;
    int32_t asked = ask(c, ASK_IMPLIES, given, claim, type + (is_scalar ? 0 : levels * TYPE_COUNT));
    if (ANSWER(c, asked) != UNANSWERED)
        return ANSWER(c, asked);

    run_enter(c->run);
    bool result = true;
    if (formula_kind_of(c, claim) == FORM_ALL) {
        for (int32_t i = 0; i < formula_arity(c, claim) && result; i++)
            result = follows(c, given, formula_argument(c, claim, i), type, levels);
    } else if (formula_kind_of(c, given) == FORM_ANY) {
        for (int32_t i = 0; i < formula_arity(c, given) && result; i++)
            result = follows(c, formula_argument(c, given, i), claim, type, levels);
    } else if (formula_kind_of(c, claim) == FORM_ANY && claim != FORMULA_FALSE) {
        result = false;
        for (int32_t i = 0; i < formula_arity(c, claim) && !result; i++)
            result = follows(c, given, formula_argument(c, claim, i), type, levels);
    } else {
        result = is_scalar ? scalar_follows(c, given, claim, type)
                           : container_follows(c, given, claim, levels - 1);
    }
    run_leave(c->run);
    return keep_answer(c, asked, result);
}

static bool implies(compiler *c, formula given, formula claim, int levels)
{
    if (given == FORMULA_FALSE || claim == FORMULA_TRUE || formula_has_conjunct(c, given, claim))
        return true;
    for (value_type type = 0; type < TYPE_COUNT; type++) {
        formula part = formula_restrict(c, given, type);
        if (part && !follows(c, part, formula_restrict(c, claim, type), type, levels))
            return false;
    }
    return true;
}

bool formula_implies(compiler *c, formula given, formula claim)
{
    return implies(c, given, claim, LEVELS);
}

formula formula_prune(compiler *c, formula f)
{
    int32_t count = formula_part_count(c, f, FORM_ALL);
    size_t base = c->s->stack.count;
    for (int32_t i = 0; i < count; i++)
        if (!formula_is_junction(c, formula_part(c, f, FORM_ALL, i)))
            vector_push(&c->s->stack, formula_part(c, f, FORM_ALL, i));
    formula literals = formula_gather(c, FORM_ALL, base);
    if (literals == f)
        return f;
    if (follows(c, literals, FORMULA_FALSE, TYPE_OBJECT, LEVELS))
        return FORMULA_FALSE;
    for (int32_t i = 0; i < count; i++) {
        formula part = formula_part(c, f, FORM_ALL, i);
        if (!formula_is_junction(c, part) || !follows(c, literals, part, TYPE_OBJECT, LEVELS))
            vector_push(&c->s->stack, part);
    }
    return formula_gather(c, FORM_ALL, base);
}
