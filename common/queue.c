#include "common/queue.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"

typedef struct node {
    struct node *next;
    void *item;
} node;

struct ls_queue {
    pthread_mutex_t lock;
    node *head, *tail;
    int descriptor;
};

ls_status ls_queue_create(ls_queue **out, ls_error *err)
{
    *out = NULL;
    int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (descriptor < 0)
        return ls_fail(err, LS_ERR_IO, "cannot open a descriptor: %s; raise ulimit -n",
                       strerror(errno));
    *out = LS_NEW(ls_queue, 1);
    (*out)->descriptor = descriptor;
    pthread_mutex_init(&(*out)->lock, NULL);
    return LS_OK;
}

void ls_queue_push(ls_queue *self, void *item)
{
    node *added = LS_NEW(node, 1);
    added->item = item;
    pthread_mutex_lock(&self->lock);
    if (self->head) {
        self->tail->next = added;
    } else {
        self->head = added;
        eventfd_write(self->descriptor, 1);
    }
    self->tail = added;
    pthread_mutex_unlock(&self->lock);
}

static void *pop_now(ls_queue *self)
{
    pthread_mutex_lock(&self->lock);
    node *first = self->head;
    if (first) {
        self->head = first->next;
        eventfd_t count;
        if (!self->head)
            eventfd_read(self->descriptor, &count);
    }
    pthread_mutex_unlock(&self->lock);
    void *item = first ? first->item : NULL;
    free(first);
    return item;
}

void *ls_queue_pop(ls_queue *self, double seconds)
{
    void *item = pop_now(self);
    if (item || seconds <= 0)
        return item;
    double deadline = ls_clock_now() + seconds;
    while (!item && seconds > 0) {
        struct pollfd watched = {.fd = self->descriptor, .events = POLLIN};
        struct timespec span = {.tv_sec = (time_t)seconds};
        span.tv_nsec = (long)((seconds - (double)span.tv_sec) * 1e9);
        ppoll(&watched, 1, &span, NULL);
        item = pop_now(self);
        seconds = deadline - ls_clock_now();
    }
    return item;
}

int ls_queue_descriptor(const ls_queue *self)
{
    return self->descriptor;
}

void ls_queue_destroy(ls_queue **self, void (*discard)(void *item))
{
    if (!*self)
        return;
    for (void *item; (item = pop_now(*self));) {
        if (discard)
            discard(item);
    }
    close((*self)->descriptor);
    pthread_mutex_destroy(&(*self)->lock);
    free(*self);
    *self = NULL;
}
