/* transport/http/call.h: one HTTP request, from its headers to the last byte of its response.
 * All of this is for the gateway's thread. While a call is `away`, the helper thread has its
 * buffers and its refusal, and its connection stays suspended. */
#pragma once
#include <microhttpd.h>

#include "transport/http/gateway.h"
#include "transport/zmq/protocol.h"

typedef struct ls_route ls_route;

typedef struct ls_call {
    ls_gateway *gateway;
    struct MHD_Connection *connection;
    int descriptor;
    int64_t id;                /* In the coordinator. */
    const char *method, *path; /* The connection's, as is the key, which may be NULL. */
    const char *key;
    const ls_route *route;
    json_t *notes; /* An object for the route's own use. */

    size_t received; /* Of the body, with what was dropped. */
    ls_buffer in;    /* The body; then the message for the coordinator; then perhaps its reply. */
    ls_buffer out;   /* The response's body, of which `sent` bytes have left. */
    size_t sent;
    size_t in_charged, out_charged; /* To the gateway's totals. */

    bool refused; /* Then this says why. */
    ls_refusal refusal;
    int status;               /* 0 until the response is decided. */
    const char *content_type; /* NULL: JSON. */
    ls_buffer headers;        /* Further ones: a name, a NUL, a value, a NUL. */

    bool arrived;   /* Whole. */
    bool forwarded; /* The coordinator has yet to end it. */
    bool replied;   /* It has, with a `done`. */
    bool streaming, ended;
    bool suspended, away;
    bool left; /* The client has. */
} ls_call;

void ls_call_add_header(ls_call *self, const char *name, const char *value);

/* A request header's value, or NULL. */
const char *ls_call_header(const ls_call *self, const char *name);

/* Appends a value to `out`, and frees it. From either thread. */
void ls_call_write(ls_call *self, json_t *value);

/* Sends `out` as the whole response; with `status`, if that is set, or else 200. */
void ls_call_answer(ls_call *self);

/* Sends what was appended to `out` as part of an event stream, or as the end of it. */
void ls_call_stream(ls_call *self, bool last);

/* Ends the call with an error: as its response, or as the last event of its stream. The first
 * takes an error's body and frees it; the second sends `refusal`. */
void ls_call_fail(ls_call *self, json_t *error);
void ls_call_refuse(ls_call *self);

/* The client has gone. Whatever is still running for it is cancelled. */
void ls_call_abandon(ls_call *self);

/* Brings the gateway's totals up to date with the buffers. */
void ls_call_account(ls_call *self);

/* For libmicrohttpd's handler: queues the response, or suspends the connection until it is due. */
enum MHD_Result ls_call_respond(ls_call *self);

/* Frees it, once libmicrohttpd is done with it. */
void ls_call_destroy(ls_call *self);
