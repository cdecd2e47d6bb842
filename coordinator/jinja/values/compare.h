/* coordinator/jinja/values/compare.h: Python's comparisons, and the dicts and sorting that rest on
 * them. */
#pragma once
#include "coordinator/jinja/values/value.h"

typedef enum jinja_relation {
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
} jinja_relation;

bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b);
bool jinja_holds(jinja_run *run, jinja_value a, jinja_relation relation, jinja_value b);

/* Fails on what cannot be a key: a list, a dict or a tuple that holds one. */
void jinja_require_hashable(jinja_run *run, jinja_value key);

/* Absent if the dict lacks the key. Dicts are searched in order: those of a chat are small. */
jinja_value jinja_dict_get(jinja_run *run, jinja_value dict, jinja_value key);

/* Adds a pair to the dict being built, or replaces the key's value. */
void jinja_dict_set(jinja_builder *dict, jinja_value key, jinja_value value);

/* A list of the items in the order of their keys. Stable, also in reverse. */
jinja_value jinja_sorted(jinja_run *run, jinja_value items, jinja_value keys, bool reverse);

/* A dict of the same pairs in the order of their keys. */
jinja_value jinja_dict_sorted(jinja_run *run, jinja_value dict);
