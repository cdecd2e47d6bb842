#include "coordinator/batch/runner.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"
#include "coordinator/batch/input/line.h"
#include "coordinator/batch/meter.h"
#include "transport/zmq/protocol.h"

#define WINDOW_BYTES (64 << 20) /* Of lines in flight, however few they are. */
#define POLL_SECONDS 0.05
#define SYNC_SECONDS 5.0
#define FEED_SECONDS 0.02
#define ERRORS_LOGGED 5

/* A request in flight. Its index in the window is its id on the wire. */
typedef struct entry {
    ls_batch_request request;
    json_t *id, *custom_id; /* Its record's. */
    int64_t line;           /* 0: the entry is free. */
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
    bool cut_short;
    int errors_logged;
    ls_batch_meter meter;
    double synced_at;
} runner;

static ls_status write_record(runner *self, const entry *item, int status_code, json_t *body,
                              json_t *error, ls_error *err)
{
    json_t *record = json_pack("{s:O, s:O, s:{s:i, s:O, s:O}, s:o?}", "id", item->id, "custom_id",
                               item->custom_id, "response", "status_code", status_code,
                               "request_id", item->id, "body", body, "error", error);
    ls_status status = ls_batch_writer_add(self->options.writer, record, err);
    json_decref(record);
    return status;
}

static ls_status write_result(runner *self, const entry *item, json_t *body, ls_error *err)
{
    LS_TRY(write_record(self, item, 200, body, NULL, err));
    const json_t *usage = json_object_get(body, "usage");
    self->meter.prompt_tokens += json_integer_value(json_object_get(usage, "prompt_tokens"));
    self->meter.output_tokens += json_integer_value(json_object_get(usage, "completion_tokens"));
    self->meter.tally.succeeded++;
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
    self->meter.tally.failed++;
    if (self->errors_logged < ERRORS_LOGGED) {
        self->errors_logged++;
        ls_batch_meter_clear(&self->meter);
        ls_log(LS_LOG_WARNING, "line %jd: %s", (intmax_t)item->line, json_string_value(message));
    }
    return LS_OK;
}

static void release(runner *self, entry *item)
{
    ls_batch_request_free(&item->request);
    json_decref(item->id);
    json_decref(item->custom_id);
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

/* By its place, and not by its arrival, so that no kill, resumption or shard changes a sample. Of
 * 53 bits, which every reader of JSON keeps whole. */
static void give_seed(json_t *body, int64_t job_seed, int64_t place)
{
    const json_t *own = json_object_get(body, "seed");
    if (!own || json_is_null(own) || (json_is_number(own) && json_number_value(own) == -1))
        json_object_set_new(body, "seed",
                            json_integer((json_int_t)(ls_random(job_seed, place) >> 11)));
}

static ls_status start(runner *self, const ls_batch_item *from, ls_error *err)
{
    entry *item = self->free;
    self->free = item->next;
    *item = (entry){.id = ls_batch_record_id(from->place, from->digest),
                    .custom_id = json_incref(from->custom_id),
                    .line = from->line.number,
                    .bytes = from->line.text.size};
    self->bytes += item->bytes;

    ls_error cause;
    if (ls_batch_line_parse(from, &item->request, &cause) != LS_OK)
        return refuse(self, item, item->request.code, &cause, err);
    give_seed(item->request.body, self->options.state->seed, from->place);
    return send_entry(self, item, err);
}

/* The input was read once before the job began, and may have been written since. */
static ls_status check_unchanged(const runner *self, const ls_batch_item *item, ls_error *err)
{
    const ls_batch_prefix *expected = &self->options.state->input;
    if (item->line.kind != LS_BATCH_LINE_END && item->place != expected->requests)
        return LS_OK;
    ls_batch_prefix read = ls_batch_input_prefix(self->options.input);
    if (read.requests > expected->requests || strcmp(read.digest, expected->digest) == 0)
        return LS_OK;
    return ls_fail(err, LS_ERR_INPUT,
                   "%s has changed while the batch ran; restore it, and run the same command again",
                   ls_batch_input_name(self->options.input));
}

static ls_status read_next(runner *self, ls_error *err)
{
    const ls_batch_options *options = &self->options;
    ls_batch_item item;
    LS_TRY(ls_batch_input_next(options->input, self->in_flight ? 0 : POLL_SECONDS, &item, err));
    self->input = item.line.kind;
    if (self->input != LS_BATCH_LINE_PENDING)
        LS_TRY(check_unchanged(self, &item, err));
    ls_shard_choice shard = options->state->shard;
    if (!item.place || ls_shard_of(item.place, shard.count) != shard.index)
        return LS_OK;
    const ls_batch_record *record;
    LS_TRY(ls_batch_output_match(options->found, options->input, &item, false, &record, err));
    return record ? LS_OK : start(self, &item, err);
}

static bool has_room(const runner *self)
{
    return self->in_flight < self->limit &&
           (self->deferred || (self->free && self->bytes < WINDOW_BYTES));
}

static bool is_starved(const runner *self)
{
    return !self->deferred &&
           (self->input == LS_BATCH_LINE_PENDING || self->input == LS_BATCH_LINE_END);
}

/* For a short time only, so that a run of lines that are bad or done holds up no answer. */
static ls_status feed(runner *self, ls_error *err)
{
    for (double end = ls_clock_now() + FEED_SECONDS; has_room(self) && ls_clock_now() < end;) {
        entry *item = self->deferred;
        if (item)
            self->deferred = item->next;
        if (item || self->input != LS_BATCH_LINE_END)
            LS_TRY(item ? send_entry(self, item, err) : read_next(self, err));
        if (is_starved(self))
            break;
    }
    return LS_OK;
}

static ls_status take_reply(runner *self, const ls_reply *reply, ls_error *err)
{
    long index = reply->id ? strtol(reply->id, NULL, 10) : -1;
    if (index < 0 || index >= self->options.window || !self->window[index].line)
        return ls_fail(err, LS_ERR_RANK, "a reply answers no request; report this as a bug");
    entry *item = &self->window[index];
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

/* Takes the answers that have come, after waiting so long for the first. */
static ls_status collect(runner *self, double seconds, ls_error *err)
{
    for (; self->in_flight > 0; seconds = 0) {
        ls_reply reply;
        LS_TRY(ls_client_receive(self->options.client, seconds, &reply, err));
        if (reply.event == LS_REPLY_NONE)
            break;
        LS_TRY(take_reply(self, &reply, err));
        if (2 * self->in_flight == self->limit)
            break; /* Time to feed. */
    }
    return LS_OK;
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
        bool idle = ending || !has_room(self) || is_starved(self);
        LS_TRY(collect(self, idle ? POLL_SECONDS : 0, err));
        ls_batch_meter_tick(&self->meter);
        if (ls_clock_now() - self->synced_at >= SYNC_SECONDS) {
            LS_TRY(ls_batch_writer_sync(self->options.writer, err));
            self->synced_at = ls_clock_now();
        }
    }
}

ls_status ls_batch_run(const ls_batch_options *options, ls_error *err)
{
    runner self = {.options = *options, .limit = options->window, .synced_at = ls_clock_now()};
    self.meter = ls_batch_meter_start(options->tally, options->columns);
    self.window = LS_NEW(entry, options->window);
    for (int index = options->window; index-- > 0;)
        release(&self, &self.window[index]);

    ls_status status = run(&self, err);
    ls_error sync = {0};
    if (ls_batch_writer_sync(options->writer, &sync) != LS_OK && status == LS_OK)
        status = ls_fail(err, sync.status, "%s", sync.message);
    if (status == LS_OK && self.cut_short)
        status = ls_fail(err, LS_ERR_INTERRUPTED, "the batch was stopped with lines left; %s",
                         ls_batch_writer_file(options->writer) >= 0
                             ? "run the same command again to resume it"
                             : "only one whose output is a file can resume");
    ls_batch_meter_finish(&self.meter, status == LS_OK ? "batch done" : "batch stopped");

    for (int index = 0; index < options->window; index++)
        release(&self, &self.window[index]);
    free(self.window);
    return status;
}
