/* Macros, and the bodies of call blocks. */
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/values/compare.h"

typedef struct macro {
    jinja_object object;
    const jinja_node *node;
    jinja_frame *home;
} macro;

/* The slot of `caller`, `varargs` or `kwargs` if the macro takes it by using it; else NULL. */
static jinja_value *implied_slot(jinja_frame *frame, const jinja_node *node, const char *name)
{
    for (const jinja_variable *variable = node->scope; variable; variable = variable->next)
        if (variable->is_implied && variable->is_read && jinja_text_is(variable->name, name))
            return jinja_slot(frame, variable);
    return NULL;
}

/* The slot that a keyword fills, or NULL. */
static jinja_value *keyword_slot(jinja_frame *frame, const jinja_node *node, jinja_text name)
{
    for (const jinja_node *parameter = node->target; parameter; parameter = parameter->next) {
        jinja_value *slot = jinja_slot(frame, parameter->variable);
        if (jinja_equal(frame->run, jinja_string(parameter->name), jinja_string(name)))
            return slot->kind == JINJA_ABSENT ? slot : NULL;
    }
    return jinja_text_is(name, "caller") ? implied_slot(frame, node, "caller") : NULL;
}

static void take_positional(jinja_frame *frame, const jinja_node *node, const jinja_call *call)
{
    size_t taken = 0;
    for (const jinja_node *parameter = node->target; parameter && taken < call->count;
         parameter = parameter->next)
        jinja_assign(frame, parameter, call->arguments[taken++]);
    jinja_value *rest = implied_slot(frame, node, "varargs");
    if (rest)
        *rest = jinja_tuple(call->run, call->arguments + taken, call->count - taken);
    else if (taken < call->count)
        jinja_fail(call->run, "the macro '%.*s' got %zu arguments and takes %zu at most",
                   JINJA_SHOW(node->name), call->count, taken);
}

static void take_keywords(jinja_frame *frame, const jinja_node *node, const jinja_call *call)
{
    jinja_value *rest = implied_slot(frame, node, "kwargs");
    jinja_builder others = {.run = call->run};
    for (size_t i = 0; i < call->keywords.count; i++) {
        jinja_value name = call->keywords.items[2 * i], value = call->keywords.items[2 * i + 1];
        jinja_value *slot = keyword_slot(frame, node, name.text);
        if (slot)
            *slot = value;
        else if (rest)
            jinja_dict_set(&others, name, value);
        else
            jinja_fail(call->run, "the macro '%.*s' takes no keyword '%.*s'",
                       JINJA_SHOW(node->name), JINJA_SHOW(name.text));
    }
    if (rest)
        *rest = jinja_built(&others, JINJA_DICT);
}

static jinja_value call_macro(const jinja_call *call)
{
    const macro *self = (const macro *)call->self.object;
    jinja_frame *frame = jinja_new_frame(self->home, self->node);
    jinja_open_scope(frame, self->node);
    take_positional(frame, self->node, call);
    take_keywords(frame, self->node, call);
    for (const jinja_node *parameter = self->node->target; parameter; parameter = parameter->next)
        if (parameter->subject && jinja_slot(frame, parameter->variable)->kind == JINJA_ABSENT)
            jinja_assign(frame, parameter, jinja_evaluate(frame, parameter->subject));
    jinja_execute(frame, self->node->body);
    return jinja_string(jinja_written(&frame->out));
}

static jinja_value macro_attribute(jinja_run *run, jinja_object *object, jinja_text name)
{
    const jinja_node *node = ((const macro *)object)->node;
    if (jinja_text_is(name, "name"))
        return jinja_string(node->name);
    if (!jinja_text_is(name, "arguments"))
        return jinja_absent();
    jinja_builder names = {.run = run};
    for (const jinja_node *parameter = node->target; parameter; parameter = parameter->next)
        jinja_append(&names, jinja_string(parameter->name));
    return jinja_built(&names, JINJA_TUPLE);
}

static void write_macro(jinja_writer *out, jinja_object *object)
{
    jinja_write_format(out, "<Macro '%.*s'>", JINJA_SHOW(((const macro *)object)->node->name));
}

jinja_value jinja_make_macro(jinja_frame *frame, const jinja_node *node)
{
    static const jinja_class class = {
        .name = "Macro", .attribute = macro_attribute, .call = call_macro, .write = write_macro};
    macro *self = JINJA_NEW(frame->run, macro, 1);
    *self = (macro){{&class}, node, frame};
    return jinja_object_value(&self->object);
}
