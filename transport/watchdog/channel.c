#include "transport/watchdog/channel.h"

#include <arpa/inet.h>
#include <math.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

#include "common/buffer.h"
#include "common/log.h"
#include "common/memory.h"
#include "transport/watchdog/route.h"

#define MONITOR "inproc://monitor"
#define ROUTE_SECONDS 10

/* What rank 0 tells the others over MPI. */
typedef struct invitation {
    uint8_t key[crypto_auth_KEYBYTES];
    int32_t port;
    ls_addresses addresses;
} invitation;

/* A message is a signature, this and a payload. */
typedef struct header {
    uint64_t number;
    int32_t rank, kind;
} header;

typedef struct peer {
    uint64_t number; /* Of its last message; 0 until it is heard. */
    int descriptor;
    bool closed;
    uint8_t identity[16];
    size_t identity_size;
} peer;

struct ls_channel {
    int rank, rank_count;
    uint8_t key[crypto_auth_KEYBYTES];
    void *context, *socket, *monitor;
    peer *peers; /* By rank. */
    uint64_t sent;
    ls_buffer outgoing;
    zmq_msg_t incoming;
};

static ls_status fail_socket(ls_error *err)
{
    return ls_fail(err, LS_ERR_RANK,
                   "cannot open the watchdog's socket: %s; bring the loopback interface up, or "
                   "raise ulimit -n",
                   zmq_strerror(zmq_errno()));
}

static ls_status open_sockets(ls_channel *self, size_t payload_max, ls_error *err)
{
    /* Reconnecting is put off, not turned off: ZeroMQ would then drop a lost link's unread
     * messages. */
    const int none = 0, never = 1 << 29, queued = 64;
    const int64_t size_max = (int64_t)(crypto_auth_BYTES + sizeof(header) + payload_max);
    if (!(self->context = zmq_ctx_new()) ||
        !(self->socket = zmq_socket(self->context, self->rank == 0 ? ZMQ_ROUTER : ZMQ_DEALER)) ||
        !(self->monitor = zmq_socket(self->context, ZMQ_PAIR)) ||
        zmq_setsockopt(self->socket, ZMQ_LINGER, &none, sizeof none) != 0 ||
        zmq_setsockopt(self->socket, ZMQ_RECONNECT_IVL, &never, sizeof never) != 0 ||
        zmq_setsockopt(self->socket, ZMQ_MAXMSGSIZE, &size_max, sizeof size_max) != 0 ||
        zmq_setsockopt(self->socket, ZMQ_RCVHWM, &queued, sizeof queued) != 0 ||
        zmq_socket_monitor(self->socket, MONITOR, ZMQ_EVENT_DISCONNECTED) != 0 ||
        zmq_connect(self->monitor, MONITOR) != 0)
        return fail_socket(err);
    return LS_OK;
}

static ls_status invite(ls_channel *self, bool one_host, invitation *out, ls_error *err)
{
    char endpoint[64];
    size_t size = sizeof endpoint;
    if (zmq_bind(self->socket, one_host ? "tcp://127.0.0.1:*" : "tcp://*:*") != 0 ||
        zmq_getsockopt(self->socket, ZMQ_LAST_ENDPOINT, endpoint, &size) != 0)
        return fail_socket(err);
    out->port = (int32_t)strtol(strrchr(endpoint, ':') + 1, NULL, 10);
    ls_log(LS_LOG_DEBUG, "the watchdog listens on %s", endpoint);
    crypto_auth_keygen(out->key);
    if (!one_host)
        ls_route_list(&out->addresses);
    return LS_OK;
}

static ls_status answer(ls_channel *self, const ls_world *world, const invitation *from,
                        ls_error *err)
{
    struct in_addr address = {htonl(INADDR_LOOPBACK)};
    if (world->members[self->rank].leader != 0 &&
        !ls_route_choose(&from->addresses, from->port, ROUTE_SECONDS, &address))
        return ls_fail(err, LS_ERR_RANK,
                       "cannot reach the watchdog of rank 0 on %s, at TCP port %d of any of its %d "
                       "IPv4 addresses; let the job's hosts connect to each other on any port",
                       world->members[0].host, from->port, from->addresses.count);
    char dotted[INET_ADDRSTRLEN], endpoint[64];
    inet_ntop(AF_INET, &address, dotted, sizeof dotted);
    snprintf(endpoint, sizeof endpoint, "tcp://%s:%d", dotted, from->port);
    return zmq_connect(self->socket, endpoint) == 0 ? LS_OK : fail_socket(err);
}

static ls_status set_up(ls_channel *self, ls_world *world, size_t payload_max, ls_error *err)
{
    if (sodium_init() < 0)
        return ls_fail(err, LS_ERR_RANK, "cannot start libsodium; make /dev/urandom readable");
    LS_TRY(open_sockets(self, payload_max, err));
    invitation sent = {0};
    if (self->rank == 0)
        LS_TRY(invite(self, world->local_size == world->size, &sent, err));
    LS_TRY(world->collectives.broadcast(world, &sent, sizeof sent, err));
    memcpy(self->key, sent.key, sizeof self->key);
    return self->rank == 0 ? LS_OK : answer(self, world, &sent, err);
}

ls_status ls_channel_create(ls_world *world, size_t payload_max, ls_channel **out, ls_error *err)
{
    ls_channel *self = *out = LS_NEW(ls_channel, 1);
    self->rank = world->rank;
    self->rank_count = world->size;
    self->peers = LS_NEW(peer, world->size);
    zmq_msg_init(&self->incoming);
    ls_status status = set_up(self, world, payload_max, err);
    if (status != LS_OK)
        ls_channel_destroy(out);
    return status;
}

void ls_channel_send(ls_channel *self, int kind, const void *payload, size_t size)
{
    ls_buffer *message = &self->outgoing;
    ls_buffer_truncate(message, 0);
    ls_buffer_extend(message, crypto_auth_BYTES);
    ls_buffer_append(message, &(header){++self->sent, self->rank, kind}, sizeof(header));
    ls_buffer_append(message, payload, size);
    uint8_t *bytes = (uint8_t *)message->data;
    crypto_auth(bytes, bytes + crypto_auth_BYTES, message->size - crypto_auth_BYTES, self->key);

    if (self->rank != 0)
        zmq_send(self->socket, bytes, message->size, ZMQ_DONTWAIT);
    for (int rank = 1; self->rank == 0 && rank < self->rank_count; rank++) {
        const peer *to = &self->peers[rank];
        if (to->number > 0 && zmq_send(self->socket, to->identity, to->identity_size,
                                       ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0)
            zmq_send(self->socket, bytes, message->size, ZMQ_DONTWAIT);
    }
}

void ls_channel_wait(ls_channel *self, int descriptor, double seconds)
{
    zmq_pollitem_t items[] = {{.socket = self->socket, .events = ZMQ_POLLIN},
                              {.socket = self->monitor, .events = ZMQ_POLLIN},
                              {.fd = descriptor, .events = ZMQ_POLLIN}};
    zmq_poll(items, LS_COUNT(items), lround(ceil(seconds * 1000)));
}

static void read_monitor(ls_channel *self)
{
    /* An event is two frames: its kind and descriptor, and then an address. */
    struct __attribute__((packed)) {
        uint16_t kind;
        int32_t descriptor;
    } event;
    while (zmq_recv(self->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        for (int rank = 0; rank < self->rank_count; rank++) {
            peer *it = &self->peers[rank];
            it->closed |= it->number > 0 && it->descriptor == event.descriptor;
        }
        zmq_recv(self->monitor, &event, sizeof event, ZMQ_DONTWAIT);
    }
}

/* Whether the message in `incoming`, from the sender's connection, is a rank's and is new. */
static bool admit(ls_channel *self, peer sender, ls_channel_message *out)
{
    const uint8_t *bytes = zmq_msg_data(&self->incoming);
    size_t size = zmq_msg_size(&self->incoming), start = crypto_auth_BYTES + sizeof(header);
    if (size < start || sender.identity_size > sizeof sender.identity ||
        crypto_auth_verify(bytes, bytes + crypto_auth_BYTES, size - crypto_auth_BYTES, self->key))
        return false;
    header head;
    memcpy(&head, bytes + crypto_auth_BYTES, sizeof head);
    if (head.rank < 0 || head.rank >= self->rank_count || (head.rank == 0) == (self->rank == 0))
        return false;
    peer *known = &self->peers[head.rank];
    if (head.number <= known->number)
        return false;
    if (known->number == 0) {
        read_monitor(self); /* The descriptor may have had another user. */
        *known = sender;
        known->descriptor = zmq_msg_get(&self->incoming, ZMQ_SRCFD);
    }
    known->number = head.number;
    *out = (ls_channel_message){head.rank, head.kind, bytes + start, size - start};
    return true;
}

bool ls_channel_receive(ls_channel *self, ls_channel_message *out)
{
    /* Bounded, so that a flood from a stranger cannot keep the watchdog from its work. */
    for (int dropped = 0; dropped < 1000; dropped++) {
        peer sender = {0};
        if (self->rank == 0) {
            int size =
                zmq_recv(self->socket, sender.identity, sizeof sender.identity, ZMQ_DONTWAIT);
            if (size < 0)
                break;
            sender.identity_size = size;
        }
        if (zmq_msg_recv(&self->incoming, self->socket, ZMQ_DONTWAIT) < 0)
            break;
        if (!zmq_msg_more(&self->incoming) && admit(self, sender, out))
            return true;
        while (zmq_msg_more(&self->incoming) &&
               zmq_msg_recv(&self->incoming, self->socket, ZMQ_DONTWAIT) >= 0) {
        }
    }
    read_monitor(self);
    return false;
}

bool ls_channel_is_complete(const ls_channel *self)
{
    int heard = 0;
    for (int rank = 0; rank < self->rank_count; rank++)
        heard += self->peers[rank].number > 0;
    return heard == (self->rank == 0 ? self->rank_count - 1 : 1);
}

ls_link ls_channel_link(const ls_channel *self, int rank, double seconds)
{
    const peer *it = &self->peers[rank];
    if (it->closed)
        return LS_LINK_CLOSED;
    return it->number > 0 && ls_route_is_cut(it->descriptor, seconds) ? LS_LINK_CUT : LS_LINK_UP;
}

void ls_channel_destroy(ls_channel **self)
{
    ls_channel *channel = *self;
    if (!channel)
        return;
    zmq_msg_close(&channel->incoming);
    if (channel->socket) {
        zmq_socket_monitor(channel->socket, NULL, 0);
        zmq_close(channel->socket);
    }
    if (channel->monitor)
        zmq_close(channel->monitor);
    if (channel->context)
        zmq_ctx_term(channel->context);
    ls_buffer_free(&channel->outgoing);
    free(channel->peers);
    free(channel);
    *self = NULL;
}
