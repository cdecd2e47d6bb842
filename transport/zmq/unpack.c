#include "transport/zmq/unpack.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

typedef enum kind {
    KIND_UNUSED,
    KIND_NIL,
    KIND_BOOLEAN,
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_FLOAT,
    KIND_DOUBLE,
    KIND_STRING,
    KIND_BINARY,
    KIND_EXTENSION,
    KIND_ARRAY,
    KIND_MAP,
} kind;

/* A value without its children. */
typedef struct item {
    kind kind;
    uint64_t number; /* A scalar's bits, a payload's size, or the count of items or members. */
    const char *payload;
} item;

typedef struct reader {
    const char *at, *end;
    ls_unpack_limits limits, used;
    const char *key; /* Of the innermost member being read, for messages. */
    int key_size;
} reader;

/* The formats from 0xC0 to 0xDF: the number follows in `width` bytes, or else is given here. */
static const struct {
    uint8_t kind, width, number;
} formats[32] = {
    {KIND_NIL, 0, 0},        {KIND_UNUSED, 0, 0},    {KIND_BOOLEAN, 0, 0},   {KIND_BOOLEAN, 0, 1},
    {KIND_BINARY, 1, 0},     {KIND_BINARY, 2, 0},    {KIND_BINARY, 4, 0},    {KIND_EXTENSION, 1, 0},
    {KIND_EXTENSION, 2, 0},  {KIND_EXTENSION, 4, 0}, {KIND_FLOAT, 4, 0},     {KIND_DOUBLE, 8, 0},
    {KIND_UNSIGNED, 1, 0},   {KIND_UNSIGNED, 2, 0},  {KIND_UNSIGNED, 4, 0},  {KIND_UNSIGNED, 8, 0},
    {KIND_SIGNED, 1, 0},     {KIND_SIGNED, 2, 0},    {KIND_SIGNED, 4, 0},    {KIND_SIGNED, 8, 0},
    {KIND_EXTENSION, 0, 1},  {KIND_EXTENSION, 0, 2}, {KIND_EXTENSION, 0, 4}, {KIND_EXTENSION, 0, 8},
    {KIND_EXTENSION, 0, 16}, {KIND_STRING, 1, 0},    {KIND_STRING, 2, 0},    {KIND_STRING, 4, 0},
    {KIND_ARRAY, 2, 0},      {KIND_ARRAY, 4, 0},     {KIND_MAP, 2, 0},       {KIND_MAP, 4, 0},
};

size_t ls_utf8_prefix(const char *text, size_t size)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    size_t at = 0;
    while (at < size) {
        if (bytes[at] < 0x80) {
            at++;
            continue;
        }
        size_t width = bytes[at] >= 0xF0 ? 4 : bytes[at] >= 0xE0 ? 3 : 2;
        if (bytes[at] < 0xC0 || bytes[at] > 0xF4 || width > size - at)
            return at;
        uint32_t point = bytes[at] & 0x7F >> width;
        for (size_t i = 1; i < width; i++) {
            if ((bytes[at + i] & 0xC0) != 0x80)
                return at;
            point = point << 6 | (bytes[at + i] & 0x3F);
        }
        if (point < least[width] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000))
            return at;
        at += width;
    }
    return at;
}

static uint64_t children_of(const item *value)
{
    return value->kind == KIND_MAP     ? 2 * value->number
           : value->kind == KIND_ARRAY ? value->number
                                       : 0;
}

static ls_status cut_short(ls_error *err)
{
    return ls_fail(err, LS_ERR_INPUT,
                   "the message ends before the values that it announces; send one whole msgpack "
                   "map in one frame");
}

static ls_status read_item(reader *self, item *out, ls_error *err)
{
    if (self->at == self->end)
        return cut_short(err);
    uint8_t first = (uint8_t)*self->at++;
    if (first < 0x80) {
        *out = (item){.kind = KIND_UNSIGNED, .number = first};
    } else if (first < 0xA0) {
        *out = (item){.kind = first < 0x90 ? KIND_MAP : KIND_ARRAY, .number = first & 0x0F};
    } else if (first < 0xC0) {
        *out = (item){.kind = KIND_STRING, .number = first & 0x1F};
    } else if (first >= 0xE0) {
        *out = (item){.kind = KIND_SIGNED, .number = (uint64_t)first - 0x100};
    } else {
        int width = formats[first - 0xC0].width;
        *out = (item){.kind = formats[first - 0xC0].kind, .number = formats[first - 0xC0].number};
        if (width > self->end - self->at)
            return cut_short(err);
        if (out->kind == KIND_SIGNED && (*self->at & 0x80))
            out->number = UINT64_MAX;
        for (int i = 0; i < width; i++)
            out->number = out->number << 8 | (uint8_t)*self->at++;
    }
    if (out->kind == KIND_UNUSED)
        return ls_fail(err, LS_ERR_INPUT, "byte 0xc1 starts no value; send msgpack");

    uint64_t payload_size = out->kind == KIND_STRING || out->kind == KIND_BINARY ? out->number
                            : out->kind == KIND_EXTENSION                        ? out->number + 1
                                                                                 : 0;
    /* Every child takes at least a byte. */
    if (payload_size + children_of(out) > (uint64_t)(self->end - self->at))
        return cut_short(err);
    out->payload = self->at;
    self->at += payload_size;
    return LS_OK;
}

static ls_status skip_value(reader *self, ls_bytes *skipped, ls_error *err)
{
    skipped->data = self->at;
    for (uint64_t left = 1; left > 0; left--) {
        item value;
        LS_TRY(read_item(self, &value, err));
        left += children_of(&value);
    }
    skipped->size = self->at - skipped->data;
    return LS_OK;
}

static ls_status expect_end(const reader *self, ls_error *err)
{
    if (self->at != self->end)
        return ls_fail(err, LS_ERR_INPUT,
                       "%td bytes follow the message's value; send one msgpack map in each frame",
                       self->end - self->at);
    return LS_OK;
}

ls_status ls_unpack_members(ls_bytes bytes, ls_packed_member *members, int capacity, int *count,
                            ls_error *err)
{
    reader self = {.at = bytes.data, .end = bytes.data + bytes.size};
    item map;
    LS_TRY(read_item(&self, &map, err));
    if (map.kind != KIND_MAP)
        return ls_fail(err, LS_ERR_INPUT, "the message is not a msgpack map%s",
                       bytes.data[0] == '{' ? " but JSON; pack it with msgpack" : "; send one");
    if (map.number > (uint64_t)capacity)
        return ls_fail(err, LS_ERR_INPUT,
                       "the message has %" PRIu64 " fields; put the request's under \"body\"",
                       map.number);
    *count = (int)map.number;
    for (int i = 0; i < *count; i++) {
        LS_TRY(skip_value(&self, &members[i].key, err));
        LS_TRY(skip_value(&self, &members[i].value, err));
    }
    return expect_end(&self, err);
}

static ls_status refuse(const reader *self, const char *fault, ls_error *err)
{
    if (!self->key)
        return ls_fail(err, LS_ERR_INPUT, "the message holds %s", fault);
    return ls_fail(err, LS_ERR_INPUT, "\"%.*s\" holds %s", self->key_size, self->key, fault);
}

static ls_status read_counted(reader *self, item *out, ls_error *err)
{
    LS_TRY(read_item(self, out, err));
    if (++self->used.values > self->limits.values)
        return ls_fail(err, LS_ERR_INPUT, "the message has more than %zu values; split it",
                       self->limits.values);
    if (out->kind >= KIND_ARRAY && ++self->used.containers > self->limits.containers)
        return ls_fail(err, LS_ERR_INPUT, "the message has more than %zu maps and arrays; split it",
                       self->limits.containers);
    if (out->kind == KIND_STRING && ls_utf8_prefix(out->payload, out->number) != out->number)
        return refuse(self, "a string that is not UTF-8; encode text as UTF-8", err);
    if (out->kind == KIND_BINARY || out->kind == KIND_EXTENSION)
        return refuse(self, "a msgpack bin or ext, which JSON lacks; send text as str", err);
    return LS_OK;
}

static ls_status read_value(reader *self, int depth, json_t **out, ls_error *err);

static ls_status read_member(reader *self, int depth, json_t *object, ls_error *err)
{
    item key;
    char digits[24];
    LS_TRY(read_counted(self, &key, err));
    if (key.kind == KIND_UNSIGNED || key.kind == KIND_SIGNED) {
        key.payload = digits;
        key.number = key.kind == KIND_SIGNED
                         ? snprintf(digits, sizeof digits, "%" PRId64, (int64_t)key.number)
                         : snprintf(digits, sizeof digits, "%" PRIu64, key.number);
    } else if (key.kind != KIND_STRING ||
               (!self->limits.nul_in_keys && memchr(key.payload, 0, key.number))) {
        return refuse(self, "a key that is not plain text; use strings without NUL", err);
    }

    const char *outer_key = self->key;
    int outer_key_size = self->key_size;
    if (key.kind == KIND_STRING) {
        self->key = key.payload;
        self->key_size = (int)LS_MIN(key.number, 64);
    }
    if (json_object_getn(object, key.payload, key.number))
        return ls_fail(err, LS_ERR_INPUT, "the key \"%.*s\" comes twice in one map; give it once",
                       (int)LS_MIN(key.number, 64), key.payload);
    json_t *value;
    LS_TRY(read_value(self, depth, &value, err));
    json_object_setn_new_nocheck(object, key.payload, key.number, value);
    self->key = outer_key;
    self->key_size = outer_key_size;
    return LS_OK;
}

static ls_status read_children(reader *self, const item *head, int depth, json_t *container,
                               ls_error *err)
{
    if (depth > LS_UNPACK_DEPTH_MAX)
        return ls_fail(err, LS_ERR_INPUT, "the message nests deeper than %d levels; flatten it",
                       LS_UNPACK_DEPTH_MAX);
    for (uint64_t i = 0; i < head->number; i++) {
        if (head->kind == KIND_MAP) {
            LS_TRY(read_member(self, depth, container, err));
        } else {
            json_t *element;
            LS_TRY(read_value(self, depth, &element, err));
            json_array_append_new(container, element);
        }
    }
    return LS_OK;
}

static double real_of(const item *value)
{
    union {
        uint32_t bits;
        float real;
    } narrow = {.bits = (uint32_t)value->number};
    union {
        uint64_t bits;
        double real;
    } wide = {.bits = value->number};
    return value->kind == KIND_FLOAT ? narrow.real : wide.real;
}

static ls_status read_value(reader *self, int depth, json_t **out, ls_error *err)
{
    item value;
    LS_TRY(read_counted(self, &value, err));
    switch (value.kind) {
    case KIND_BOOLEAN:
        *out = json_boolean(value.number);
        return LS_OK;
    case KIND_UNSIGNED:
    case KIND_SIGNED:
        *out = value.kind == KIND_UNSIGNED && value.number > INT64_MAX
                   ? json_real((double)value.number)
                   : json_integer((int64_t)value.number);
        return LS_OK;
    case KIND_FLOAT:
    case KIND_DOUBLE:
        if (!isfinite(real_of(&value)))
            return refuse(self, "NaN or infinity, which JSON lacks; send a finite number", err);
        *out = json_real(real_of(&value));
        return LS_OK;
    case KIND_STRING:
        *out = json_stringn_nocheck(value.payload, value.number);
        return LS_OK;
    case KIND_ARRAY:
    case KIND_MAP: {
        *out = value.kind == KIND_MAP ? json_object() : json_array();
        ls_status status = read_children(self, &value, depth + 1, *out, err);
        if (status != LS_OK)
            json_decref(*out);
        return status;
    }
    default:
        *out = json_null();
        return LS_OK;
    }
}

ls_status ls_unpack(ls_bytes bytes, ls_unpack_limits limits, json_t **out, ls_error *err)
{
    reader self = {.at = bytes.data, .end = bytes.data + bytes.size, .limits = limits};
    json_t *value;
    *out = NULL;
    LS_TRY(read_value(&self, 0, &value, err));
    ls_status status = expect_end(&self, err);
    if (status == LS_OK)
        *out = value;
    else
        json_decref(value);
    return status;
}
