/* coordinator/jinja/values/text.h: borrowed runs of valid UTF-8, and a writer that builds them.
 * Positions count bytes, except where one is called an index. */
#pragma once
#include "coordinator/jinja/run.h"

/* data is never NULL, may hold NULs and has none after it. */
typedef struct jinja_text {
    const char *data;
    size_t size;
} jinja_text;

/* The two arguments of "%.*s". */
#define JINJA_SHOW(text) (int)(text).size, (text).data

jinja_text jinja_text_of(const char *string);
jinja_text jinja_text_part(jinja_text text, size_t begin, size_t end);
jinja_text jinja_text_from(jinja_text text, size_t begin);

bool jinja_text_equal(jinja_text a, jinja_text b);
bool jinja_text_is(jinja_text text, const char *string);
bool jinja_text_starts(jinja_text text, jinja_text prefix);
bool jinja_text_ends(jinja_text text, jinja_text suffix);

/* Whether there is a byte at this position, and it is one of these. */
bool jinja_text_has(jinja_text text, size_t at, const char *bytes);

/* The character at *at, or before it; *at moves over it. */
int32_t jinja_text_next(jinja_text text, size_t *at);
int32_t jinja_text_previous(jinja_text text, size_t *at);

/* In characters. */
size_t jinja_text_length(jinja_run *run, jinja_text text);

/* The position of the character with this index, or the size if there are fewer. */
size_t jinja_text_position(jinja_run *run, jinja_text text, size_t index);

/* The position of the first or the last match, or -1. */
ptrdiff_t jinja_text_find(jinja_run *run, jinja_text text, jinja_text needle);
ptrdiff_t jinja_text_find_last(jinja_run *run, jinja_text text, jinja_text needle);

/* {run} is empty. */
typedef struct jinja_writer {
    jinja_run *run;
    char *data;
    size_t size, capacity;
} jinja_writer;

/* Fails unless a text of this size is within the limit. */
void jinja_check_text_size(jinja_run *run, size_t size);

void jinja_write(jinja_writer *out, jinja_text text);
void jinja_write_string(jinja_writer *out, const char *string);
void jinja_write_format(jinja_writer *out, const char *format, ...) LS_PRINTF(2, 3);

/* Fails on a surrogate or a number that is no character. */
void jinja_write_character(jinja_writer *out, int64_t character);

/* Nothing for a count below 1. */
void jinja_write_repeated(jinja_writer *out, jinja_text text, int64_t count);

jinja_text jinja_written(const jinja_writer *out);

/* A copy with a NUL after it, for the C library. */
const char *jinja_terminated(jinja_run *run, jinja_text text);
