#include "coordinator/text/unicode.h"

#include <assert.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/memory.h"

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
    for (size_t size; at < text.size; at += size)
        if (ls_utf8_step(ls_slice_part(text, at, text.size), &size) != LS_UTF8_WHOLE)
            break;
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

bool ls_unicode_is_space(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool ls_unicode_is_word(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    bool joiner = code == 0x200C || code == 0x200D;
    bool enclosed_letter =
        (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
        (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
    /* The run from LU to NL holds the letters, the marks and the decimal digits. */
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || joiner || enclosed_letter;
}

static int combining_class(int32_t code)
{
    return utf8proc_get_property(code)->combining_class;
}

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

/* A stable sort by combining class. That of utf8proc takes minutes over a megabyte of accents. */
static void order_marks(int32_t *marks, size_t count)
{
    enum {
        CODE_BITS = 21,
        CLASS_SHIFT = 56
    };
    uint64_t *keys = LS_NEW(uint64_t, count);
    for (size_t i = 0; i < count; i++)
        keys[i] = (uint64_t)combining_class(marks[i]) << CLASS_SHIFT | i << CODE_BITS | marks[i];
    qsort(keys, count, sizeof *keys, compare_keys);
    for (size_t i = 0; i < count; i++)
        marks[i] = keys[i] & ((1 << CODE_BITS) - 1);
    free(keys);
}

static void normalize_run(ls_slice run, ls_normal_form form, ls_buffer *scratch, ls_buffer *out)
{
    bool compatible = form == LS_NFKC || form == LS_NFKD;
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0);
    ls_buffer_truncate(scratch, 0);
    for (size_t at = 0; at < run.size; at += ls_utf8_size(run.data[at])) {
        int32_t parts[18]; /* U+FDFA has the most. */
        size_t count = utf8proc_decompose_char(ls_utf8_read(run.data + at), parts, LS_COUNT(parts),
                                               options, NULL);
        assert(count <= LS_COUNT(parts));
        ls_buffer_append(scratch, parts, count * sizeof *parts);
    }

    int32_t *codes = (int32_t *)scratch->data;
    size_t count = scratch->size / sizeof *codes;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && combining_class(codes[end]) != 0)
            end++;
        if (end - start > 1)
            order_marks(codes + start, end - start);
    }
    if (form == LS_NFC || form == LS_NFKC)
        count = utf8proc_normalize_utf32(codes, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < count; i++)
        ls_utf8_append(out, codes[i]);
}

void ls_unicode_normalize(ls_slice text, ls_normal_form form, ls_buffer *out)
{
    /* No form changes ASCII, except the one character before a run of others. */
    ls_buffer scratch = {0};
    size_t done = 0;
    for (size_t at = 0; at < text.size; at++) {
        if (!(text.data[at] & 0x80))
            continue;
        size_t start = at > 0 ? at - 1 : 0;
        while (at < text.size && text.data[at] & 0x80)
            at++;
        ls_buffer_append(out, text.data + done, start - done);
        normalize_run(ls_slice_part(text, start, at), form, &scratch, out);
        done = at;
    }
    ls_buffer_append(out, text.data + done, text.size - done);
    ls_buffer_free(&scratch);
}

/* The printable bytes of Latin-1 spell themselves. The other 68 take the codes from 256 up. */
static int32_t code_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return 256 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 289 + (byte - 0x7F);
    return byte == 0xAD ? 323 : byte;
}

static int byte_of_code(int32_t code)
{
    int byte = code < 256 ? code : code < 289 ? code - 256 : code < 323 ? code - 289 + 0x7F : 0xAD;
    return code_of_byte(byte) == code ? byte : -1;
}

void ls_byte_level_spell(ls_slice bytes, ls_buffer *out)
{
    char *next = ls_buffer_extend(out, 2 * bytes.size);
    for (size_t i = 0; i < bytes.size; i++) {
        int32_t code = code_of_byte(bytes.data[i]);
        if (code >= 0x80)
            *next++ = 0xC0 | code >> 6;
        *next++ = code >= 0x80 ? 0x80 | (code & 0x3F) : code;
    }
    ls_buffer_truncate(out, next - out->data);
}

void ls_byte_level_read(ls_slice piece, ls_buffer *out)
{
    size_t start = out->size;
    char *next = ls_buffer_extend(out, piece.size);
    for (size_t at = 0; at < piece.size; at += ls_utf8_size(piece.data[at])) {
        int byte = byte_of_code(ls_utf8_read(piece.data + at));
        if (byte < 0) {
            ls_buffer_truncate(out, start);
            ls_buffer_append(out, piece.data, piece.size);
            return;
        }
        *next++ = byte;
    }
    ls_buffer_truncate(out, next - out->data);
}
