/* The for statement, and its `loop` object. */
#include "coordinator/jinja/render/render.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/sequence.h"

/* Items are drawn and tried by the guard as late as can be, as in Jinja: a guard may read a
 * namespace that the body changes. */
typedef struct loop {
    jinja_object object;
    const jinja_node *node;
    jinja_frame *frame;
    jinja_iterator items;
    const jinja_node *guard; /* NULL if the items need no trying. */
    jinja_value previous, current, ahead, last_changed;
    int64_t index, depth; /* From 0. */
} loop;

/* Absent at the end. */
static jinja_value draw(loop *self)
{
    jinja_value item;
    while (jinja_next(&self->items, &item) && self->guard) {
        const jinja_node *guard = self->guard;
        jinja_open_scope(self->frame, guard);
        jinja_assign(self->frame, guard->target, item);
        if (jinja_is_true(jinja_evaluate(self->frame, guard->subject)))
            break;
    }
    return item;
}

static jinja_value peek(loop *self)
{
    if (self->ahead.kind == JINJA_ABSENT)
        self->ahead = draw(self);
    return self->ahead;
}

static bool advance(loop *self)
{
    if (peek(self).kind == JINJA_ABSENT)
        return false;
    self->previous = self->current;
    self->current = self->ahead;
    self->ahead = jinja_absent();
    self->index++;
    return true;
}

static size_t loop_length(jinja_run *run, jinja_object *object)
{
    loop *self = (loop *)object;
    if (self->guard || !jinja_is_counted(self->items.source)) {
        jinja_builder rest = {.run = run};
        for (jinja_value item; (item = draw(self)).kind != JINJA_ABSENT;)
            jinja_append(&rest, item);
        self->items = jinja_iterate(run, jinja_built(&rest, JINJA_LIST));
        self->guard = NULL;
    }
    return self->index + 1 + (self->ahead.kind != JINJA_ABSENT) + self->items.source.count -
           self->items.at;
}

static jinja_value loop_attribute(jinja_run *run, jinja_object *object, jinja_text name)
{
    loop *self = (loop *)object;
    if (jinja_text_is(name, "index0"))
        return jinja_integer(self->index);
    if (jinja_text_is(name, "index"))
        return jinja_integer(self->index + 1);
    if (jinja_text_is(name, "first"))
        return jinja_boolean(self->index == 0);
    if (jinja_text_is(name, "last"))
        return jinja_boolean(peek(self).kind == JINJA_ABSENT);
    if (jinja_text_is(name, "previtem"))
        return self->previous;
    if (jinja_text_is(name, "nextitem"))
        return peek(self);
    if (jinja_text_is(name, "length"))
        return jinja_integer(loop_length(run, object));
    if (jinja_text_is(name, "revindex"))
        return jinja_integer(loop_length(run, object) - self->index);
    if (jinja_text_is(name, "revindex0"))
        return jinja_integer(loop_length(run, object) - self->index - 1);
    if (jinja_text_is(name, "depth0"))
        return jinja_integer(self->depth);
    if (jinja_text_is(name, "depth"))
        return jinja_integer(self->depth + 1);
    return jinja_absent();
}

static jinja_value loop_cycle(const jinja_call *call)
{
    if (call->count == 0)
        jinja_fail(call->run, "cycle takes one or more items");
    return call->arguments[((const loop *)call->self.object)->index % call->count];
}

static jinja_value loop_changed(const jinja_call *call)
{
    loop *self = (loop *)call->self.object;
    jinja_value values = jinja_tuple(call->run, call->arguments, call->count);
    bool changed = !jinja_equal(call->run, self->last_changed, values);
    self->last_changed = values;
    return jinja_boolean(changed);
}

static void write_loop(jinja_writer *out, jinja_object *object)
{
    jinja_write_format(out, "<LoopContext %jd/%zu>", (intmax_t)((const loop *)object)->index + 1,
                       loop_length(out->run, object));
}

static jinja_value call_loop(const jinja_call *call);

static const jinja_builtin loop_methods[] = {
    {"changed", loop_changed, "*", 0},
    {"cycle", loop_cycle, "*", 0},
    {0},
};

static const jinja_class loop_class = {.name = "LoopContext",
                                       .attribute = loop_attribute,
                                       .call = call_loop,
                                       .length = loop_length,
                                       .write = write_loop,
                                       .methods = loop_methods};

static jinja_flow run_loop(jinja_frame *frame, const jinja_node *node, jinja_value iterable,
                           int64_t depth)
{
    /* A body that names `loop` may keep it. The others, often inner loops, cost no memory. */
    loop unnamed, *self = node->variable->is_read ? JINJA_NEW(frame->run, loop, 1) : &unnamed;
    *self = (loop){.object = {&loop_class},
                   .node = node,
                   .frame = frame,
                   .items = jinja_iterate(frame->run, iterable),
                   .guard = node->operands,
                   .index = -1,
                   .depth = depth};
    bool any_completed = false; /* Jinja runs the else unless a pass reached the body's end. */
    for (jinja_flow flow = JINJA_ONWARD; flow != JINJA_BREAK && advance(self);) {
        jinja_open_scope(frame, node);
        if (node->variable->is_read)
            *jinja_slot(frame, node->variable) = jinja_object_value(&self->object);
        jinja_assign(frame, node->target, self->current);
        flow = jinja_execute(frame, node->body);
        any_completed |= flow == JINJA_ONWARD;
    }
    return any_completed ? JINJA_ONWARD : jinja_execute(frame, node->otherwise);
}

static jinja_text run_recursive(jinja_frame *home, const jinja_node *node, jinja_value iterable,
                                int64_t depth)
{
    jinja_frame *frame = jinja_new_frame(home, node);
    run_loop(frame, node, iterable, depth);
    return jinja_written(&frame->out);
}

static jinja_value call_loop(const jinja_call *call)
{
    const loop *self = (const loop *)call->self.object;
    if (!self->node->variant || call->count != 1 || call->keywords.count > 0)
        jinja_fail(call->run, "loop() takes one argument, in a for that is marked recursive");
    return jinja_string(
        run_recursive(self->frame->parent, self->node, call->arguments[0], self->depth + 1));
}

jinja_flow jinja_execute_for(jinja_frame *frame, const jinja_node *node)
{
    jinja_value iterable = jinja_evaluate(frame, node->subject);
    if (!node->variant)
        return run_loop(frame, node, iterable, 0);
    jinja_write(&frame->out, run_recursive(frame, node, iterable, 0));
    return JINJA_ONWARD;
}
