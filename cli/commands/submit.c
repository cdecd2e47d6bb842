/* cli/commands/submit.c: sends --prompt, or the requests on standard input, to a server, and prints
 * every reply as a line of JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/connect.h"
#include "cli/commands/prompt_body.h"
#include "coordinator/batch/input/reader.h"
#include "transport/zmq/protocol.h"

#define LINE_BYTES_MAX (2 * (size_t)LS_MESSAGE_BYTES_MAX)
#define GLANCE_SECONDS 0.01 /* How long to wait for one side before looking at the other. */
#define IDLE_SECONDS 0.25

typedef struct submission {
    const ls_options *options;
    ls_client *client;
    ls_batch_reader *input; /* NULL once there is no more. */
    json_t *open;           /* The ids in flight, as keys. */
    long ended, failed, elements;
    ls_error first_failure;
} submission;

static void print_reply(submission *self, const ls_reply *reply)
{
    json_dumpf(reply->message, stdout, JSON_COMPACT);
    putchar('\n');
    self->ended += reply->event != LS_REPLY_CHUNK;
    const json_t *code = json_object_get(json_object_get(reply->body, "error"), "code");
    bool asked_for = json_is_string(code) && strcmp(json_string_value(code), "cancelled") == 0;
    if (reply->event == LS_REPLY_ERROR && !asked_for && self->failed++ == 0)
        (void)ls_reply_fail(reply, &self->first_failure);
}

/* A line that cannot be sent gets the error that a server would give. The id may be NULL. */
static void refuse_line(submission *self, const char *id, int64_t number, ls_error *reason)
{
    ls_error_record(reason, LS_ERR_INPUT, "line %jd: %s", (intmax_t)number, reason->message);
    ls_reply reply = {
        .event = LS_REPLY_ERROR,
        .body = ls_error_body(LS_ERROR_INVALID, "invalid_message", NULL, reason->message)};
    reply.message = json_pack("{s:i, s:s?, s:s, s:o}", "v", LS_PROTOCOL_VERSION, "id", id, "event",
                              "error", "body", reply.body);
    print_reply(self, &reply);
    json_decref(reply.message);
}

static ls_status send_request(submission *self, const char *id, const char *op, json_t *body,
                              ls_error *err)
{
    bool cancel = strcmp(op, "cancel") == 0;
    if (!cancel && json_object_get(self->open, id))
        return ls_fail(err, LS_ERR_INPUT, "the id \"%.200s\" is still open; give each its own", id);
    if (self->options->stream && (strcmp(op, "completion") == 0 || strcmp(op, "chat") == 0))
        json_object_set_new(body, "stream", json_true());
    LS_TRY(ls_client_send(self->client, id, op, body, err));
    if (!cancel)
        json_object_set_new(self->open, id, json_true());
    return LS_OK;
}

static bool is_plain_text(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

/* A line is a bare body, or a request in which v, id and op may be left out. */
static ls_status send_line(submission *self, json_t *line, const char **id, ls_error *err)
{
    if (!json_is_object(line))
        return ls_fail(err, LS_ERR_INPUT, "it is not an object; write one request on each line");
    json_t *body = line, *op = json_object_get(line, "op");
    if (op || json_object_get(line, "body")) {
        const json_t *given = json_object_get(line, "id"), *version = json_object_get(line, "v");
        body = json_object_get(line, "body");
        if (is_plain_text(given))
            *id = json_string_value(given);
        if ((given && !is_plain_text(given)) || (op && !is_plain_text(op)))
            return ls_fail(err, LS_ERR_INPUT, "id and op must be strings");
        if (version && json_integer_value(version) != LS_PROTOCOL_VERSION)
            return ls_fail(err, LS_ERR_INPUT, "v must be %d", LS_PROTOCOL_VERSION);
        if (json_object_size(line) > (size_t) !!version + !!given + !!op + !!body)
            return ls_fail(err, LS_ERR_INPUT,
                           "a request here has only v, id, op and body; give a key with --api-key, "
                           "and OpenAI's batch files to `lockstep batch`");
    }
    const char *implied = json_object_get(body, "messages") ? "chat" : "completion";
    return send_request(self, *id, op ? json_string_value(op) : implied, body, err);
}

static ls_status take_line(submission *self, const ls_batch_line *line, ls_error *err)
{
    char numbered[32];
    snprintf(numbered, sizeof numbered, "line-%jd",
             (intmax_t)(line->is_element ? ++self->elements : line->number));
    const char *id = numbered;
    json_error_t fault;
    json_t *parsed = NULL;
    ls_status status;
    if (line->kind == LS_BATCH_LINE_TOO_LONG)
        status = ls_fail(err, LS_ERR_INPUT, "it is past %zu bytes; split it", LINE_BYTES_MAX);
    else if ((parsed = json_loadb(line->text.text, line->text.size,
                                  JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &fault)))
        status = send_line(self, parsed, &id, err);
    else
        status = ls_fail(err, LS_ERR_INPUT, "%s, at column %d; write one JSON object on each line",
                         fault.text, fault.column);
    if (status == LS_ERR_INPUT) {
        refuse_line(self, json_object_get(self->open, id) ? NULL : id, line->number, err);
        status = LS_OK;
    }
    json_decref(parsed);
    return status;
}

/* Sends a line if there is room and one has come, and says how long to wait for replies. */
static ls_status feed(submission *self, double *patience, ls_error *err)
{
    size_t open = json_object_size(self->open);
    *patience = INFINITY;
    if (!self->input || open >= (size_t)self->options->max_in_flight)
        return LS_OK;
    ls_batch_line line;
    LS_TRY(ls_batch_reader_next(self->input, open > 0 ? 0 : IDLE_SECONDS, &line, err));
    *patience = line.kind == LS_BATCH_LINE_PENDING && open > 0 ? GLANCE_SECONDS : 0;
    if (line.kind == LS_BATCH_LINE_END)
        ls_batch_reader_destroy(&self->input);
    else if (line.kind != LS_BATCH_LINE_PENDING)
        return take_line(self, &line, err);
    return LS_OK;
}

static ls_status print_replies(submission *self, double patience, ls_error *err)
{
    while (json_object_size(self->open) > 0) {
        ls_reply reply;
        LS_TRY(ls_client_receive(self->client, patience, &reply, err));
        if (reply.event == LS_REPLY_NONE)
            break;
        print_reply(self, &reply);
        if (reply.event != LS_REPLY_CHUNK && reply.id)
            json_object_del(self->open, reply.id);
        patience = 0;
    }
    return ls_flush_replies(err);
}

static ls_status converse(submission *self, ls_error *err)
{
    while (self->input || json_object_size(self->open) > 0) {
        double patience;
        ls_status status = feed(self, &patience, err);
        if (status != LS_OK) {
            /* What is in flight may still be answered, and is not to be lost. */
            ls_batch_reader_destroy(&self->input);
            ls_error ignored;
            (void)converse(self, &ignored);
            return status;
        }
        LS_TRY(print_replies(self, patience, err));
    }
    if (self->failed == 0)
        return LS_OK;
    *err = self->first_failure;
    if (self->ended == 1)
        return err->status;
    return ls_fail(err, self->first_failure.status, "%ld of %ld requests failed; the first: %s",
                   self->failed, self->ended, err->message);
}

/* The body for --prompt; NULL without one. */
static ls_status read_prompt(const ls_options *options, json_t **out, ls_error *err)
{
    ls_options with_prompt = *options;
    with_prompt.prompt = options->prompt ? options->prompt : "";
    LS_TRY(ls_prompt_body(&with_prompt, out, err));
    if (options->prompt && !json_object_get(*out, "max_tokens"))
        json_object_set_new(*out, "max_tokens", json_null()); /* As generate: to the end. */
    if (options->prompt)
        return LS_OK;
    bool has_settings = options->chat || json_object_size(*out) > 1;
    json_decref(*out);
    *out = NULL;
    if (has_settings)
        return ls_fail(err, LS_ERR_OPTION,
                       "--chat and the sampling options describe --prompt; add it, or put the "
                       "settings in each line's body");
    return LS_OK;
}

ls_status ls_command_submit(const ls_options *options, ls_error *err)
{
    json_t *body;
    LS_TRY(read_prompt(options, &body, err));
    submission self = {.options = options, .open = json_object()};
    ls_status status = ls_connect(options, &self.client, err);
    if (status == LS_OK && body)
        status = send_request(&self, "prompt", options->chat ? "chat" : "completion", body, err);
    if (!body)
        self.input = ls_batch_reader_create(STDIN_FILENO, "standard input", LINE_BYTES_MAX);
    if (status == LS_OK)
        status = converse(&self, err);
    ls_batch_reader_destroy(&self.input);
    ls_client_destroy(&self.client);
    json_decref(self.open);
    json_decref(body);
    return status;
}
