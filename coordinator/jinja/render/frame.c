/* Where variables live. */
#include "coordinator/jinja/library/globals.h"
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/sequence.h"

static jinja_frame *make_frame(jinja_run *run, jinja_value given, const jinja_node *function)
{
    jinja_frame *frame =
        jinja_alloc(run, 1, sizeof *frame + function->slot_count * sizeof *frame->slots);
    frame->run = frame->out.run = run;
    frame->given = given;
    return frame;
}

jinja_text jinja_render(jinja_run *run, const jinja_node *root, jinja_value given)
{
    jinja_frame *frame = make_frame(run, given, root);
    jinja_open_scope(frame, root);
    jinja_execute(frame, root->body);
    return jinja_written(&frame->out);
}

jinja_frame *jinja_new_frame(jinja_frame *parent, const jinja_node *function)
{
    jinja_frame *frame = make_frame(parent->run, parent->given, function);
    frame->parent = parent;
    frame->level = parent->level + 1;
    return frame;
}

jinja_value *jinja_slot(jinja_frame *frame, const jinja_variable *variable)
{
    for (; frame->level > variable->level; frame = frame->parent)
        jinja_spend(frame->run, 1);
    return &frame->slots[variable->slot];
}

static jinja_value find_given(const jinja_frame *frame, jinja_text name)
{
    jinja_value value = jinja_dict_get(frame->run, frame->given, jinja_string(name));
    const jinja_builtin *global =
        value.kind == JINJA_ABSENT ? jinja_find(frame->run, jinja_globals, name) : NULL;
    return global ? jinja_bind(frame->run, global, jinja_none()) : value;
}

void jinja_open_scope(jinja_frame *frame, const jinja_node *node)
{
    for (const jinja_variable *variable = node->scope; variable; variable = variable->next) {
        jinja_spend(frame->run, 1);
        frame->slots[variable->slot] =
            variable->start == JINJA_START_OUTER   ? *jinja_slot(frame, variable->outer)
            : variable->start == JINJA_START_GIVEN ? find_given(frame, variable->name)
                                                   : jinja_absent();
    }
}

void jinja_assign(jinja_frame *frame, const jinja_node *target, jinja_value value)
{
    jinja_enter(frame->run);
    if (target->kind == JINJA_NODE_ATTRIBUTE) {
        jinja_namespace_set(frame->run, jinja_evaluate(frame, target->subject), target->name,
                            value);
    } else if (target->kind == JINJA_NODE_COLLECTION) {
        size_t count = 0;
        for (const jinja_node *part = target->operands; part; part = part->next)
            count++;
        const jinja_value *item = jinja_unpack(frame->run, value, count);
        for (const jinja_node *part = target->operands; part; part = part->next)
            jinja_assign(frame, part, *item++);
    } else {
        *jinja_slot(frame, target->variable) = value;
    }
    jinja_leave(frame->run);
}
