#include "coordinator/batch/runner.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "coordinator/batch/line.h"
#include "transport/zmq/protocol.h"

#define WINDOW_BYTES (256 << 20) /* Of lines in flight, however few they are. */
#define POLL_SECONDS 0.05
#define REPORT_SECONDS 10.0
#define ERRORS_LOGGED 5

/* A line in flight. Its place in the window is its id on the wire. */
typedef struct entry {
    ls_batch_request request;
    int64_t line; /* 0: the place is free. */
    size_t bytes;
    bool alone;         /* Sent to an empty queue, so if it does not fit, it never will. */
    struct entry *next; /* Among the free, or the deferred. */
} entry;

typedef struct runner {
    ls_batch_options options;
    entry *window, *free;
    entry *deferred; /* Met a full queue, and will be sent again. */
    int in_flight;
    int limit; /* Of in_flight. A full queue lowers it, and each answer raises it again. */
    size_t bytes;
    ls_batch_line_kind input;
    json_t *lines_by_id;
    bool cut_short;
    int64_t succeeded, failed, prompt_tokens, output_tokens;
    double started_at, reported_at;
} runner;

static ls_status write_record(runner *self, const entry *item, int status_code, json_t *body,
                              json_t *error, ls_error *err)
{
    json_t *record = json_pack("{s:o, s:O?, s:{s:i, s:O}, s:o?}", "id",
                               json_sprintf("batch_req_%jd", (intmax_t)item->line), "custom_id",
                               item->request.custom_id, "response", "status_code", status_code,
                               "body", body, "error", error);
    ls_status status = ls_batch_writer_add(self->options.writer, record, err);
    json_decref(record);
    return status;
}

static ls_status write_result(runner *self, const entry *item, json_t *body, ls_error *err)
{
    LS_TRY(write_record(self, item, 200, body, NULL, err));
    const json_t *usage = json_object_get(body, "usage");
    self->prompt_tokens += json_integer_value(json_object_get(usage, "prompt_tokens"));
    self->output_tokens += json_integer_value(json_object_get(usage, "completion_tokens"));
    self->succeeded++;
    return LS_OK;
}

static ls_status write_error(runner *self, const entry *item, json_t *body, ls_error *err)
{
    const json_t *error = json_object_get(body, "error");
    json_t *message = json_object_get(error, "message");
    LS_TRY(write_record(self, item, ls_error_body_http_status(body), body,
                        json_pack("{s:O?, s:O?, s:I}", "code", json_object_get(error, "code"),
                                  "message", message, "line", (json_int_t)item->line),
                        err));
    if (++self->failed <= ERRORS_LOGGED)
        ls_log(LS_LOG_WARNING, "line %jd: %s", (intmax_t)item->line, json_string_value(message));
    return LS_OK;
}

static void release(runner *self, entry *item)
{
    ls_batch_request_free(&item->request);
    self->bytes -= item->bytes;
    *item = (entry){.next = self->free};
    self->free = item;
}

/* Ends a line that never reached the coordinator. */
static ls_status refuse(runner *self, entry *item, const char *code, const ls_error *cause,
                        ls_error *err)
{
    json_t *body = ls_error_body(LS_ERROR_INVALID, code, NULL, cause->message);
    ls_status status = write_error(self, item, body, err);
    json_decref(body);
    release(self, item);
    return status;
}

static ls_status send_entry(runner *self, entry *item, ls_error *err)
{
    char id[24];
    snprintf(id, sizeof id, "%td", item - self->window);
    ls_error cause = {0};
    ls_status status =
        ls_client_send(self->options.client, id, item->request.op, item->request.body, &cause);
    if (status == LS_ERR_INPUT)
        return refuse(self, item, "request_too_large", &cause, err);
    if (status != LS_OK)
        return ls_fail(err, status, "%s", cause.message);
    item->alone = self->in_flight++ == 0 && self->limit == 1;
    return LS_OK;
}

/* Gives the entry its custom_id, or line-N if it has none. Returns 0, or the line that had that id
 * first, and then takes it away: no id is in the output twice. */
static int64_t claim_id(runner *self, entry *item)
{
    json_t **id = &item->request.custom_id;
    if (!*id)
        *id = json_sprintf("line-%jd", (intmax_t)item->line);
    char *key = json_dumps(*id, JSON_ENCODE_ANY);
    int64_t first = json_integer_value(json_object_get(self->lines_by_id, key));
    if (first) {
        json_decref(*id);
        *id = NULL;
    } else {
        json_object_set_new(self->lines_by_id, key, json_integer(item->line));
    }
    free(key);
    return first;
}

static ls_status start_line(runner *self, const ls_batch_line *line, ls_error *err)
{
    entry *item = self->free;
    self->free = item->next;
    *item = (entry){.line = line->number, .bytes = line->size};
    self->bytes += item->bytes;

    ls_error cause = {0};
    const char *code = NULL;
    if (line->kind == LS_BATCH_LINE_TOO_LONG) {
        code = "request_too_large";
        ls_error_record(&cause, LS_ERR_INPUT, "the line is over %d MiB; shorten the request",
                        LS_MESSAGE_BYTES_MAX >> 20);
    } else if (ls_batch_line_parse(line->text, line->size, &item->request, &cause) != LS_OK) {
        code = item->request.code;
    }
    int64_t first = claim_id(self, item);
    if (first) {
        claim_id(self, item);
        code = "duplicate_custom_id";
        ls_error_record(&cause, LS_ERR_INPUT,
                        "line %jd has the same custom_id; give each line its own", (intmax_t)first);
    }
    return code ? refuse(self, item, code, &cause, err) : send_entry(self, item, err);
}

static bool has_room(const runner *self)
{
    return self->in_flight < self->limit &&
           (self->deferred || (self->free && self->bytes < WINDOW_BYTES));
}

/* Starts at most a window of lines, so that a run of bad ones holds up no answer. */
static ls_status feed(runner *self, ls_error *err)
{
    for (int count = 0; count < self->options.window && has_room(self); count++) {
        if (self->deferred) {
            entry *item = self->deferred;
            self->deferred = item->next;
            LS_TRY(send_entry(self, item, err));
            continue;
        }
        ls_batch_line line;
        LS_TRY(ls_batch_reader_next(self->options.reader, self->in_flight ? 0 : POLL_SECONDS, &line,
                                    err));
        self->input = line.kind;
        if (line.kind == LS_BATCH_LINE_PENDING || line.kind == LS_BATCH_LINE_END)
            break;
        LS_TRY(start_line(self, &line, err));
    }
    return LS_OK;
}

static ls_status take_reply(runner *self, const ls_reply *reply, ls_error *err)
{
    long place = reply->id ? strtol(reply->id, NULL, 10) : -1;
    if (place < 0 || place >= self->options.window || !self->window[place].line)
        return ls_fail(err, LS_ERR_RANK, "a reply answers no request; report this as a bug");
    entry *item = &self->window[place];
    self->in_flight--;

    ls_status outcome = reply->event == LS_REPLY_DONE ? LS_OK : ls_error_body_status(reply->body);
    if (outcome == LS_ERR_BUSY && !item->alone) {
        self->limit = LS_MAX(self->in_flight, 1);
        item->next = self->deferred;
        self->deferred = item;
        return LS_OK;
    }
    self->limit = LS_MIN(self->limit + 1, self->options.window);
    if (outcome == LS_OK)
        LS_TRY(write_result(self, item, reply->body, err));
    else if (outcome == LS_ERR_INTERRUPTED ||
             (outcome != LS_ERR_INPUT && self->options.is_ending()))
        self->cut_short = true;
    else
        LS_TRY(write_error(self, item, reply->body, err));
    release(self, item);
    return LS_OK;
}

static ls_status collect(runner *self, ls_error *err)
{
    ls_reply reply;
    LS_TRY(ls_client_receive(self->options.client, POLL_SECONDS, &reply, err));
    return reply.event == LS_REPLY_NONE ? LS_OK : take_reply(self, &reply, err);
}

static void report(runner *self, const char *stage)
{
    self->reported_at = ls_clock_now();
    double seconds = self->reported_at - self->started_at;
    ls_log(LS_LOG_INFO,
           "%s: %jd succeeded, %jd failed; %jd prompt and %jd output tokens in %.1f s, %.0f output "
           "tokens/s",
           stage, (intmax_t)self->succeeded, (intmax_t)self->failed, (intmax_t)self->prompt_tokens,
           (intmax_t)self->output_tokens, seconds, self->output_tokens / LS_MAX(seconds, 1e-3));
}

static ls_status run(runner *self, ls_error *err)
{
    for (;;) {
        bool ending = self->cut_short || self->options.is_ending();
        bool unsent = self->deferred || self->input != LS_BATCH_LINE_END;
        if (self->in_flight == 0 && (ending || !unsent)) {
            self->cut_short |= unsent;
            return LS_OK;
        }
        if (!ending)
            LS_TRY(feed(self, err));
        if (self->in_flight > 0)
            LS_TRY(collect(self, err));
        if (ls_clock_now() - self->reported_at >= REPORT_SECONDS) {
            LS_TRY(ls_batch_writer_sync(self->options.writer, err));
            report(self, "batch running");
        }
    }
}

ls_status ls_batch_run(const ls_batch_options *options, ls_error *err)
{
    runner self = {.options = *options, .limit = options->window, .lines_by_id = json_object()};
    self.started_at = self.reported_at = ls_clock_now();
    self.window = LS_NEW(entry, options->window);
    for (int place = options->window; place-- > 0;)
        release(&self, &self.window[place]);

    ls_status status = run(&self, err);
    ls_error sync = {0};
    if (ls_batch_writer_sync(options->writer, &sync) != LS_OK && status == LS_OK)
        status = ls_fail(err, sync.status, "%s", sync.message);
    if (status == LS_OK && self.cut_short)
        status = ls_fail(err, LS_ERR_INTERRUPTED,
                         "the batch was stopped with lines left; its output is sound, so run the "
                         "lines whose custom_id is not there into another file");
    report(&self, status == LS_OK ? "batch done" : "batch stopped");

    for (int place = 0; place < options->window; place++)
        ls_batch_request_free(&self.window[place].request);
    free(self.window);
    json_decref(self.lines_by_id);
    return status;
}
