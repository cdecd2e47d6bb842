#include "coordinator/batch/skim.h"

#include <string.h>

static bool is_space(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Returns the place after the closing quote, or `size`. */
static size_t skim_string(ls_skim *self, const char *text, size_t at, size_t size)
{
    for (bool escaped = self->escaped; at < size; self->escaped = escaped) {
        unsigned char byte = text[at++];
        while (!escaped && byte >= ' ' && byte != '"' && byte != '\\' && at < size)
            byte = text[at++];
        if (byte < ' ' || (byte == '"' && !escaped)) {
            self->quoted = self->escaped = false;
            self->broken = byte < ' ';
            self->ended = self->broken || self->depth == 0;
            break;
        }
        escaped = byte == '\\' && !escaped;
    }
    return at;
}

size_t ls_skim_value(ls_skim *self, const char *text, size_t size)
{
    size_t at = 0;
    while (at < size && !self->ended) {
        if (self->quoted) {
            at = skim_string(self, text, at, size);
            continue;
        }
        char byte = text[at];
        bool closes = byte == '}' || byte == ']';
        if (self->depth == 0 && (closes || byte == ',' || is_space(byte))) {
            self->ended = true;
            break;
        }
        at++;
        self->quoted = byte == '"';
        self->newlines += byte == '\n';
        self->depth += (byte == '{' || byte == '[') - closes;
        self->ended = closes && self->depth == 0;
    }
    return at;
}

ls_json_span ls_json_span_trim(ls_json_span span)
{
    while (span.size > 0 && is_space(*span.text))
        span = (ls_json_span){span.text + 1, span.size - 1};
    while (span.size > 0 && is_space(span.text[span.size - 1]))
        span.size--;
    return span;
}

bool ls_json_span_starts_with(ls_json_span span, const char *prefix)
{
    return span.size >= strlen(prefix) && memcmp(span.text, prefix, strlen(prefix)) == 0;
}

bool ls_json_span_is(ls_json_span span, const char *text)
{
    return span.size == strlen(text) && ls_json_span_starts_with(span, text);
}

json_t *ls_json_span_parse(ls_json_span span)
{
    return span.size ? json_loadb(span.text, span.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
                     : NULL;
}

static void advance(ls_json_span *rest, size_t size)
{
    while (size < rest->size && is_space(rest->text[size]))
        size++;
    *rest = (ls_json_span){rest->text + size, rest->size - size};
}

static bool take_mark(ls_json_span *rest, char mark)
{
    if (rest->size == 0 || *rest->text != mark)
        return false;
    advance(rest, 1);
    return true;
}

static bool take_value(ls_json_span *rest, ls_json_span *out)
{
    ls_skim skim = {0};
    *out = (ls_json_span){rest->text, ls_skim_value(&skim, rest->text, rest->size)};
    advance(rest, out->size);
    return skim.ended && !skim.broken && out->size > 0;
}

/* The key has its quotes. */
static bool is_called(ls_json_span key, const char *name)
{
    if (!memchr(key.text, '\\', key.size))
        return ls_json_span_is((ls_json_span){key.text + 1, key.size - 2}, name);
    json_t *text = ls_json_span_parse(key);
    bool same =
        ls_json_span_is((ls_json_span){json_string_value(text), json_string_length(text)}, name);
    json_decref(text);
    return same;
}

static bool take_members(ls_json_span rest, const char *const *names, int count,
                         ls_json_span *values)
{
    if (!take_mark(&rest, '{'))
        return false;
    for (bool first = true; !take_mark(&rest, '}'); first = false) {
        ls_json_span key, value;
        if ((!first && !take_mark(&rest, ',')) || !take_value(&rest, &key) || *key.text != '"' ||
            !take_mark(&rest, ':') || !take_value(&rest, &value))
            return false;
        for (int i = 0; i < count; i++) {
            if (!values[i].text && is_called(key, names[i]))
                values[i] = value;
        }
    }
    return rest.size == 0;
}

bool ls_skim_members(ls_json_span object, const char *const *names, int count, ls_json_span *values)
{
    memset(values, 0, count * sizeof *values);
    if (take_members(ls_json_span_trim(object), names, count, values))
        return true;
    memset(values, 0, count * sizeof *values);
    return false;
}
