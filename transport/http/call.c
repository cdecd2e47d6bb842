#include "transport/http/call.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "transport/http/private.h"
#include "transport/http/routes/routes.h"

#define BLOCK_BYTES 4096 /* What HTTP/1.0 clients get of a stream at a time. */
#define KEPT_BYTES (64 << 10)

void ls_call_add_header(ls_call *self, const char *name, const char *value)
{
    ls_buffer_append(&self->headers, name, strlen(name) + 1);
    ls_buffer_append(&self->headers, value, strlen(value) + 1);
}

const char *ls_call_header(const ls_call *self, const char *name)
{
    return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

static int append(const char *bytes, size_t size, void *out)
{
    ls_buffer_append(out, bytes, size);
    return 0;
}

void ls_call_write(ls_call *self, json_t *value)
{
    json_dump_callback(value, append, &self->out, JSON_COMPACT);
    json_decref(value);
}

void ls_call_account(ls_call *self)
{
    ls_gateway *gateway = self->gateway;
    gateway->in_bytes += self->in.size - self->in_charged;
    gateway->out_bytes += self->out.size - self->sent - self->out_charged;
    self->in_charged = self->in.size;
    self->out_charged = self->out.size - self->sent;
}

static void suspend(ls_call *self)
{
    self->suspended = true;
    MHD_suspend_connection(self->connection);
}

static void wake(ls_call *self)
{
    if (!self->suspended)
        return;
    self->suspended = false;
    self->gateway->stirred = true;
    MHD_resume_connection(self->connection);
}

static void end(ls_call *self, int status)
{
    ls_forward_cancel(self);
    self->status = self->status ? self->status : status;
    self->ended = true;
    ls_buffer_free(&self->in);
    ls_call_account(self);
    wake(self);
}

/* The coordinator's rule for its own clients: once all hold too much, each may hold little. */
static bool check_backlog(ls_call *self, size_t waiting)
{
    size_t most = self->gateway->options.backlog_max;
    bool scarce = self->gateway->out_bytes > LS_MAX(LS_HTTP_HELD_BYTES_MAX, 4 * most);
    size_t allowed = scarce ? most / 256 : self->streaming ? most : SIZE_MAX;
    if (waiting <= allowed)
        return true;
    (void)ls_refuse(&self->refusal, LS_ERROR_BUSY, "slow_client", NULL,
                    "more than %zu bytes of the response were waiting%s; read responses as they "
                    "come, and send the request again",
                    allowed, scarce ? ", and the server's room for unread responses is full" : "");
    self->status = self->streaming ? self->status : 0;
    ls_call_refuse(self);
    return false;
}

void ls_call_answer(ls_call *self)
{
    if (self->out.size < KEPT_BYTES || check_backlog(self, self->out.size))
        end(self, MHD_HTTP_OK);
}

void ls_call_stream(ls_call *self, bool last)
{
    size_t earlier = self->out_charged; /* One large event is not the client's fault. */
    self->streaming = true;
    self->status = MHD_HTTP_OK;
    if (last) {
        end(self, MHD_HTTP_OK);
    } else if (check_backlog(self, earlier)) {
        ls_call_account(self);
        wake(self);
    }
}

void ls_call_fail(ls_call *self, json_t *error)
{
    int status = ls_error_body_http_status(error);
    if (self->streaming) {
        ls_buffer_append_text(&self->out, "data: ");
        ls_call_write(self, error);
        ls_buffer_append_text(&self->out, self->route->chunk ? "\n\n" : "\n\n" LS_STREAM_END);
    } else {
        ls_buffer_free(&self->out);
        ls_call_write(self, error);
        self->content_type = NULL;
    }
    end(self, status);
}

void ls_call_refuse(ls_call *self)
{
    const ls_refusal *why = &self->refusal;
    ls_call_fail(self, ls_error_body(why->kind, why->code, why->param, why->error.message));
}

void ls_call_abandon(ls_call *self)
{
    self->left = true;
    if (!self->away) {
        ls_forward_cancel(self);
        wake(self);
    }
}

static ssize_t read_stream(void *context, uint64_t position, char *bytes, size_t capacity)
{
    (void)position;
    ls_call *self = context;
    ls_buffer *out = &self->out;
    size_t size = LS_MIN(out->size - self->sent, capacity);
    if (self->left)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (size == 0 && self->ended)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (size == 0) {
        if (out->capacity > KEPT_BYTES)
            ls_buffer_free(out);
        suspend(self);
        return 0;
    }
    memcpy(bytes, out->data + self->sent, size);
    self->sent += size;
    if (self->sent >= out->size / 2) {
        memmove(out->data, out->data + self->sent, out->size - self->sent);
        ls_buffer_truncate(out, out->size - self->sent);
        self->sent = 0;
    }
    ls_call_account(self);
    return (ssize_t)size;
}

static void add_usual_headers(ls_call *self)
{
    const char *type = self->streaming ? "text/event-stream; charset=utf-8" : self->content_type;
    ls_call_add_header(self, "Content-Type", type ? type : "application/json");
    if (self->streaming) {
        ls_call_add_header(self, "Cache-Control", "no-cache");
        ls_call_add_header(self, "X-Accel-Buffering", "no"); /* Or nginx holds tokens back. */
    }
    if (self->status == MHD_HTTP_UNAUTHORIZED)
        ls_call_add_header(self, "WWW-Authenticate", "Bearer");
    if (self->status == MHD_HTTP_TOO_MANY_REQUESTS)
        ls_call_add_header(self, "Retry-After", "1");
}

enum MHD_Result ls_call_respond(ls_call *self)
{
    if (!self->away && self->left)
        return MHD_NO;
    if (self->away || !self->status) {
        suspend(self);
        return MHD_YES;
    }
    struct MHD_Response *response =
        self->streaming ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES,
                                                            read_stream, self, NULL)
                        : MHD_create_response_from_buffer(self->out.size, self->out.data,
                                                          MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    add_usual_headers(self);
    const char *name = self->headers.data, *end = name + self->headers.size;
    for (const char *value; name < end; name = value + strlen(value) + 1) {
        value = name + strlen(name) + 1;
        MHD_add_response_header(response, name, value);
    }
    self->gateway->responses[self->status]++;
    ls_log(LS_LOG_DEBUG, "HTTP %.16s %.200s: %d", self->method, self->path, self->status);
    enum MHD_Result queued = MHD_queue_response(self->connection, self->status, response);
    MHD_destroy_response(response);
    return queued;
}

void ls_call_destroy(ls_call *self)
{
    ls_forward_cancel(self);
    self->gateway->in_bytes -= self->in_charged;
    self->gateway->out_bytes -= self->out_charged;
    ls_buffer_free(&self->in);
    ls_buffer_free(&self->out);
    ls_buffer_free(&self->headers);
    json_decref(self->notes);
    free(self);
}
