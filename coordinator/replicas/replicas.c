#include "coordinator/replicas/replicas.h"

#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/memory.h"
#include "coordinator/replicas/router.h"

struct ls_replicas {
    int count, next;
    ls_engine **engines;
    /* Neither is there for a single replica. */
    ls_router *router;
    int epoll;
};

static ls_status join(ls_replicas *self, const ls_schedule_options *options, ls_error *err)
{
    uint64_t secret;
    randombytes_buf(&secret, sizeof secret);
    self->router = ls_router_create(options, self->count, secret);
    self->epoll = epoll_create1(EPOLL_CLOEXEC);
    for (int i = 0; i < self->count; i++) {
        int events = ls_queue_descriptor(ls_engine_events(self->engines[i]));
        if (self->epoll < 0 || epoll_ctl(self->epoll, EPOLL_CTL_ADD, events,
                                         &(struct epoll_event){.events = EPOLLIN}) != 0)
            return ls_fail(err, LS_ERR_IO, "cannot watch %d replicas: %s; raise ulimit -n",
                           self->count, strerror(errno));
    }
    return LS_OK;
}

ls_status ls_replicas_create(const ls_schedule_options *options, int count, ls_queue *const *plans,
                             ls_queue *const *results, ls_replicas **out, ls_error *err)
{
    ls_replicas *self = *out = LS_NEW(ls_replicas, 1);
    *self = (ls_replicas){.count = count, .engines = LS_NEW(ls_engine *, count), .epoll = -1};
    ls_status status = LS_OK;
    for (int i = 0; i < count && status == LS_OK; i++)
        status = ls_engine_create(options, plans[i], results[i], &self->engines[i], err);
    if (status == LS_OK && count > 1)
        status = join(self, options, err);
    if (status != LS_OK)
        ls_replicas_destroy(out);
    return status;
}

int ls_replicas_count(const ls_replicas *self)
{
    return self->count;
}

ls_engine *ls_replicas_engine(const ls_replicas *self, int replica)
{
    return self->engines[replica];
}

void ls_replicas_submit(ls_replicas *self, const ls_sequence_spec *specs, int count)
{
    if (!self->router) {
        ls_engine_submit(self->engines[0], specs, count);
        return;
    }
    int *replicas = LS_NEW(int, count);
    ls_sequence_spec *part = LS_NEW(ls_sequence_spec, count);
    ls_router_route(self->router, specs, count, replicas);
    for (int replica = 0; replica < self->count; replica++) {
        int size = 0;
        for (int i = 0; i < count; i++) {
            if (replicas[i] == replica)
                part[size++] = specs[i];
        }
        if (size > 0)
            ls_engine_submit(self->engines[replica], part, size);
    }
    free(replicas);
    free(part);
}

static void give_trials(ls_replicas *self, ls_sequence_spec trial)
{
    const int32_t any_token = 0;
    trial.prompt = &any_token;
    trial.prompt_tokens = 1;
    trial.trial = true;
    for (int replica = 0; replica < self->count; replica++, trial.id++)
        ls_engine_submit(self->engines[replica], &trial, 1);
}

void ls_replicas_try_adapter(ls_replicas *self, const ls_adapter_spec *adapter, uint64_t first_id)
{
    give_trials(self, (ls_sequence_spec){.id = first_id, .adapter = adapter});
}

void ls_replicas_retire_adapter(ls_replicas *self, const ls_adapter_spec *adapter,
                                uint64_t first_id)
{
    give_trials(self, (ls_sequence_spec){.id = first_id, .adapter = adapter, .last_call = true});
}

void ls_replicas_cancel(ls_replicas *self, uint64_t id)
{
    int replica = self->router ? ls_router_find(self->router, id) : 0;
    if (replica >= 0)
        ls_engine_cancel(self->engines[replica], id);
}

ls_events *ls_replicas_events(ls_replicas *self)
{
    ls_events *events = NULL;
    for (int i = 0; i < self->count && !events; i++) {
        events = ls_queue_pop(ls_engine_events(self->engines[self->next]), 0);
        self->next = (self->next + 1) % self->count;
    }
    if (events && self->router)
        ls_router_note(self->router, events);
    return events;
}

int ls_replicas_descriptor(const ls_replicas *self)
{
    return self->router ? self->epoll : ls_queue_descriptor(ls_engine_events(self->engines[0]));
}

ls_status ls_replicas_stop(ls_replicas *self, ls_error *err)
{
    ls_status status = LS_OK;
    for (int i = self->count - 1; i >= 0; i--) {
        ls_status its = ls_engine_stop(self->engines[i], err);
        status = its != LS_OK ? its : status;
    }
    return status;
}

void ls_replicas_destroy(ls_replicas **self)
{
    ls_replicas *it = *self;
    if (!it)
        return;
    for (int i = 0; i < it->count; i++)
        ls_engine_destroy(&it->engines[i]);
    ls_router_destroy(&it->router);
    if (it->epoll >= 0)
        close(it->epoll);
    free(it->engines);
    free(it);
    *self = NULL;
}
