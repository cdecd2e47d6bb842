/* coordinator/grammar/syntax/scanner.h: what the readers of regexes and of rules share. */
#pragma once
#include "coordinator/grammar/terms/characters.h"

typedef struct scanner {
    grammar_run *run;
    ls_slice text; /* Valid UTF-8. */
    size_t at;
    const char *what; /* Names the text in messages. */
} scanner;

/* Says where, then the problem, which is "cause; cure". */
__attribute__((noreturn)) void scan_fail(const scanner *self, const char *format, ...)
    LS_PRINTF(2, 3);

/* The next character, or -1 at the end. */
int32_t scan_peek(const scanner *self);
int32_t scan_next(scanner *self);

/* Moves past these bytes if they come next. */
bool scan_take(scanner *self, const char *bytes);

/* -1 if no digit comes next. */
int32_t scan_number(scanner *self);

/* One of ? * + {n} {n,} {,m} {n,m}, if that comes next. `spaced` allows spaces in the braces. */
bool scan_quantifier(scanner *self, bool spaced, int32_t *min, int32_t *max);

/* After a backslash: the one character that the escape stands for. */
int32_t scan_escape(scanner *self);

/* classes.c */

/* A class of characters as two dialects read it: with \d, \w and \s for ASCII, and for Unicode. */
typedef struct character_class {
    character_set narrow, wide;
} character_class;

/* After a backslash: adds \d, \W, \p{L} or the like, if that comes next. */
bool scan_named_class(scanner *self, character_class *out);

/* After a `[`, up to and including the `]`. */
character_class scan_class(scanner *self, bool any_case);

/* The characters that are in the class in both dialects; or, if `loose`, in either. */
character_set class_resolve(grammar_run *run, character_class class, bool loose);
