/* coordinator/text/stages/oniguruma.h: Oniguruma's regular expressions in the words of PCRE2. */
#pragma once
#include "common/status.h"
#include "coordinator/text/unicode/unicode.h"

/* Appends the same expression for PCRE2_UTF | PCRE2_MULTILINE, or refuses a construct that the two
 * read differently. With add_recent, general categories take in ls_unicode_recent, which makes
 * matching slower. */
ls_status ls_oniguruma_translate(ls_slice source, bool add_recent, ls_buffer *out, ls_error *err);
