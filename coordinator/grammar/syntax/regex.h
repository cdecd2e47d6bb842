/* coordinator/grammar/syntax/regex.h: regular expressions, as Python and ECMAScript write them. */
#pragma once
#include "coordinator/grammar/terms/characters.h"

typedef struct regex_options {
    const char *what; /* Names the pattern in messages. */
    /* As JSON Schema has it: for the inside of a JSON string, which it may match anywhere. */
    bool in_schema;
    /* Where dialects differ, as on whether "é" is a \w, match what any does, not what all do. */
    bool loose;
    bool any_case, dot_all;
} regex_options;

/* The result may be unsettled. */
term regex_read(term_store *s, ls_slice pattern, regex_options options);
