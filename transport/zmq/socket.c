#include "transport/zmq/socket.h"

#include <assert.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <zmq.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *context;
static int open_count;
static unsigned serial;

static void set(void *handle, int option, int value)
{
    int result = zmq_setsockopt(handle, option, &value, sizeof value);
    assert(result == 0);
    (void)result;
}

ls_status ls_socket_open(int type, int events, int linger_ms, ls_socket *out, ls_error *err)
{
    char address[48];
    pthread_mutex_lock(&lock);
    if (!context)
        context = zmq_ctx_new();
    *out = (ls_socket){.handle = zmq_socket(context, type)};
    if (out->handle) {
        open_count++;
        out->monitor = zmq_socket(context, ZMQ_PAIR);
    }
    snprintf(address, sizeof address, "inproc://monitor-%u", serial++);
    pthread_mutex_unlock(&lock);

    if (out->monitor) {
        set(out->handle, ZMQ_LINGER, linger_ms);
        set(out->monitor, ZMQ_LINGER, 0);
        set(out->monitor, ZMQ_RCVHWM, 0); /* A full monitor would block ZeroMQ's thread. */
        if (zmq_socket_monitor(out->handle, address, events) == 0 &&
            zmq_connect(out->monitor, address) == 0)
            return LS_OK;
    }
    return ls_fail(err, LS_ERR_IO, "cannot open a ZeroMQ socket: %s; raise ulimit -n",
                   zmq_strerror(errno));
}

void ls_socket_set(ls_socket *self, int option, int value)
{
    set(self->handle, option, value);
}

int ls_socket_event(ls_socket *self, int *value)
{
    struct __attribute__((packed)) {
        uint16_t event;
        uint32_t value;
    } frame;
    if (zmq_recv(self->monitor, &frame, sizeof frame, ZMQ_DONTWAIT) < 0)
        return 0;
    while (zmq_recv(self->monitor, NULL, 0, 0) < 0 && errno == EINTR) /* The endpoint's name. */
        continue;
    *value = (int)frame.value;
    return frame.event;
}

void ls_socket_close(ls_socket *self)
{
    if (!self->handle)
        return;
    zmq_socket_monitor(self->handle, NULL, 0);
    zmq_close(self->handle);
    if (self->monitor)
        zmq_close(self->monitor);
    *self = (ls_socket){0};

    pthread_mutex_lock(&lock);
    if (--open_count == 0) {
        while (zmq_ctx_term(context) != 0 && errno == EINTR)
            continue;
        context = NULL;
    }
    pthread_mutex_unlock(&lock);
}

long ls_socket_milliseconds(double seconds)
{
    return seconds <= 0 ? 0 : seconds > 1e6 ? -1 : (long)ceil(seconds * 1000);
}
