/* The methods of Python's dict, list and tuple that leave their owner as it is. */
#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/sequence.h"

static jinja_value copy(const jinja_call *call)
{
    return call->self;
}

static jinja_value view(const jinja_call *call)
{
    return jinja_collection(call->variant, call->self.items, call->self.count);
}

static jinja_value get(const jinja_call *call)
{
    jinja_require_hashable(call->run, call->arguments[0]);
    jinja_value value = jinja_dict_get(call->run, call->self, call->arguments[0]);
    return value.kind != JINJA_ABSENT ? value : jinja_argument_or(call, 1, jinja_none());
}

static jinja_value from_keys(const jinja_call *call)
{
    jinja_builder dict = {.run = call->run};
    jinja_iterator keys = jinja_iterate(call->run, call->arguments[0]);
    for (jinja_value key; jinja_next(&keys, &key);)
        jinja_dict_set(&dict, key, jinja_argument_or(call, 1, jinja_none()));
    return jinja_built(&dict, JINJA_DICT);
}

const jinja_builtin jinja_dict_methods[] = {
    {"copy", copy, "", 0},
    {"fromkeys", from_keys, "iterable value?", 0},
    {"get", get, "key default?", 0},
    {"items", view, "", JINJA_ITEMS},
    {"keys", view, "", JINJA_KEYS},
    {"values", view, "", JINJA_VALUES},
    {0},
};

static jinja_value count_equal(const jinja_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.count; i++)
        count += jinja_equal(call->run, call->self.items[i], call->arguments[0]);
    return jinja_integer(count);
}

static jinja_value find(const jinja_call *call)
{
    jinja_value window =
        jinja_slice(call->run, call->self, call->arguments[1], call->arguments[2], jinja_none());
    for (size_t i = 0; i < window.count; i++)
        if (jinja_equal(call->run, window.items[i], call->arguments[0]))
            return jinja_integer(window.items + i - call->self.items);
    jinja_fail(call->run, "index did not find its value in the %s", jinja_type_name(call->self));
}

const jinja_builtin jinja_list_methods[] = {
    {"copy", copy, "", 0},
    {"count", count_equal, "value", 0},
    {"index", find, "value start? stop?", 0},
    {0},
};
