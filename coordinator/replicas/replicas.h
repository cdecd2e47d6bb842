/* coordinator/replicas/replicas.h: an engine for each replica of the model, used as one.
 * For one thread. The functions do what coordinator/schedule/engine.h says of theirs. */
#pragma once
#include "coordinator/schedule/engine.h"

typedef struct ls_replicas ls_replicas;

/* A pair of queues for each replica. The caller owns *out, which is NULL on failure. */
ls_status ls_replicas_create(const ls_schedule_options *options, int count, ls_queue *const *plans,
                             ls_queue *const *results, ls_replicas **out, ls_error *err);

/* For orders that go to every replica, and for figures. Sequences and events go through here. */
int ls_replicas_count(const ls_replicas *self);
ls_engine *ls_replicas_engine(const ls_replicas *self, int replica);

/* The choices of a request may go to different replicas. A sequence stays where it is sent. */
void ls_replicas_submit(ls_replicas *self, const ls_sequence_spec *specs, int count);
void ls_replicas_cancel(ls_replicas *self, uint64_t id);

/* Gives each replica a trial of the adapter, under the ids from first_id on. They cannot be
 * cancelled. */
void ls_replicas_try_adapter(ls_replicas *self, const ls_adapter_spec *adapter, uint64_t first_id);
/* Likewise, a last call. */
void ls_replicas_retire_adapter(ls_replicas *self, const ls_adapter_spec *adapter,
                                uint64_t first_id);

/* The next batch of some replica, each in turn, or NULL. The descriptor is readable while there is
 * one. */
ls_events *ls_replicas_events(ls_replicas *self);
int ls_replicas_descriptor(const ls_replicas *self);

/* Returns the failure of the first that had one. */
ls_status ls_replicas_stop(ls_replicas *self, ls_error *err);

void ls_replicas_destroy(ls_replicas **self);
