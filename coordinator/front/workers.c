#include "coordinator/front/workers.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/thread.h"
#include "coordinator/front/read/tokenize.h"

#define SMALL_BYTES_MAX (64 << 10)
#define THREADS 6
#define MORE_THREADS_MAX 7
#define REPLICAS_A_THREAD 4 /* So many bring one more thread for small tasks. */

typedef struct worker {
    ls_thread thread;
    ls_queue *tasks, *grammars, *finished;
    const ls_served *served;
} worker;

struct ls_workers {
    ls_queue *small, *large, *grammars, *adapters, *finished;
    worker threads[THREADS + MORE_THREADS_MAX];
    int started;
};

static char last_task; /* Its address ends the thread that pops it. */

static ls_status convert_text(ls_task *self, const ls_served *served, const json_t *body)
{
    ls_served view;
    ls_served_view(served, body, &view);
    ls_status status = (self->kind == LS_TASK_TOKENIZE ? ls_answer_tokenize : ls_answer_detokenize)(
        &view, body, &self->answer, &self->refusal);
    ls_served_release(&view);
    return status;
}

void ls_task_run(ls_task *self, const ls_served *served, bool may_compile)
{
    json_t *body;
    ls_refusal *refusal = &self->refusal;
    ls_refusal_label(refusal, LS_ERROR_INVALID, "invalid_message", "body");
    self->status = ls_unpack((ls_bytes){self->body.data, self->body.size}, LS_BODY_LIMITS, &body,
                             &refusal->error);
    if (self->status != LS_OK)
        return;
    if (self->kind == LS_TASK_TOKENIZE || self->kind == LS_TASK_DETOKENIZE)
        self->status = convert_text(self, served, body);
    else if (self->kind == LS_TASK_LOAD_ADAPTER)
        self->status = ls_admin_begin_load(served, body, &self->load, refusal);
    else if (self->kind == LS_TASK_UNLOAD_ADAPTER)
        self->status = ls_admin_unload(served, body, &self->load.former, &self->answer, refusal);
    else
        self->status = ls_request_read(served, self->kind == LS_TASK_CHAT, body, self->seed,
                                       may_compile, &self->request, refusal);
    if (self->request)
        ls_request_log(served->logging, body);
    json_decref(body);
}

void ls_task_free(void *task)
{
    ls_task *self = task;
    ls_request_destroy(&self->request);
    ls_adapter_entry_release(&self->load.entry);
    ls_adapter_entry_release(&self->load.former);
    ls_buffer_free(&self->body);
    ls_buffer_free(&self->answer);
    free(self);
}

static void *work(void *argument)
{
    const worker *self = argument;
    for (void *next; (next = ls_queue_pop(self->tasks, 3600)) != &last_task;) {
        ls_task *task = next;
        if (!task)
            continue;
        bool wanted = !atomic_load(&task->abandoned);
        if (wanted)
            ls_task_run(task, self->served, self->tasks == self->grammars);
        ls_queue_push(wanted && task->status == LS_ERR_BUSY ? self->grammars : self->finished,
                      task);
    }
    return NULL;
}

ls_status ls_workers_create(ls_workers **out, ls_error *err)
{
    ls_workers *self = *out = LS_NEW(ls_workers, 1);
    if (ls_queue_create(&self->small, err) == LS_OK &&
        ls_queue_create(&self->large, err) == LS_OK &&
        ls_queue_create(&self->grammars, err) == LS_OK &&
        ls_queue_create(&self->adapters, err) == LS_OK &&
        ls_queue_create(&self->finished, err) == LS_OK)
        return LS_OK;
    ls_workers_destroy(out);
    return err->status;
}

ls_status ls_workers_start(ls_workers *self, const ls_served *served, int replica_count,
                           ls_error *err)
{
    int count = THREADS + LS_MIN(replica_count / REPLICAS_A_THREAD, MORE_THREADS_MAX);
    ls_queue *const tasks[THREADS] = {self->small,    self->large,    self->large,
                                      self->grammars, self->grammars, self->adapters};
    for (; self->started < count; self->started++) {
        worker *each = &self->threads[self->started];
        *each = (worker){.tasks = self->started < THREADS ? tasks[self->started] : self->small,
                         .grammars = self->grammars,
                         .finished = self->finished,
                         .served = served};
        LS_TRY(ls_thread_start(&each->thread, "ls-requests", work, each, err));
    }
    return LS_OK;
}

void ls_workers_submit(ls_workers *self, ls_task *task)
{
    ls_queue_push(task->kind >= LS_TASK_LOAD_ADAPTER   ? self->adapters
                  : task->body.size <= SMALL_BYTES_MAX ? self->small
                                                       : self->large,
                  task);
}

ls_queue *ls_workers_finished(ls_workers *self)
{
    return self->finished;
}

void ls_workers_destroy(ls_workers **self)
{
    ls_workers *workers = *self;
    if (!workers)
        return;
    for (int i = 0; i < workers->started; i++)
        ls_queue_push(workers->threads[i].tasks, &last_task);
    for (int i = 0; i < workers->started; i++)
        ls_thread_join(&workers->threads[i].thread);
    ls_queue_destroy(&workers->small, ls_task_free);
    ls_queue_destroy(&workers->large, ls_task_free);
    ls_queue_destroy(&workers->grammars, ls_task_free);
    ls_queue_destroy(&workers->adapters, ls_task_free);
    ls_queue_destroy(&workers->finished, ls_task_free);
    free(workers);
    *self = NULL;
}
