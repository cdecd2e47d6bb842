#include "transport/zmq/protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "transport/zmq/pack.h"

#define ENVELOPE_MEMBERS_MAX 32

static const struct {
    const char *type;
    int http_status;
    ls_status status;
} kinds[] = {
    [LS_ERROR_INVALID] = {"invalid_request_error", 400, LS_ERR_INPUT},
    [LS_ERROR_AUTHENTICATION] = {"authentication_error", 401, LS_ERR_INPUT},
    [LS_ERROR_PERMISSION] = {"permission_error", 403, LS_ERR_INPUT},
    [LS_ERROR_NOT_FOUND] = {"not_found_error", 404, LS_ERR_INPUT},
    [LS_ERROR_BUSY] = {"rate_limit_error", 429, LS_ERR_BUSY},
    [LS_ERROR_CANCELLED] = {"cancelled_error", 499, LS_ERR_INTERRUPTED},
    [LS_ERROR_SERVER] = {"server_error", 500, LS_ERR_RANK},
    [LS_ERROR_UNAVAILABLE] = {"unavailable_error", 503, LS_ERR_INTERRUPTED},
};

void ls_refusal_label(ls_refusal *self, ls_error_kind kind, const char *code, const char *param)
{
    self->kind = kind;
    self->code = code;
    snprintf(self->param, sizeof self->param, "%s", param ? param : "");
}

/* A message that quotes a user's text may have been cut within a character. */
static json_t *mended_string(const char *text)
{
    char *copy = ls_string_copy(text);
    size_t size = strlen(copy);
    for (size_t at = 0; (at += ls_utf8_prefix(copy + at, size - at)) < size;)
        copy[at] = '?';
    json_t *mended = json_string(copy);
    free(copy);
    return mended;
}

json_t *ls_error_body(ls_error_kind kind, const char *code, const char *param, const char *message)
{
    return json_pack("{s:{s:o, s:s, s:o, s:s?}}", "error", "message", mended_string(message),
                     "type", kinds[kind].type, "param",
                     param && *param ? mended_string(param) : json_null(), "code", code);
}

static ls_error_kind kind_of(const json_t *body)
{
    const char *type = json_string_value(json_object_get(json_object_get(body, "error"), "type"));
    for (size_t kind = 0; type && kind < LS_COUNT(kinds); kind++) {
        if (strcmp(type, kinds[kind].type) == 0)
            return (ls_error_kind)kind;
    }
    return LS_ERROR_SERVER;
}

int ls_error_body_http_status(const json_t *body)
{
    return kinds[kind_of(body)].http_status;
}

ls_status ls_error_body_status(const json_t *body)
{
    return kinds[kind_of(body)].status;
}

/* NULL unless it is a scalar that JSON has, and a string at most size_max bytes long. */
static json_t *read_scalar(ls_bytes packed, size_t size_max)
{
    const size_t header_max = 9;
    json_t *value = NULL;
    ls_error ignored;
    if (packed.data && packed.size <= size_max + header_max &&
        ls_unpack(packed, (ls_unpack_limits){.values = 1}, &value, &ignored) == LS_OK &&
        json_string_length(value) > size_max) {
        json_decref(value);
        return NULL;
    }
    return value;
}

enum {
    FIELD_V,
    FIELD_ID,
    FIELD_OP,
    FIELD_KEY,
    FIELD_BODY,
    FIELD_COUNT
};

/* Goes on past a stray field, so that the id is found wherever it stands. */
static ls_status sort_members(const ls_packed_member *members, int count, ls_bytes *fields,
                              ls_refusal *refusal)
{
    static const char *const names[FIELD_COUNT] = {"v", "id", "op", "key", "body"};
    ls_status status = LS_OK;
    for (int i = 0; i < count; i++) {
        json_t *key = read_scalar(members[i].key, sizeof refusal->param);
        const char *name = json_is_string(key) ? json_string_value(key) : "?";
        int field = 0;
        while (field < FIELD_COUNT &&
               (strcmp(name, names[field]) != 0 || strlen(name) != json_string_length(key)))
            field++;
        if (field < FIELD_COUNT && !fields[field].data)
            fields[field] = members[i].value;
        else
            status = ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", name,
                               "the message's field \"%s\" is %s; a request has v, id, op, body "
                               "and key, with all else under body",
                               name, field < FIELD_COUNT ? "repeated" : "unknown");
        json_decref(key);
    }
    return status;
}

ls_status ls_envelope_read(ls_bytes message, ls_envelope *out, ls_refusal *refusal)
{
    *out = (ls_envelope){.body = {"\x80", 1}};
    ls_packed_member members[ENVELOPE_MEMBERS_MAX];
    ls_bytes fields[FIELD_COUNT] = {0};
    int count;
    ls_refusal_label(refusal, LS_ERROR_INVALID, "invalid_message", NULL);
    LS_TRY(ls_unpack_members(message, members, ENVELOPE_MEMBERS_MAX, &count, &refusal->error));
    ls_status sorted = sort_members(members, count, fields, refusal);

    json_t *id = read_scalar(fields[FIELD_ID], LS_ID_BYTES_MAX);
    if (!json_is_string(id) && !json_is_integer(id)) {
        json_decref(id);
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "id",
                         "the message has no usable id; give a string of up to %d bytes, or an "
                         "integer",
                         LS_ID_BYTES_MAX);
    }
    out->id = id;

    json_t *version = read_scalar(fields[FIELD_V], 0);
    bool spoken = json_integer_value(version) == LS_PROTOCOL_VERSION;
    json_decref(version);
    if (!spoken)
        return ls_refuse(refusal, LS_ERROR_INVALID, "unsupported_version", "v",
                         "this server speaks version %d of the protocol; send \"v\": %d",
                         LS_PROTOCOL_VERSION, LS_PROTOCOL_VERSION);
    LS_TRY(sorted);
    if (message.size > LS_MESSAGE_BYTES_MAX)
        return ls_refuse(refusal, LS_ERROR_INVALID, "message_too_large", NULL,
                         "the message has %zu bytes, past the limit of %d; split it", message.size,
                         LS_MESSAGE_BYTES_MAX);

    out->op = read_scalar(fields[FIELD_OP], 64);
    if (!json_is_string(out->op))
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "op",
                         "the message names no operation; give op, such as \"completion\"");
    out->key = read_scalar(fields[FIELD_KEY], LS_KEY_BYTES_MAX);
    if (json_is_null(out->key))
        out->key = NULL;
    else if (fields[FIELD_KEY].data && !json_is_string(out->key))
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "key",
                         "the key cannot be read; give a string of up to %d bytes",
                         LS_KEY_BYTES_MAX);
    const char nil = '\xC0';
    if (fields[FIELD_BODY].data && fields[FIELD_BODY].data[0] != nil)
        out->body = fields[FIELD_BODY];
    return LS_OK;
}

void ls_envelope_free(ls_envelope *self)
{
    json_decref(self->id);
    json_decref(self->op);
    json_decref(self->key);
    *self = (ls_envelope){0};
}

void ls_pack_request(ls_buffer *out, const char *id, const char *op, const char *key,
                     const json_t *body)
{
    ls_pack_map(out, key ? 5 : 4);
    ls_pack_integer_field(out, "v", LS_PROTOCOL_VERSION);
    ls_pack_text_field(out, "id", id);
    ls_pack_text_field(out, "op", op);
    if (key)
        ls_pack_text_field(out, "key", key);
    ls_pack_text(out, "body");
    ls_pack_json(out, body);
}

void ls_pack_reply_head(ls_buffer *out, const json_t *id, const char *event)
{
    ls_pack_map(out, 4);
    ls_pack_integer_field(out, "v", LS_PROTOCOL_VERSION);
    ls_pack_text(out, "id");
    ls_pack_json(out, id);
    ls_pack_text_field(out, "event", event);
    ls_pack_text(out, "body");
}
