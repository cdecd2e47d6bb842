#include "coordinator/jinja/values/value.h"

#include <string.h>

jinja_value jinja_absent(void)
{
    return (jinja_value){.kind = JINJA_ABSENT};
}

jinja_value jinja_none(void)
{
    return (jinja_value){.kind = JINJA_NONE};
}

jinja_value jinja_boolean(bool truth)
{
    return (jinja_value){.kind = JINJA_BOOLEAN, .integer = truth};
}

jinja_value jinja_integer(int64_t integer)
{
    return (jinja_value){.kind = JINJA_INTEGER, .integer = integer};
}

jinja_value jinja_float(double real)
{
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

jinja_value jinja_string(jinja_text text)
{
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

jinja_value jinja_string_of(const char *string)
{
    return jinja_string(jinja_text_of(string));
}

jinja_value jinja_object_value(jinja_object *object)
{
    return (jinja_value){.kind = JINJA_OBJECT, .object = object};
}

jinja_value jinja_string_like(jinja_value model, jinja_text text)
{
    return (jinja_value){.kind = JINJA_STRING, .is_markup = model.is_markup, .text = text};
}

jinja_value jinja_collection(jinja_kind kind, const jinja_value *items, size_t count)
{
    static const jinja_value no_items[1];
    return (jinja_value){.kind = kind, .items = items ? items : no_items, .count = count};
}

jinja_value jinja_tuple(jinja_run *run, const jinja_value *items, size_t count)
{
    jinja_value *copy = JINJA_NEW(run, jinja_value, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = items[i];
    return jinja_collection(JINJA_TUPLE, copy, count);
}

jinja_value jinja_undefined(const char *explanation)
{
    return jinja_undefined_name(JINJA_UNDEFINED, jinja_text_of(explanation));
}

jinja_value jinja_undefined_name(jinja_kind owner, jinja_text name)
{
    return (jinja_value){.kind = JINJA_UNDEFINED, .owner = owner, .text = name};
}

bool jinja_is_integer(jinja_value value)
{
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOLEAN;
}

bool jinja_is_number(jinja_value value)
{
    return jinja_is_integer(value) || value.kind == JINJA_FLOAT;
}

bool jinja_is_array(jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

bool jinja_is_nothing(jinja_value value)
{
    return value.kind == JINJA_ABSENT || value.kind == JINJA_NONE;
}

bool jinja_is_true(jinja_value value)
{
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER:
        return value.integer != 0;
    case JINJA_FLOAT:
        return value.real != 0;
    case JINJA_STRING:
        return value.text.size > 0;
    case JINJA_OBJECT:
        return true;
    default:
        return value.count > 0;
    }
}

static const char *const kind_names[] = {
    [JINJA_ABSENT] = "nothing",   [JINJA_UNDEFINED] = "Undefined", [JINJA_NONE] = "None",
    [JINJA_BOOLEAN] = "bool",     [JINJA_INTEGER] = "int",         [JINJA_FLOAT] = "float",
    [JINJA_STRING] = "str",       [JINJA_LIST] = "list",           [JINJA_TUPLE] = "tuple",
    [JINJA_DICT] = "dict",        [JINJA_KEYS] = "dict_keys",      [JINJA_VALUES] = "dict_values",
    [JINJA_ITEMS] = "dict_items", [JINJA_RANGE] = "range",         [JINJA_OBJECT] = "object",
};

const char *jinja_type_name(jinja_value value)
{
    return value.kind == JINJA_OBJECT ? value.object->class->name : kind_names[value.kind];
}

void jinja_require_defined(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_UNDEFINED)
        return;
    if (value.owner == JINJA_UNDEFINED)
        jinja_fail(run, "%.*s", JINJA_SHOW(value.text));
    if (value.owner == JINJA_ABSENT)
        jinja_fail(run, "'%.*s' is undefined", JINJA_SHOW(value.text));
    jinja_fail(run, "the %s has no '%.*s'", kind_names[value.owner], JINJA_SHOW(value.text));
}

void jinja_fail_type(jinja_run *run, const char *what, jinja_value value)
{
    jinja_require_defined(run, value);
    jinja_fail(run, "expected %s, not %s", what, jinja_type_name(value));
}

int64_t jinja_as_integer(jinja_run *run, jinja_value value)
{
    if (!jinja_is_integer(value))
        jinja_fail_type(run, "an integer", value);
    return value.integer;
}

double jinja_as_float(jinja_run *run, jinja_value value)
{
    if (!jinja_is_number(value))
        jinja_fail_type(run, "a number", value);
    return value.kind == JINJA_FLOAT ? value.real : (double)value.integer;
}

jinja_text jinja_as_text(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_STRING)
        jinja_fail_type(run, "a string", value);
    return value.text;
}

void jinja_append(jinja_builder *builder, jinja_value item)
{
    if (!builder->items || builder->count == builder->capacity) {
        builder->capacity = LS_MAX(2 * builder->capacity, 2);
        jinja_value *items = JINJA_NEW(builder->run, jinja_value, builder->capacity);
        if (builder->items)
            memcpy(items, builder->items, builder->count * sizeof *items);
        builder->items = items;
    }
    builder->items[builder->count++] = item;
}

jinja_value jinja_built(const jinja_builder *builder, jinja_kind kind)
{
    return jinja_collection(kind, builder->items, builder->count / (kind == JINJA_DICT ? 2 : 1));
}
