#include "transport/zmq/client.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "common/clock.h"
#include "common/memory.h"
#include "transport/zmq/curve.h"
#include "transport/zmq/endpoint.h"
#include "transport/zmq/protocol.h"
#include "transport/zmq/socket.h"

#define DEFAULT_TIMEOUT 10.0
#define SLICE_SECONDS 0.1
#define PROBE_ID "\x01probe"
#define HANDSHAKE_FAILED                                                                           \
    (ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |                  \
     ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)

struct ls_client {
    ls_socket socket;
    char *endpoint, *key;
    bool inproc;
    double timeout;
    double silence; /* Time spent waiting since the last message. */
    bool probing, disconnected;
    ls_buffer request;
    json_t *reply;
};

/* Waits for at most a slice, and counts no more than that: if this process is suspended meanwhile,
 * the server is not to blame. False if a signal came. */
static bool wait_briefly(ls_client *self, double seconds)
{
    zmq_pollitem_t items[] = {
        {.socket = self->socket.handle, .events = ZMQ_POLLIN},
        {.socket = self->socket.monitor, .events = ZMQ_POLLIN},
    };
    double start = ls_clock_now();
    int ready = zmq_poll(items, 2, ls_socket_milliseconds(LS_MIN(seconds, SLICE_SECONDS)));
    self->silence += fmin(ls_clock_now() - start, SLICE_SECONDS);
    return ready >= 0;
}

static ls_status await_handshake(ls_client *self, bool curve, ls_error *err)
{
    while (self->silence < self->timeout) {
        int value, event = ls_socket_event(&self->socket, &value);
        if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
            self->silence = 0;
            return LS_OK;
        }
        if (event == ZMQ_EVENT_CONNECT_RETRIED)
            return ls_fail(err, LS_ERR_IO,
                           "no server listens at %s; start `lockstep serve`, or check the endpoint",
                           self->endpoint);
        if (event)
            return ls_fail(err, LS_ERR_IO,
                           "the handshake with %s failed; check that it is lockstep's ZeroMQ "
                           "endpoint, and %s",
                           self->endpoint,
                           curve ? "that it encrypts with this --curve-server-key"
                                 : "give --curve-server-key if it encrypts");
        wait_briefly(self, SLICE_SECONDS);
    }
    return ls_fail(
        err, LS_ERR_IO,
        "%s did not answer within %g s; check that the server runs and is not stopped, "
        "that this is the port of its --bind and not HTTP's, and that no firewall is in the way",
        self->endpoint, self->timeout);
}

static ls_status encrypt(ls_client *self, const char *server_key, ls_error *err)
{
    if (!ls_curve_key_is_valid(server_key))
        return ls_fail(err, LS_ERR_OPTION,
                       "the server's CURVE key is not 40 characters of Z85; copy it from the "
                       "server's log or endpoint file, within single quotes");
    ls_curve_keys keys;
    LS_TRY(ls_curve_keys_make(NULL, &keys, err));
    void *dealer = self->socket.handle;
    zmq_setsockopt(dealer, ZMQ_CURVE_SERVERKEY, server_key, sizeof keys.public_key);
    zmq_setsockopt(dealer, ZMQ_CURVE_PUBLICKEY, keys.public_key, sizeof keys.public_key);
    zmq_setsockopt(dealer, ZMQ_CURVE_SECRETKEY, keys.secret_key, sizeof keys.secret_key);
    return LS_OK;
}

static ls_status connect_to(ls_client *self, const ls_client_config *config, ls_error *err)
{
    ls_endpoint endpoint;
    LS_TRY(ls_endpoint_parse(config->endpoint, false, &endpoint, err));
    self->inproc = endpoint.scheme == LS_SCHEME_INPROC;
    LS_TRY(ls_socket_open(ZMQ_DEALER,
                          ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                              HANDSHAKE_FAILED | ZMQ_EVENT_DISCONNECTED,
                          0, &self->socket, err));
    /* The caller bounds both queues, by what it has in flight. */
    ls_socket_set(&self->socket, ZMQ_SNDHWM, 0);
    ls_socket_set(&self->socket, ZMQ_RCVHWM, 0);
    ls_socket_set(&self->socket, ZMQ_IPV6, endpoint.ipv6);
    /* Never reconnect in practice: a new server would run what is still queued, for nobody. */
    ls_socket_set(&self->socket, ZMQ_RECONNECT_IVL, 1 << 29);
    if (config->curve_server_key)
        LS_TRY(encrypt(self, config->curve_server_key, err));
    if (zmq_connect(self->socket.handle, endpoint.text) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot connect to %s: %s; check the endpoint",
                       self->endpoint, zmq_strerror(errno));
    return self->inproc ? LS_OK : await_handshake(self, config->curve_server_key, err);
}

ls_status ls_client_create(const ls_client_config *config, ls_client **out, ls_error *err)
{
    ls_client *self = *out = LS_NEW(ls_client, 1);
    self->endpoint = ls_string_copy(config->endpoint);
    self->key = config->key ? ls_string_copy(config->key) : NULL;
    self->timeout = config->timeout > 0 ? config->timeout : DEFAULT_TIMEOUT;
    ls_status status = connect_to(self, config, err);
    if (status != LS_OK)
        ls_client_destroy(out);
    return status;
}

static ls_status lost(const ls_client *self, ls_error *err)
{
    return ls_fail(
        err, LS_ERR_IO,
        "the server at %s closed the connection or died; see its log, and start it again",
        self->endpoint);
}

ls_status ls_client_send(ls_client *self, const char *id, const char *op, const json_t *body,
                         ls_error *err)
{
    size_t id_size = strlen(id);
    if (id_size > LS_ID_BYTES_MAX || ls_utf8_prefix(id, id_size) != id_size)
        return ls_fail(err, LS_ERR_INPUT,
                       "the request's id is not UTF-8 of up to %d bytes; change it",
                       LS_ID_BYTES_MAX);
    ls_buffer_truncate(&self->request, 0);
    ls_pack_request(&self->request, id, op, self->key, body);
    if (self->request.size > LS_MESSAGE_BYTES_MAX)
        return ls_fail(err, LS_ERR_INPUT,
                       "the request has %zu bytes, past the limit of %d; split it",
                       self->request.size, LS_MESSAGE_BYTES_MAX);
    while (zmq_send(self->socket.handle, self->request.data, self->request.size, ZMQ_DONTWAIT) <
           0) {
        if (errno != EINTR)
            return lost(self, err);
    }
    return LS_OK;
}

static ls_status read_reply(ls_client *self, ls_bytes bytes, ls_reply *out, ls_error *err)
{
    static const char *const events[] = {
        [LS_REPLY_CHUNK] = "chunk", [LS_REPLY_DONE] = "done", [LS_REPLY_ERROR] = "error"};
    if (ls_unpack(bytes, LS_UNPACK_ANYTHING, &self->reply, err) != LS_OK)
        return ls_fail(err, LS_ERR_IO,
                       "cannot read a reply from %s (%s); check that it is a lockstep server",
                       self->endpoint, err->message);
    const char *event = json_string_value(json_object_get(self->reply, "event"));
    *out = (ls_reply){.id = json_string_value(json_object_get(self->reply, "id")),
                      .body = json_object_get(self->reply, "body"),
                      .message = self->reply};
    for (int i = LS_REPLY_CHUNK; event && i <= LS_REPLY_ERROR; i++) {
        if (strcmp(event, events[i]) == 0)
            out->event = i;
    }
    if (out->event == LS_REPLY_NONE || !json_is_object(out->body))
        return ls_fail(err, LS_ERR_IO,
                       "%s sent something that is no reply; check that it is a lockstep server",
                       self->endpoint);
    return LS_OK;
}

/* Takes the next reply that has arrived, if any, passing over those to probes. */
static ls_status take_reply(ls_client *self, ls_reply *out, ls_error *err)
{
    for (;;) {
        json_decref(self->reply);
        self->reply = NULL;
        *out = (ls_reply){0};
        zmq_msg_t frame;
        zmq_msg_init(&frame);
        ls_status status = LS_OK;
        if (zmq_msg_recv(&frame, self->socket.handle, ZMQ_DONTWAIT) >= 0) {
            self->silence = 0;
            self->probing = false;
            status =
                read_reply(self, (ls_bytes){zmq_msg_data(&frame), zmq_msg_size(&frame)}, out, err);
        }
        zmq_msg_close(&frame);
        if (status != LS_OK || !out->id || strcmp(out->id, PROBE_ID) != 0)
            return status;
    }
}

/* A long request is silent too, so ask something that a live server answers at once. Even a
 * refusal shows that it lives. */
static ls_status check_server(ls_client *self, ls_error *err)
{
    int value;
    if (self->disconnected)
        return lost(self, err);
    if (self->inproc) {
        zmq_getsockopt(self->socket.handle, ZMQ_EVENTS, &value, &(size_t){sizeof value});
        self->disconnected = !(value & ZMQ_POLLOUT);
        return LS_OK;
    }
    self->disconnected = ls_socket_event(&self->socket, &value) != 0;
    if (self->silence >= self->timeout && self->probing)
        return ls_fail(err, LS_ERR_IO,
                       "the server at %s has been silent for %g s; it is stopped or cut off, so "
                       "check its host, or raise --timeout",
                       self->endpoint, self->timeout);
    if (self->silence >= self->timeout / 4 && !self->probing) {
        self->probing = true;
        return ls_client_send(self, PROBE_ID, "status", NULL, err);
    }
    return LS_OK;
}

ls_status ls_client_receive(ls_client *self, double seconds, ls_reply *out, ls_error *err)
{
    double deadline = ls_clock_now() + seconds;
    for (;;) {
        LS_TRY(take_reply(self, out, err));
        if (out->event != LS_REPLY_NONE)
            return LS_OK;
        LS_TRY(check_server(self, err));
        if (self->disconnected)
            continue; /* Once more, for what came just before the end. */
        double left = deadline - ls_clock_now();
        if (left <= 0 || !wait_briefly(self, left))
            return LS_OK;
    }
}

ls_status ls_client_call(ls_client *self, const char *op, const json_t *body, json_t **out,
                         ls_error *err)
{
    const char *const id = "\x01"
                           "call";
    *out = NULL;
    LS_TRY(ls_client_send(self, id, op, body, err));
    for (;;) {
        ls_reply reply;
        LS_TRY(ls_client_receive(self, INFINITY, &reply, err));
        if (reply.id && strcmp(reply.id, id) != 0)
            continue;
        if (reply.event == LS_REPLY_ERROR)
            return ls_reply_fail(&reply, err);
        if (reply.event == LS_REPLY_DONE) {
            *out = json_incref(reply.body);
            return LS_OK;
        }
    }
}

ls_status ls_reply_fail(const ls_reply *reply, ls_error *err)
{
    const char *message =
        json_string_value(json_object_get(json_object_get(reply->body, "error"), "message"));
    return ls_fail(err, ls_error_body_status(reply->body), "%s",
                   message ? message : "the server gave no reason");
}

void ls_client_destroy(ls_client **self)
{
    if (!*self)
        return;
    ls_socket_close(&(*self)->socket);
    ls_buffer_free(&(*self)->request);
    json_decref((*self)->reply);
    free((*self)->endpoint);
    free((*self)->key);
    free(*self);
    *self = NULL;
}
