/* coordinator/text/unicode/unicode.h: UTF-8, character classes and normal forms. Apart from
 * ls_utf8_step and ls_utf8_valid_size, every function expects valid text. */
#pragma once
#include "common/buffer.h"

/* Borrowed bytes, with no promise of a NUL after them. */
typedef struct ls_slice {
    const char *data;
    size_t size;
} ls_slice;

#define LS_SLICE(literal) ((ls_slice){(literal), sizeof(literal) - 1})

LS_PORTABLE ls_slice ls_slice_of(const ls_buffer *buffer)
{
    return (ls_slice){ls_buffer_text(buffer), buffer->size};
}

LS_PORTABLE ls_slice ls_slice_part(ls_slice text, size_t start, size_t end)
{
    return (ls_slice){text.data + start, end - start};
}

typedef enum ls_utf8_state {
    LS_UTF8_WHOLE,
    LS_UTF8_CUT, /* The text ends inside a character. */
    LS_UTF8_BROKEN,
} ls_utf8_state;

/* Judges the start of a text that is not empty. *size is that of the character, or of the bytes
 * that one U+FFFD stands for. */
ls_utf8_state ls_utf8_step(ls_slice text, size_t *size);

/* The size of the longest start of the text that is whole characters. */
size_t ls_utf8_valid_size(ls_slice text);

/* The size of the character that starts with this byte. */
LS_PORTABLE size_t ls_utf8_size(char lead)
{
    uint8_t byte = lead;
    return 1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

int32_t ls_utf8_read(const char *character);

/* Where the character that ends at this offset starts. */
size_t ls_utf8_back(const char *text, size_t offset);

void ls_utf8_append(ls_buffer *out, int32_t code);

typedef struct ls_code_range {
    int32_t first, last;
    char category[3]; /* The general category, as "Lu", in sets that give one. */
} ls_code_range;

/* In order, and not empty. */
typedef struct ls_code_set {
    const ls_code_range *ranges;
    size_t count;
} ls_code_set;

/* The range that holds the code, or NULL. */
const ls_code_range *ls_code_set_find(ls_code_set set, int32_t code);

/* What Unicode 15 and 16 added. The reference knows these; a host's libraries may not. */
extern const ls_code_set ls_unicode_recent;

/* \s and \w of Unicode's report on regular expressions. */
bool ls_unicode_is_space(int32_t code);
bool ls_unicode_is_word(int32_t code);

typedef enum ls_normal_form {
    LS_NFC,
    LS_NFD,
    LS_NFKC,
    LS_NFKD,
} ls_normal_form;

void ls_unicode_normalize(ls_slice text, ls_normal_form form, ls_buffer *out);

/* Byte-level vocabularies spell each byte as one printable character: a space is "Ġ". */
void ls_byte_level_spell(ls_slice bytes, ls_buffer *out);

/* Appends the bytes that the piece spells; or the piece itself, if it has any other character. */
void ls_byte_level_read(ls_slice piece, ls_buffer *out);
