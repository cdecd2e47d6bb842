/* coordinator/jinja/values/print.h: Python's str and repr, and markup's escape. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* str(value). A string, markup too, is returned as it is. */
jinja_value jinja_to_string(jinja_run *run, jinja_value value);

void jinja_write_str(jinja_writer *out, jinja_value value);
void jinja_write_repr(jinja_writer *out, jinja_value value);
jinja_text jinja_repr(jinja_run *run, jinja_value value);

/* With Python's escape, "\xe9" or "\u20ac", for each character outside ASCII. */
jinja_text jinja_ascii(jinja_run *run, jinja_text text);

/* A finite float in at most this many digits; with 0, in the fewest that give it back. */
void jinja_write_float(jinja_writer *out, double real, int digits);

/* Markup: the value itself if it is markup, else its str with HTML's five escapes. */
jinja_value jinja_escape(jinja_run *run, jinja_value value);
