#include "transport/zmq/pack.h"

#include <msgpack.h>
#include <string.h>

static int append(void *out, const char *bytes, size_t size)
{
    ls_buffer_append(out, bytes, size);
    return 0;
}

#define PACKER(out) (&(msgpack_packer){.data = (out), .callback = append})

void ls_pack_array(ls_buffer *out, size_t count)
{
    msgpack_pack_array(PACKER(out), count);
}

void ls_pack_map(ls_buffer *out, size_t count)
{
    msgpack_pack_map(PACKER(out), count);
}

void ls_pack_nil(ls_buffer *out)
{
    msgpack_pack_nil(PACKER(out));
}

void ls_pack_integer(ls_buffer *out, int64_t value)
{
    msgpack_pack_int64(PACKER(out), value);
}

void ls_pack_real(ls_buffer *out, double value)
{
    msgpack_pack_double(PACKER(out), value);
}

void ls_pack_integers(ls_buffer *out, const int32_t *values, size_t count)
{
    ls_pack_array(out, count);
    for (size_t i = 0; i < count; i++)
        ls_pack_integer(out, values[i]);
}

void ls_pack_string(ls_buffer *out, const char *bytes, size_t size)
{
    msgpack_pack_str(PACKER(out), size);
    ls_buffer_append(out, bytes, size);
}

void ls_pack_text(ls_buffer *out, const char *text)
{
    if (text)
        ls_pack_string(out, text, strlen(text));
    else
        ls_pack_nil(out);
}

void ls_pack_json(ls_buffer *out, const json_t *value)
{
    const char *key;
    size_t key_size;
    json_t *member;
    switch (value ? json_typeof(value) : JSON_NULL) {
    case JSON_OBJECT:
        ls_pack_map(out, json_object_size(value));
        json_object_keylen_foreach((json_t *)value, key, key_size, member)
        {
            ls_pack_string(out, key, key_size);
            ls_pack_json(out, member);
        }
        break;
    case JSON_ARRAY:
        ls_pack_array(out, json_array_size(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            ls_pack_json(out, json_array_get(value, i));
        break;
    case JSON_STRING:
        ls_pack_string(out, json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER:
        ls_pack_integer(out, json_integer_value(value));
        break;
    case JSON_REAL:
        ls_pack_real(out, json_real_value(value));
        break;
    case JSON_TRUE:
        msgpack_pack_true(PACKER(out));
        break;
    case JSON_FALSE:
        msgpack_pack_false(PACKER(out));
        break;
    case JSON_NULL:
        ls_pack_nil(out);
        break;
    }
}

void ls_pack_integer_field(ls_buffer *out, const char *key, int64_t value)
{
    ls_pack_text(out, key);
    ls_pack_integer(out, value);
}

void ls_pack_text_field(ls_buffer *out, const char *key, const char *text)
{
    ls_pack_text(out, key);
    ls_pack_text(out, text);
}
