/* transport/zmq/server.h: a ROUTER that never blocks, knows what it holds for each client, and
 * notices the clients that leave. For one thread at a time, except where it says otherwise. */
#pragma once
#include "common/buffer.h"
#include "transport/zmq/unpack.h"

/* ZeroMQ cuts a connection at a larger frame, without a word. Well above LS_MESSAGE_BYTES_MAX, so
 * that a request that is merely too large can be told so. */
#define LS_FRAME_BYTES_MAX (128 << 20)
#define LS_SERVER_WATCHED_MAX 4

typedef struct ls_server ls_server;
typedef struct ls_peer ls_peer;

/* Both are called from ls_server_poll only. */
typedef struct ls_server_handlers {
    /* The first of `frames` frames, borrowed during the call. */
    void (*message)(void *context, ls_peer *peer, ls_bytes message, int frames);
    /* The client has left, and the peer is freed when this returns. */
    void (*gone)(void *context, ls_peer *peer);
    void *context;
} ls_server_handlers;

/* Always binds an inproc endpoint, and `bind` too unless it is NULL. curve_secret_key, if not
 * NULL, is valid and encrypts the latter. The caller owns *out, which is NULL on failure. */
ls_status ls_server_create(const char *bind, const char *curve_secret_key, ls_server **out,
                           ls_error *err);

/* Borrowed, and good on any thread. The first has the real port, and the host's name in place of a
 * wildcard; it is NULL without `bind`. */
const char *ls_server_endpoint(const ls_server *self);
const char *ls_server_local_endpoint(const ls_server *self);

/* Whether other hosts can connect. */
bool ls_server_is_exposed(const ls_server *self);

/* Waits up to `seconds` for news of clients or for one of the descriptors to be readable, then
 * hands over a bounded batch of that news. */
void ls_server_poll(ls_server *self, const ls_server_handlers *handlers, const int *descriptors,
                    int descriptor_count, double seconds);

/* Queues a copy, however much is queued: the caller bounds that by ls_peer_backlog. Dropped if the
 * client has left, as the next poll then reports. */
void ls_server_send(ls_server *self, ls_peer *peer, const ls_buffer *message);

/* Memory taken by replies that have not left yet: for one client, and, from any thread, for all. */
size_t ls_peer_backlog(const ls_peer *peer);
size_t ls_server_backlog(const ls_server *self);

/* Whether the client is a thread of this process. */
bool ls_peer_is_local(const ls_peer *peer);

/* A pointer for the caller's use, NULL at first. */
void **ls_peer_state(ls_peer *peer);

/* Frees the peers without reporting them; replies get a second to leave.
 * Clears *self, which may be NULL. */
void ls_server_destroy(ls_server **self);
