/* common/thread.h: a thread with a name, which ps, top and gdb show. {0} has not started. */
#pragma once
#include <pthread.h>

#include "common/status.h"

typedef struct ls_thread {
    pthread_t handle;
    bool joinable;
} ls_thread;

/* The name has at most 15 characters. */
ls_status ls_thread_start(ls_thread *self, const char *name, void *(*run)(void *), void *argument,
                          ls_error *err);

/* Does nothing unless it is joinable. */
void ls_thread_join(ls_thread *self);
