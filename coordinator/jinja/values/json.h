/* coordinator/jinja/values/json.h: values from jansson's, and Python's json.dumps. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* The result borrows the strings. */
jinja_value jinja_from_json(jinja_run *run, const json_t *json);

typedef struct jinja_json_style {
    bool ensure_ascii, sort_keys;
    bool has_lines; /* An item a line, after an indent for each level. */
    jinja_text indent, comma, colon;
} jinja_json_style;

jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style);
