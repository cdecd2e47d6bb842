#include "coordinator/jinja/values/json.h"

#include <math.h>

#include "coordinator/jinja/values/compare.h"
#include "coordinator/jinja/values/print.h"

static jinja_value from_array(jinja_run *run, const json_t *array)
{
    size_t count = json_array_size(array);
    jinja_value *items = JINJA_NEW(run, jinja_value, count);
    for (size_t i = 0; i < count; i++)
        items[i] = jinja_from_json(run, json_array_get(array, i));
    return jinja_collection(JINJA_LIST, items, count);
}

static jinja_value from_object(jinja_run *run, const json_t *object)
{
    size_t count = json_object_size(object);
    jinja_value *items = JINJA_NEW(run, jinja_value, 2 * count), *next = items;
    json_t *iterated = (json_t *)object; /* jansson has no iterator for a const. */
    for (void *at = json_object_iter(iterated); at; at = json_object_iter_next(iterated, at)) {
        *next++ =
            jinja_string((jinja_text){json_object_iter_key(at), json_object_iter_key_len(at)});
        *next++ = jinja_from_json(run, json_object_iter_value(at));
    }
    return jinja_collection(JINJA_DICT, items, count);
}

jinja_value jinja_from_json(jinja_run *run, const json_t *json)
{
    if (json_is_string(json))
        return jinja_string((jinja_text){json_string_value(json), json_string_length(json)});
    if (json_is_integer(json))
        return jinja_integer(json_integer_value(json));
    if (json_is_real(json))
        return jinja_float(json_real_value(json));
    if (json_is_boolean(json))
        return jinja_boolean(json_is_true(json));
    if (json_is_null(json))
        return jinja_none();
    jinja_enter(run);
    jinja_value value = json_is_array(json) ? from_array(run, json) : from_object(run, json);
    jinja_leave(run);
    return value;
}

static void write_escaped(jinja_writer *out, int32_t character)
{
    static const char *const escapes[] = {
        ['\b'] = "\\b", ['\t'] = "\\t", ['\n'] = "\\n",  ['\f'] = "\\f",
        ['\r'] = "\\r", ['"'] = "\\\"", ['\\'] = "\\\\",
    };
    if ((size_t)character < LS_COUNT(escapes) && escapes[character])
        jinja_write_string(out, escapes[character]);
    else if (character <= 0xFFFF)
        jinja_write_format(out, "\\u%04x", character);
    else
        jinja_write_format(out, "\\u%04x\\u%04x", 0xD800 + ((character - 0x10000) >> 10),
                           0xDC00 + (character & 0x3FF));
}

static void write_string(jinja_writer *out, jinja_text text, bool ensure_ascii)
{
    jinja_spend_bytes(out->run, 4 * text.size);
    jinja_write_string(out, "\"");
    size_t written = 0;
    for (size_t at = 0; at < text.size;) {
        uint8_t byte = text.data[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte <= '~' || !ensure_ascii)) {
            at++;
            continue;
        }
        jinja_write(out, jinja_text_part(text, written, at));
        write_escaped(out, jinja_text_next(text, &at));
        written = at;
    }
    jinja_write(out, jinja_text_from(text, written));
    jinja_write_string(out, "\"");
}

/* None, a boolean or a number. */
static void write_scalar(jinja_writer *out, jinja_value value)
{
    if (value.kind == JINJA_NONE)
        jinja_write_string(out, "null");
    else if (value.kind == JINJA_BOOLEAN)
        jinja_write_string(out, value.integer ? "true" : "false");
    else if (value.kind == JINJA_FLOAT && isnan(value.real))
        jinja_write_string(out, "NaN");
    else if (value.kind == JINJA_FLOAT && isinf(value.real))
        jinja_write_string(out, value.real > 0 ? "Infinity" : "-Infinity");
    else if (jinja_is_number(value))
        jinja_write_repr(out, value);
    else
        jinja_fail_type(out->run, "something that JSON can hold", value);
}

static void write_key(jinja_writer *out, jinja_value key, const jinja_json_style *style)
{
    if (key.kind == JINJA_STRING) {
        write_string(out, key.text, style->ensure_ascii);
    } else {
        jinja_write_string(out, "\"");
        write_scalar(out, key);
        jinja_write_string(out, "\"");
    }
    jinja_write(out, style->colon);
}

static void write_break(jinja_writer *out, const jinja_json_style *style, int level)
{
    if (style->has_lines) {
        jinja_write_string(out, "\n");
        jinja_write_repeated(out, style->indent, level);
    }
}

static void write_value(jinja_writer *out, jinja_value value, const jinja_json_style *style,
                        int level)
{
    bool is_dict = value.kind == JINJA_DICT;
    jinja_enter(out->run);
    if (value.kind == JINJA_STRING) {
        write_string(out, value.text, style->ensure_ascii);
    } else if (is_dict || jinja_is_array(value)) {
        if (is_dict && style->sort_keys)
            value = jinja_dict_sorted(out->run, value);
        jinja_write_string(out, is_dict ? "{" : "[");
        for (size_t i = 0; i < value.count; i++) {
            if (i > 0)
                jinja_write(out, style->comma);
            write_break(out, style, level + 1);
            if (is_dict)
                write_key(out, value.items[2 * i], style);
            write_value(out, value.items[is_dict ? 2 * i + 1 : i], style, level + 1);
        }
        if (value.count > 0)
            write_break(out, style, level);
        jinja_write_string(out, is_dict ? "}" : "]");
    } else {
        write_scalar(out, value);
    }
    jinja_leave(out->run);
}

jinja_text jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style)
{
    jinja_writer out = {.run = run};
    write_value(&out, value, style, 0);
    return jinja_written(&out);
}
