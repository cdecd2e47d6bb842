/* transport/zmq/socket.h: a ZeroMQ socket with a monitor of its connections. All share one context,
 * as inproc needs, which lives for as long as any of them. */
#pragma once
#include "common/status.h"

typedef struct ls_socket {
    void *handle, *monitor;
} ls_socket;

/* events is a mask of ZMQ_EVENT_*. What is unsent at the close gets linger_ms to leave.
 * Close *out even after a failure. */
ls_status ls_socket_open(int type, int events, int linger_ms, ls_socket *out, ls_error *err);

/* Sets an integer option, which must be valid. */
void ls_socket_set(ls_socket *self, int option, int value);

/* The monitor's next event, without waiting, and its value; 0 if there is none. */
int ls_socket_event(ls_socket *self, int *value);

/* The last close waits for lingering messages. Does nothing to {0}. */
void ls_socket_close(ls_socket *self);

/* For zmq_poll: rounded up, with -1 for INFINITY. */
long ls_socket_milliseconds(double seconds);
