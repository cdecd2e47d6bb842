#include "coordinator/batch/input/line.h"

#include <string.h>

#include "common/json.h"
#include "transport/zmq/protocol.h"

#define CHAT_URL "/v1/chat/completions"
#define COMPLETION_URL "/v1/completions"

static ls_status decode(const ls_batch_line *line, json_t **out, ls_error *err)
{
    json_error_t fault;
    *out = json_loadb(line->text.text, line->text.size,
                      JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault);
    if (*out)
        return LS_OK;
    /* jansson quotes the input, and may cut it within a character. */
    for (char *at = fault.text; *at; at++)
        if (*at & 0x80)
            *at = '?';
    const char *cure = json_error_code(&fault) == json_error_invalid_utf8 ? "save the file as UTF-8"
                       : line->is_element                                 ? "mend it"
                                          : "write one JSON object a line";
    if (line->is_element)
        return ls_fail(err, LS_ERR_INPUT, "the request is not JSON, on line %jd: %s; %s",
                       (intmax_t)line->number + fault.line - 1, fault.text, cure);
    return ls_fail(err, LS_ERR_INPUT, "the line is not JSON, at column %d: %s; %s", fault.column,
                   fault.text, cure);
}

static ls_status drop_custom_id(json_t *line, ls_error *err)
{
    json_t *id = ls_json_member(line, "custom_id");
    if (id && !json_is_string(id) && !json_is_integer(id))
        return ls_fail(err, LS_ERR_INPUT, "custom_id is neither a string nor an integer; quote it");
    json_object_del(line, "custom_id");
    return LS_OK;
}

static ls_status open_envelope(json_t *line, ls_batch_request *out, ls_error *err)
{
    for (void *at = json_object_iter(line); at; at = json_object_iter_next(line, at)) {
        const char *key = json_object_iter_key(at);
        if (strcmp(key, "method") != 0 && strcmp(key, "url") != 0 && strcmp(key, "body") != 0)
            return ls_fail(err, LS_ERR_INPUT,
                           "a line has only custom_id, method, url and body; move into the body, "
                           "or leave out, its \"%s\"",
                           key);
    }
    const json_t *method = ls_json_member(line, "method"), *url = ls_json_member(line, "url");
    if (method && !ls_json_is_text(method, "POST"))
        return ls_fail(err, LS_ERR_INPUT, "the method is not supported; use \"POST\"");
    if (!json_is_object(ls_json_member(line, "body")))
        return ls_fail(err, LS_ERR_INPUT,
                       "the line has no body; put the request there, as an object");
    out->body = json_incref(ls_json_member(line, "body"));
    out->op = ls_json_is_text(url, CHAT_URL)         ? "chat"
              : ls_json_is_text(url, COMPLETION_URL) ? "completion"
                                                     : NULL;
    if (url && !out->op) {
        out->code = "invalid_url";
        return ls_fail(err, LS_ERR_INPUT,
                       "the url is not supported; use \"" CHAT_URL "\" or \"" COMPLETION_URL "\"");
    }
    return LS_OK;
}

static ls_status read_request(json_t *line, ls_batch_request *out, ls_error *err)
{
    if (!json_is_object(line))
        return ls_fail(err, LS_ERR_INPUT,
                       "the line is not a JSON object; write at least {\"prompt\": \"...\"}");
    LS_TRY(drop_custom_id(line, err));
    if (ls_json_member(line, "body") || ls_json_member(line, "url") ||
        ls_json_member(line, "method"))
        LS_TRY(open_envelope(line, out, err));
    else
        out->body = json_incref(line);
    if (!out->op)
        out->op = ls_json_member(out->body, "messages") ? "chat" : "completion";
    if (json_is_true(ls_json_member(out->body, "stream")))
        return ls_fail(err, LS_ERR_INPUT, "a batch cannot stream; leave \"stream\" out");
    return LS_OK;
}

ls_status ls_batch_line_parse(const ls_batch_item *item, ls_batch_request *out, ls_error *err)
{
    *out = (ls_batch_request){.code = "request_too_large"};
    if (item->line.kind == LS_BATCH_LINE_TOO_LONG)
        return ls_fail(err, LS_ERR_INPUT, "the line is over %d MiB; shorten the request",
                       LS_MESSAGE_BYTES_MAX >> 20);
    out->code = "duplicate_custom_id";
    if (item->repeats)
        return ls_fail(err, LS_ERR_INPUT, "line %jd has the same custom_id; give each line its own",
                       (intmax_t)item->repeats);
    out->code = "invalid_json";
    json_t *line;
    LS_TRY(decode(&item->line, &line, err));
    out->code = "invalid_line";
    ls_status status = read_request(line, out, err);
    json_decref(line);
    return status;
}

void ls_batch_request_free(ls_batch_request *self)
{
    json_decref(self->body);
    *self = (ls_batch_request){0};
}
