#include "coordinator/jinja/library/builtin.h"

#include <assert.h>
#include <string.h>

#include "coordinator/jinja/values/compare.h"

enum {
    PARAMETERS_MAX = 4
};

const jinja_builtin *jinja_find(jinja_run *run, const jinja_builtin *table, jinja_text name)
{
    jinja_spend(run, 2);
    for (; name.size > 0 && table->name; table++)
        if (table->name[0] == name.data[0] && jinja_text_is(name, table->name))
            return table;
    return NULL;
}

const jinja_builtin *jinja_find_filter(jinja_run *run, jinja_text name)
{
    static const jinja_builtin *const tables[] = {jinja_sequence_filters, jinja_text_filters,
                                                  jinja_number_filters, jinja_layout_filters};
    const jinja_builtin *filter = NULL;
    for (size_t i = 0; !filter && i < LS_COUNT(tables); i++)
        filter = jinja_find(run, tables[i], name);
    return filter;
}

const jinja_builtin *jinja_require_filter(jinja_run *run, jinja_text name)
{
    const jinja_builtin *filter = jinja_find_filter(run, name);
    if (!filter)
        jinja_fail(run, "there is no filter named '%.*s'", JINJA_SHOW(name));
    return filter;
}

const jinja_builtin *jinja_require_test(jinja_run *run, jinja_text name)
{
    const jinja_builtin *test = jinja_find(run, jinja_tests, name);
    if (!test)
        jinja_fail(run, "there is no test named '%.*s'", JINJA_SHOW(name));
    return test;
}

static size_t match_arguments(const jinja_builtin *builtin, const jinja_call *call,
                              jinja_value matched[static PARAMETERS_MAX])
{
    size_t count = 0, keywords_used = 0;
    for (const char *at = builtin->parameters; *at; count++) {
        assert(count < PARAMETERS_MAX);
        jinja_text name = {at, strcspn(at, "? ")};
        at += name.size;
        if (count < call->count) {
            matched[count] = call->arguments[count];
        } else {
            matched[count] = jinja_dict_get(call->run, call->keywords, jinja_string(name));
            keywords_used += matched[count].kind != JINJA_ABSENT;
        }
        if (matched[count].kind == JINJA_ABSENT && *at != '?')
            jinja_fail(call->run, "%s needs the argument '%.*s'", builtin->name, JINJA_SHOW(name));
        at += strspn(at, "? ");
    }
    if (call->count > count || keywords_used < call->keywords.count)
        jinja_fail(call->run, "%s got an argument too many; it takes (%s)", builtin->name,
                   builtin->parameters);
    return count;
}

jinja_value jinja_invoke(const jinja_builtin *builtin, const jinja_call *call)
{
    if (!builtin->function)
        jinja_fail(call->run, "'%s' is not supported", builtin->name);
    jinja_value matched[PARAMETERS_MAX];
    jinja_call prepared = *call;
    prepared.variant = builtin->variant;
    if (builtin->parameters[0] != '*') {
        prepared.count = match_arguments(builtin, call, matched);
        prepared.arguments = matched;
    }
    jinja_enter(call->run);
    jinja_spend(call->run, 2 + prepared.count);
    jinja_value result = builtin->function(&prepared);
    jinja_leave(call->run);
    return result;
}

typedef struct bound {
    jinja_object object;
    const jinja_builtin *builtin;
    jinja_value owner;
} bound;

static jinja_value call_bound(const jinja_call *call)
{
    const bound *self = (const bound *)call->self.object;
    jinja_call on_owner = *call;
    on_owner.self = self->owner;
    return jinja_invoke(self->builtin, &on_owner);
}

jinja_value jinja_bind(jinja_run *run, const jinja_builtin *builtin, jinja_value owner)
{
    static const jinja_class class = {.name = "function", .call = call_bound};
    bound *self = JINJA_NEW(run, bound, 1);
    *self = (bound){{&class}, builtin, owner};
    return jinja_object_value(&self->object);
}

jinja_value jinja_call_value(const jinja_call *call)
{
    if (call->self.kind != JINJA_OBJECT || !call->self.object->class->call)
        jinja_fail_type(call->run, "something to call", call->self);
    return call->self.object->class->call(call);
}

jinja_value jinja_argument_or(const jinja_call *call, size_t index, jinja_value fallback)
{
    return call->arguments[index].kind == JINJA_ABSENT ? fallback : call->arguments[index];
}

int64_t jinja_integer_argument(const jinja_call *call, size_t index, int64_t fallback)
{
    return jinja_as_integer(call->run, jinja_argument_or(call, index, jinja_integer(fallback)));
}
