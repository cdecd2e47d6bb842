/* The functions that every template may call, and the objects that they make. */
#include "coordinator/jinja/library/globals.h"

#include <time.h>

#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"

enum {
    RANGE_MAX = 100000
}; /* That of Jinja's sandbox. */

static jinja_value make_range(const jinja_call *call)
{
    bool has_start = call->arguments[1].kind != JINJA_ABSENT;
    jinja_range bounds = {.start = has_start ? jinja_integer_argument(call, 0, 0) : 0,
                          .stop = jinja_integer_argument(call, has_start, 0),
                          .step = jinja_integer_argument(call, 2, 1)};
    jinja_value range = jinja_make_range(call->run, bounds);
    if (range.count > RANGE_MAX)
        jinja_fail(call->run, "a range has over %d items, the limit", RANGE_MAX);
    return range;
}

static void add_pairs(jinja_builder *dict, jinja_value pairs)
{
    jinja_require_defined(dict->run, pairs);
    if (pairs.kind == JINJA_DICT)
        pairs.kind = JINJA_ITEMS;
    jinja_iterator items = jinja_iterate(dict->run, pairs);
    for (jinja_value item; jinja_next(&items, &item);) {
        const jinja_value *pair = jinja_unpack(dict->run, item, 2);
        jinja_dict_set(dict, pair[0], pair[1]);
    }
}

static jinja_builder collect_pairs(const jinja_call *call)
{
    if (call->count > 1)
        jinja_fail(call->run, "dict and namespace take one positional argument at most");
    jinja_builder dict = {.run = call->run};
    if (call->count == 1)
        add_pairs(&dict, call->arguments[0]);
    add_pairs(&dict, call->keywords);
    return dict;
}

static jinja_value make_dict(const jinja_call *call)
{
    jinja_builder dict = collect_pairs(call);
    return jinja_built(&dict, JINJA_DICT);
}

typedef struct namespace_object {
    jinja_object object;
    jinja_builder attributes;
} namespace_object;

static jinja_value namespace_attribute(jinja_run *run, jinja_object *self, jinja_text name)
{
    return jinja_dict_get(run, jinja_built(&((namespace_object *)self)->attributes, JINJA_DICT),
                          jinja_string(name));
}

static void write_namespace(jinja_writer *out, jinja_object *self)
{
    jinja_write_string(out, "<Namespace ");
    jinja_write_repr(out, jinja_built(&((namespace_object *)self)->attributes, JINJA_DICT));
    jinja_write_string(out, ">");
}

static const jinja_class namespace_class = {
    .name = "Namespace", .attribute = namespace_attribute, .write = write_namespace};

static jinja_value make_namespace(const jinja_call *call)
{
    namespace_object *self = JINJA_NEW(call->run, namespace_object, 1);
    *self = (namespace_object){{&namespace_class}, collect_pairs(call)};
    return jinja_object_value(&self->object);
}

void jinja_namespace_set(jinja_run *run, jinja_value owner, jinja_text name, jinja_value value)
{
    if (owner.kind != JINJA_OBJECT || owner.object->class != &namespace_class)
        jinja_fail_type(run, "a namespace to assign to", owner);
    jinja_dict_set(&((namespace_object *)owner.object)->attributes, jinja_string(name), value);
}

typedef struct cycler {
    jinja_object object;
    jinja_value items;
    size_t at;
} cycler;

static jinja_value cycler_attribute(jinja_run *run, jinja_object *object, jinja_text name)
{
    (void)run;
    const cycler *self = (const cycler *)object;
    return jinja_text_is(name, "current") ? self->items.items[self->at] : jinja_absent();
}

static jinja_value cycler_next(const jinja_call *call)
{
    cycler *self = (cycler *)call->self.object;
    jinja_value item = self->items.items[self->at];
    self->at = (self->at + 1) % self->items.count;
    return item;
}

static jinja_value cycler_reset(const jinja_call *call)
{
    ((cycler *)call->self.object)->at = 0;
    return jinja_none();
}

static jinja_value make_cycler(const jinja_call *call)
{
    static const jinja_builtin methods[] = {
        {"next", cycler_next, "", 0},
        {"reset", cycler_reset, "", 0},
        {0},
    };
    static const jinja_class class = {
        .name = "Cycler", .attribute = cycler_attribute, .methods = methods};
    if (call->count == 0 || call->keywords.count > 0)
        jinja_fail(call->run, "cycler takes one or more items");
    cycler *self = JINJA_NEW(call->run, cycler, 1);
    *self = (cycler){{&class}, jinja_tuple(call->run, call->arguments, call->count), 0};
    return jinja_object_value(&self->object);
}

typedef struct joiner {
    jinja_object object;
    jinja_value separator;
    bool used;
} joiner;

static jinja_value call_joiner(const jinja_call *call)
{
    joiner *self = (joiner *)call->self.object;
    jinja_value text = self->used ? self->separator : jinja_string_of("");
    self->used = true;
    return text;
}

static jinja_value make_joiner(const jinja_call *call)
{
    static const jinja_class class = {.name = "Joiner", .call = call_joiner};
    joiner *self = JINJA_NEW(call->run, joiner, 1);
    *self = (joiner){{&class}, jinja_argument_or(call, 0, jinja_string_of(", ")), false};
    return jinja_object_value(&self->object);
}

static jinja_value raise_exception(const jinja_call *call)
{
    jinja_text message = jinja_to_string(call->run, call->arguments[0]).text;
    jinja_fail(call->run, "%.*s", JINJA_SHOW(message));
}

/* A directive at a time, because Python has three of its own for a local time with no zone. */
static jinja_value format_now(const jinja_call *call)
{
    jinja_text pattern = jinja_as_text(call->run, call->arguments[0]);
    jinja_spend(call->run, 100 + 4 * pattern.size);
    struct timespec now;
    struct tm local;
    clock_gettime(CLOCK_REALTIME, &now);
    localtime_r(&now.tv_sec, &local);
    jinja_writer out = {.run = call->run};
    for (size_t at = 0; at < pattern.size;) {
        size_t begin = at;
        int32_t character = jinja_text_next(pattern, &at);
        if (character != '%') {
            jinja_write_character(&out, character);
            continue;
        }
        while (jinja_text_has(pattern, at, "-_^#EO0123456789"))
            at++;
        if (at < pattern.size)
            jinja_text_next(pattern, &at);
        jinja_text directive = jinja_text_part(pattern, begin, at);
        if (jinja_text_is(directive, "%f")) {
            jinja_write_format(&out, "%06ld", now.tv_nsec / 1000);
        } else if (!jinja_text_is(directive, "%z") && !jinja_text_is(directive, "%Z")) {
            char text[256];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
            size_t size =
                strftime(text, sizeof text, jinja_terminated(call->run, directive), &local);
#pragma GCC diagnostic pop
            jinja_write(&out, (jinja_text){text, size});
        }
    }
    return jinja_string(jinja_written(&out));
}

const jinja_builtin jinja_globals[] = {
    {"cycler", make_cycler, "*", 0},
    {"dict", make_dict, "*", 0},
    {"joiner", make_joiner, "sep?", 0},
    {"lipsum", NULL, "*", 0},
    {"namespace", make_namespace, "*", 0},
    {"raise_exception", raise_exception, "message", 0},
    {"range", make_range, "start stop? step?", 0},
    {"strftime_now", format_now, "format", 0},
    {0},
};
