/* coordinator/jinja/syntax/parser.h: tokens to a tree. */
#pragma once
#include "coordinator/jinja/syntax/lexer.h"
#include "coordinator/jinja/syntax/tree.h"

/* A JINJA_NODE_TEMPLATE whose names are not yet bound. */
jinja_node *jinja_parse(jinja_run *run, jinja_text source);

/* The rest is what the parser's own files share. */

typedef struct jinja_parser {
    jinja_run *run; /* Its line is that of the token. */
    const jinja_token *token;
} jinja_parser;

/* Returns the token that it passes. The end is never passed. */
const jinja_token *jinja_advance(jinja_parser *parser);

/* Whether the token is this name or symbol. */
bool jinja_token_is(const jinja_token *token, const char *spelling);

/* Passes the token if it is this name or symbol. */
bool jinja_accept(jinja_parser *parser, const char *spelling);

void jinja_expect(jinja_parser *parser, const char *spelling);
jinja_text jinja_expect_name(jinja_parser *parser);

/* Fails with "expected WHAT, not TOKEN". */
__attribute__((noreturn)) void jinja_fail_token(jinja_parser *parser, const char *what);

/* On the line of the token. */
jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject);
jinja_node *jinja_new_constant(jinja_parser *parser, jinja_value value);

/* Puts the node at the end of a list, and returns the new end. */
jinja_node **jinja_link(jinja_node **end, jinja_node *node);

typedef jinja_node *jinja_rule(jinja_parser *parser);

jinja_rule jinja_parse_expression;
jinja_rule jinja_parse_or; /* An expression that leaves a following `if` alone. */

/* One item, or a tuple of items with commas between them and no parentheses. */
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_rule *item);

/* One filter, after its "|". */
jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject);
