/* Calls become messages to the coordinator, and its replies become responses. */
#include <errno.h>
#include <zmq.h>

#include "common/log.h"
#include "transport/http/json.h"
#include "transport/http/private.h"
#include "transport/http/routes/routes.h"
#include "transport/zmq/pack.h"

#define ERRAND_BYTES_LEAST (64 << 10) /* From here on, translating would hold tokens up. */
#define REPLIES_AT_ONCE 8192

static void pack_request(const ls_call *call, const char *op, const json_t *body, ls_buffer *out)
{
    ls_pack_map(out, 5);
    ls_pack_integer_field(out, "v", LS_PROTOCOL_VERSION);
    ls_pack_integer_field(out, "id", call->id);
    ls_pack_text_field(out, "op", op);
    ls_pack_text_field(out, "key", call->key);
    ls_pack_text(out, "body");
    ls_pack_json(out, body);
}

/* Frees the message. With no limit on the queue, sending never waits. */
static void send_message(ls_gateway *self, ls_buffer *message)
{
    while (zmq_send(self->socket.handle, message->data, message->size, ZMQ_DONTWAIT) < 0 &&
           errno == EINTR)
        continue;
    ls_buffer_free(message);
}

void ls_forward_cancel(ls_call *call)
{
    if (!call->forwarded)
        return;
    call->forwarded = false;
    ls_buffer message = {0};
    pack_request(call, "cancel", NULL, &message);
    send_message(call->gateway, &message);
}

/* On either thread: `in` turns from the body into the message. */
static ls_status translate_request(ls_call *call)
{
    const ls_route *route = call->route;
    json_t *body;
    ls_status status =
        ls_json_read((ls_bytes){call->in.data, call->in.size}, &body, &call->refusal);
    ls_buffer_free(&call->in);
    if (status == LS_OK && route->request)
        status = route->request(call, &body);
    if (status == LS_OK && route->op)
        pack_request(call, route->op, body, &call->in);
    json_decref(body);
    if (call->in.size > LS_MESSAGE_BYTES_MAX) {
        call->status = 413;
        return ls_refuse(&call->refusal, LS_ERROR_INVALID, "message_too_large", NULL,
                         "the request is past the limit of %d bytes; split it",
                         LS_MESSAGE_BYTES_MAX);
    }
    return status;
}

static ls_status unpack(ls_call *call, ls_bytes body, json_t **out)
{
    ls_refusal_label(&call->refusal, LS_ERROR_SERVER, "bad_reply", NULL);
    return ls_unpack(body, LS_UNPACK_ANYTHING, out, &call->refusal.error);
}

static ls_status translate_with(ls_call *call, ls_status (*hook)(ls_call *, json_t *),
                                ls_bytes packed)
{
    json_t *body;
    LS_TRY(unpack(call, packed, &body));
    ls_status status = hook(call, body);
    json_decref(body);
    return status;
}

/* On either thread: the body of a `done` becomes `out`. */
static ls_status translate_reply(ls_call *call, ls_bytes body, struct msgpack_zone *zone)
{
    if (call->route->reply)
        return translate_with(call, call->route->reply, body);
    return ls_json_write(body, zone, &call->out, &call->refusal);
}

static void *run_errands(void *context)
{
    ls_gateway *self = context;
    struct msgpack_zone *zone = ls_json_zone_create();
    for (void *next; (next = ls_queue_pop(self->errands, 3600)) != self;) {
        ls_call *call = next;
        if (!call)
            continue;
        if (atomic_load(&self->closing))
            continue; /* Its connection is about to be closed. */
        ls_bytes reply = {call->in.data, call->in.size};
        call->refused =
            (call->replied ? translate_reply(call, reply, zone) : translate_request(call)) != LS_OK;
        ls_queue_push(self->returns, call);
    }
    ls_json_zone_destroy(zone);
    return NULL;
}

static void send_away(ls_call *call)
{
    ls_call_account(call);
    call->away = true;
    ls_queue_push(call->gateway->errands, call);
}

/* After either translation. */
static void proceed(ls_call *call)
{
    if (call->left) {
        ls_call_abandon(call);
    } else if (call->refused) {
        ls_call_refuse(call);
    } else if (call->replied || !call->route->op) {
        ls_call_answer(call);
    } else {
        call->forwarded = true;
        send_message(call->gateway, &call->in);
        ls_call_account(call);
    }
}

void ls_forward_begin(ls_call *call)
{
    if (call->route->large && call->in.size >= ERRAND_BYTES_LEAST) {
        send_away(call);
        return;
    }
    call->refused = translate_request(call) != LS_OK;
    proceed(call);
}

static ls_status take_chunk(ls_call *call, ls_bytes body)
{
    if (call->route->chunk)
        return translate_with(call, call->route->chunk, body);
    ls_buffer_append_text(&call->out, "data: ");
    ls_status status = ls_json_write(body, call->gateway->zone, &call->out, &call->refusal);
    ls_buffer_append_text(&call->out, "\n\n");
    if (status == LS_OK)
        ls_call_stream(call, false);
    return status;
}

static void take_done(ls_call *call, ls_bytes body)
{
    call->replied = true;
    if (call->streaming) {
        ls_buffer_append_text(&call->out, call->route->chunk ? "" : LS_STREAM_END);
        ls_call_stream(call, true);
    } else if (call->route->large && body.size >= ERRAND_BYTES_LEAST && call->suspended) {
        ls_buffer_append(&call->in, body.data, body.size);
        send_away(call);
    } else {
        call->refused = translate_reply(call, body, call->gateway->zone) != LS_OK;
        proceed(call);
    }
}

static void forward_reply(ls_gateway *self, ls_bytes message)
{
    ls_reply_view reply;
    if (!ls_json_open_reply(message, self->zone, &reply)) {
        ls_log(LS_LOG_ERROR, "the gateway cannot place a reply of the coordinator; report this");
        return;
    }
    ls_call *call = ls_intake_find(self, reply.id);
    if (!call || !call->forwarded)
        return; /* It was on its way when the call was cancelled. */

    json_t *error;
    call->forwarded = reply.is_chunk;
    if (reply.is_chunk) {
        if (take_chunk(call, reply.body) != LS_OK)
            ls_call_refuse(call);
    } else if (!reply.is_error) {
        take_done(call, reply.body);
    } else if (unpack(call, reply.body, &error) == LS_OK) {
        if (call->route->error)
            call->route->error(json_object_get(error, "error"));
        ls_call_fail(call, error);
    } else {
        ls_call_refuse(call);
    }
}

void ls_forward_advance(ls_gateway *gateway)
{
    for (ls_call *call; (call = ls_queue_pop(gateway->returns, 0));) {
        if ((void *)call == gateway)
            continue; /* Only to wake the thread. */
        call->away = false;
        proceed(call);
    }
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    for (int i = 0;
         i < REPLIES_AT_ONCE && zmq_msg_recv(&frame, gateway->socket.handle, ZMQ_DONTWAIT) >= 0;
         i++)
        forward_reply(gateway, (ls_bytes){zmq_msg_data(&frame), zmq_msg_size(&frame)});
    zmq_msg_close(&frame);
}

ls_status ls_forward_open(ls_gateway *gateway, ls_error *err)
{
    ls_socket *dealer = &gateway->socket;
    gateway->zone = ls_json_zone_create();
    LS_TRY(ls_queue_create(&gateway->errands, err));
    LS_TRY(ls_queue_create(&gateway->returns, err));
    LS_TRY(ls_socket_open(ZMQ_DEALER, 0, 0, dealer, err));
    /* The connections bound both queues. */
    ls_socket_set(dealer, ZMQ_SNDHWM, 0);
    ls_socket_set(dealer, ZMQ_RCVHWM, 0);
    if (zmq_connect(dealer->handle, gateway->options.coordinator) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot connect to %s: %s", gateway->options.coordinator,
                       zmq_strerror(errno));
    return ls_thread_start(&gateway->helper, "ls-http-json", run_errands, gateway, err);
}

void ls_forward_close(ls_gateway *gateway)
{
    if (gateway->helper.joinable) {
        ls_queue_push(gateway->errands, gateway);
        ls_thread_join(&gateway->helper);
    }
    for (int descriptor = 0; descriptor < gateway->link_capacity; descriptor++) {
        ls_call *call = gateway->links[descriptor].call;
        if (call) {
            call->away = false;
            ls_call_abandon(call);
        }
    }
    ls_socket_close(&gateway->socket);
    ls_queue_destroy(&gateway->errands, NULL);
    ls_queue_destroy(&gateway->returns, NULL);
    ls_json_zone_destroy(gateway->zone);
}
