/* coordinator/jinja/syntax/lexer.h: a template as tokens, with comments and raw blocks resolved and
 * white space trimmed around tags. */
#pragma once
#include "coordinator/jinja/values/value.h"

typedef enum jinja_token_kind {
    JINJA_TOKEN_END,
    JINJA_TOKEN_TEXT, /* Between tags. */
    JINJA_TOKEN_NAME,
    JINJA_TOKEN_LITERAL,
    JINJA_TOKEN_SYMBOL, /* An operator, or one of {{ }} {% %}. */
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    jinja_value value; /* A literal's; for the others, a string of their spelling. */
} jinja_token;

/* An array that ends with JINJA_TOKEN_END and does not point into the source. */
const jinja_token *jinja_lex(jinja_run *run, jinja_text source);
