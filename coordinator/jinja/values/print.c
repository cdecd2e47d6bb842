#include "coordinator/jinja/values/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/jinja/values/sequence.h"
#include "coordinator/jinja/values/unicode.h"

enum {
    DIGITS_SURE = 15,   /* A normal float with no more digits than this keeps them. */
    DIGITS_ENOUGH = 17, /* These tell any two floats apart. */
    DIGITS_EXACT = 767, /* No float has more that are not 0. */
};

/* Spells a float that is not negative as "d.ddde+xx". */
static void spell_shortest(jinja_run *run, char *spelled, size_t size, double real)
{
    for (int digits = isnormal(real) ? DIGITS_SURE : 1; digits <= DIGITS_ENOUGH; digits++) {
        jinja_spend(run, 32);
        snprintf(spelled, size, "%#.*e", digits - 1, real);
        double nearest = strtod(spelled, NULL);
        if (nearest == real)
            return;
        /* At a power of two the floats below are closer together, so the nearest decimal may miss
         * where the next one up does not. */
        int exponent;
        if (nearest < real && frexp(real, &exponent) == 0.5 && digits > 1 &&
            spelled[digits] < '9') {
            spelled[digits]++;
            if (strtod(spelled, NULL) == real)
                return;
        }
    }
}

void jinja_write_float(jinja_writer *out, double real, int digits)
{
    char spelled[DIGITS_EXACT + 16];
    if (digits == 0)
        spell_shortest(out->run, spelled, sizeof spelled, fabs(real));
    else
        snprintf(spelled, sizeof spelled, "%#.*e", LS_MIN(digits, DIGITS_EXACT) - 1, fabs(real));
    size_t mark = strcspn(spelled, "e");
    int exponent = strtol(spelled + mark + 1, NULL, 10);
    spelled[1] = spelled[0];
    jinja_text figures = {spelled + 1, mark - 1}, zero = jinja_text_of("0");
    while (figures.size > 1 && figures.data[figures.size - 1] == '0')
        figures.size--;

    jinja_write_string(out, signbit(real) ? "-" : "");
    if (exponent < -4 || exponent >= (digits == 0 ? DIGITS_ENOUGH : digits) - 1) {
        jinja_write_format(out, "%c%s%.*se%+03d", figures.data[0], figures.size > 1 ? "." : "",
                           JINJA_SHOW(jinja_text_from(figures, 1)), exponent);
    } else if (exponent < 0) {
        jinja_write_string(out, "0.");
        jinja_write_repeated(out, zero, -exponent - 1);
        jinja_write(out, figures);
    } else {
        size_t whole = LS_MIN((size_t)exponent + 1, figures.size);
        jinja_write(out, jinja_text_part(figures, 0, whole));
        jinja_write_repeated(out, zero, exponent + 1 - whole);
        jinja_write_string(out, ".");
        jinja_write(out, whole < figures.size ? jinja_text_from(figures, whole) : zero);
    }
}

static void write_numbered(jinja_writer *out, int32_t character)
{
    if (character <= 0xFF)
        jinja_write_format(out, "\\x%02x", character);
    else if (character <= 0xFFFF)
        jinja_write_format(out, "\\u%04x", character);
    else
        jinja_write_format(out, "\\U%08x", character);
}

jinja_text jinja_ascii(jinja_run *run, jinja_text text)
{
    jinja_spend(run, text.size);
    jinja_writer out = {.run = run};
    for (size_t at = 0; at < text.size;) {
        int32_t character = jinja_text_next(text, &at);
        if (character < 0x80)
            jinja_write_character(&out, character);
        else
            write_numbered(&out, character);
    }
    return jinja_written(&out);
}

static void write_quoted(jinja_writer *out, jinja_text text)
{
    jinja_spend(out->run, text.size);
    char quote =
        memchr(text.data, '\'', text.size) && !memchr(text.data, '"', text.size) ? '"' : '\'';
    jinja_write_character(out, quote);
    for (size_t at = 0; at < text.size;) {
        int32_t character = jinja_text_next(text, &at);
        if (character == quote || character == '\\')
            jinja_write_character(out, '\\');
        if (character == '\n' || character == '\r' || character == '\t')
            jinja_write_string(out, character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t");
        else if (jinja_is_printable(character))
            jinja_write_character(out, character);
        else
            write_numbered(out, character);
    }
    jinja_write_character(out, quote);
}

static void write_items(jinja_writer *out, const char *open, jinja_value value, const char *close)
{
    jinja_write_string(out, open);
    for (size_t i = 0; i < value.count; i++) {
        jinja_write_string(out, i > 0 ? ", " : "");
        jinja_write_repr(out, jinja_at(value, i));
        if (value.kind == JINJA_DICT) {
            jinja_write_string(out, ": ");
            jinja_write_repr(out, value.items[2 * i + 1]);
        }
    }
    jinja_write_string(out, close);
}

void jinja_write_repr(jinja_writer *out, jinja_value value)
{
    jinja_enter(out->run);
    switch (value.kind) {
    case JINJA_ABSENT:
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        jinja_write_string(out, jinja_type_name(value));
        break;
    case JINJA_BOOLEAN:
        jinja_write_string(out, value.integer ? "True" : "False");
        break;
    case JINJA_INTEGER:
        jinja_write_format(out, "%" PRId64, value.integer);
        break;
    case JINJA_FLOAT:
        if (isfinite(value.real))
            jinja_write_float(out, value.real, 0);
        else
            jinja_write_string(out, isnan(value.real) ? "nan" : value.real > 0 ? "inf" : "-inf");
        break;
    case JINJA_STRING:
        jinja_write_string(out, value.is_markup ? "Markup(" : "");
        write_quoted(out, value.text);
        jinja_write_string(out, value.is_markup ? ")" : "");
        break;
    case JINJA_LIST:
        write_items(out, "[", value, "]");
        break;
    case JINJA_TUPLE:
        write_items(out, "(", value, value.count == 1 ? ",)" : ")");
        break;
    case JINJA_DICT:
        write_items(out, "{", value, "}");
        break;
    case JINJA_KEYS:
    case JINJA_VALUES:
    case JINJA_ITEMS:
        jinja_write_string(out, jinja_type_name(value));
        write_items(out, "([", value, "])");
        break;
    case JINJA_RANGE:
        jinja_write_format(out, "range(%" PRId64 ", %" PRId64, value.range->start,
                           value.range->stop);
        if (value.range->step != 1)
            jinja_write_format(out, ", %" PRId64, value.range->step);
        jinja_write_string(out, ")");
        break;
    case JINJA_OBJECT:
        if (value.object->class->write)
            value.object->class->write(out, value.object);
        else /* Python adds an address, which nothing can depend on. */
            jinja_write_format(out, "<%s object>", jinja_type_name(value));
        break;
    }
    jinja_leave(out->run);
}

jinja_text jinja_repr(jinja_run *run, jinja_value value)
{
    jinja_writer out = {.run = run};
    jinja_write_repr(&out, value);
    return jinja_written(&out);
}

void jinja_write_str(jinja_writer *out, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        jinja_write(out, value.text);
    else if (value.kind != JINJA_UNDEFINED)
        jinja_write_repr(out, value);
}

jinja_value jinja_to_string(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value;
    jinja_writer out = {.run = run};
    jinja_write_str(&out, value);
    return jinja_string(jinja_written(&out));
}

jinja_value jinja_escape(jinja_run *run, jinja_value value)
{
    if (value.is_markup)
        return value;
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;",
    };
    jinja_text text = jinja_to_string(run, value).text;
    jinja_spend(run, text.size);
    jinja_writer out = {.run = run};
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = text.data[at];
        if (byte < LS_COUNT(entities) && entities[byte])
            jinja_write_string(&out, entities[byte]);
        else
            jinja_write(&out, jinja_text_part(text, at, at + 1));
    }
    return (jinja_value){.kind = JINJA_STRING, .is_markup = true, .text = jinja_written(&out)};
}
