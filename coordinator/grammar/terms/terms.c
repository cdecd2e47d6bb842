#include "coordinator/grammar/terms/terms.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

void terms_start(term_store *s, size_t bytes_max)
{
    s->bytes_max = bytes_max;
    TERM_MAKE(s, KIND_OR);
    TERM_MAKE(s, KIND_CAT);
    TERM_MAKE(s, KIND_NOT, TERM_NOTHING);
}

void terms_free(term_store *s)
{
    pool_free(&s->keys);
    free(s->facts);
    free(s->bodies.at);
    free(s->stack.at);
    free(s->steps);
}

size_t terms_bytes(const term_store *s)
{
    return pool_bytes(&s->keys) + s->keys.starts.count * sizeof(term_facts) +
           s->step_slots * 2 * sizeof(int32_t);
}

void terms_truncate(term_store *s, size_t count)
{
    pool_truncate(&s->keys, count);
    s->facts = ls_resize(s->facts, count, sizeof(term_facts));
    s->facts_capacity = count;
    for (size_t t = 0; t < count; t++)
        s->facts[t].state = s->facts[t].mark = 0;
    free(s->steps);
    s->steps = NULL;
    s->step_count = s->step_slots = s->marks = 0;
}

term term_intern(term_store *s, const int32_t *key, size_t size)
{
    run_spend(&s->run, 1 + size / 4);
    size_t count = s->keys.starts.count;
    term t = pool_intern(&s->keys, key, size);
    if ((size_t)t < count)
        return t;
    if (count == s->facts_capacity) {
        s->facts_capacity = 2 * count + 256;
        s->facts = ls_resize(s->facts, s->facts_capacity, sizeof(term_facts));
    }
    s->facts[t] = (term_facts){0};
    term_describe(s, t);
    if (terms_bytes(s) > s->bytes_max)
        run_exceed(&s->run, "memory");
    return t;
}

term term_range(term_store *s, int low, int high)
{
    return TERM_MAKE(s, KIND_RANGE, low, high);
}

term term_bytes(term_store *s, ls_slice bytes)
{
    term t = TERM_EMPTY;
    for (size_t i = bytes.size; i-- > 0;)
        t = term_cat(s, term_range(s, (uint8_t)bytes.data[i], (uint8_t)bytes.data[i]), t);
    return t;
}

term term_cat(term_store *s, term head, term tail)
{
    if (head == TERM_NOTHING || tail == TERM_NOTHING)
        return TERM_NOTHING;
    if (head == TERM_EMPTY || tail == TERM_EMPTY)
        return head == TERM_EMPTY ? tail : head;
    return TERM_MAKE(s, KIND_CAT, head, tail);
}

term term_sequence(term_store *s, const term *parts, size_t count)
{
    term t = TERM_EMPTY;
    while (count > 0)
        t = term_cat(s, parts[--count], t);
    return t;
}

term term_repeat(term_store *s, term part, int32_t min, int32_t max)
{
    if (max != TERM_UNBOUNDED && max < min)
        return TERM_NOTHING;
    if (max == 0 || part == TERM_EMPTY)
        return TERM_EMPTY;
    if (part == TERM_NOTHING)
        return min == 0 ? TERM_EMPTY : TERM_NOTHING;
    if (min == 1 && max == 1)
        return part;
    return TERM_MAKE(s, KIND_REPEAT, part, min, max);
}

term term_repeat_rest(term_store *s, term repetition)
{
    term part = term_argument(s, repetition, 0);
    int32_t min = term_argument(s, repetition, 1), max = term_argument(s, repetition, 2);
    return term_repeat(s, part, min == 0 || term_nullable(s, part) ? 0 : min - 1,
                       max == TERM_UNBOUNDED ? max : max - 1);
}

term term_not(term_store *s, term part)
{
    return term_kind_of(s, part) == KIND_NOT ? term_argument(s, part, 0)
                                             : TERM_MAKE(s, KIND_NOT, part);
}

static int compare_terms(const void *a, const void *b)
{
    return *(const term *)a - *(const term *)b;
}

term term_gather(term_store *s, term_kind kind, size_t base)
{
    term neutral = kind == KIND_OR ? TERM_NOTHING : TERM_ANYTHING;
    term absorbing = kind == KIND_OR ? TERM_ANYTHING : TERM_NOTHING;
    size_t end = s->stack.count;
    vector_push(&s->stack, kind);
    for (size_t i = base; i < end; i++) {
        term part = s->stack.at[i];
        if (part == absorbing) {
            s->stack.count = base;
            return absorbing;
        }
        if (term_kind_of(s, part) == kind) {
            size_t count = term_arity(s, part);
            run_spend(&s->run, count);
            memcpy(vector_extend(&s->stack, count), pool_key(&s->keys, part) + 1,
                   count * sizeof(term));
        } else if (part != neutral) {
            vector_push(&s->stack, part);
        }
    }

    term *parts = s->stack.at + end + 1;
    size_t count = s->stack.count - end - 1, kept = 0;
    if (count > 1)
        qsort(parts, count, sizeof(term), compare_terms);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || parts[i] != parts[kept - 1])
            parts[kept++] = parts[i];
    s->stack.count = base;
    if (kept < 2)
        return kept ? parts[0] : neutral;
    term t = term_intern(s, parts - 1, kept + 1);
    return kind == KIND_AND && s->facts[t].shortest == TERM_NEVER ? TERM_NOTHING : t;
}

static term gather_list(term_store *s, term_kind kind, const term *parts, size_t count)
{
    size_t base = s->stack.count;
    for (size_t i = 0; i < count; i++)
        vector_push(&s->stack, parts[i]);
    return term_gather(s, kind, base);
}

term term_any_of(term_store *s, const term *parts, size_t count)
{
    return gather_list(s, KIND_OR, parts, count);
}

term term_or(term_store *s, term a, term b)
{
    return a && b ? gather_list(s, KIND_OR, (term[]){a, b}, 2) : a | b;
}

term term_and(term_store *s, term a, term b)
{
    return gather_list(s, KIND_AND, (term[]){a, b}, 2);
}

term term_multiple(term_store *s, int32_t modulus, int32_t places)
{
    return TERM_MAKE(s, KIND_REMAINDER, modulus, 0, places, false);
}
