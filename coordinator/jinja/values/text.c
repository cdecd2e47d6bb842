#include "coordinator/jinja/values/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

jinja_text jinja_text_of(const char *string)
{
    return (jinja_text){string, strlen(string)};
}

jinja_text jinja_text_part(jinja_text text, size_t begin, size_t end)
{
    return (jinja_text){text.data + begin, end - begin};
}

jinja_text jinja_text_from(jinja_text text, size_t begin)
{
    return jinja_text_part(text, begin, text.size);
}

bool jinja_text_equal(jinja_text a, jinja_text b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

bool jinja_text_is(jinja_text text, const char *string)
{
    size_t at = 0;
    while (at < text.size && string[at] && string[at] == text.data[at])
        at++;
    return at == text.size && !string[at];
}

bool jinja_text_starts(jinja_text text, jinja_text prefix)
{
    return prefix.size <= text.size && memcmp(text.data, prefix.data, prefix.size) == 0;
}

bool jinja_text_ends(jinja_text text, jinja_text suffix)
{
    return suffix.size <= text.size &&
           jinja_text_equal(jinja_text_from(text, text.size - suffix.size), suffix);
}

bool jinja_text_has(jinja_text text, size_t at, const char *bytes)
{
    return at < text.size && text.data[at] && strchr(bytes, text.data[at]);
}

static bool continues(char byte)
{
    return (byte & 0xC0) == 0x80;
}

int32_t jinja_text_next(jinja_text text, size_t *at)
{
    const uint8_t *bytes = (const uint8_t *)text.data + *at;
    int32_t character = *bytes;
    ptrdiff_t size = character < 0x80 ? 1 : utf8proc_iterate(bytes, text.size - *at, &character);
    *at += LS_MAX(size, 1);
    return character;
}

int32_t jinja_text_previous(jinja_text text, size_t *at)
{
    do
        --*at;
    while (*at > 0 && continues(text.data[*at]));
    size_t start = *at;
    return jinja_text_next(text, &start);
}

size_t jinja_text_length(jinja_run *run, jinja_text text)
{
    jinja_spend_bytes(run, text.size);
    size_t length = 0;
    for (size_t at = 0; at < text.size; at++)
        length += !continues(text.data[at]);
    return length;
}

size_t jinja_text_position(jinja_run *run, jinja_text text, size_t index)
{
    size_t at = 0;
    while (at < text.size && (continues(text.data[at]) || index-- > 0))
        at++;
    jinja_spend_bytes(run, at);
    return at;
}

ptrdiff_t jinja_text_find(jinja_run *run, jinja_text text, jinja_text needle)
{
    const char *match = memmem(text.data, text.size, needle.data, needle.size);
    jinja_spend_bytes(run, match ? match - text.data + needle.size : text.size);
    return match ? match - text.data : -1;
}

ptrdiff_t jinja_text_find_last(jinja_run *run, jinja_text text, jinja_text needle)
{
    if (needle.size == 0)
        return text.size;
    if (needle.size > text.size)
        return -1;
    for (size_t end = text.size - needle.size + 1; end > 0;) {
        const char *first = memrchr(text.data, needle.data[0], end);
        size_t at = first ? first - text.data : 0;
        jinja_spend(run, 1);
        jinja_spend_bytes(run, end - at + needle.size);
        if (first && memcmp(first, needle.data, needle.size) == 0)
            return at;
        end = at;
    }
    return -1;
}

void jinja_check_text_size(jinja_run *run, size_t size)
{
    if (size > LS_JINJA_TEXT_MAX)
        jinja_fail(run, "the template makes a text of over %d MiB, the limit",
                   LS_JINJA_TEXT_MAX >> 20);
}

/* Grows by size bytes and returns them. There is room for a NUL after them. */
static char *extend(jinja_writer *out, size_t size)
{
    size_t needed = out->size + size;
    jinja_check_text_size(out->run, needed);
    if (!out->data || needed > out->capacity) {
        out->capacity = LS_MIN(LS_MAX(needed + 15, 2 * out->capacity), LS_JINJA_TEXT_MAX);
        char *data = JINJA_NEW(out->run, char, out->capacity + 1);
        if (out->data)
            memcpy(data, out->data, out->size);
        out->data = data;
    }
    out->size = needed;
    return out->data + needed - size;
}

void jinja_write(jinja_writer *out, jinja_text text)
{
    if (text.size > 0)
        memcpy(extend(out, text.size), text.data, text.size);
}

void jinja_write_string(jinja_writer *out, const char *string)
{
    jinja_write(out, jinja_text_of(string));
}

void jinja_write_format(jinja_writer *out, const char *format, ...)
{
    enum {
        STEPS = 16
    }; /* printf is slow beside an operation of the template. */
    va_list arguments;
    va_start(arguments, format);
    size_t size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    jinja_spend(out->run, STEPS + size);
    char *added = extend(out, size);
    va_start(arguments, format);
    vsnprintf(added, size + 1, format, arguments);
    va_end(arguments);
}

void jinja_write_character(jinja_writer *out, int64_t character)
{
    if (character < 0 || character > INT32_MAX || !utf8proc_codepoint_valid(character))
        jinja_fail(out->run, "U+%04" PRIX64 " is not a character that UTF-8 can hold", character);
    uint8_t bytes[4];
    size_t size = utf8proc_encode_char(character, bytes);
    jinja_write(out, (jinja_text){(const char *)bytes, size});
}

void jinja_write_repeated(jinja_writer *out, jinja_text text, int64_t count)
{
    if (count < 1 || text.size == 0)
        return;
    size_t total = LS_MIN(count, LS_JINJA_TEXT_MAX + 1) * text.size;
    char *added = extend(out, total);
    memcpy(added, text.data, text.size);
    for (size_t done = text.size; done < total; done *= 2)
        memcpy(added + done, added, LS_MIN(done, total - done));
}

jinja_text jinja_written(const jinja_writer *out)
{
    return (jinja_text){out->data ? out->data : "", out->size};
}

const char *jinja_terminated(jinja_run *run, jinja_text text)
{
    return memcpy(JINJA_NEW(run, char, text.size + 1), text.data, text.size);
}
