/* common/queue.h: pointers passed between threads, first in, first out. It has no bound of its
 * own: the producer limits what it has in flight. */
#pragma once
#include "common/status.h"

typedef struct ls_queue ls_queue;

ls_status ls_queue_create(ls_queue **out, ls_error *err);

/* The item, which is not NULL, now belongs to whoever pops it. */
void ls_queue_push(ls_queue *self, void *item);

/* NULL if nothing came in time. With 0 seconds and nothing queued it makes no system call. */
void *ls_queue_pop(ls_queue *self, double seconds);

/* For poll(): readable exactly while the queue holds something. Never read from it. */
int ls_queue_descriptor(const ls_queue *self);

/* Calls discard, unless it is NULL, on each item left. Clears *self, which may be NULL. */
void ls_queue_destroy(ls_queue **self, void (*discard)(void *item));
