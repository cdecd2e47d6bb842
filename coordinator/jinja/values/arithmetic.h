/* coordinator/jinja/values/arithmetic.h: Python's operators, and its reading of numbers. Integers
 * have 64 bits; a result that needs more is refused. */
#pragma once
#include "coordinator/jinja/values/value.h"

typedef enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
} jinja_operator;

jinja_value jinja_operate(jinja_run *run, jinja_value a, jinja_operator operation, jinja_value b);
jinja_value jinja_negate(jinja_run *run, jinja_value value);

/* +value: a boolean becomes an integer. */
jinja_value jinja_positive(jinja_run *run, jinja_value value);

/* a + b for two strings, with markup's escaping left out. */
jinja_value jinja_concatenate(jinja_run *run, jinja_value a, jinja_text b);

/* int(real). */
int64_t jinja_truncate(jinja_run *run, double real);

/* int(text, base) and float(text), or absent where Python raises ValueError. */
jinja_value jinja_read_integer(jinja_run *run, jinja_text text, int64_t base);
jinja_value jinja_read_float(jinja_run *run, jinja_text text);
