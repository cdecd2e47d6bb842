/* The grammar of expressions, from the tightest binding to the loosest. */
#include "coordinator/jinja/syntax/parser.h"
#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"

static bool at(const jinja_parser *parser, const char *spelling)
{
    return jinja_token_is(parser->token, spelling);
}

static bool at_literal(const jinja_parser *parser, jinja_kind kind)
{
    return parser->token->kind == JINJA_TOKEN_LITERAL && parser->token->value.kind == kind;
}

static jinja_node *new_collection(jinja_parser *parser, jinja_kind kind)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_COLLECTION, NULL);
    node->variant = kind;
    return node;
}

/* Before each item of a list in brackets: passes the comma, or else the end and returns false. */
static bool has_item(jinja_parser *parser, bool is_first, const char *close)
{
    if (!is_first && !jinja_accept(parser, ",")) {
        jinja_expect(parser, close);
        return false;
    }
    return !jinja_accept(parser, close);
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_kind kind, const char *close)
{
    jinja_node *node = new_collection(parser, kind), **end = &node->operands;
    while (has_item(parser, !node->operands, close)) {
        end = jinja_link(end, jinja_parse_expression(parser));
        if (kind == JINJA_DICT) {
            jinja_expect(parser, ":");
            end = jinja_link(end, jinja_parse_expression(parser));
        }
    }
    return node;
}

jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_rule *item)
{
    jinja_node *first = item(parser), **end = &first->next;
    if (!at(parser, ","))
        return first;
    jinja_node *tuple = new_collection(parser, JINJA_TUPLE);
    tuple->operands = first;
    while (jinja_accept(parser, ",") && !at(parser, "}}") && !at(parser, "%}") && !at(parser, ")"))
        end = jinja_link(end, item(parser));
    return tuple;
}

/* Adjacent strings are one. */
static jinja_node *parse_literal(jinja_parser *parser)
{
    jinja_node *node = jinja_new_constant(parser, parser->token->value);
    jinja_advance(parser);
    while (node->value.kind == JINJA_STRING && at_literal(parser, JINJA_STRING))
        node->value =
            jinja_concatenate(parser->run, node->value, jinja_advance(parser)->value.text);
    node->value.is_growable = false; /* Every render shares it. */
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser)
{
    if (parser->token->kind == JINJA_TOKEN_LITERAL)
        return parse_literal(parser);
    if (jinja_accept(parser, "true") || jinja_accept(parser, "True"))
        return jinja_new_constant(parser, jinja_boolean(true));
    if (jinja_accept(parser, "false") || jinja_accept(parser, "False"))
        return jinja_new_constant(parser, jinja_boolean(false));
    if (jinja_accept(parser, "none") || jinja_accept(parser, "None"))
        return jinja_new_constant(parser, jinja_none());
    if (jinja_accept(parser, "["))
        return parse_collection(parser, JINJA_LIST, "]");
    if (jinja_accept(parser, "{"))
        return parse_collection(parser, JINJA_DICT, "}");
    if (jinja_accept(parser, "(")) {
        jinja_node *inner = at(parser, ")") ? new_collection(parser, JINJA_TUPLE)
                                            : jinja_parse_tuple(parser, jinja_parse_expression);
        jinja_expect(parser, ")");
        return inner;
    }
    if (parser->token->kind != JINJA_TOKEN_NAME)
        jinja_fail_token(parser, "an expression");
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_NAME, NULL);
    node->name = jinja_expect_name(parser);
    return node;
}

static jinja_node *parse_argument(jinja_parser *parser)
{
    jinja_node *node = NULL;
    if (jinja_accept(parser, "*")) {
        node = jinja_new_node(parser, JINJA_NODE_SPREAD, NULL);
    } else if (jinja_accept(parser, "**")) {
        node = jinja_new_node(parser, JINJA_NODE_SPREAD_KEYWORD, NULL);
    } else if (parser->token->kind == JINJA_TOKEN_NAME && jinja_token_is(parser->token + 1, "=")) {
        node = jinja_new_node(parser, JINJA_NODE_KEYWORD, NULL);
        node->name = jinja_expect_name(parser);
        jinja_advance(parser);
    } else {
        return jinja_parse_expression(parser);
    }
    node->subject = jinja_parse_expression(parser);
    return node;
}

/* After the opening parenthesis. */
static jinja_node *parse_arguments(jinja_parser *parser, jinja_node *node)
{
    bool past_positions = false;
    for (jinja_node **end = &node->operands; has_item(parser, !node->operands, ")");) {
        jinja_node *argument = parse_argument(parser);
        bool is_plain = argument->kind != JINJA_NODE_KEYWORD &&
                        argument->kind != JINJA_NODE_SPREAD &&
                        argument->kind != JINJA_NODE_SPREAD_KEYWORD;
        if (is_plain && past_positions)
            jinja_fail(parser->run, "a positional argument comes after a keyword or a *");
        past_positions = !is_plain;
        end = jinja_link(end, argument);
    }
    return node;
}

static jinja_node *parse_bound(jinja_parser *parser)
{
    return at(parser, ":") || at(parser, "]") ? jinja_new_constant(parser, jinja_none())
                                              : jinja_parse_expression(parser);
}

/* After the opening bracket. */
static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_ITEM, subject);
    node->operands =
        at(parser, ":") ? parse_bound(parser) : jinja_parse_tuple(parser, jinja_parse_expression);
    if (jinja_accept(parser, ":")) {
        node->kind = JINJA_NODE_SLICE;
        jinja_node *stop = node->operands->next = parse_bound(parser);
        stop->next = jinja_accept(parser, ":") ? parse_bound(parser)
                                               : jinja_new_constant(parser, jinja_none());
    }
    jinja_expect(parser, "]");
    return node;
}

/* After the dot. */
static jinja_node *parse_attribute(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_ATTRIBUTE, subject);
    if (at_literal(parser, JINJA_INTEGER)) {
        node->kind = JINJA_NODE_ITEM;
        node->operands = parse_literal(parser);
    } else {
        node->name = jinja_expect_name(parser);
    }
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node)
{
    for (;;) {
        if (jinja_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (jinja_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (jinja_accept(parser, "("))
            node = parse_arguments(parser, jinja_new_node(parser, JINJA_NODE_CALL, node));
        else
            return node;
    }
}

jinja_node *jinja_parse_filter(jinja_parser *parser, jinja_node *subject)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_FILTER, subject);
    node->name = jinja_expect_name(parser);
    return jinja_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

/* After `is`. One argument needs no parentheses. */
static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject)
{
    bool is_negated = jinja_accept(parser, "not");
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_TEST, subject);
    node->name = jinja_expect_name(parser);
    bool at_word = parser->token->kind == JINJA_TOKEN_NAME && !at(parser, "else") &&
                   !at(parser, "or") && !at(parser, "and");
    if (jinja_accept(parser, "("))
        parse_arguments(parser, node);
    else if (at(parser, "is"))
        jinja_fail(parser->run, "tests cannot be chained with 'is'");
    else if (at_word || parser->token->kind == JINJA_TOKEN_LITERAL || at(parser, "[") ||
             at(parser, "{"))
        node->operands = parse_postfix(parser, parse_primary(parser));
    return is_negated ? jinja_new_node(parser, JINJA_NODE_NOT, node) : node;
}

static jinja_node *parse_signed(jinja_parser *parser)
{
    jinja_enter(parser->run);
    jinja_node *node = jinja_accept(parser, "-")   ? jinja_new_node(parser, JINJA_NODE_MINUS, NULL)
                       : jinja_accept(parser, "+") ? jinja_new_node(parser, JINJA_NODE_PLUS, NULL)
                                                   : NULL;
    if (node)
        node->subject = parse_signed(parser);
    else
        node = parse_postfix(parser, parse_primary(parser));
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser)
{
    jinja_enter(parser->run);
    for (jinja_node *node = parse_signed(parser);;) {
        if (jinja_accept(parser, "|")) {
            node = jinja_parse_filter(parser, node);
        } else if (jinja_accept(parser, "is")) {
            node = parse_test(parser, node);
        } else if (jinja_accept(parser, "(")) {
            node = parse_arguments(parser, jinja_new_node(parser, JINJA_NODE_CALL, node));
        } else {
            jinja_leave(parser->run);
            return node;
        }
    }
}

typedef struct infix {
    const char *spelling; /* NULL ends a table. */
    jinja_node_kind kind;
    int variant;
} infix;

/* Passes an operator of the table and returns a node for it, or NULL. */
static jinja_node *accept_infix(jinja_parser *parser, const infix *table, jinja_node *subject)
{
    while (table->spelling && !at(parser, table->spelling))
        table++;
    if (!table->spelling)
        return NULL;
    jinja_node *node = jinja_new_node(parser, table->kind, subject);
    node->variant = table->variant;
    jinja_advance(parser);
    return node;
}

/* All of Jinja's operators group from the left, ** too. */
static jinja_node *parse_chain(jinja_parser *parser, const infix *table, jinja_rule *operand)
{
    jinja_node *left = operand(parser);
    for (jinja_node *node; (node = accept_infix(parser, table, left)); left = node)
        node->operands = operand(parser);
    return left;
}

static jinja_node *parse_power(jinja_parser *parser)
{
    static const infix table[] = {{"**", JINJA_NODE_ARITHMETIC, JINJA_POWER}, {0}};
    return parse_chain(parser, table, parse_filtered);
}

static jinja_node *parse_product(jinja_parser *parser)
{
    static const infix table[] = {
        {"*", JINJA_NODE_ARITHMETIC, JINJA_MULTIPLY},
        {"/", JINJA_NODE_ARITHMETIC, JINJA_DIVIDE},
        {"//", JINJA_NODE_ARITHMETIC, JINJA_FLOOR_DIVIDE},
        {"%", JINJA_NODE_ARITHMETIC, JINJA_MODULO},
        {0},
    };
    return parse_chain(parser, table, parse_power);
}

static jinja_node *parse_concatenation(jinja_parser *parser)
{
    static const infix table[] = {{"~", JINJA_NODE_CONCATENATE, 0}, {0}};
    return parse_chain(parser, table, parse_product);
}

static jinja_node *parse_sum(jinja_parser *parser)
{
    static const infix table[] = {
        {"+", JINJA_NODE_ARITHMETIC, JINJA_ADD},
        {"-", JINJA_NODE_ARITHMETIC, JINJA_SUBTRACT},
        {0},
    };
    return parse_chain(parser, table, parse_concatenation);
}

static jinja_node *parse_comparison(jinja_parser *parser)
{
    static const infix table[] = {
        {"==", JINJA_NODE_RELATION, JINJA_EQUAL},
        {"!=", JINJA_NODE_RELATION, JINJA_UNEQUAL},
        {"<", JINJA_NODE_RELATION, JINJA_LESS},
        {"<=", JINJA_NODE_RELATION, JINJA_AT_MOST},
        {">", JINJA_NODE_RELATION, JINJA_GREATER},
        {">=", JINJA_NODE_RELATION, JINJA_AT_LEAST},
        {"in", JINJA_NODE_RELATION, JINJA_IN},
        {"not", JINJA_NODE_RELATION, JINJA_NOT_IN},
        {0},
    };
    jinja_node *first = parse_sum(parser), *relations = NULL, **end = &relations;
    for (jinja_node *relation; (relation = accept_infix(parser, table, NULL));) {
        if (relation->variant == JINJA_NOT_IN)
            jinja_expect(parser, "in");
        relation->subject = parse_sum(parser);
        end = jinja_link(end, relation);
    }
    if (!relations)
        return first;
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_COMPARE, first);
    node->line = relations->line;
    node->operands = relations;
    return node;
}

static jinja_node *parse_not(jinja_parser *parser)
{
    jinja_enter(parser->run);
    jinja_node *node = jinja_accept(parser, "not")
                           ? jinja_new_node(parser, JINJA_NODE_NOT, parse_not(parser))
                           : parse_comparison(parser);
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_and(jinja_parser *parser)
{
    static const infix table[] = {{"and", JINJA_NODE_AND, 0}, {0}};
    return parse_chain(parser, table, parse_not);
}

jinja_node *jinja_parse_or(jinja_parser *parser)
{
    static const infix table[] = {{"or", JINJA_NODE_OR, 0}, {0}};
    return parse_chain(parser, table, parse_and);
}

jinja_node *jinja_parse_expression(jinja_parser *parser)
{
    jinja_enter(parser->run);
    jinja_node *node = jinja_parse_or(parser);
    while (jinja_accept(parser, "if")) {
        jinja_node *choice = jinja_new_node(parser, JINJA_NODE_CONDITIONAL, jinja_parse_or(parser));
        choice->body = node;
        choice->otherwise =
            jinja_accept(parser, "else")
                ? jinja_parse_expression(parser)
                : jinja_new_constant(parser,
                                     jinja_undefined("an inline if is false and has no else"));
        node = choice;
    }
    jinja_leave(parser->run);
    return node;
}
