/* coordinator/grammar/schema/keywords.h: what the readers of keywords share. */
#pragma once
#include "coordinator/grammar/schema/formula.h"

/* Each takes the place of the keyword's value. What it returns holds for values of its type. */
typedef formula keyword_reader(compiler *c, const place *at);

void keyword_expect(compiler *c, const place *at, bool is_so, const char *what);
int32_t keyword_count(compiler *c, const place *at);
word keyword_word(compiler *c, const place *at, ls_slice text);

/* A string's text. */
LS_PORTABLE ls_slice json_slice(const json_t *string)
{
    return (ls_slice){json_string_value(string), json_string_length(string)};
}

/* The places of an object's members. */
typedef struct place_list {
    const place **at;
    size_t count;
} place_list;
place_list keyword_members(compiler *c, const place *at);

/* parts.c: the keywords about the parts of objects and arrays. */
keyword_reader read_properties, read_pattern_properties, read_additional_properties,
    read_unevaluated_properties, read_property_names, read_required, read_dependencies, read_items,
    read_additional_items, read_unevaluated_items, read_contains, read_unique;

/* An object or an array equal to this one. */
formula read_equal_parts(compiler *c, const place *at);
formula read_const(compiler *c, const place *at);
