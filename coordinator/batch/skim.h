/* coordinator/batch/skim.h: finds where JSON values end, without building them. Resuming reads a
 * few fields from each of millions of lines, for which jansson is many times too slow. It follows
 * only quotes and brackets, so what it passes may still not be JSON. */
#pragma once
#include <jansson.h>

#include "common/base.h"

#define LS_JSON_SPACE " \t\r\n"

typedef struct ls_json_span {
    const char *text; /* Borrowed; not terminated. */
    size_t size;
} ls_json_span;

/* Starts as {0}, at a value's first byte. */
typedef struct ls_skim {
    int64_t depth, newlines;
    bool quoted, escaped;
    bool ended;
    bool broken; /* A string holds a control character; `ended` is set too. */
} ls_skim;

/* Goes on through these bytes, and returns how many of them belong to the value. */
size_t ls_skim_value(ls_skim *self, const char *text, size_t size);

/* Whether the text is one whole object. If so, values[i] is that of the first member called
 * names[i], or {0}. */
bool ls_skim_members(ls_json_span object, const char *const *names, int count,
                     ls_json_span *values);

/* The caller owns the result, which is NULL unless the span is JSON. */
json_t *ls_json_span_parse(ls_json_span span);

ls_json_span ls_json_span_trim(ls_json_span span);
bool ls_json_span_is(ls_json_span span, const char *text);
bool ls_json_span_starts_with(ls_json_span span, const char *prefix);
