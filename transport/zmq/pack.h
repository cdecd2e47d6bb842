/* transport/zmq/pack.h: appends msgpack values to a buffer. Replies are written with these, and not
 * built as JSON first, because one is made for every token. */
#pragma once
#include <jansson.h>

#include "common/buffer.h"

/* Headers: `count` items, or pairs of a key and a value, must follow. */
void ls_pack_array(ls_buffer *out, size_t count);
void ls_pack_map(ls_buffer *out, size_t count);

void ls_pack_nil(ls_buffer *out);
void ls_pack_integer(ls_buffer *out, int64_t value);
void ls_pack_real(ls_buffer *out, double value);

/* A whole array. */
void ls_pack_integers(ls_buffer *out, const int32_t *values, size_t count);

/* Both take valid UTF-8. A NULL text is packed as nil. */
void ls_pack_string(ls_buffer *out, const char *bytes, size_t size);
void ls_pack_text(ls_buffer *out, const char *text);

/* Keeps the order of keys. NULL is packed as nil. */
void ls_pack_json(ls_buffer *out, const json_t *value);

/* Each appends a key and its value. */
void ls_pack_integer_field(ls_buffer *out, const char *key, int64_t value);
void ls_pack_text_field(ls_buffer *out, const char *key, const char *text);
