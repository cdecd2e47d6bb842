#include <assert.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "common/memory.h"
#include "coordinator/text/unicode/unicode.h"

/* The reference normalizes by Unicode 9. It leaves everything in these ranges alone, while later
 * versions, up to 16, do not. U+11A7 is here because utf8proc 2.8 drops it after a syllable. */
static const ls_code_range inert_ranges[] = {
    {0x7FD, 0x7FD, ""},     {0x897, 0x8D3, ""},     {0x9FE, 0x9FE, ""},     {0xC3C, 0xC3C, ""},
    {0xD3B, 0xD3C, ""},     {0xEBA, 0xEBA, ""},     {0x11A7, 0x11A7, ""},   {0x1715, 0x1715, ""},
    {0x1ABF, 0x1ACE, ""},   {0x1DF6, 0x1DFA, ""},   {0x32FF, 0x32FF, ""},   {0xA7F2, 0xA7F4, ""},
    {0xA82C, 0xA82C, ""},   {0xAB69, 0xAB69, ""},   {0x105C0, 0x107BA, ""}, {0x10D24, 0x10F85, ""},
    {0x11070, 0x11070, ""}, {0x1133B, 0x1133B, ""}, {0x11380, 0x113E2, ""}, {0x1145E, 0x1145E, ""},
    {0x11839, 0x11A99, ""}, {0x11D42, 0x16139, ""}, {0x16D40, 0x16FF1, ""}, {0x1CCD6, 0x1CCF9, ""},
    {0x1E030, 0x1E5EF, ""}, {0x1F16C, 0x1F16C, ""}, {0x1FBF0, 0x1FBF9, ""},
};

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

static bool may_change(const char *character)
{
    static const ls_code_set inert = {inert_ranges, LS_COUNT(inert_ranges)};
    return *character & 0x80 && !ls_code_set_find(inert, ls_utf8_read(character));
}

void ls_unicode_normalize(ls_slice text, ls_normal_form form, ls_buffer *out)
{
    ls_buffer scratch = {0};
    size_t done = 0;
    for (size_t at = 0; at < text.size;) {
        if (!may_change(text.data + at)) {
            at += ls_utf8_size(text.data[at]);
            continue;
        }
        /* An ASCII letter before the run may take its accents. */
        size_t start = at > 0 && !(text.data[at - 1] & 0x80) ? at - 1 : at;
        while (at < text.size && may_change(text.data + at))
            at += ls_utf8_size(text.data[at]);
        ls_buffer_append(out, text.data + done, start - done);
        normalize_run(ls_slice_part(text, start, at), form, &scratch, out);
        done = at;
    }
    ls_buffer_append(out, text.data + done, text.size - done);
    ls_buffer_free(&scratch);
}
