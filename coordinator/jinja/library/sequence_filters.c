/* Filters that look into a value or go over its items. */
#include "coordinator/jinja/library/access.h"
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/arithmetic.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

static jinja_value or_default(const jinja_call *call)
{
    bool lacking = jinja_is_true(call->arguments[1]) ? !jinja_is_true(call->self)
                                                     : call->self.kind == JINJA_UNDEFINED;
    return lacking ? jinja_argument_or(call, 0, jinja_string_of("")) : call->self;
}

static jinja_value attribute(const jinja_call *call)
{
    return jinja_get_own_attribute(call->run, call->self,
                                   jinja_as_text(call->run, call->arguments[0]));
}

static jinja_value length(const jinja_call *call)
{
    return jinja_integer(jinja_length(call->run, call->self));
}

static jinja_value to_list(const jinja_call *call)
{
    return jinja_to_list(call->run, call->self);
}

static jinja_value dict_items(const jinja_call *call)
{
    if (call->self.kind != JINJA_DICT)
        jinja_fail_type(call->run, "a dict", call->self);
    return jinja_collection(JINJA_ITEMS, call->self.items, call->self.count);
}

static jinja_value items(const jinja_call *call)
{
    return jinja_generator(call->run,
                           call->self.kind == JINJA_UNDEFINED ? call->self : dict_items(call));
}

static jinja_value or_empty(jinja_value item)
{
    return item.kind != JINJA_ABSENT ? item : jinja_undefined("the sequence is empty");
}

static jinja_value first(const jinja_call *call)
{
    jinja_iterator iterator = jinja_iterate(call->run, call->self);
    jinja_value item;
    jinja_next(&iterator, &item);
    return or_empty(item);
}

static jinja_value last(const jinja_call *call)
{
    size_t count = jinja_length(call->run, call->self);
    if (count > 0 && jinja_is_counted(call->self))
        return jinja_at(call->self, count - 1);
    return or_empty(jinja_index(call->run, call->self, -1));
}

static jinja_value reverse(const jinja_call *call)
{
    jinja_value value = call->self;
    jinja_value reversed =
        jinja_slice(call->run, value.kind == JINJA_STRING ? value : to_list(call), jinja_none(),
                    jinja_none(), jinja_integer(-1));
    return value.kind == JINJA_STRING || value.kind == JINJA_OBJECT
               ? reversed
               : jinja_generator(call->run, reversed);
}

static jinja_value join(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_text separator =
        jinja_to_string(run, jinja_argument_or(call, 0, jinja_string_of(""))).text;
    jinja_value list = to_list(call);
    jinja_writer out = {.run = run};
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0)
            jinja_write(&out, separator);
        jinja_write_str(&out, jinja_get_path(run, list.items[i], call->arguments[1], jinja_none()));
    }
    return jinja_string(jinja_written(&out));
}

static jinja_value sum(const jinja_call *call)
{
    jinja_value total = jinja_argument_or(call, 1, jinja_integer(0));
    if (total.kind == JINJA_STRING)
        jinja_fail(call->run, "sum does not take strings; join does");
    jinja_iterator iterator = jinja_iterate(call->run, call->self);
    for (jinja_value item; jinja_next(&iterator, &item);)
        total = jinja_operate(call->run, total, JINJA_ADD,
                              jinja_get_path(call->run, item, call->arguments[0], jinja_none()));
    return total;
}

/* How items are told apart and ordered. */
typedef struct keying {
    jinja_value path, fallback, case_sensitive;
} keying;

static jinja_value key_of(jinja_run *run, jinja_value item, keying by)
{
    jinja_value key = jinja_get_path(run, item, by.path, by.fallback);
    if (key.kind != JINJA_STRING || jinja_is_true(by.case_sensitive))
        return key;
    return jinja_string(jinja_change_case(run, key.text, JINJA_LOWER));
}

static jinja_value sorted_by(jinja_run *run, jinja_value list, keying by, bool backward)
{
    jinja_builder keys = {.run = run};
    for (size_t i = 0; i < list.count; i++)
        jinja_append(&keys, key_of(run, jinja_at(list, i), by));
    return jinja_sorted(run, list, jinja_built(&keys, JINJA_LIST), backward);
}

static jinja_value sort_dict(const jinja_call *call)
{
    jinja_text part = jinja_as_text(call->run, jinja_argument_or(call, 1, jinja_string_of("key")));
    if (!jinja_text_is(part, "key") && !jinja_text_is(part, "value"))
        jinja_fail(call->run, "dictsort sorts by 'key' or by 'value'");
    keying by = {.path = jinja_integer(jinja_text_is(part, "value")),
                 .case_sensitive = call->arguments[0]};
    return sorted_by(call->run, dict_items(call), by, jinja_is_true(call->arguments[2]));
}

/* The attribute may be several, with commas between them. */
static jinja_value sort(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_value list = to_list(call), paths = jinja_collection(JINJA_LIST, &call->arguments[2], 1);
    if (call->arguments[2].kind == JINJA_STRING)
        paths = jinja_split(run, call->arguments[2], jinja_string_of(","), -1, false);
    jinja_value *keys = JINJA_NEW(run, jinja_value, list.count);
    for (size_t i = 0; i < list.count; i++) {
        jinja_value *parts = JINJA_NEW(run, jinja_value, paths.count);
        for (size_t j = 0; j < paths.count; j++)
            parts[j] =
                key_of(run, list.items[i],
                       (keying){.path = paths.items[j], .case_sensitive = call->arguments[1]});
        keys[i] = jinja_collection(JINJA_LIST, parts, paths.count);
    }
    return jinja_sorted(run, list, jinja_collection(JINJA_LIST, keys, list.count),
                        jinja_is_true(call->arguments[0]));
}

static jinja_value extreme(const jinja_call *call)
{
    keying by = {.path = call->arguments[1], .case_sensitive = call->arguments[0]};
    jinja_value best = jinja_absent(), best_key = best;
    jinja_iterator iterator = jinja_iterate(call->run, call->self);
    for (jinja_value item; jinja_next(&iterator, &item);) {
        jinja_value key = key_of(call->run, item, by);
        if (best.kind == JINJA_ABSENT || jinja_holds(call->run, key, call->variant, best_key)) {
            best = item;
            best_key = key;
        }
    }
    return or_empty(best);
}

static jinja_value unique(const jinja_call *call)
{
    keying by = {.path = call->arguments[1], .case_sensitive = call->arguments[0]};
    jinja_builder seen = {.run = call->run};
    jinja_iterator iterator = jinja_iterate(call->run, call->self);
    for (jinja_value item; jinja_next(&iterator, &item);) {
        jinja_value key = key_of(call->run, item, by);
        if (jinja_dict_get(call->run, jinja_built(&seen, JINJA_DICT), key).kind == JINJA_ABSENT)
            jinja_dict_set(&seen, key, item);
    }
    jinja_value firsts = jinja_built(&seen, JINJA_DICT);
    firsts.kind = JINJA_VALUES;
    return jinja_generator(call->run, firsts);
}

static jinja_value group_by(const jinja_call *call)
{
    jinja_run *run = call->run;
    keying by = {call->arguments[0], call->arguments[1], call->arguments[2]};
    jinja_value list = sorted_by(run, to_list(call), by, false);
    jinja_builder groups = {.run = run};
    for (size_t begin = 0, end = 0; begin < list.count; begin = end) {
        jinja_value key = key_of(run, list.items[end++], by);
        while (end < list.count && jinja_equal(run, key, key_of(run, list.items[end], by)))
            end++;
        jinja_value pair[] = {jinja_get_path(run, list.items[begin], by.path, by.fallback),
                              jinja_collection(JINJA_LIST, list.items + begin, end - begin)};
        jinja_value group = jinja_tuple(run, pair, LS_COUNT(pair));
        group.is_group = true;
        jinja_append(&groups, group);
    }
    return jinja_built(&groups, JINJA_LIST);
}

/* A list of count items, with the filter's second argument added until it has length. */
static jinja_value filled(const jinja_call *call, const jinja_value *from, size_t count,
                          int64_t length)
{
    jinja_value list = jinja_collection(JINJA_LIST, from, count);
    if (jinja_is_nothing(call->arguments[1]) || length <= (int64_t)count)
        return list;
    jinja_value fill =
        jinja_operate(call->run, jinja_collection(JINJA_LIST, &call->arguments[1], 1),
                      JINJA_MULTIPLY, jinja_integer(length - count));
    return jinja_operate(call->run, list, JINJA_ADD, fill);
}

static size_t positive_argument(const jinja_call *call)
{
    int64_t count = jinja_as_integer(call->run, call->arguments[0]);
    if (count < 1)
        jinja_fail(call->run, "batch and slice need a count of 1 or more");
    return count;
}

static jinja_value batch(const jinja_call *call)
{
    jinja_value list = to_list(call);
    jinja_builder rows = {.run = call->run};
    for (size_t at = 0, size = positive_argument(call); at < list.count; at += size)
        jinja_append(&rows, filled(call, list.items + at, LS_MIN(size, list.count - at), size));
    return jinja_generator(call->run, jinja_built(&rows, JINJA_LIST));
}

static jinja_value slice(const jinja_call *call)
{
    jinja_value list = to_list(call);
    size_t count = positive_argument(call), least = list.count / count;
    jinja_builder columns = {.run = call->run};
    for (size_t i = 0, at = 0; i < count; i++) {
        size_t size = least + (i < list.count % count);
        jinja_append(&columns, filled(call, list.items + at, size, least + 1));
        at += size;
    }
    return jinja_generator(call->run, jinja_built(&columns, JINJA_LIST));
}

/* map and select are lazy, as Jinja's are: an item that is never asked for can do no harm. */
typedef struct stage {
    jinja_object object;
    jinja_call call; /* With arguments of its own. */
    jinja_iterator source;
} stage;

enum {
    MAPS = 1,
    REJECTS = 2,
    BY_ATTRIBUTE = 4
};

/* Applies the filter or test that the argument at this index names, with those after it. */
static jinja_value apply_named(const jinja_call *call, size_t index, jinja_value item)
{
    jinja_text name = jinja_as_text(call->run, call->arguments[index]);
    jinja_call inner = *call;
    inner.self = item;
    inner.arguments += index + 1;
    inner.count -= index + 1;
    return jinja_invoke(call->variant == MAPS ? jinja_require_filter(call->run, name)
                                              : jinja_require_test(call->run, name),
                        &inner);
}

static jinja_value mapped(const jinja_call *call, jinja_value item)
{
    if (call->count > 0)
        return apply_named(call, 0, item);
    jinja_value path = jinja_dict_get(call->run, call->keywords, jinja_string_of("attribute"));
    jinja_value fallback = jinja_dict_get(call->run, call->keywords, jinja_string_of("default"));
    if (path.kind == JINJA_ABSENT || call->keywords.count > 1U + (fallback.kind != JINJA_ABSENT))
        jinja_fail(call->run, "map takes the name of a filter, or attribute= and default=");
    return jinja_get_path(call->run, item, path, fallback);
}

static bool is_selected(const jinja_call *call, jinja_value item)
{
    size_t used = 0;
    if (call->variant & BY_ATTRIBUTE) {
        if (call->count == 0)
            jinja_fail(call->run, "selectattr and rejectattr need an attribute");
        item = jinja_get_path(call->run, item, call->arguments[used++], jinja_none());
    }
    bool passes = jinja_is_true(used < call->count ? apply_named(call, used, item) : item);
    return call->variant & REJECTS ? !passes : passes;
}

static jinja_value stage_next(jinja_run *run, jinja_object *object)
{
    stage *self = (stage *)object;
    if (!jinja_is_true(self->call.self)) /* None passes for empty. */
        return jinja_absent();
    if (!self->source.run)
        self->source = jinja_iterate(run, self->call.self);
    for (jinja_value item; jinja_next(&self->source, &item);) {
        if (self->call.variant == MAPS)
            return mapped(&self->call, item);
        if (is_selected(&self->call, item))
            return item;
    }
    return jinja_absent();
}

static jinja_value make_stage(const jinja_call *call)
{
    static const jinja_class class = {.name = "generator", .next = stage_next};
    stage *self = JINJA_NEW(call->run, stage, 1);
    *self = (stage){.object = {&class}, .call = *call};
    self->call.arguments = jinja_tuple(call->run, call->arguments, call->count).items;
    return jinja_object_value(&self->object);
}

const jinja_builtin jinja_sequence_filters[] = {
    {"attr", attribute, "name", 0},
    {"batch", batch, "linecount fill_with?", 0},
    {"count", length, "", 0},
    {"d", or_default, "default_value? boolean?", 0},
    {"default", or_default, "default_value? boolean?", 0},
    {"dictsort", sort_dict, "case_sensitive? by? reverse?", 0},
    {"first", first, "", 0},
    {"groupby", group_by, "attribute default? case_sensitive?", 0},
    {"items", items, "", 0},
    {"join", join, "d? attribute?", 0},
    {"last", last, "", 0},
    {"length", length, "", 0},
    {"list", to_list, "", 0},
    {"map", make_stage, "*", MAPS},
    {"max", extreme, "case_sensitive? attribute?", JINJA_GREATER},
    {"min", extreme, "case_sensitive? attribute?", JINJA_LESS},
    {"random", NULL, "*", 0},
    {"reject", make_stage, "*", REJECTS},
    {"rejectattr", make_stage, "*", REJECTS | BY_ATTRIBUTE},
    {"reverse", reverse, "", 0},
    {"select", make_stage, "*", 0},
    {"selectattr", make_stage, "*", BY_ATTRIBUTE},
    {"slice", slice, "slices fill_with?", 0},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {0},
};
