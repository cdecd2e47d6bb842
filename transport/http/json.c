#include "transport/http/json.h"

#include <math.h>
#include <msgpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

#define INVALID(...) ls_refuse(refusal, LS_ERROR_INVALID, "invalid_json", NULL, __VA_ARGS__)

/* jansson has no limits of its own, and would turn 32 MiB of "[]," into gigabytes. */
static ls_status check_counts(ls_bytes text, ls_refusal *refusal)
{
    size_t values = 0, containers = 0;
    bool quoted = false;
    for (size_t at = 0; at < text.size; at++) {
        char byte = text.data[at];
        quoted ^= byte == '"';
        at += quoted && byte == '\\';
        containers += !quoted && (byte == '[' || byte == '{');
        values += !quoted && (byte == ',' || byte == ':');
    }
    const ls_unpack_limits most = LS_BODY_LIMITS;
    if (values > most.values || containers > most.containers)
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", NULL,
                         "the body has more than %zu values, or %zu objects and arrays; split it",
                         most.values, most.containers);
    return LS_OK;
}

ls_status ls_json_read(ls_bytes text, json_t **out, ls_refusal *refusal)
{
    *out = NULL;
    if (text.size >= 3 && memcmp(text.data, "\xEF\xBB\xBF", 3) == 0) /* As Windows saves files. */
        text = (ls_bytes){text.data + 3, text.size - 3};
    LS_TRY(check_counts(text, refusal));
    json_error_t fault = {0};
    *out = text.size == 0
               ? json_object()
               : json_loadb(text.data, text.size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    if (*out)
        return LS_OK;
    enum json_error_code code = json_error_code(&fault);
    return INVALID("cannot read the body, at byte %d: %s; %s", fault.position, fault.text,
                   code == json_error_invalid_utf8       ? "send it as UTF-8, uncompressed"
                   : code == json_error_duplicate_key    ? "give each field once"
                   : code == json_error_numeric_overflow ? "keep integers within 63 bits"
                   : code == json_error_stack_overflow   ? "nest it less deeply"
                                                         : "send one JSON object");
}

struct msgpack_zone *ls_json_zone_create(void)
{
    msgpack_zone *zone = LS_NEW(msgpack_zone, 1);
    if (!msgpack_zone_init(zone, MSGPACK_ZONE_CHUNK_SIZE))
        abort();
    return zone;
}

void ls_json_zone_destroy(struct msgpack_zone *zone)
{
    if (zone)
        msgpack_zone_destroy(zone);
    free(zone);
}

/* Besides what JSON demands, U+0085, U+2028 and U+2029 are escaped: httpx, for one, would split a
 * stream's lines at them. Returns the character's size, or 0 if it stays as it is. */
static size_t find_escape(const uint8_t *at, size_t left, unsigned *point)
{
    *point = at[0];
    if (at[0] < 0x80)
        return at[0] < ' ' || at[0] == '"' || at[0] == '\\';
    if (at[0] == 0xC2 && left >= 2 && at[1] == 0x85) {
        *point = 0x85;
        return 2;
    }
    if (at[0] == 0xE2 && left >= 3 && at[1] == 0x80 && (at[2] & 0xFE) == 0xA8) {
        *point = 0x2028 + (at[2] & 1);
        return 3;
    }
    return 0;
}

static void write_string(msgpack_object_str text, ls_buffer *out)
{
    text.ptr = text.size > 0 ? text.ptr : ""; /* msgpack-c may give NULL. */
    ls_buffer_append(out, "\"", 1);
    size_t plain = 0;
    for (size_t at = 0, size; at < text.size; at += LS_MAX(size, 1)) {
        unsigned point;
        size = find_escape((const uint8_t *)text.ptr + at, text.size - at, &point);
        if (size == 0)
            continue;
        ls_buffer_append(out, text.ptr + plain, at - plain);
        plain = at + size;
        if (point == '\n' || point == '"' || point == '\\')
            ls_buffer_append(out, (char[]){'\\', (char)(point == '\n' ? 'n' : point)}, 2);
        else
            ls_buffer_append_format(out, "\\u%04x", point);
    }
    ls_buffer_append(out, text.ptr + plain, text.size - plain);
    ls_buffer_append(out, "\"", 1);
}

static void write_integer(uint64_t magnitude, bool negative, ls_buffer *out)
{
    char digits[24], *first = digits + sizeof digits;
    do {
        *--first = (char)('0' + magnitude % 10);
    } while (magnitude /= 10);
    if (negative)
        *--first = '-';
    ls_buffer_append(out, first, digits + sizeof digits - first);
}

static void write_real(double value, ls_buffer *out)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.17g", value);
    ls_buffer_append_text(out, isfinite(value) ? digits : "null");
    if (isfinite(value) && !strpbrk(digits, ".e"))
        ls_buffer_append_text(out, ".0");
}

static void write_value(const msgpack_object *value, ls_buffer *out);

static void write_map(msgpack_object_map map, ls_buffer *out)
{
    ls_buffer_append(out, "{", 1);
    for (uint32_t i = 0; i < map.size; i++) {
        bool bare = map.ptr[i].key.type != MSGPACK_OBJECT_STR; /* A token id. */
        ls_buffer_append(out, ",", i > 0);
        ls_buffer_append(out, "\"", bare);
        write_value(&map.ptr[i].key, out);
        ls_buffer_append_text(out, bare ? "\":" : ":");
        write_value(&map.ptr[i].val, out);
    }
    ls_buffer_append(out, "}", 1);
}

static void write_value(const msgpack_object *value, ls_buffer *out)
{
    switch (value->type) {
    case MSGPACK_OBJECT_MAP:
        write_map(value->via.map, out);
        break;
    case MSGPACK_OBJECT_ARRAY:
        ls_buffer_append(out, "[", 1);
        for (uint32_t i = 0; i < value->via.array.size; i++) {
            ls_buffer_append(out, ",", i > 0);
            write_value(&value->via.array.ptr[i], out);
        }
        ls_buffer_append(out, "]", 1);
        break;
    case MSGPACK_OBJECT_STR:
        write_string(value->via.str, out);
        break;
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        write_integer(value->via.u64, false, out);
        break;
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        write_integer(-value->via.u64, true, out);
        break;
    case MSGPACK_OBJECT_FLOAT32:
    case MSGPACK_OBJECT_FLOAT64:
        write_real(value->via.f64, out);
        break;
    case MSGPACK_OBJECT_BOOLEAN:
        ls_buffer_append_text(out, value->via.boolean ? "true" : "false");
        break;
    default:
        ls_buffer_append_text(out, "null");
    }
}

static bool unpack_next(ls_bytes bytes, size_t *at, msgpack_zone *zone, msgpack_object *out)
{
    msgpack_unpack_return result = msgpack_unpack(bytes.data, bytes.size, at, zone, out);
    return result == MSGPACK_UNPACK_SUCCESS || result == MSGPACK_UNPACK_EXTRA_BYTES;
}

ls_status ls_json_write(ls_bytes packed, struct msgpack_zone *zone, ls_buffer *out,
                        ls_refusal *refusal)
{
    msgpack_object value;
    bool readable = unpack_next(packed, &(size_t){0}, zone, &value);
    if (readable)
        write_value(&value, out);
    msgpack_zone_clear(zone);
    if (!readable)
        return ls_refuse(refusal, LS_ERROR_SERVER, "bad_reply", NULL,
                         "the gateway cannot read the coordinator's reply; report this");
    return LS_OK;
}

static bool is_word(const msgpack_object *value, const char *word)
{
    return value->type == MSGPACK_OBJECT_STR && value->via.str.size == strlen(word) &&
           memcmp(value->via.str.ptr, word, strlen(word)) == 0;
}

bool ls_json_open_reply(ls_bytes message, struct msgpack_zone *zone, ls_reply_view *out)
{
    msgpack_object head[7]; /* "v", 1, "id", the id, "event", the event, "body". */
    size_t at = 1;          /* After the map's own byte. */
    for (size_t i = 0; i < LS_COUNT(head); i++) {
        if (!unpack_next(message, &at, zone, &head[i]))
            return false;
    }
    *out = (ls_reply_view){.id = head[3].via.i64,
                           .is_chunk = is_word(&head[5], "chunk"),
                           .is_error = is_word(&head[5], "error"),
                           .body = {message.data + at, message.size - at}};
    return head[3].type == MSGPACK_OBJECT_POSITIVE_INTEGER && is_word(&head[6], "body");
}
