/* coordinator/jinja/values/sequence.h: length, iteration, indexing and slicing. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* Whether it has a count of items: a list, a tuple, a dict, one of its views or a range. */
bool jinja_is_counted(jinja_value value);

/* What iteration gives at this index, which is below the count. */
jinja_value jinja_at(jinja_value counted, size_t index);

size_t jinja_length(jinja_run *run, jinja_value value);

typedef struct jinja_iterator {
    jinja_run *run;
    jinja_value source;
    size_t at;
} jinja_iterator;

bool jinja_is_iterable(jinja_value value);
jinja_iterator jinja_iterate(jinja_run *run, jinja_value value);

/* False at the end. */
bool jinja_next(jinja_iterator *iterator, jinja_value *item);

/* list(value). */
jinja_value jinja_to_list(jinja_run *run, jinja_value value);

/* list(value), which must have this many items. */
const jinja_value *jinja_unpack(jinja_run *run, jinja_value value, size_t count);

/* iter(value): like every generator it is always true, has no length and can be read once. */
jinja_value jinja_generator(jinja_run *run, jinja_value value);

jinja_value jinja_make_range(jinja_run *run, jinja_range range);

/* value[index] of a string, a list, a tuple or a range. Otherwise, or past an end, absent. */
jinja_value jinja_index(jinja_run *run, jinja_value value, int64_t index);

/* value[start:stop:step], where any of the three may be None or absent. */
jinja_value jinja_slice(jinja_run *run, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step);
