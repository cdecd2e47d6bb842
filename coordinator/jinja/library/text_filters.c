/* Filters that turn a value into other text. */
#include <ctype.h>

#include "coordinator/jinja/library/builtin.h"
#include "coordinator/jinja/library/strings.h"
#include "coordinator/jinja/values/format.h"
#include "coordinator/jinja/values/json.h"
#include "coordinator/jinja/values/print.h"
#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

static jinja_value to_string(const jinja_call *call)
{
    return jinja_to_string(call->run, call->self);
}

static jinja_value as_method(const jinja_call *call, jinja_value (*method)(const jinja_call *))
{
    jinja_call on_string = *call;
    on_string.self = to_string(call);
    return method(&on_string);
}

static jinja_value change_case(const jinja_call *call)
{
    return as_method(call, jinja_string_change_case);
}

static jinja_value trim(const jinja_call *call)
{
    return as_method(call, jinja_string_strip);
}

static jinja_value center(const jinja_call *call)
{
    return as_method(call, jinja_string_pad);
}

static bool precedes_word(int32_t character)
{
    return jinja_is_space(character) || character == '-' || character == '(' || character == '{' ||
           character == '[' || character == '<';
}

/* Unlike str.title, it starts no word after an apostrophe or a digit. */
static jinja_value title(const jinja_call *call)
{
    jinja_text text = to_string(call).text;
    jinja_writer out = {.run = call->run};
    for (size_t at = 0; at < text.size;) {
        size_t first = at;
        bool in_word = !precedes_word(jinja_text_next(text, &at));
        size_t second = at;
        for (size_t next = at; in_word && at < text.size; at = in_word ? next : at)
            in_word = !precedes_word(jinja_text_next(text, &next));
        jinja_write(
            &out, jinja_change_case(call->run, jinja_text_part(text, first, second), JINJA_UPPER));
        jinja_write(&out,
                    jinja_change_case(call->run, jinja_text_part(text, second, at), JINJA_LOWER));
    }
    return jinja_string(jinja_written(&out));
}

static jinja_value replace(const jinja_call *call)
{
    jinja_run *run = call->run;
    int64_t count = jinja_is_nothing(call->arguments[2]) ? -1 : jinja_integer_argument(call, 2, -1);
    return jinja_string(jinja_replace(run, to_string(call).text,
                                      jinja_to_string(run, call->arguments[0]).text,
                                      jinja_to_string(run, call->arguments[1]).text, count));
}

static jinja_value format(const jinja_call *call)
{
    if (call->count > 0 && call->keywords.count > 0)
        jinja_fail(call->run, "format takes positional or keyword arguments, not both");
    return jinja_format_percent(call->run, to_string(call),
                                call->keywords.count > 0
                                    ? call->keywords
                                    : jinja_collection(JINJA_TUPLE, call->arguments, call->count));
}

static jinja_value count_words(const jinja_call *call)
{
    jinja_text text = to_string(call).text;
    jinja_spend(call->run, text.size);
    int64_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < text.size;) {
        int32_t character = jinja_text_next(text, &at);
        bool is_part = character == '_' || jinja_is_alphanumeric(character);
        count += is_part && !in_word;
        in_word = is_part;
    }
    return jinja_integer(count);
}

static jinja_value escape(const jinja_call *call)
{
    return jinja_escape(call->run, call->self);
}

static jinja_value force_escape(const jinja_call *call)
{
    return jinja_escape(call->run, jinja_string(to_string(call).text));
}

static jinja_value mark_safe(const jinja_call *call)
{
    jinja_value string = to_string(call);
    string.is_markup = true;
    return string;
}

static void write_url_quoted(jinja_writer *out, jinja_value value, bool in_query)
{
    jinja_text text = jinja_to_string(out->run, value).text;
    jinja_spend(out->run, text.size);
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = text.data[at];
        if ((byte < 0x80 && isalnum(byte)) || jinja_text_has(text, at, in_query ? "_.-~" : "_.-~/"))
            jinja_write_character(out, byte);
        else if (byte == ' ' && in_query)
            jinja_write_string(out, "+");
        else
            jinja_write_format(out, "%%%02X", byte);
    }
}

static jinja_value url_encode(const jinja_call *call)
{
    jinja_writer out = {.run = call->run};
    jinja_value pairs = call->self;
    if (pairs.kind == JINJA_STRING || !jinja_is_iterable(pairs)) {
        write_url_quoted(&out, pairs, false);
        return jinja_string(jinja_written(&out));
    }
    if (pairs.kind == JINJA_DICT)
        pairs.kind = JINJA_ITEMS;
    jinja_iterator items = jinja_iterate(call->run, pairs);
    for (jinja_value item; jinja_next(&items, &item);) {
        const jinja_value *pair = jinja_unpack(call->run, item, 2);
        jinja_write_string(&out, out.size > 0 ? "&" : "");
        write_url_quoted(&out, pair[0], true);
        jinja_write_string(&out, "=");
        write_url_quoted(&out, pair[1], true);
    }
    return jinja_string(jinja_written(&out));
}

static jinja_value xml_attributes(const jinja_call *call)
{
    jinja_run *run = call->run;
    if (call->self.kind != JINJA_DICT)
        jinja_fail_type(run, "a dict", call->self);
    bool leading_space = jinja_is_true(jinja_argument_or(call, 0, jinja_boolean(true)));
    jinja_spend(run, call->self.count);
    jinja_writer out = {.run = run};
    for (size_t i = 0; i < call->self.count; i++) {
        jinja_value key = call->self.items[2 * i], value = call->self.items[2 * i + 1];
        if (value.kind == JINJA_NONE || value.kind == JINJA_UNDEFINED)
            continue;
        jinja_text name = jinja_as_text(run, key);
        for (size_t at = 0; at < name.size; at++)
            if (jinja_text_has(name, at, " \t\n\r\f\v/>="))
                jinja_fail(run, "'%.*s' cannot name an attribute", JINJA_SHOW(name));
        jinja_write_string(&out, leading_space || out.size > 0 ? " " : "");
        jinja_write(&out, jinja_escape(run, key).text);
        jinja_write_string(&out, "=\"");
        jinja_write(&out, jinja_escape(run, value).text);
        jinja_write_string(&out, "\"");
    }
    return jinja_string(jinja_written(&out));
}

/* transformers' own, which is json.dumps and does not escape for HTML. */
static jinja_value to_json(const jinja_call *call)
{
    jinja_run *run = call->run;
    jinja_value indent = call->arguments[1], separators = call->arguments[2];
    jinja_json_style style = {
        .ensure_ascii = jinja_is_true(call->arguments[0]),
        .sort_keys = jinja_is_true(call->arguments[3]),
        .has_lines = !jinja_is_nothing(indent),
        .comma = jinja_text_of(jinja_is_nothing(indent) ? ", " : ","),
        .colon = jinja_text_of(": "),
    };
    if (style.has_lines)
        style.indent = jinja_indentation(run, indent);
    if (!jinja_is_nothing(separators)) {
        const jinja_value *pair = jinja_unpack(run, separators, 2);
        style.comma = jinja_as_text(run, pair[0]);
        style.colon = jinja_as_text(run, pair[1]);
    }
    return jinja_string(jinja_to_json(run, call->self, &style));
}

const jinja_builtin jinja_text_filters[] = {
    {"capitalize", change_case, "", JINJA_CAPITALIZE},
    {"center", center, "width?", JINJA_BOTH},
    {"e", escape, "", 0},
    {"escape", escape, "", 0},
    {"forceescape", force_escape, "", 0},
    {"format", format, "*", 0},
    {"lower", change_case, "", JINJA_LOWER},
    {"replace", replace, "old new count?", 0},
    {"safe", mark_safe, "", 0},
    {"string", to_string, "", 0},
    {"striptags", NULL, "*", 0},
    {"title", title, "", 0},
    {"tojson", to_json, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"trim", trim, "chars?", JINJA_BOTH},
    {"upper", change_case, "", JINJA_UPPER},
    {"urlencode", url_encode, "", 0},
    {"urlize", NULL, "*", 0},
    {"wordcount", count_words, "", 0},
    {"xmlattr", xml_attributes, "autospace?", 0},
    {0},
};
