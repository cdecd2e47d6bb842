#include "common/thread.h"

#include <string.h>

ls_status ls_thread_start(ls_thread *self, const char *name, void *(*run)(void *), void *argument,
                          ls_error *err)
{
    int failure = pthread_create(&self->handle, NULL, run, argument);
    if (failure)
        return ls_fail(err, LS_ERR_MEMORY, "cannot start the thread %s: %s; raise ulimit -u", name,
                       strerror(failure));
    self->joinable = true;
    pthread_setname_np(self->handle, name);
    return LS_OK;
}

void ls_thread_join(ls_thread *self)
{
    if (self->joinable)
        pthread_join(self->handle, NULL);
    self->joinable = false;
}
