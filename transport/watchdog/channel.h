/* transport/watchdog/channel.h: the watchdogs' own ZeroMQ connections, from every rank to rank 0.
 * Each message is signed with a key that the job shared over MPI, and numbered against replay;
 * anything else is dropped. It listens on the loopback alone unless the job spans hosts. */
#pragma once
#include "transport/mpi/world.h"
#include "transport/watchdog/verdict.h"

typedef struct ls_channel ls_channel;

typedef struct ls_channel_message {
    int rank, kind;
    const void *payload; /* Not aligned; borrowed until the next receive. */
    size_t size;
} ls_channel_message;

/* Collective. No payload may exceed payload_max. The channel may then pass to another thread. The
 * caller owns *out, which is NULL on failure. */
ls_status ls_channel_create(ls_world *world, size_t payload_max, ls_channel **out, ls_error *err);

/* From rank 0 to all that it has heard from, or from another rank to rank 0. Never blocks. */
void ls_channel_send(ls_channel *self, int kind, const void *payload, size_t size);

/* Until there is news, the descriptor is readable or the time is up. */
void ls_channel_wait(ls_channel *self, int descriptor, double seconds);

/* Never blocks; false when nothing is left. */
bool ls_channel_receive(ls_channel *self, ls_channel_message *out);

/* Whether all the ranks at its other ends have been heard. */
bool ls_channel_is_complete(const ls_channel *self);

/* As of the last receive. A link is cut when nothing has been acknowledged for `seconds`. */
ls_link ls_channel_link(const ls_channel *self, int rank, double seconds);

/* Clears *self, which may be NULL. */
void ls_channel_destroy(ls_channel **self);
