/* cli/commands/bench/null_model.h: a model that costs nothing. It answers every plan at once, with
 * random tokens. */
#pragma once
#include "common/plan.h"
#include "common/queue.h"
#include "common/thread.h"

/* Appends the plan's encoded result to an empty buffer, unless the plan has no rows. */
ls_status ls_null_model_answer(const ls_capacity *capacity, const ls_buffer *bytes, ls_buffer *out,
                               ls_error *err);

/* A thread that stands for a replica, at the far end of an engine's queues. */
typedef struct ls_null_replica {
    ls_capacity capacity;
    ls_queue *plans, *results;
    ls_thread thread;
} ls_null_replica;

/* *out stays where it is. Stop it even after a failure, once the engine is gone. */
ls_status ls_null_replica_start(const ls_capacity *capacity, ls_null_replica *out, ls_error *err);
void ls_null_replica_stop(ls_null_replica *self);
