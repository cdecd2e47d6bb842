/* transport/zmq/client.h: a client of the coordinator, over inproc, tcp or ipc.
 * For one thread at a time. Any number of requests may be in flight. */
#pragma once
#include <jansson.h>

#include "common/status.h"

typedef struct ls_client ls_client;

typedef struct ls_client_config {
    const char *endpoint;
    const char *key;              /* Sent with every request; may be NULL. */
    const char *curve_server_key; /* The server's public key in Z85; NULL: no encryption. */
    double timeout; /* Seconds of silence after which a server counts as stopped; 0: 10. */
} ls_client_config;

typedef enum ls_reply_event {
    LS_REPLY_NONE, /* Nothing came in time. */
    LS_REPLY_CHUNK,
    LS_REPLY_DONE,
    LS_REPLY_ERROR,
} ls_reply_event;

/* Borrowed until the next receive or call; json_incref keeps a value. */
typedef struct ls_reply {
    ls_reply_event event;
    const char *id; /* NULL if the server could not read the request. */
    /* After a stream's chunks, the body of its `done` is {"usage": ...} alone. */
    json_t *body;
    json_t *message; /* The whole of {"v", "id", "event", "body"}. */
} ls_reply;

/* Returns once connected; LS_ERR_IO if no server is there. Copies the strings. */
ls_status ls_client_create(const ls_client_config *config, ls_client **out, ls_error *err);

/* Never blocks, and only borrows the body, which may be NULL. LS_ERR_INPUT: the request is past a
 * limit of the protocol; nothing was sent and the client stays usable.
 * "cancel" gets no reply of its own: the request of that id ends in an error whose code is
 * "cancelled", unless it had ended already. */
ls_status ls_client_send(ls_client *self, const char *id, const char *op, const json_t *body,
                         ls_error *err);

/* Waits up to `seconds`, which may be 0 or INFINITY; a signal may end the wait early, with
 * LS_REPLY_NONE. LS_ERR_IO once the server is dead or stopped and all that it sent was read. */
ls_status ls_client_receive(ls_client *self, double seconds, ls_reply *out, ls_error *err);

/* Sends one request and waits for its end, with no other in flight. The caller owns *out, the
 * body of the `done`. An error reply fails as ls_reply_fail does. */
ls_status ls_client_call(ls_client *self, const char *op, const json_t *body, json_t **out,
                         ls_error *err);

/* Records the message of an error reply and returns its status: LS_ERR_INPUT for a bad request or
 * key, LS_ERR_BUSY for a full queue, LS_ERR_INTERRUPTED if it was cancelled or the server is
 * stopping, LS_ERR_RANK for a fault of the server. */
ls_status ls_reply_fail(const ls_reply *reply, ls_error *err);

/* Clears *self, which may be NULL. A server over tcp or ipc cancels what was in flight. */
void ls_client_destroy(ls_client **self);
