/* Statements. */
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/values/print.h"

static jinja_flow execute_with(jinja_frame *frame, const jinja_node *node)
{
    jinja_open_scope(frame, node);
    const jinja_node *value = node->operands;
    for (const jinja_node *target = node->target; target; target = target->next) {
        jinja_assign(frame, target, jinja_evaluate(frame, value));
        value = value->next;
    }
    return jinja_execute(frame, node->body);
}

static jinja_flow execute_capture(jinja_frame *frame, const jinja_node *node)
{
    jinja_writer outer = frame->out;
    frame->out = (jinja_writer){.run = frame->run};
    jinja_open_scope(frame, node);
    jinja_flow flow = jinja_execute(frame, node->body);
    frame->captured = jinja_written(&frame->out);
    frame->out = outer;
    if (flow != JINJA_ONWARD)
        return flow;
    jinja_value value = jinja_evaluate(frame, node->subject);
    if (node->target)
        jinja_assign(frame, node->target, value);
    else
        jinja_write_str(&frame->out, value);
    return JINJA_ONWARD;
}

static jinja_flow execute_node(jinja_frame *frame, const jinja_node *node)
{
    switch (node->kind) {
    case JINJA_NODE_PRINT:
        for (const jinja_node *value = node->operands; value; value = value->next)
            jinja_write_str(&frame->out, jinja_evaluate(frame, value));
        return JINJA_ONWARD;
    case JINJA_NODE_SET:
        jinja_assign(frame, node->target, jinja_evaluate(frame, node->subject));
        return JINJA_ONWARD;
    case JINJA_NODE_IF:
        return jinja_execute(frame, jinja_is_true(jinja_evaluate(frame, node->subject))
                                        ? node->body
                                        : node->otherwise);
    case JINJA_NODE_FOR:
        return jinja_execute_for(frame, node);
    case JINJA_NODE_CAPTURE:
        return execute_capture(frame, node);
    case JINJA_NODE_BREAK:
        return JINJA_BREAK;
    case JINJA_NODE_CONTINUE:
        return JINJA_CONTINUE;
    default: /* A block is a `with` that sets nothing. */
        return execute_with(frame, node);
    }
}

jinja_flow jinja_execute(jinja_frame *frame, const jinja_node *statements)
{
    jinja_run *run = frame->run;
    int outer_line = run->line;
    jinja_enter(run);
    jinja_flow flow = JINJA_ONWARD;
    for (const jinja_node *node = statements; node && flow == JINJA_ONWARD; node = node->next) {
        run->line = node->line;
        jinja_spend(run, 1);
        flow = execute_node(frame, node);
    }
    jinja_leave(run);
    run->line = outer_line;
    return flow;
}
