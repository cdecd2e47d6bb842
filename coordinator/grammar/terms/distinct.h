/* coordinator/grammar/terms/distinct.h: lists of JSON strings with no string twice. No grammar can
 * say that, so this term records each string and takes it out of those that may follow. */
#pragma once
#include "coordinator/grammar/terms/terms.h"

/* From min to max strings, at least one. `strings` matches them with their quotes, and may be
 * unsettled. */
term distinct_strings(term_store *s, term strings, term separator, int32_t min, int32_t max);

term distinct_step(term_store *s, term t, int byte);

/* The same as `t`, but it does not record the string in progress, so that it has few states. It
 * allows more than `t` does only after that string's closing quote and a comma. */
term distinct_forgetful(term_store *s, term t);

/* Whether any plain text can start a further string, whichever strings have been used. */
bool distinct_is_endless(term_store *s, term t);
