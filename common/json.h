/* common/json.h: two questions that readers of requests ask of jansson's values. Either may be
 * asked of NULL, or of a value of any type. */
#pragma once
#include <jansson.h>
#include <string.h>

#include "common/base.h"

/* Borrowed. A member that is null counts as absent. */
static inline json_t *ls_json_member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* Whether it is this very string; one that goes on after a NUL is not. */
static inline bool ls_json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}
