/* coordinator/jinja/library/strings.h: what str's methods share with filters. */
#pragma once
#include "coordinator/jinja/values/value.h"

/* Methods, which take the string as call->self and arguments as their rows in the table say. */
jinja_value jinja_string_change_case(const jinja_call *call); /* The variant is a jinja_case. */
jinja_value jinja_string_strip(const jinja_call *call);       /* The variant is jinja_sides. */
jinja_value jinja_string_pad(const jinja_call *call);         /* The variant is jinja_sides. */
jinja_value jinja_string_format(const jinja_call *call);
jinja_value jinja_string_format_map(const jinja_call *call);

/* A count below 0 has no limit. */
jinja_text jinja_replace(jinja_run *run, jinja_text text, jinja_text old, jinja_text new,
                         int64_t count);

/* A list. With no separator, runs of white space separate. A count below 0 has no limit. */
jinja_value jinja_split(jinja_run *run, jinja_value string, jinja_value separator, int64_t count,
                        bool from_right);

jinja_value jinja_split_lines(jinja_run *run, jinja_value string, bool keep_ends);

/* A string as it is; for an integer, that many spaces. */
jinja_text jinja_indentation(jinja_run *run, jinja_value width);

/* pprint.pformat(value). */
jinja_text jinja_pretty(jinja_run *run, jinja_value value);
