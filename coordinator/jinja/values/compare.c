#include "coordinator/jinja/values/compare.h"

#include <string.h>

#include "coordinator/jinja/values/sequence.h"

/* Holds every integer and every float exactly. */
static long double exact(jinja_value number)
{
    return number.kind == JINJA_FLOAT ? (long double)number.real : (long double)number.integer;
}

/* The index of the first items that differ, or the count of the shorter. */
static size_t first_difference(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_enter(run);
    size_t i = 0;
    while (i < a.count && i < b.count && jinja_equal(run, jinja_at(a, i), jinja_at(b, i)))
        i++;
    jinja_leave(run);
    return i;
}

static bool pairs_within(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_enter(run);
    bool within = true;
    for (size_t i = 0; within && i < a.count; i++) {
        jinja_value value = jinja_dict_get(run, b, a.items[2 * i]);
        within = value.kind != JINJA_ABSENT &&
                 (a.kind == JINJA_KEYS || jinja_equal(run, a.items[2 * i + 1], value));
    }
    jinja_leave(run);
    return within;
}

bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_spend(run, 1);
    if (a.kind != b.kind)
        return jinja_is_number(a) && jinja_is_number(b) && exact(a) == exact(b);
    switch (a.kind) {
    case JINJA_BOOLEAN:
    case JINJA_INTEGER:
        return a.integer == b.integer;
    case JINJA_FLOAT:
        return a.real == b.real;
    case JINJA_STRING:
        if (a.text.size == b.text.size)
            jinja_spend_bytes(run, a.text.size);
        return jinja_text_equal(a.text, b.text);
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        return a.count == b.count && first_difference(run, a, b) == a.count;
    case JINJA_DICT:
    case JINJA_KEYS:
    case JINJA_ITEMS:
        return a.count == b.count && pairs_within(run, a, b);
    case JINJA_VALUES:
        return false;
    case JINJA_OBJECT:
        return a.object == b.object;
    default:
        return true;
    }
}

static bool numbers_ordered(long double a, jinja_relation relation, long double b)
{
    return relation == JINJA_LESS      ? a < b
           : relation == JINJA_AT_MOST ? a <= b
           : relation == JINJA_GREATER ? a > b
                                       : a >= b;
}

static bool ordered(jinja_run *run, jinja_value a, jinja_relation relation, jinja_value b)
{
    while (jinja_is_array(a) && a.kind == b.kind) {
        size_t i = first_difference(run, a, b);
        if (i == a.count || i == b.count)
            return numbers_ordered(a.count, relation, b.count);
        a = a.items[i];
        b = b.items[i];
    }
    if (jinja_is_number(a) && jinja_is_number(b))
        return numbers_ordered(exact(a), relation, exact(b));
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING) {
        /* UTF-8 sorts as its characters do. */
        size_t common = LS_MIN(a.text.size, b.text.size);
        jinja_spend_bytes(run, common);
        int order = memcmp(a.text.data, b.text.data, common);
        return order != 0 ? numbers_ordered(order, relation, 0)
                          : numbers_ordered(a.text.size, relation, b.text.size);
    }
    jinja_require_defined(run, a);
    jinja_require_defined(run, b);
    jinja_fail(run, "cannot order %s and %s", jinja_type_name(a), jinja_type_name(b));
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part)
{
    if (whole.kind == JINJA_STRING)
        return jinja_text_find(run, whole.text, jinja_as_text(run, part)) >= 0;
    if (whole.kind == JINJA_DICT || whole.kind == JINJA_KEYS)
        jinja_require_hashable(run, part);
    jinja_iterator items = jinja_iterate(run, whole);
    for (jinja_value item; jinja_next(&items, &item);)
        if (jinja_equal(run, item, part))
            return true;
    return false;
}

bool jinja_holds(jinja_run *run, jinja_value a, jinja_relation relation, jinja_value b)
{
    switch (relation) {
    case JINJA_EQUAL:
        return jinja_equal(run, a, b);
    case JINJA_UNEQUAL:
        return !jinja_equal(run, a, b);
    case JINJA_IN:
        return contains(run, b, a);
    case JINJA_NOT_IN:
        return !contains(run, b, a);
    default:
        return ordered(run, a, relation, b);
    }
}

void jinja_require_hashable(jinja_run *run, jinja_value key)
{
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT || key.kind == JINJA_KEYS ||
        key.kind == JINJA_ITEMS)
        jinja_fail(run, "a %s cannot be a key", jinja_type_name(key));
    jinja_enter(run);
    for (size_t i = 0; key.kind == JINJA_TUPLE && i < key.count; i++)
        jinja_require_hashable(run, key.items[i]);
    jinja_leave(run);
}

jinja_value jinja_dict_get(jinja_run *run, jinja_value dict, jinja_value key)
{
    for (size_t i = 0; i < dict.count; i++)
        if (jinja_equal(run, dict.items[2 * i], key))
            return dict.items[2 * i + 1];
    return jinja_absent();
}

void jinja_dict_set(jinja_builder *dict, jinja_value key, jinja_value value)
{
    jinja_require_hashable(dict->run, key);
    for (size_t i = 0; i < dict->count; i += 2)
        if (jinja_equal(dict->run, dict->items[i], key)) {
            dict->items[i + 1] = value;
            return;
        }
    jinja_append(dict, key);
    jinja_append(dict, value);
}

/* A merge sort of indices, since a comparison may jump out, which qsort does not allow. */
static const size_t *sorted_indices(jinja_run *run, jinja_value keys, bool reverse)
{
    size_t count = keys.count;
    size_t *from = JINJA_NEW(run, size_t, count), *to = JINJA_NEW(run, size_t, count);
    for (size_t i = 0; i < count; i++)
        from[i] = i;
    jinja_relation before = reverse ? JINJA_GREATER : JINJA_LESS;
    for (size_t width = 1; width < count; width *= 2) {
        jinja_spend(run, 2 * count);
        for (size_t begin = 0; begin < count; begin += 2 * width) {
            size_t middle = LS_MIN(begin + width, count), end = LS_MIN(middle + width, count);
            for (size_t i = begin, left = begin, right = middle; i < end; i++) {
                bool take_right =
                    left == middle || (right < end && ordered(run, jinja_at(keys, from[right]),
                                                              before, jinja_at(keys, from[left])));
                to[i] = from[take_right ? right++ : left++];
            }
        }
        size_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

jinja_value jinja_sorted(jinja_run *run, jinja_value items, jinja_value keys, bool reverse)
{
    const size_t *order = sorted_indices(run, keys, reverse);
    jinja_value *sorted = JINJA_NEW(run, jinja_value, keys.count);
    for (size_t i = 0; i < keys.count; i++)
        sorted[i] = jinja_at(items, order[i]);
    return jinja_collection(JINJA_LIST, sorted, keys.count);
}

jinja_value jinja_dict_sorted(jinja_run *run, jinja_value dict)
{
    const size_t *order = sorted_indices(run, dict, false);
    jinja_value *sorted = JINJA_NEW(run, jinja_value, 2 * dict.count);
    for (size_t i = 0; i < 2 * dict.count; i++)
        sorted[i] = dict.items[2 * order[i / 2] + i % 2];
    return jinja_collection(JINJA_DICT, sorted, dict.count);
}
