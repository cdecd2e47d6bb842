/* transport/mpi/relay.h: the queues of plans and results of every replica, and a thread that
 * carries their buffers between rank 0 and the leaders of the other replicas.
 *
 * It is a thread of its own so that no replica waits while rank 0 runs a step. With it a leader
 * sees what rank 0 sees: a queue that brings plans, and one that takes results. */
#pragma once
#include "common/queue.h"
#include "transport/mpi/world.h"

/* Both callbacks run on the relay's thread. */
typedef struct ls_relay_options {
    ls_world *world; /* Divided, and created `threaded` if it has several replicas. */
    double timeout;  /* Seconds for which a message may go unreceived. */
    void *context;
    void (*on_failure)(void *context, const ls_error *failure); /* The thread ends after it. */
    void (*on_stopped)(void *context); /* On rank 0: another replica has left its step loop. */
} ls_relay_options;

/* The queues carry heap ls_buffer *. Rank 0 has a pair for each replica, another leader only its
 * own. The first pair is this rank's replica's; both are NULL on a rank that leads none. */
typedef struct ls_relay {
    ls_queue **plans, **results;
    struct ls_courier *courier;
} ls_relay;

/* On every rank. Free *out even after a failure. */
ls_status ls_relay_start(const ls_relay_options *options, ls_relay *out, ls_error *err);

/* After this rank's step loop and, on rank 0, once every replica has been told to stop. A leader
 * waits until its results are delivered, and rank 0 for all the leaders. */
void ls_relay_finish(ls_relay *self);

/* Once finished or never started, and when nobody else uses the queues. */
void ls_relay_free(ls_relay *self);
