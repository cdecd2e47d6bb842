/* coordinator/jinja/library/builtin.h: the tables of filters, tests, methods and globals. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* A row. A table ends with one that has no name. */
typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(const jinja_call *call); /* NULL: Jinja has it, and we refuse it. */
    /* As in "old new count?". The function gets an argument for each, in this order, which is
     * absent if it is marked optional and was left out. With "*" it gets the call as it was. */
    const char *parameters;
    int variant;
} jinja_builtin;

extern const jinja_builtin jinja_text_filters[], jinja_layout_filters[], jinja_number_filters[],
    jinja_sequence_filters[], jinja_tests[], jinja_globals[], jinja_string_methods[],
    jinja_dict_methods[], jinja_list_methods[];

/* NULL if there is none. */
const jinja_builtin *jinja_find(jinja_run *run, const jinja_builtin *table, jinja_text name);
const jinja_builtin *jinja_find_filter(jinja_run *run, jinja_text name);

/* These fail if there is none. */
const jinja_builtin *jinja_require_filter(jinja_run *run, jinja_text name);
const jinja_builtin *jinja_require_test(jinja_run *run, jinja_text name);

jinja_value jinja_invoke(const jinja_builtin *builtin, const jinja_call *call);

/* An object that invokes the builtin on this owner when it is called. */
jinja_value jinja_bind(jinja_run *run, const jinja_builtin *builtin, jinja_value owner);

/* Calls call->self. */
jinja_value jinja_call_value(const jinja_call *call);

/* The argument, or the fallback if it was left out. */
jinja_value jinja_argument_or(const jinja_call *call, size_t index, jinja_value fallback);
int64_t jinja_integer_argument(const jinja_call *call, size_t index, int64_t fallback);
