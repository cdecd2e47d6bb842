#include "transport/zmq/server.h"

#include <assert.h>
#include <errno.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#include "common/memory.h"
#include "transport/zmq/curve.h"
#include "transport/zmq/endpoint.h"
#include "transport/zmq/socket.h"

#define LINGER_MS 1000
#define BATCH_MESSAGES 64
#define PARCEL_OVERHEAD 160 /* What ZeroMQ and malloc add to a queued message. */

/* Counts queued bytes. ZeroMQ's own limit counts messages of any size, and reports a full queue
 * only by failing. A meter reads one more than its bytes while its owner lives, and whoever takes
 * it to zero frees it, since replies can outlive both their peer and the server. */
typedef atomic_size_t meter;

/* A reply, until ZeroMQ lets go of it, on any thread. */
typedef struct parcel {
    meter *of_peer, *of_server;
    size_t cost;
    char bytes[];
} parcel;

struct ls_peer {
    LIST_ENTRY(ls_peer) link; /* In `present` or `departed`. */
    meter *backlog;
    void *state;
    int descriptor; /* Of its connection; -1 over inproc. */
    bool departed;
    size_t identity_size;
    char identity[255];
};

struct ls_server {
    ls_socket socket;
    meter *backlog;
    void *by_identity; /* A tsearch tree of the peers that are present. */
    LIST_HEAD(, ls_peer) present, departed;
    ls_buffer connected; /* A flag for each descriptor. */
    char *endpoint, *local_endpoint, *ipc_path;
    bool exposed;
};

static meter *meter_create(void)
{
    meter *self = LS_NEW(meter, 1);
    atomic_init(self, 1);
    return self;
}

static void meter_release(meter *self, size_t amount)
{
    if (atomic_fetch_sub(self, amount) == amount)
        free((void *)self);
}

static void parcel_release(void *bytes, void *hint)
{
    (void)bytes;
    parcel *self = hint;
    meter_release(self->of_peer, self->cost);
    meter_release(self->of_server, self->cost);
    free(self);
}

/* ZeroMQ deletes whatever is at the path, be it a document or a live server's socket. */
static ls_status check_ipc_path(const char *path, ls_error *err)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return LS_OK;
    if (!S_ISSOCK(info.st_mode))
        return ls_fail(err, LS_ERR_OPTION,
                       "cannot listen at %s: it exists and is not a socket; choose another path",
                       path);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale =
        connect(probe, (struct sockaddr *)&address, sizeof address) != 0 && errno == ECONNREFUSED;
    close(probe);
    if (!stale)
        return ls_fail(
            err, LS_ERR_OPTION,
            "cannot listen at %s: it is in use; stop that server, or choose another path", path);
    return LS_OK;
}

/* Other hosts cannot connect to 0.0.0.0, so give them our name, if it resolves. */
static char *advertised(const char *bound, bool wildcard)
{
    char host[256] = "";
    if (wildcard && gethostname(host, sizeof host - 1) == 0) {
        char *named = ls_string_format("tcp://%s%s", host, strrchr(bound, ':'));
        ls_endpoint parsed;
        ls_error ignored;
        if (ls_endpoint_parse(named, false, &parsed, &ignored) == LS_OK)
            return named;
        free(named);
    }
    return ls_string_copy(bound);
}

static ls_status bind_public(ls_server *self, const char *text, const char *curve_secret_key,
                             ls_error *err)
{
    ls_endpoint endpoint;
    LS_TRY(ls_endpoint_parse(text, true, &endpoint, err));
    if (endpoint.scheme == LS_SCHEME_INPROC)
        return ls_fail(err, LS_ERR_OPTION,
                       "no other process can reach %s; bind tcp://HOST:PORT or ipc://PATH", text);
    const char *path = endpoint.scheme == LS_SCHEME_IPC ? text + strlen("ipc://") : NULL;
    if (path)
        LS_TRY(check_ipc_path(path, err));

    void *router = self->socket.handle;
    ls_socket_set(&self->socket, ZMQ_IPV6, endpoint.ipv6);
    if (curve_secret_key) {
        zmq_setsockopt(router, ZMQ_CURVE_SECRETKEY, curve_secret_key, LS_CURVE_KEY_CHARACTERS + 1);
        ls_socket_set(&self->socket, ZMQ_CURVE_SERVER, 1);
    }
    if (zmq_bind(router, endpoint.text) != 0)
        return ls_fail(err, LS_ERR_OPTION, "cannot listen at %s: %s; %s", text, zmq_strerror(errno),
                       path                  ? "choose a path in a folder that you can write"
                       : errno == EADDRINUSE ? "choose another port, or port 0 for a free one"
                       : errno == EACCES     ? "choose a port above 1023"
                                             : "choose an address of this host");

    char bound[sizeof endpoint.text];
    zmq_getsockopt(router, ZMQ_LAST_ENDPOINT, bound, &(size_t){sizeof bound});
    self->endpoint = advertised(bound, endpoint.wildcard);
    self->ipc_path = path && *path != '@' ? ls_string_copy(path) : NULL;
    self->exposed = !endpoint.local;
    return LS_OK;
}

static ls_status open_router(ls_server *self, ls_error *err)
{
    ls_socket *router = &self->socket;
    LS_TRY(ls_socket_open(ZMQ_ROUTER, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED, LINGER_MS,
                          router, err));
    ls_socket_set(router, ZMQ_ROUTER_MANDATORY, 1); /* Or sends to the departed succeed. */
    ls_socket_set(router, ZMQ_SNDHWM, 0);           /* The meters take its place. */
    /* Far more than a burst: libzmq 4.3 aborts ("!_io_error") if a connection breaks while it is
     * paused at this mark with a client's heartbeat unread. */
    ls_socket_set(router, ZMQ_RCVHWM, 1 << 18);
    ls_socket_set(router, ZMQ_BACKLOG, 1024);
    /* A host that vanishes is found by the kernel. ZeroMQ's heartbeats would also cut off a live
     * client that is behind with its reading. */
    ls_socket_set(router, ZMQ_TCP_KEEPALIVE, 1);
    ls_socket_set(router, ZMQ_TCP_KEEPALIVE_IDLE, 15);
    ls_socket_set(router, ZMQ_TCP_KEEPALIVE_INTVL, 5);
    ls_socket_set(router, ZMQ_TCP_KEEPALIVE_CNT, 3);
    zmq_setsockopt(router->handle, ZMQ_MAXMSGSIZE, &(int64_t){LS_FRAME_BYTES_MAX}, sizeof(int64_t));

    static atomic_uint serial;
    self->local_endpoint = ls_string_format("inproc://server-%u", atomic_fetch_add(&serial, 1));
    if (zmq_bind(router->handle, self->local_endpoint) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot listen at %s: %s", self->local_endpoint,
                       zmq_strerror(errno));
    return LS_OK;
}

ls_status ls_server_create(const char *bind, const char *curve_secret_key, ls_server **out,
                           ls_error *err)
{
    *out = LS_NEW(ls_server, 1);
    (*out)->backlog = meter_create();
    ls_status status = open_router(*out, err);
    if (status == LS_OK && bind)
        status = bind_public(*out, bind, curve_secret_key, err);
    if (status != LS_OK)
        ls_server_destroy(out);
    return status;
}

const char *ls_server_endpoint(const ls_server *self)
{
    return self->endpoint;
}

const char *ls_server_local_endpoint(const ls_server *self)
{
    return self->local_endpoint;
}

bool ls_server_is_exposed(const ls_server *self)
{
    return self->exposed;
}

static int compare_identities(const void *left, const void *right)
{
    const ls_peer *a = left, *b = right;
    if (a->identity_size != b->identity_size)
        return a->identity_size < b->identity_size ? -1 : 1;
    return memcmp(a->identity, b->identity, a->identity_size);
}

static void depart(ls_server *self, ls_peer *peer)
{
    if (peer->departed)
        return;
    peer->departed = true;
    tdelete(peer, &self->by_identity, compare_identities);
    LIST_REMOVE(peer, link);
    LIST_INSERT_HEAD(&self->departed, peer, link);
}

static void report_departed(ls_server *self, const ls_server_handlers *handlers)
{
    while (!LIST_EMPTY(&self->departed)) {
        ls_peer *peer = LIST_FIRST(&self->departed);
        LIST_REMOVE(peer, link);
        if (handlers)
            handlers->gone(handlers->context, peer);
        meter_release(peer->backlog, 1);
        free(peer);
    }
}

static void follow_connections(ls_server *self)
{
    for (int event, descriptor; (event = ls_socket_event(&self->socket, &descriptor));) {
        while (self->connected.size <= (size_t)descriptor)
            ls_buffer_append(&self->connected, "", 1);
        self->connected.data[descriptor] = (char)(event == ZMQ_EVENT_ACCEPTED);
        if (event == ZMQ_EVENT_ACCEPTED)
            continue;
        for (ls_peer *peer = LIST_FIRST(&self->present), *next; peer; peer = next) {
            next = LIST_NEXT(peer, link);
            if (peer->descriptor == descriptor)
                depart(self, peer);
        }
    }
}

static bool is_connected(const ls_server *self, int descriptor)
{
    return descriptor < 0 ||
           ((size_t)descriptor < self->connected.size && self->connected.data[descriptor]);
}

static ls_peer *find_peer(ls_server *self, const ls_peer *sought)
{
    ls_peer **found = tfind(sought, &self->by_identity, compare_identities);
    if (found && (*found)->descriptor == sought->descriptor)
        return *found;
    if (found)
        depart(self, *found); /* A client that chooses its own identity has reconnected. */
    ls_peer *peer = LS_NEW(ls_peer, 1);
    *peer = *sought;
    peer->backlog = meter_create();
    tsearch(peer, &self->by_identity, compare_identities);
    LIST_INSERT_HEAD(&self->present, peer, link);
    return peer;
}

/* The frames of a message arrive together, so this does not wait. */
static void receive_frame(ls_server *self, zmq_msg_t *frame)
{
    zmq_msg_init(frame);
    while (zmq_msg_recv(frame, self->socket.handle, ZMQ_DONTWAIT) < 0 && errno == EINTR)
        continue;
}

/* The size of the message, or -1 if none was there. */
static ssize_t receive(ls_server *self, const ls_server_handlers *handlers)
{
    ls_peer sender = {0};
    int size = zmq_recv(self->socket.handle, sender.identity, sizeof sender.identity, ZMQ_DONTWAIT);
    if (size < 0)
        return -1;
    sender.identity_size = LS_MIN((size_t)size, sizeof sender.identity);

    zmq_msg_t first, extra;
    receive_frame(self, &first);
    int frames = 1;
    for (bool more = zmq_msg_more(&first); more; frames++) {
        receive_frame(self, &extra);
        more = zmq_msg_more(&extra);
        zmq_msg_close(&extra);
    }
    sender.descriptor = zmq_msg_get(&first, ZMQ_SRCFD);

    /* Descriptors are reused at once. The end of a former connection with this one was reported
     * before this message was read, and must not be taken for the sender's. */
    follow_connections(self);
    ls_peer *peer = find_peer(self, &sender);
    ls_bytes message = {zmq_msg_data(&first), zmq_msg_size(&first)};
    handlers->message(handlers->context, peer, message, frames);
    if (!is_connected(self, sender.descriptor))
        depart(self, peer);
    zmq_msg_close(&first);
    return (ssize_t)message.size;
}

void ls_server_poll(ls_server *self, const ls_server_handlers *handlers, const int *descriptors,
                    int descriptor_count, double seconds)
{
    assert(descriptor_count <= LS_SERVER_WATCHED_MAX);
    zmq_pollitem_t items[2 + LS_SERVER_WATCHED_MAX] = {
        {.socket = self->socket.handle, .events = ZMQ_POLLIN},
        {.socket = self->socket.monitor, .events = ZMQ_POLLIN},
    };
    for (int i = 0; i < descriptor_count; i++)
        items[2 + i] = (zmq_pollitem_t){.fd = descriptors[i], .events = ZMQ_POLLIN};
    zmq_poll(items, 2 + descriptor_count,
             LIST_EMPTY(&self->departed) ? ls_socket_milliseconds(seconds) : 0);

    const ssize_t batch_bytes = 1 << 20;
    ssize_t size = 0;
    for (ssize_t i = 0, total = 0;
         items[0].revents && size >= 0 && i < BATCH_MESSAGES && total < batch_bytes; i++) {
        size = receive(self, handlers);
        total += size;
    }
    if (items[1].revents)
        follow_connections(self);
    report_departed(self, handlers);
}

void ls_server_send(ls_server *self, ls_peer *peer, const ls_buffer *message)
{
    if (peer->departed)
        return;
    void *router = self->socket.handle;
    while (zmq_send(router, peer->identity, peer->identity_size, ZMQ_SNDMORE | ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            depart(self, peer);
            return;
        }
    }

    parcel *copy = ls_resize(NULL, 1, sizeof *copy + message->size);
    *copy = (parcel){peer->backlog, self->backlog, message->size + PARCEL_OVERHEAD};
    memcpy(copy->bytes, message->data, message->size);
    atomic_fetch_add(copy->of_peer, copy->cost);
    atomic_fetch_add(copy->of_server, copy->cost);
    zmq_msg_t frame;
    zmq_msg_init_data(&frame, copy->bytes, message->size, parcel_release, copy);
    while (zmq_msg_send(&frame, router, ZMQ_DONTWAIT) < 0 && errno == EINTR)
        continue;
    zmq_msg_close(&frame);
}

size_t ls_peer_backlog(const ls_peer *peer)
{
    return atomic_load(peer->backlog) - 1;
}

size_t ls_server_backlog(const ls_server *self)
{
    return atomic_load(self->backlog) - 1;
}

bool ls_peer_is_local(const ls_peer *peer)
{
    return peer->descriptor < 0;
}

void **ls_peer_state(ls_peer *peer)
{
    return &peer->state;
}

void ls_server_destroy(ls_server **self)
{
    ls_server *server = *self;
    if (!server)
        return;
    while (!LIST_EMPTY(&server->present))
        depart(server, LIST_FIRST(&server->present));
    report_departed(server, NULL);
    ls_socket_close(&server->socket);
    if (server->ipc_path)
        unlink(server->ipc_path);
    meter_release(server->backlog, 1);
    ls_buffer_free(&server->connected);
    free(server->endpoint);
    free(server->local_endpoint);
    free(server->ipc_path);
    free(server);
    *self = NULL;
}
