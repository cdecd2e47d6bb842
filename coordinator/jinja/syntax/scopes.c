#include "coordinator/jinja/syntax/scopes.h"

typedef struct scope {
    jinja_run *run;
    jinja_builder *looped_names;
    const struct scope *parent;
    jinja_node *owner;    /* Keeps the list of variables. */
    jinja_node *function; /* Counts the slots. */
    int level;
    bool in_loop; /* Of this function, so that break has something to leave. */
} scope;

static jinja_variable *find_here(const scope *self, jinja_text name)
{
    jinja_variable *variable = self->owner->scope;
    for (; variable && !jinja_text_equal(variable->name, name); variable = variable->next)
        jinja_spend_bytes(self->run, 16 + name.size);
    return variable;
}

static jinja_variable *find(const scope *self, jinja_text name)
{
    jinja_variable *variable = NULL;
    for (; self && !variable; self = self->parent) {
        jinja_spend(self->run, 1);
        variable = find_here(self, name);
    }
    return variable;
}

/* The scope's variable of this name, which starts like this if it is new. */
static jinja_variable *add(const scope *self, jinja_text name, jinja_start start)
{
    jinja_variable *variable = find_here(self, name);
    if (variable)
        return variable;
    variable = JINJA_NEW(self->run, jinja_variable, 1);
    *variable = (jinja_variable){.name = name,
                                 .level = self->level,
                                 .slot = self->function->slot_count++,
                                 .start = start,
                                 .outer = find(self->parent, name),
                                 .next = self->owner->scope};
    return self->owner->scope = variable;
}

static jinja_variable *add_implied(const scope *self, const char *name)
{
    bool is_declared = find_here(self, jinja_text_of(name));
    jinja_variable *variable = add(self, jinja_text_of(name), JINJA_START_EMPTY);
    variable->is_implied = !is_declared;
    return variable;
}

static void add_parameters(const scope *self, jinja_node *targets)
{
    for (jinja_node *target = targets; target; target = target->next)
        if (target->kind == JINJA_NODE_COLLECTION)
            add_parameters(self, target->operands);
        else
            target->variable = add(self, target->name, JINJA_START_EMPTY);
}

/* The first pass over a scope: adds what it reads and sets, but not what its inner scopes do. */
static void declare(const scope *self, jinja_node *nodes, bool in_branch);

static void declare_targets(const scope *self, jinja_node *targets, bool in_branch)
{
    for (jinja_node *target = targets; target; target = target->next) {
        if (target->kind == JINJA_NODE_COLLECTION)
            declare_targets(self, target->operands, in_branch);
        else if (target->kind == JINJA_NODE_ATTRIBUTE)
            declare(self, target->subject, in_branch);
        else
            target->variable = add(self, target->name,
                                   find(self->parent, target->name) ? JINJA_START_OUTER
                                   : in_branch                      ? JINJA_START_GIVEN
                                                                    : JINJA_START_EMPTY);
    }
}

static void declare(const scope *self, jinja_node *nodes, bool in_branch)
{
    jinja_enter(self->run);
    for (jinja_node *node = nodes; node; node = node->next) {
        self->run->line = node->line;
        switch (node->kind) {
        case JINJA_NODE_NAME:
            if (!find(self, node->name))
                add(self, node->name, JINJA_START_GIVEN);
            break;
        case JINJA_NODE_MACRO:
        case JINJA_NODE_BLOCK:
            break;
        case JINJA_NODE_FOR:
            declare(self, node->subject, in_branch);
            break;
        case JINJA_NODE_WITH:
            declare(self, node->operands, in_branch);
            break;
        case JINJA_NODE_SET:
        case JINJA_NODE_CAPTURE:
            if (node->kind == JINJA_NODE_SET || !node->target)
                declare(self, node->subject, in_branch);
            declare_targets(self, node->target, in_branch);
            break;
        default:
            declare(self, node->subject, in_branch);
            declare(self, node->operands, in_branch);
            declare(self, node->body, true);
            declare(self, node->otherwise, true);
        }
    }
    jinja_leave(self->run);
}

/* The second pass: binds each name, and does both passes over each inner scope. Under a condition
 * an unknown filter is an error only if it is reached. */
static void resolve(const scope *self, jinja_node *nodes, bool is_conditional);

static void bind_name(const scope *self, jinja_node *node)
{
    node->variable = find(self, node->name);
    /* A macro takes a caller or more arguments if any macro within it names them. */
    for (jinja_variable *variable = node->variable; variable; variable = variable->outer) {
        jinja_spend(self->run, 1);
        variable->is_read = true;
    }
}

static void bind_builtin(const scope *self, jinja_node *node, bool is_conditional)
{
    if (node->kind == JINJA_NODE_FILTER)
        node->builtin = is_conditional ? jinja_find_filter(self->run, node->name)
                                       : jinja_require_filter(self->run, node->name);
    else
        node->builtin = is_conditional ? jinja_find(self->run, jinja_tests, node->name)
                                       : jinja_require_test(self->run, node->name);
}

static scope inner_scope(const scope *outer, jinja_node *owner)
{
    scope inner = *outer;
    inner.parent = outer;
    inner.owner = owner;
    return inner;
}

/* The same names, in a frame of its own. */
static scope as_function(scope self, jinja_node *function)
{
    self.function = function;
    self.level++;
    self.in_loop = false;
    return self;
}

/* Both passes over a new scope. Either list may be empty. */
static void fill(const scope *self, jinja_node *first, jinja_node *second)
{
    declare(self, first, false);
    declare(self, second, false);
    resolve(self, first, false);
    resolve(self, second, false);
}

static void bind_macro(const scope *outer, jinja_node *node)
{
    scope inner = as_function(inner_scope(outer, node), node);
    add_parameters(&inner, node->target);
    add_implied(&inner, "caller");
    add_implied(&inner, "kwargs");
    add_implied(&inner, "varargs");
    fill(&inner, node->target, node->body);
}

static void note_looped_name(const scope *self, const jinja_node *iterable)
{
    while (iterable->kind == JINJA_NODE_FILTER || iterable->kind == JINJA_NODE_SLICE)
        iterable = iterable->subject;
    if (iterable->kind == JINJA_NODE_NAME || iterable->kind == JINJA_NODE_ATTRIBUTE)
        jinja_append(self->looped_names, jinja_string(iterable->name));
    else if (iterable->kind == JINJA_NODE_ITEM && iterable->operands->value.kind == JINJA_STRING)
        jinja_append(self->looped_names, iterable->operands->value);
}

static void bind_for(const scope *outer, jinja_node *node)
{
    note_looped_name(outer, node->subject);
    scope around = node->variant ? as_function(*outer, node) : *outer;
    if (node->operands) {
        scope guard = inner_scope(&around, node->operands);
        add_parameters(&guard, node->operands->target);
        fill(&guard, node->operands->subject, NULL);
    }
    scope inner = inner_scope(&around, node);
    inner.in_loop = true;
    add_parameters(&inner, node->target);
    node->variable = add_implied(&inner, "loop");
    if (!node->variable->is_implied)
        jinja_fail(outer->run, "a loop's variable cannot be named 'loop'");
    fill(&inner, node->body, NULL);
    resolve(&around, node->otherwise, false);
}

static void bind_block(const scope *outer, jinja_node *node)
{
    scope inner = inner_scope(outer, node);
    inner.in_loop = false;
    while (!node->variant && inner.parent->parent)
        inner.parent = inner.parent->parent;
    fill(&inner, node->body, NULL);
}

static void bind_node(const scope *self, jinja_node *node, bool is_conditional)
{
    scope inner = inner_scope(self, node);
    switch (node->kind) {
    case JINJA_NODE_NAME:
        bind_name(self, node);
        return;
    case JINJA_NODE_MACRO:
        bind_macro(self, node);
        return;
    case JINJA_NODE_BLOCK:
        bind_block(self, node);
        return;
    case JINJA_NODE_FOR:
        resolve(self, node->subject, is_conditional);
        bind_for(self, node);
        return;
    case JINJA_NODE_WITH:
        resolve(self, node->operands, is_conditional);
        add_parameters(&inner, node->target);
        fill(&inner, node->body, NULL);
        return;
    case JINJA_NODE_CAPTURE:
        resolve(self, node->target, is_conditional);
        fill(&inner, node->body, node->subject);
        return;
    case JINJA_NODE_BREAK:
    case JINJA_NODE_CONTINUE:
        if (!self->in_loop)
            jinja_fail(self->run, "break and continue belong in a loop");
        return;
    case JINJA_NODE_FILTER:
    case JINJA_NODE_TEST:
        bind_builtin(self, node, is_conditional);
        break;
    default:
        is_conditional |= node->kind == JINJA_NODE_IF || node->kind == JINJA_NODE_CONDITIONAL;
    }
    jinja_node *children[] = {node->target, node->subject, node->operands, node->body,
                              node->otherwise};
    for (size_t i = 0; i < LS_COUNT(children); i++)
        resolve(self, children[i], is_conditional);
}

static void resolve(const scope *self, jinja_node *nodes, bool is_conditional)
{
    jinja_enter(self->run);
    for (jinja_node *node = nodes; node; node = node->next) {
        self->run->line = node->line;
        bind_node(self, node, is_conditional);
    }
    jinja_leave(self->run);
}

jinja_value jinja_bind_names(jinja_run *run, jinja_node *root)
{
    jinja_builder looped_names = {.run = run};
    scope top = {.run = run, .looped_names = &looped_names, .owner = root, .function = root};
    fill(&top, root->body, NULL);
    return jinja_built(&looped_names, JINJA_LIST);
}
