#include "coordinator/jinja/library/access.h"

#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"

const jinja_builtin *jinja_find_method(jinja_run *run, jinja_value owner, jinja_text name)
{
    const jinja_builtin *table = owner.kind == JINJA_STRING   ? jinja_string_methods
                                 : owner.kind == JINJA_DICT   ? jinja_dict_methods
                                 : owner.kind == JINJA_OBJECT ? owner.object->class->methods
                                 : jinja_is_array(owner)      ? jinja_list_methods
                                                              : NULL;
    return table ? jinja_find(run, table, name) : NULL;
}

/* The sandbox hides these methods, and with them a dict's keys of the same names. */
static bool changes_in_place(jinja_value owner, jinja_text name)
{
    static const char *const of_dict[] = {"clear", "pop", "popitem", "setdefault", "update", NULL};
    static const char *const of_list[] = {"append", "clear",   "extend", "insert", "pop",
                                          "remove", "reverse", "sort",   NULL};
    if (owner.kind != JINJA_DICT && owner.kind != JINJA_LIST)
        return false;
    for (const char *const *method = owner.kind == JINJA_DICT ? of_dict : of_list; *method;
         method++)
        if (jinja_text_is(name, *method))
            return true;
    return false;
}

/* Absent if there is none. */
static jinja_value find_attribute(jinja_run *run, jinja_value owner, jinja_text name)
{
    const jinja_builtin *method = jinja_find_method(run, owner, name);
    if (method)
        return jinja_bind(run, method, owner);
    if (changes_in_place(owner, name))
        return jinja_undefined("a chat template cannot change a list or a dict in place");
    if (owner.kind == JINJA_OBJECT && owner.object->class->attribute &&
        !jinja_text_has(name, 0, "_"))
        return owner.object->class->attribute(run, owner.object, name);
    if (owner.is_group && jinja_text_is(name, "grouper"))
        return owner.items[0];
    if (owner.is_group && jinja_text_is(name, "list"))
        return owner.items[1];
    return jinja_absent();
}

static jinja_value or_undefined(jinja_value found, jinja_value owner, jinja_text name)
{
    return found.kind == JINJA_ABSENT ? jinja_undefined_name(owner.kind, name) : found;
}

jinja_value jinja_get_own_attribute(jinja_run *run, jinja_value owner, jinja_text name)
{
    jinja_require_defined(run, owner);
    return or_undefined(find_attribute(run, owner, name), owner, name);
}

jinja_value jinja_get_attribute(jinja_run *run, jinja_value owner, jinja_text name)
{
    jinja_require_defined(run, owner);
    jinja_value found = find_attribute(run, owner, name);
    if (found.kind == JINJA_ABSENT && owner.kind == JINJA_DICT)
        found = jinja_dict_get(run, owner, jinja_string(name));
    return or_undefined(found, owner, name);
}

jinja_value jinja_get_item(jinja_run *run, jinja_value owner, jinja_value key)
{
    jinja_require_defined(run, owner);
    jinja_value found = owner.kind == JINJA_DICT ? jinja_dict_get(run, owner, key)
                        : jinja_is_integer(key)  ? jinja_index(run, owner, key.integer)
                                                 : jinja_absent();
    if (found.kind != JINJA_ABSENT)
        return found;
    if (key.kind == JINJA_STRING)
        return jinja_get_own_attribute(run, owner, key.text);
    return jinja_undefined_name(owner.kind, jinja_is_number(key)
                                                ? jinja_repr(run, key)
                                                : jinja_text_of(jinja_type_name(key)));
}

jinja_value jinja_path_key(jinja_run *run, jinja_text piece)
{
    size_t digits = 0;
    while (jinja_text_has(piece, digits, "0123456789"))
        digits++;
    return digits > 0 && digits == piece.size ? jinja_read_integer(run, piece, 10)
                                              : jinja_string(piece);
}

static jinja_value get_item_or(jinja_run *run, jinja_value owner, jinja_value key,
                               jinja_value fallback)
{
    jinja_value item = jinja_get_item(run, owner, key);
    return item.kind == JINJA_UNDEFINED && !jinja_is_nothing(fallback) ? fallback : item;
}

jinja_value jinja_get_path(jinja_run *run, jinja_value owner, jinja_value path,
                           jinja_value fallback)
{
    jinja_spend(run, 2); /* For the filter's work on the item, too. */
    if (path.kind != JINJA_STRING)
        return jinja_is_nothing(path) ? owner : get_item_or(run, owner, path, fallback);
    for (jinja_text rest = path.text;;) {
        ptrdiff_t dot = jinja_text_find(run, rest, jinja_text_of("."));
        jinja_text piece = dot < 0 ? rest : jinja_text_part(rest, 0, dot);
        jinja_spend(run, 1 + piece.size / 4);
        owner = get_item_or(run, owner, jinja_path_key(run, piece), fallback);
        if (dot < 0)
            return owner;
        rest = jinja_text_from(rest, dot + 1);
    }
}
