/* coordinator/front/workers.h: threads that read requests, so that no prompt, however long, delays
 * a token. Small requests have a thread of their own, and so keep their order and never wait behind
 * a large one. Nor behind a grammar: requests with one move to threads that do nothing else.
 * Adapters, whose files take long to read, have a thread too. Many replicas, among which order
 * means nothing, get more threads for small requests. */
#pragma once
#include <stdatomic.h>

#include "common/queue.h"
#include "coordinator/adapters/admin.h"
#include "coordinator/front/read/request.h"

typedef enum ls_task_kind {
    LS_TASK_COMPLETION,
    LS_TASK_CHAT,
    LS_TASK_TOKENIZE,
    LS_TASK_DETOKENIZE,
    LS_TASK_LOAD_ADAPTER,
    LS_TASK_UNLOAD_ADAPTER,
} ls_task_kind;

typedef struct ls_task {
    ls_task_kind kind;
    ls_buffer body; /* Packed. */
    int64_t seed;
    uint32_t key;          /* The workers look at neither this ... */
    void *owner;           /* ... nor this. */
    atomic_bool abandoned; /* Set it to have the task come back undone. */

    /* The outcome: a refusal, a request or an adapter for the engine, or else the body of a `done`.
     */
    ls_status status;
    ls_refusal refusal;
    ls_request *request;
    ls_adapter_load load;
    ls_buffer answer;
} ls_task;

typedef struct ls_workers ls_workers;

/* Does a task's work on the calling thread. Without may_compile, one that needs a grammar is left
 * undone, with the status LS_ERR_BUSY. */
void ls_task_run(ls_task *self, const ls_served *served, bool may_compile);

/* Takes a heap ls_task *; it fits ls_queue_destroy. */
void ls_task_free(void *task);

/* Tasks wait until ls_workers_start. The caller owns *out, which is NULL on failure. */
ls_status ls_workers_create(ls_workers **out, ls_error *err);

/* From any thread, once. The model outlives the workers. */
ls_status ls_workers_start(ls_workers *self, const ls_served *served, int replica_count,
                           ls_error *err);

/* The task comes back through ls_workers_finished, a queue of ls_task *. */
void ls_workers_submit(ls_workers *self, ls_task *task);
ls_queue *ls_workers_finished(ls_workers *self);

/* Joins the threads and frees the tasks that are left. Clears *self, which may be NULL. */
void ls_workers_destroy(ls_workers **self);
