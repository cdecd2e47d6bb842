/* coordinator/jinja/library/access.h: a.b and a[b], as Jinja's sandbox does them. Each falls back
 * on the other, and then on an undefined. */
#pragma once
#include "coordinator/jinja/library/builtin.h"

jinja_value jinja_get_attribute(jinja_run *run, jinja_value owner, jinja_text name);
jinja_value jinja_get_item(jinja_run *run, jinja_value owner, jinja_value key);

/* Python's getattr alone, which does not look among a dict's keys. */
jinja_value jinja_get_own_attribute(jinja_run *run, jinja_value owner, jinja_text name);

/* NULL if the owner has no such method. */
const jinja_builtin *jinja_find_method(jinja_run *run, jinja_value owner, jinja_text name);

/* What filters call an attribute: a key, or a path such as "function.name" or "parts.0". A path of
 * None gives the owner. The fallback, unless absent or None, stands in for an undefined. */
jinja_value jinja_get_path(jinja_run *run, jinja_value owner, jinja_value path,
                           jinja_value fallback);

/* A piece of a path: an integer if it is all digits. */
jinja_value jinja_path_key(jinja_run *run, jinja_text piece);
