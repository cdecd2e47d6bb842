/* The grammar of tags. Each rule starts after the tag's name and stops before its last "%}". */
#include "coordinator/jinja/syntax/parser.h"

static jinja_node *parse_tag(jinja_parser *parser);

/* Whether the next tag divides or closes a block, rather than starting a statement. */
static bool at_block_end(const jinja_parser *parser)
{
    const jinja_token *name = parser->token + 1;
    return jinja_token_is(parser->token, "{%") && name->kind == JINJA_TOKEN_NAME &&
           (jinja_text_starts(name->value.text, jinja_text_of("end")) ||
            jinja_token_is(name, "else") || jinja_token_is(name, "elif"));
}

static jinja_node *new_print(jinja_parser *parser, jinja_node *expression)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_PRINT, NULL);
    node->line = expression->line;
    node->operands = expression;
    return node;
}

static jinja_node *parse_statements(jinja_parser *parser)
{
    jinja_enter(parser->run);
    jinja_node *first = NULL, **end = &first;
    while (parser->token->kind != JINJA_TOKEN_END && !at_block_end(parser)) {
        if (jinja_accept(parser, "{%")) {
            end = jinja_link(end, parse_tag(parser));
            jinja_expect(parser, "%}");
        } else if (jinja_accept(parser, "{{")) {
            end = jinja_link(end,
                             new_print(parser, jinja_parse_tuple(parser, jinja_parse_expression)));
            jinja_expect(parser, "}}");
        } else {
            end = jinja_link(end,
                             new_print(parser, jinja_new_constant(parser, parser->token->value)));
            jinja_advance(parser);
        }
    }
    jinja_leave(parser->run);
    return first;
}

/* The end of the opening tag, the statements, and the "{%" after them. */
static jinja_node *parse_body(jinja_parser *parser)
{
    jinja_accept(parser, ":");
    jinja_expect(parser, "%}");
    jinja_node *body = parse_statements(parser);
    jinja_accept(parser, "{%");
    return body;
}

static jinja_node *close_block(jinja_parser *parser, jinja_node *node, const char *end)
{
    if (!jinja_accept(parser, end)) {
        jinja_writer what = {.run = parser->run};
        jinja_write_format(&what, "the '%s' for line %d", end, node->line);
        jinja_fail_token(parser, jinja_terminated(parser->run, jinja_written(&what)));
    }
    return node;
}

static jinja_node *parse_block_until(jinja_parser *parser, jinja_node *node, const char *end)
{
    node->body = parse_body(parser);
    return close_block(parser, node, end);
}

static jinja_node *parse_name(jinja_parser *parser, jinja_node_kind kind)
{
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (size_t i = 0; i < LS_COUNT(constants); i++)
        if (jinja_token_is(parser->token, constants[i]))
            jinja_fail_token(parser, "a name to assign to");
    jinja_node *node = jinja_new_node(parser, kind, NULL);
    node->name = jinja_expect_name(parser);
    return node;
}

static jinja_node *parse_target(jinja_parser *parser)
{
    if (!jinja_accept(parser, "("))
        return parse_name(parser, JINJA_NODE_NAME);
    jinja_enter(parser->run);
    jinja_node *inner = jinja_parse_tuple(parser, parse_target);
    jinja_leave(parser->run);
    jinja_expect(parser, ")");
    return inner;
}

static jinja_node *parse_set_target(jinja_parser *parser)
{
    jinja_node *node = parse_target(parser);
    if (node->kind == JINJA_NODE_NAME && jinja_accept(parser, ".")) {
        node = jinja_new_node(parser, JINJA_NODE_ATTRIBUTE, node);
        node->name = jinja_expect_name(parser);
    }
    return node;
}

static jinja_node *parse_capture(jinja_parser *parser, jinja_node *node, bool starts_with_filter,
                                 const char *end)
{
    node->kind = JINJA_NODE_CAPTURE;
    node->subject = jinja_new_node(parser, JINJA_NODE_CAPTURED, NULL);
    for (; starts_with_filter || jinja_accept(parser, "|"); starts_with_filter = false)
        node->subject = jinja_parse_filter(parser, node->subject);
    return parse_block_until(parser, node, end);
}

static jinja_node *parse_set(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_SET, NULL);
    node->target = jinja_parse_tuple(parser, parse_set_target);
    if (!jinja_accept(parser, "="))
        return parse_capture(parser, node, false, "endset");
    node->subject = jinja_parse_tuple(parser, jinja_parse_expression);
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *parser)
{
    return parse_capture(parser, jinja_new_node(parser, JINJA_NODE_CAPTURE, NULL), true,
                         "endfilter");
}

static jinja_node *parse_if(jinja_parser *parser)
{
    jinja_node *first = NULL, **place = &first;
    do {
        jinja_node *node = *place = jinja_new_node(parser, JINJA_NODE_IF, NULL);
        node->subject = jinja_parse_tuple(parser, jinja_parse_or);
        node->body = parse_body(parser);
        place = &node->otherwise;
    } while (jinja_accept(parser, "elif"));
    if (jinja_accept(parser, "else"))
        *place = parse_body(parser);
    return close_block(parser, first, "endif");
}

static jinja_node *parse_for(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_FOR, NULL);
    jinja_parser at_target = *parser;
    node->target = jinja_parse_tuple(parser, parse_target);
    jinja_expect(parser, "in");
    node->subject = jinja_parse_tuple(parser, jinja_parse_or);
    if (jinja_accept(parser, "if")) {
        node->operands = jinja_new_node(parser, JINJA_NODE_GUARD, NULL);
        node->operands->target = jinja_parse_tuple(&at_target, parse_target);
        node->operands->subject = jinja_parse_expression(parser);
    }
    node->variant = jinja_accept(parser, "recursive");
    node->body = parse_body(parser);
    if (jinja_accept(parser, "else")) {
        node->otherwise = jinja_new_node(parser, JINJA_NODE_WITH, NULL);
        node->otherwise->body = parse_body(parser);
    }
    return close_block(parser, node, "endfor");
}

static jinja_node *parse_with(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_WITH, NULL);
    jinja_node **targets = &node->target, **values = &node->operands;
    while (!jinja_token_is(parser->token, "%}")) {
        if (node->target)
            jinja_expect(parser, ",");
        targets = jinja_link(targets, jinja_parse_tuple(parser, parse_target));
        jinja_expect(parser, "=");
        values = jinja_link(values, jinja_parse_expression(parser));
    }
    return parse_block_until(parser, node, "endwith");
}

static jinja_node *new_macro(jinja_parser *parser, jinja_text name)
{
    jinja_node *macro = jinja_new_node(parser, JINJA_NODE_MACRO, NULL);
    macro->name = name;
    return macro;
}

static void parse_parameters(jinja_parser *parser, jinja_node *macro)
{
    jinja_expect(parser, "(");
    bool has_defaults = false;
    for (jinja_node **end = &macro->target; !jinja_accept(parser, ")");) {
        if (macro->target)
            jinja_expect(parser, ",");
        jinja_node *parameter = parse_name(parser, JINJA_NODE_PARAMETER);
        if (jinja_accept(parser, "="))
            parameter->subject = jinja_parse_expression(parser);
        else if (has_defaults)
            jinja_fail(parser->run, "a parameter without a default comes after one with");
        has_defaults = parameter->subject != NULL;
        end = jinja_link(end, parameter);
    }
}

/* Sets a variable to a macro. */
static jinja_node *parse_macro(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_SET, NULL);
    node->target = parse_name(parser, JINJA_NODE_NAME);
    node->subject = new_macro(parser, node->target->name);
    parse_parameters(parser, node->subject);
    parse_block_until(parser, node->subject, "endmacro");
    return node;
}

/* Prints a call that has one more argument: caller, a macro of the body. */
static jinja_node *parse_call_block(jinja_parser *parser)
{
    jinja_node *macro = new_macro(parser, jinja_text_of("caller"));
    if (jinja_token_is(parser->token, "("))
        parse_parameters(parser, macro);
    jinja_node *call = jinja_parse_expression(parser), **end = &call->operands;
    if (call->kind != JINJA_NODE_CALL)
        jinja_fail(parser->run, "a call block needs a call");
    while (*end)
        end = &(*end)->next;
    *end = jinja_new_node(parser, JINJA_NODE_KEYWORD, parse_block_until(parser, macro, "endcall"));
    (*end)->name = macro->name;
    return new_print(parser, call);
}

/* transformers' mark for the assistant's text. It is a call block, which matters for scope. */
static jinja_node *parse_generation(jinja_parser *parser)
{
    jinja_node *macro = new_macro(parser, jinja_text_of("generation"));
    parse_block_until(parser, macro, "endgeneration");
    return new_print(parser, jinja_new_node(parser, JINJA_NODE_CALL, macro));
}

/* With no template to extend it, a block is its body. */
static jinja_node *parse_block(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_BLOCK, NULL);
    node->name = jinja_expect_name(parser);
    node->variant = jinja_accept(parser, "scoped");
    parse_block_until(parser, node, "endblock");
    jinja_accept(parser, jinja_terminated(parser->run, node->name));
    return node;
}

static jinja_node *parse_print(jinja_parser *parser)
{
    jinja_node *node = jinja_new_node(parser, JINJA_NODE_PRINT, NULL);
    for (jinja_node **end = &node->operands; !jinja_token_is(parser->token, "%}");) {
        if (node->operands)
            jinja_expect(parser, ",");
        end = jinja_link(end, jinja_parse_expression(parser));
    }
    return node;
}

static jinja_node *parse_break(jinja_parser *parser)
{
    return jinja_new_node(parser, JINJA_NODE_BREAK, NULL);
}

static jinja_node *parse_continue(jinja_parser *parser)
{
    return jinja_new_node(parser, JINJA_NODE_CONTINUE, NULL);
}

static jinja_node *refuse_other_template(jinja_parser *parser)
{
    jinja_fail(parser->run, "a chat template cannot include, import or extend another");
}

static jinja_node *refuse_autoescape(jinja_parser *parser)
{
    jinja_fail(parser->run, "'autoescape' is not supported");
}

static jinja_node *parse_tag(jinja_parser *parser)
{
    static const struct {
        const char *name;
        jinja_rule *rule;
    } tags[] = {
        {"autoescape", refuse_autoescape},
        {"block", parse_block},
        {"break", parse_break},
        {"call", parse_call_block},
        {"continue", parse_continue},
        {"extends", refuse_other_template},
        {"filter", parse_filter_block},
        {"for", parse_for},
        {"from", refuse_other_template},
        {"generation", parse_generation},
        {"if", parse_if},
        {"import", refuse_other_template},
        {"include", refuse_other_template},
        {"macro", parse_macro},
        {"print", parse_print},
        {"set", parse_set},
        {"with", parse_with},
    };
    for (size_t i = 0; i < LS_COUNT(tags); i++)
        if (jinja_accept(parser, tags[i].name))
            return tags[i].rule(parser);
    jinja_fail_token(parser, "the name of a tag");
}

jinja_node *jinja_parse(jinja_run *run, jinja_text source)
{
    jinja_parser parser = {run, jinja_lex(run, source)};
    jinja_node *root = jinja_new_node(&parser, JINJA_NODE_TEMPLATE, NULL);
    run->line = root->line;
    root->body = parse_statements(&parser);
    if (jinja_accept(&parser, "{%"))
        jinja_fail(run, "'%.*s' belongs to no block", JINJA_SHOW(parser.token->value.text));
    return root;
}
