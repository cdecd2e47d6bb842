/* str.format: fields such as {}, {0.role}, {name[key]!r} and {x:>{width}}. */
#include "coordinator/jinja/library/access.h"
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/format.h"
#include "coordinator/jinja/values/print.h"

typedef struct formatter {
    const jinja_call *call;
    size_t unnumbered; /* Fields that took the next argument. */
    bool numbered;     /* Whether any field gave a position. */
} formatter;

__attribute__((noreturn)) static void fail_syntax(const formatter *self)
{
    jinja_fail(self->call->run, "the format '%.*s' has a bad field",
               JINJA_SHOW(self->call->self.text));
}

/* Takes what comes before the first of these bytes, or all. */
static jinja_text take_until(jinja_text *rest, const char *bytes)
{
    size_t size = 0;
    while (size < rest->size && !jinja_text_has(*rest, size, bytes))
        size++;
    jinja_text taken = jinja_text_part(*rest, 0, size);
    *rest = jinja_text_from(*rest, size);
    return taken;
}

static bool take(jinja_text *rest, const char *byte)
{
    bool found = jinja_text_has(*rest, 0, byte);
    *rest = jinja_text_from(*rest, found);
    return found;
}

static jinja_value argument(formatter *self, jinja_text name)
{
    const jinja_call *call = self->call;
    jinja_value key =
        name.size == 0 ? jinja_integer(self->unnumbered++) : jinja_path_key(call->run, name);
    self->numbered |= name.size > 0 && key.kind == JINJA_INTEGER;
    if (self->numbered && self->unnumbered > 0)
        jinja_fail(call->run, "a format must number all its fields or none");
    jinja_value value = key.kind == JINJA_STRING ? jinja_dict_get(call->run, call->keywords, key)
                        : (size_t)key.integer < call->count ? call->arguments[key.integer]
                                                            : jinja_absent();
    if (value.kind == JINJA_ABSENT)
        jinja_fail(call->run, "format has no argument for {%.*s}", JINJA_SHOW(name));
    return value;
}

static jinja_value take_value(formatter *self, jinja_text *field)
{
    jinja_run *run = self->call->run;
    jinja_value value = argument(self, take_until(field, ".[!:"));
    for (;;) {
        if (take(field, ".")) {
            value = jinja_get_attribute(run, value, take_until(field, ".[!:"));
        } else if (take(field, "[")) {
            value = jinja_get_item(run, value, jinja_path_key(run, take_until(field, "]")));
            if (!take(field, "]"))
                fail_syntax(self);
        } else {
            return value;
        }
    }
}

/* Takes a field and the brace that closes it. */
static jinja_text take_field(const formatter *self, jinja_text *rest)
{
    for (size_t at = 0, open = 1; at < rest->size; at++) {
        open += (rest->data[at] == '{') - (rest->data[at] == '}');
        if (open == 0) {
            jinja_text field = jinja_text_part(*rest, 0, at);
            *rest = jinja_text_from(*rest, at + 1);
            return field;
        }
    }
    fail_syntax(self);
}

static jinja_text expand(formatter *self, jinja_text pattern, int nesting);

static jinja_text expand_field(formatter *self, jinja_text field, int nesting)
{
    jinja_run *run = self->call->run;
    jinja_value value = take_value(self, &field);
    if (take(&field, "!")) {
        jinja_text conversion = take_until(&field, ":");
        value = jinja_convert(run, value, conversion.size == 1 ? conversion.data[0] : 0);
    }
    if (nesting > 1 || (field.size > 0 && !take(&field, ":")))
        fail_syntax(self);
    jinja_value text =
        jinja_string_like(value, jinja_format_value(run, value, expand(self, field, nesting + 1)));
    return (self->call->self.is_markup ? jinja_escape(run, text) : text).text;
}

static jinja_text expand(formatter *self, jinja_text pattern, int nesting)
{
    jinja_spend(self->call->run, pattern.size);
    jinja_writer out = {.run = self->call->run};
    while (pattern.size > 0) {
        jinja_write(&out, take_until(&pattern, "{}"));
        if (take(&pattern, "{")) {
            jinja_write(&out, take(&pattern, "{")
                                  ? jinja_text_of("{")
                                  : expand_field(self, take_field(self, &pattern), nesting));
        } else if (take(&pattern, "}")) {
            if (!take(&pattern, "}"))
                fail_syntax(self);
            jinja_write_string(&out, "}");
        }
    }
    return jinja_written(&out);
}

jinja_value jinja_string_format(const jinja_call *call)
{
    return jinja_string_like(call->self, expand(&(formatter){.call = call}, call->self.text, 0));
}

jinja_value jinja_string_format_map(const jinja_call *call)
{
    if (call->arguments[0].kind != JINJA_DICT)
        jinja_fail_type(call->run, "a dict", call->arguments[0]);
    return jinja_string_format(
        &(jinja_call){.run = call->run, .self = call->self, .keywords = call->arguments[0]});
}
