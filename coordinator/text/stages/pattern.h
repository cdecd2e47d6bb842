/* coordinator/text/stages/pattern.h: a tokenizer's regular expressions. They are written for
 * Oniguruma; PCRE2 runs them, so what the two read differently is translated or refused. */
#pragma once
#include "common/status.h"
#include "coordinator/text/unicode/unicode.h"

/* Never changes, so threads may share it. */
typedef struct ls_pattern ls_pattern;

/* The caller owns *out, which is NULL on failure. */
ls_status ls_pattern_compile(ls_slice source, bool literal, ls_pattern **out, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_pattern_destroy(ls_pattern **self);

/* Cuts a text into matches and the gaps between them. Start from {0}; reuse it for many texts. */
typedef struct ls_pattern_cursor {
    size_t start, end; /* The current part. A match may be empty; a gap is not. */
    bool is_match;
    bool failed; /* The engine gave up, which ended the text early. */

    const struct ls_pattern_program *program;
    ls_slice text;
    size_t match_start, match_end; /* The last match found, which a gap comes before. */
    bool match_waits;
    void *engine; /* PCRE2's working memory. */
} ls_pattern_cursor;

/* Borrows the pattern and the text, which is valid UTF-8. */
void ls_pattern_cursor_begin(ls_pattern_cursor *self, const ls_pattern *pattern, ls_slice text);

/* Moves to the next part, if there is one. */
bool ls_pattern_cursor_next(ls_pattern_cursor *self);

void ls_pattern_cursor_free(ls_pattern_cursor *self);
