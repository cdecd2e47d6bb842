/* coordinator/jinja/values/format.h: Python's % and format(). */
#pragma once
#include "coordinator/jinja/values/value.h"

/* pattern % operand. */
jinja_value jinja_format_percent(jinja_run *run, jinja_value pattern, jinja_value operand);

/* format(value, specification), as in ">8,.2f". */
jinja_text jinja_format_value(jinja_run *run, jinja_value value, jinja_text specification);

/* str, repr or ascii, for 's', 'r' or 'a'. */
jinja_value jinja_convert(jinja_run *run, jinja_value value, int32_t conversion);
