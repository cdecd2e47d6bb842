/* The parser's hold on its tokens. */
#include "coordinator/jinja/syntax/parser.h"

#include "coordinator/jinja/values/print.h"

const jinja_token *jinja_advance(jinja_parser *parser)
{
    const jinja_token *passed = parser->token;
    parser->token += passed->kind != JINJA_TOKEN_END;
    parser->run->line = parser->token->line;
    return passed;
}

bool jinja_token_is(const jinja_token *token, const char *spelling)
{
    return (token->kind == JINJA_TOKEN_NAME || token->kind == JINJA_TOKEN_SYMBOL) &&
           jinja_text_is(token->value.text, spelling);
}

bool jinja_accept(jinja_parser *parser, const char *spelling)
{
    bool found = jinja_token_is(parser->token, spelling);
    if (found)
        jinja_advance(parser);
    return found;
}

void jinja_fail_token(jinja_parser *parser, const char *what)
{
    jinja_text found = parser->token->kind == JINJA_TOKEN_END
                           ? jinja_text_of("the end of the template")
                           : jinja_repr(parser->run, parser->token->value);
    jinja_fail(parser->run, "expected %s, not %.*s", what, JINJA_SHOW(found));
}

void jinja_expect(jinja_parser *parser, const char *spelling)
{
    if (!jinja_accept(parser, spelling))
        jinja_fail_token(
            parser,
            jinja_terminated(parser->run, jinja_repr(parser->run, jinja_string_of(spelling))));
}

jinja_text jinja_expect_name(jinja_parser *parser)
{
    if (parser->token->kind != JINJA_TOKEN_NAME)
        jinja_fail_token(parser, "a name");
    return jinja_advance(parser)->value.text;
}

jinja_node *jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject)
{
    jinja_node *node = JINJA_NEW(parser->run, jinja_node, 1);
    *node = (jinja_node){.kind = kind, .line = parser->token->line, .subject = subject};
    return node;
}

jinja_node *jinja_new_constant(jinja_parser *parser, jinja_value value)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_CONSTANT, NULL);
    node->value = value;
    return node;
}

jinja_node **jinja_link(jinja_node **end, jinja_node *node)
{
    *end = node;
    return &node->next;
}
