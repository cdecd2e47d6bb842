#include "coordinator/text/unicode/unicode.h"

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
