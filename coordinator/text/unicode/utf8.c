#include <utf8proc.h>

#include "coordinator/text/unicode/unicode.h"

ls_utf8_state ls_utf8_step(ls_slice text, size_t *size)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t lead = bytes[0];
    *size = 1;
    if (lead < 0x80)
        return LS_UTF8_WHOLE;
    if (lead < 0xC2 || lead > 0xF4)
        return LS_UTF8_BROKEN;

    /* The second byte rules out overlong forms, surrogates and codes past U+10FFFF. */
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (; *size < ls_utf8_size(text.data[0]); ++*size, low = 0x80, high = 0xBF) {
        if (*size == text.size)
            return LS_UTF8_CUT;
        if (bytes[*size] < low || bytes[*size] > high)
            return LS_UTF8_BROKEN;
    }
    return LS_UTF8_WHOLE;
}

size_t ls_utf8_valid_size(ls_slice text)
{
    size_t at = 0;
    for (size_t size; at < text.size; at += size) {
        size = 1;
        if (text.data[at] & 0x80 &&
            ls_utf8_step(ls_slice_part(text, at, text.size), &size) != LS_UTF8_WHOLE)
            break;
    }
    return at;
}

int32_t ls_utf8_read(const char *character)
{
    size_t size = ls_utf8_size(character[0]);
    int32_t code = character[0] & (size == 1 ? 0x7F : 0x7F >> size);
    for (size_t i = 1; i < size; i++)
        code = code << 6 | (character[i] & 0x3F);
    return code;
}

size_t ls_utf8_back(const char *text, size_t offset)
{
    do
        offset--;
    while ((text[offset] & 0xC0) == 0x80);
    return offset;
}

void ls_utf8_append(ls_buffer *out, int32_t code)
{
    uint8_t bytes[4];
    ls_buffer_append(out, bytes, utf8proc_encode_char(code, bytes));
}
