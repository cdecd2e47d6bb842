/* coordinator/jinja/values/unicode.h: classes of characters and changes of case, as Python's. */
#pragma once
#include "coordinator/jinja/values/text.h"

bool jinja_is_space(int32_t character);
bool jinja_is_line_break(int32_t character);
bool jinja_is_letter(int32_t character);
bool jinja_is_decimal(int32_t character);
bool jinja_is_digit(int32_t character);
bool jinja_is_numeric(int32_t character);
bool jinja_is_alphanumeric(int32_t character);
bool jinja_is_printable(int32_t character);
bool jinja_is_name_start(int32_t character);
bool jinja_is_name_part(int32_t character);

/* Of a character for which jinja_is_decimal holds. */
int jinja_decimal_value(int32_t character);

typedef enum jinja_sides {
    JINJA_LEFT = 1,
    JINJA_RIGHT = 2,
    JINJA_BOTH = JINJA_LEFT | JINJA_RIGHT,
} jinja_sides;

/* Without these characters at its ends; NULL stands for white space. */
jinja_text jinja_strip(jinja_run *run, jinja_text text, const jinja_text *characters,
                       jinja_sides sides);

typedef enum jinja_case {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_TITLE,
    JINJA_CAPITALIZE,
    JINJA_SWAPCASE,
    JINJA_CASEFOLD,
} jinja_case;

jinja_text jinja_change_case(jinja_run *run, jinja_text text, jinja_case change);

/* str.islower, str.isupper or str.istitle. */
bool jinja_has_case(jinja_run *run, jinja_text text, jinja_case wanted);
