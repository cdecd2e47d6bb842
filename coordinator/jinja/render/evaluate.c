/* Expressions. */
#include "coordinator/jinja/library/access.h"
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"

static jinja_value evaluate_collection(jinja_frame *frame, const jinja_node *node)
{
    jinja_builder items = {.run = frame->run};
    for (const jinja_node *item = node->operands; item; item = item->next) {
        jinja_value value = jinja_evaluate(frame, item);
        if (node->variant == JINJA_DICT) {
            item = item->next;
            jinja_dict_set(&items, value, jinja_evaluate(frame, item));
        } else {
            jinja_append(&items, value);
        }
    }
    return jinja_built(&items, node->variant);
}

static void add_keyword(jinja_builder *keywords, jinja_value name, jinja_value value)
{
    jinja_text text = jinja_as_text(keywords->run, name);
    size_t count = keywords->count;
    jinja_dict_set(keywords, name, value);
    if (keywords->count == count)
        jinja_fail(keywords->run, "the argument '%.*s' is given twice", JINJA_SHOW(text));
}

static void add_argument(jinja_frame *frame, const jinja_node *node, jinja_builder *positional,
                         jinja_builder *keywords)
{
    if (node->kind == JINJA_NODE_KEYWORD) {
        add_keyword(keywords, jinja_string(node->name), jinja_evaluate(frame, node->subject));
    } else if (node->kind == JINJA_NODE_SPREAD) {
        jinja_iterator items = jinja_iterate(frame->run, jinja_evaluate(frame, node->subject));
        for (jinja_value item; jinja_next(&items, &item);)
            jinja_append(positional, item);
    } else if (node->kind == JINJA_NODE_SPREAD_KEYWORD) {
        jinja_value dict = jinja_evaluate(frame, node->subject);
        if (dict.kind != JINJA_DICT)
            jinja_fail_type(frame->run, "a dict after **", dict);
        for (size_t i = 0; i < dict.count; i++)
            add_keyword(keywords, dict.items[2 * i], dict.items[2 * i + 1]);
    } else {
        jinja_append(positional, jinja_evaluate(frame, node));
    }
}

/* Gives the node's arguments to the builtin, or with none to self. */
static jinja_value call(jinja_frame *frame, const jinja_node *node, const jinja_builtin *builtin,
                        jinja_value self)
{
    jinja_value few[4];
    jinja_builder positional = {.run = frame->run, .items = few, .capacity = LS_COUNT(few)};
    jinja_builder keywords = {.run = frame->run};
    for (const jinja_node *argument = node->operands; argument; argument = argument->next)
        add_argument(frame, argument, &positional, &keywords);
    jinja_call made = {.run = frame->run,
                       .self = self,
                       .arguments = positional.items,
                       .count = positional.count,
                       .keywords = jinja_built(&keywords, JINJA_DICT)};
    return builtin ? jinja_invoke(builtin, &made) : jinja_call_value(&made);
}

static jinja_value evaluate_call(jinja_frame *frame, const jinja_node *node)
{
    const jinja_node *callee = node->subject;
    if (callee->kind != JINJA_NODE_ATTRIBUTE)
        return call(frame, node, NULL, jinja_evaluate(frame, callee));
    /* A method that is called at once needs no object to bind it. */
    jinja_value owner = jinja_evaluate(frame, callee->subject);
    const jinja_builtin *method = jinja_find_method(frame->run, owner, callee->name);
    return call(frame, node, method,
                method ? owner : jinja_get_attribute(frame->run, owner, callee->name));
}

static jinja_value evaluate_builtin(jinja_frame *frame, const jinja_node *node, jinja_value subject)
{
    const jinja_builtin *builtin = node->builtin ? node->builtin
                                   : node->kind == JINJA_NODE_FILTER
                                       ? jinja_require_filter(frame->run, node->name)
                                       : jinja_require_test(frame->run, node->name);
    return call(frame, node, builtin, subject);
}

static jinja_value evaluate_slice(jinja_frame *frame, const jinja_node *node, jinja_value subject)
{
    jinja_value start = jinja_evaluate(frame, node->operands);
    jinja_value stop = jinja_evaluate(frame, node->operands->next);
    jinja_value step = jinja_evaluate(frame, node->operands->next->next);
    return jinja_slice(frame->run, subject, start, stop, step);
}

static jinja_value evaluate_relations(jinja_frame *frame, const jinja_node *node, jinja_value left)
{
    for (const jinja_node *relation = node->operands; relation; relation = relation->next) {
        jinja_value right = jinja_evaluate(frame, relation->subject);
        if (!jinja_holds(frame->run, left, relation->variant, right))
            return jinja_boolean(false);
        left = right;
    }
    return jinja_boolean(true);
}

static jinja_value evaluate_concatenation(jinja_frame *frame, const jinja_node *node,
                                          jinja_value subject)
{
    jinja_value right = jinja_to_string(frame->run, jinja_evaluate(frame, node->operands));
    return jinja_concatenate(frame->run, jinja_to_string(frame->run, subject), right.text);
}

/* A node that starts by evaluating its subject. */
static jinja_value apply(jinja_frame *frame, const jinja_node *node, jinja_value subject)
{
    jinja_run *run = frame->run;
    switch (node->kind) {
    case JINJA_NODE_ATTRIBUTE:
        return jinja_get_attribute(run, subject, node->name);
    case JINJA_NODE_ITEM:
        return jinja_get_item(run, subject, jinja_evaluate(frame, node->operands));
    case JINJA_NODE_SLICE:
        return evaluate_slice(frame, node, subject);
    case JINJA_NODE_NOT:
        return jinja_boolean(!jinja_is_true(subject));
    case JINJA_NODE_MINUS:
        return jinja_negate(run, subject);
    case JINJA_NODE_PLUS:
        return jinja_positive(run, subject);
    case JINJA_NODE_AND:
        return jinja_is_true(subject) ? jinja_evaluate(frame, node->operands) : subject;
    case JINJA_NODE_OR:
        return jinja_is_true(subject) ? subject : jinja_evaluate(frame, node->operands);
    case JINJA_NODE_ARITHMETIC:
        return jinja_operate(run, subject, node->variant, jinja_evaluate(frame, node->operands));
    case JINJA_NODE_CONCATENATE:
        return evaluate_concatenation(frame, node, subject);
    case JINJA_NODE_COMPARE:
        return evaluate_relations(frame, node, subject);
    case JINJA_NODE_CONDITIONAL:
        return jinja_evaluate(frame, jinja_is_true(subject) ? node->body : node->otherwise);
    default:
        return evaluate_builtin(frame, node, subject);
    }
}

static jinja_value evaluate_node(jinja_frame *frame, const jinja_node *node)
{
    switch (node->kind) {
    case JINJA_NODE_CONSTANT:
        return node->value;
    case JINJA_NODE_NAME: {
        jinja_value value = *jinja_slot(frame, node->variable);
        return value.kind != JINJA_ABSENT ? value : jinja_undefined_name(JINJA_ABSENT, node->name);
    }
    case JINJA_NODE_CAPTURED:
        return jinja_string(frame->captured);
    case JINJA_NODE_COLLECTION:
        return evaluate_collection(frame, node);
    case JINJA_NODE_MACRO:
        return jinja_make_macro(frame, node);
    case JINJA_NODE_CALL:
        return evaluate_call(frame, node);
    default:
        return apply(frame, node, jinja_evaluate(frame, node->subject));
    }
}

jinja_value jinja_evaluate(jinja_frame *frame, const jinja_node *node)
{
    jinja_run *run = frame->run;
    int outer_line = run->line;
    run->line = node->line;
    jinja_enter(run);
    jinja_value value = evaluate_node(frame, node);
    jinja_leave(run);
    run->line = outer_line;
    return value;
}
