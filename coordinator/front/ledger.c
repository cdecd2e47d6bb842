#include "coordinator/front/ledger.h"

#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "coordinator/front/reply/generation.h"
#include "transport/zmq/pack.h"

#define TASKS_AT_ONCE 256
#define EVENT_BATCHES_AT_ONCE 16
#define MESSAGE_BYTES_KEPT (1 << 20)
#define ERROR_COST 512 /* About what an error adds to a backlog. */

/* A request, from its arrival to its ending. */
typedef struct exchange {
    TAILQ_ENTRY(exchange) link;
    ls_peer *peer; /* Its state is a tsearch tree of its exchanges, by id. */
    json_t *id;
    uint32_t key;
    ls_task *task;       /* While the workers have it ... */
    ls_request *request; /* ... and from then on. */
    ls_generation *generation;
    ls_adapter_load load; /* In place of a request: its sequences are the replicas' trials. */
    int32_t trials_left;
    uint64_t first_sequence;
    int32_t sequence_count;
    double arrival;
    ls_timeline *timelines; /* Of its sequences. */
} exchange;

/* What one API key has in the queue. */
typedef struct holding {
    int64_t sequences, bytes;
} holding;

struct ls_ledger {
    ls_server *server;
    ls_workers *workers;
    ls_replicas *replicas;
    const ls_served *served;
    ls_ledger_limits limits;
    ls_ledger_counts counts;
    ls_metrics *metrics;
    holding *holdings; /* By the number of the key. */
    TAILQ_HEAD(, exchange) open;
    void *by_sequence; /* A tsearch tree of the exchanges that the engine has. */
    uint64_t next_sequence;
    bool dropping;     /* The last error could not even be queued. */
    ls_buffer message; /* The reply being written. */
};

static int compare_ids(const void *left, const void *right)
{
    const json_t *a = ((const exchange *)left)->id, *b = ((const exchange *)right)->id;
    if (json_typeof(a) != json_typeof(b))
        return json_is_string(a) ? 1 : -1;
    if (json_is_integer(a))
        return (json_integer_value(a) > json_integer_value(b)) -
               (json_integer_value(a) < json_integer_value(b));
    if (json_string_length(a) != json_string_length(b))
        return json_string_length(a) < json_string_length(b) ? -1 : 1;
    return memcmp(json_string_value(a), json_string_value(b), json_string_length(a));
}

/* Runs of sequence ids that overlap are equal. */
static int compare_sequences(const void *left, const void *right)
{
    const exchange *a = left, *b = right;
    return (a->first_sequence >= b->first_sequence + b->sequence_count) -
           (b->first_sequence >= a->first_sequence + a->sequence_count);
}

static exchange *find_by_id(ls_peer *peer, const json_t *id)
{
    exchange **found = tfind(&(exchange){.id = (json_t *)id}, ls_peer_state(peer), compare_ids);
    return found ? *found : NULL;
}

ls_ledger *ls_ledger_create(ls_server *server, ls_workers *workers, const ls_served *served,
                            ls_ledger_limits limits)
{
    ls_ledger *self = LS_NEW(ls_ledger, 1);
    *self = (ls_ledger){.server = server, .workers = workers, .served = served, .limits = limits};
    self->metrics = ls_metrics_create();
    self->holdings = LS_NEW(holding, limits.keys + 1);
    TAILQ_INIT(&self->open);
    return self;
}

void ls_ledger_set_replicas(ls_ledger *self, ls_replicas *replicas)
{
    self->replicas = replicas;
}

static size_t backlog_allowed(const ls_ledger *self)
{
    bool scarce = ls_server_backlog(self->server) > self->limits.all_backlog;
    return scarce ? self->limits.peer_backlog / 256 : self->limits.peer_backlog;
}

static ls_status check_backlog(const ls_ledger *self, const ls_peer *peer, ls_refusal *refusal)
{
    /* The gateway stands for many clients, and holds each of them to the limit itself. */
    if (!ls_peer_is_local(peer) && ls_peer_backlog(peer) > backlog_allowed(self))
        return ls_refuse(refusal, LS_ERROR_BUSY, "slow_client", NULL,
                         "more than %zu bytes of replies were waiting for this client; read them "
                         "as they come, or keep fewer requests in flight",
                         backlog_allowed(self));
    return LS_OK;
}

static ls_buffer *begin_reply(ls_ledger *self, const json_t *id, const char *event)
{
    if (self->message.capacity > MESSAGE_BYTES_KEPT)
        ls_buffer_free(&self->message);
    ls_buffer_truncate(&self->message, 0);
    ls_pack_reply_head(&self->message, id, event);
    return &self->message;
}

static void send_error(ls_ledger *self, ls_peer *peer, const json_t *id, const ls_refusal *refusal)
{
    json_t *body =
        ls_error_body(refusal->kind, refusal->code, refusal->param, refusal->error.message);
    ls_pack_json(begin_reply(self, id, "error"), body);
    json_decref(body);
    ls_server_send(self->server, peer, &self->message);
    if (refusal->kind == LS_ERROR_CANCELLED)
        self->counts.cancelled++;
    else
        self->counts.failed++;
}

/* An open request always gets its ending. But a client that sends and never reads would have
 * refusals held without end, so past room for a whole queue of them its messages go unanswered. */
void ls_ledger_refuse(ls_ledger *self, ls_peer *peer, const json_t *id, const ls_refusal *refusal)
{
    size_t room = backlog_allowed(self);
    if (ls_server_backlog(self->server) <= self->limits.all_backlog)
        room += self->limits.peer_backlog + LS_MIN(self->limits.sequences, 1 << 16) * ERROR_COST;
    bool dropping = !ls_peer_is_local(peer) && ls_peer_backlog(peer) > room;
    if (dropping && !self->dropping)
        ls_log(LS_LOG_WARNING,
               "a client with %zu bytes of unread replies keeps sending; its messages are dropped "
               "until it reads",
               ls_peer_backlog(peer));
    self->dropping = dropping;
    if (dropping)
        self->counts.failed++;
    else
        send_error(self, peer, id, refusal);
}

void ls_ledger_answer(ls_ledger *self, ls_peer *peer, const json_t *id, const json_t *body)
{
    ls_refusal refusal;
    if (check_backlog(self, peer, &refusal) != LS_OK) {
        ls_ledger_refuse(self, peer, id, &refusal);
        return;
    }
    ls_pack_json(begin_reply(self, id, "done"), body);
    ls_server_send(self->server, peer, &self->message);
}

static void hold(ls_ledger *self, uint32_t key, int64_t sequences, int64_t bytes)
{
    self->counts.sequences += sequences;
    self->counts.held_bytes += bytes;
    self->holdings[key].sequences += sequences;
    self->holdings[key].bytes += bytes;
}

static void close_exchange(ls_ledger *self, exchange *each)
{
    if (each->task) { /* It stays counted until it comes back. */
        each->task->owner = NULL;
        atomic_store(&each->task->abandoned, true);
    }
    if (each->generation) {
        for (int32_t i = 0; i < each->sequence_count; i++) {
            if (ls_generation_finish(each->generation, i) != LS_FINISH_NONE)
                continue;
            ls_replicas_cancel(self->replicas, each->first_sequence + i);
            ls_metrics_note_finish(self->metrics, &each->timelines[i], LS_FINISH_CANCELLED, 0);
        }
        hold(self, each->key, -ls_generation_unfinished(each->generation),
             -(int64_t)each->request->weight);
    }
    if (each->sequence_count > 0)
        tdelete(each, &self->by_sequence, compare_sequences);
    tdelete(each, ls_peer_state(each->peer), compare_ids);
    TAILQ_REMOVE(&self->open, each, link);
    self->counts.open--;
    ls_generation_destroy(&each->generation);
    ls_request_destroy(&each->request);
    ls_adapter_entry_release(&each->load.entry);
    json_decref(each->id);
    free(each->timelines);
    free(each);
}

static void end_in_error(ls_ledger *self, exchange *each, const ls_refusal *refusal)
{
    send_error(self, each->peer, each->id, refusal);
    close_exchange(self, each);
}

static void end_with_message(ls_ledger *self, exchange *each)
{
    ls_server_send(self->server, each->peer, &self->message);
    self->counts.done++;
    close_exchange(self, each);
}

static ls_status check_room(const ls_ledger *self, uint32_t key, int64_t sequences, size_t bytes,
                            ls_refusal *refusal)
{
    if (sequences > self->limits.sequences)
        return ls_refuse(refusal, LS_ERROR_INVALID, "request_too_large", "n",
                         "the request has %jd choices, and the queue holds %jd; split it, or raise "
                         "--max-queued-sequences",
                         (intmax_t)sequences, (intmax_t)self->limits.sequences);
    const ls_ledger_limits *limits = &self->limits;
    const holding *held = &self->holdings[key];
    if (key > 0 && limits->keys > 1 &&
        held->sequences + sequences <= LS_MAX(limits->sequences / limits->keys, 1) &&
        held->bytes + bytes <= limits->held_bytes / limits->keys)
        return LS_OK;
    if (self->counts.sequences + sequences > self->limits.sequences)
        return ls_refuse(refusal, LS_ERROR_BUSY, "queue_full", NULL,
                         "the queue is full, with %jd sequences; try again later, or raise "
                         "--max-queued-sequences",
                         (intmax_t)self->counts.sequences);
    if (self->counts.held_bytes > 0 && self->counts.held_bytes + bytes > self->limits.held_bytes)
        return ls_refuse(refusal, LS_ERROR_BUSY, "queue_full", NULL,
                         "the queue is full, with %zu bytes of prompts; try again later",
                         self->counts.held_bytes);
    return LS_OK;
}

void ls_ledger_open(ls_ledger *self, ls_peer *peer, json_t *id, ls_task_kind kind, ls_bytes body,
                    int64_t seed, uint32_t key)
{
    ls_refusal refusal;
    if (check_backlog(self, peer, &refusal) != LS_OK ||
        check_room(self, key, 1, body.size, &refusal) != LS_OK) {
        ls_ledger_refuse(self, peer, id, &refusal);
        return;
    }
    exchange *opened = LS_NEW(exchange, 1);
    ls_task *task = LS_NEW(ls_task, 1);
    *opened = (exchange){.peer = peer, .id = json_incref(id), .key = key, .task = task};
    *task = (ls_task){.kind = kind, .seed = seed, .key = key, .owner = opened};
    opened->arrival = ls_clock_now();
    ls_buffer_append(&task->body, body.data, body.size);
    tsearch(opened, ls_peer_state(peer), compare_ids);
    TAILQ_INSERT_TAIL(&self->open, opened, link);
    self->counts.open++;
    hold(self, key, 1, (int64_t)body.size);
    ls_workers_submit(self->workers, task);
}

bool ls_ledger_is_open(ls_peer *peer, const json_t *id)
{
    return id && find_by_id(peer, id);
}

static void number_sequences(ls_ledger *self, exchange *each, int32_t count)
{
    each->first_sequence = self->next_sequence;
    each->sequence_count = count;
    self->next_sequence += count;
    tsearch(each, &self->by_sequence, compare_sequences);
}

static void start_trials(ls_ledger *self, exchange *each)
{
    each->trials_left = ls_replicas_count(self->replicas);
    number_sequences(self, each, each->trials_left);
    ls_replicas_try_adapter(self->replicas, &each->load.entry->spec, each->first_sequence);
}

static void retire(ls_ledger *self, ls_adapter_entry **adapter)
{
    if (!*adapter)
        return;
    ls_replicas_retire_adapter(self->replicas, &(*adapter)->spec, self->next_sequence);
    self->next_sequence += ls_replicas_count(self->replicas);
    ls_adapter_entry_release(adapter);
}

/* No request can name the adapter until every replica has read it. */
static void take_trial(ls_ledger *self, exchange *each, const ls_event *event)
{
    ls_refusal refusal;
    ls_status status = LS_OK;
    if (event->finish == LS_FINISH_ADAPTER)
        status = ls_refuse(&refusal, LS_ERROR_INVALID, "invalid_adapter", "lora_path", "%s",
                           event->refusal);
    else if (event->finish != LS_FINISH_LENGTH)
        status = ls_refuse_stopped_engine(&refusal);
    else if (--each->trials_left > 0)
        return;
    else
        status = ls_admin_end_load(self->served, &each->load, begin_reply(self, each->id, "done"),
                                   &refusal);
    retire(self, &each->load.former);
    if (status == LS_OK)
        end_with_message(self, each);
    else
        end_in_error(self, each, &refusal);
}

static void start_generation(ls_ledger *self, exchange *each)
{
    each->generation = ls_generation_create(each->request);
    number_sequences(self, each, each->request->choice_count);
    hold(self, each->key, each->sequence_count, (int64_t)each->request->weight);

    ls_sequence_spec *specs = LS_NEW(ls_sequence_spec, each->sequence_count);
    each->timelines = LS_NEW(ls_timeline, each->sequence_count);
    for (int32_t i = 0; i < each->sequence_count; i++) {
        specs[i] = ls_generation_spec(each->generation, i);
        specs[i].id = each->first_sequence + i;
        each->timelines[i] =
            (ls_timeline){.arrival = each->arrival, .prompt_tokens = specs[i].prompt_tokens};
        specs[i].key = each->key;
    }
    ls_replicas_submit(self->replicas, specs, each->sequence_count);
    free(specs);
}

static void take_task(ls_ledger *self, ls_task *task)
{
    exchange *each = task->owner;
    hold(self, task->key, -1, -(int64_t)task->body.size);
    if (!each)
        return;
    retire(self, &task->load.former);
    each->task = NULL;
    each->request = task->request;
    each->load = task->load;
    task->request = NULL;
    task->load.entry = NULL;

    ls_status status = task->status;
    if (status == LS_OK)
        status = each->request ? check_room(self, each->key, each->request->choice_count,
                                            each->request->weight, &task->refusal)
                               : check_backlog(self, each->peer, &task->refusal);
    if (status != LS_OK) {
        end_in_error(self, each, &task->refusal);
    } else if (each->request) {
        start_generation(self, each);
    } else if (each->load.entry) {
        start_trials(self, each);
    } else {
        ls_buffer_append(begin_reply(self, each->id, "done"), task->answer.data, task->answer.size);
        end_with_message(self, each);
    }
}

static void take_event(ls_ledger *self, const ls_events *events, const ls_event *event)
{
    exchange sought = {.first_sequence = event->id, .sequence_count = 1};
    exchange **found = tfind(&sought, &self->by_sequence, compare_sequences);
    exchange *each = found ? *found : NULL;
    if (each && each->load.entry) {
        take_trial(self, each, event);
        return;
    }
    int32_t choice = each ? (int32_t)(event->id - each->first_sequence) : 0;
    if (!each || ls_generation_finish(each->generation, choice) != LS_FINISH_NONE)
        return; /* It was on its way when the request or the choice ended. */

    ls_refusal refusal;
    ls_buffer *message = begin_reply(self, each->id, "chunk");
    size_t head_size = message->size;
    ls_status status =
        ls_generation_take(each->generation, choice, events, event, message, &refusal);
    double now = ls_clock_now();
    ls_metrics_note_tokens(self->metrics, &each->timelines[choice], event->sampled.count, now);
    const ls_finish finish = ls_generation_finish(each->generation, choice);
    if (finish != LS_FINISH_NONE) {
        ls_metrics_note_finish(self->metrics, &each->timelines[choice], finish, now);
        hold(self, each->key, -1, 0);
        if (!event->finish)
            ls_replicas_cancel(self->replicas, event->id);
    }
    bool has_chunk = message->size > head_size, last = !ls_generation_unfinished(each->generation);
    if (status == LS_OK && (has_chunk || last))
        status = check_backlog(self, each->peer, &refusal);
    if (status != LS_OK) {
        end_in_error(self, each, &refusal);
        return;
    }

    if (has_chunk)
        ls_server_send(self->server, each->peer, message);
    if (last && each->request->fields.include_usage) {
        ls_generation_pack_usage_chunk(each->generation, begin_reply(self, each->id, "chunk"));
        ls_server_send(self->server, each->peer, message);
    }
    if (last) {
        ls_generation_pack_done(each->generation, begin_reply(self, each->id, "done"));
        end_with_message(self, each);
    }
}

void ls_ledger_advance(ls_ledger *self)
{
    ls_queue *tasks = ls_workers_finished(self->workers);
    ls_task *task;
    for (int i = 0; i < TASKS_AT_ONCE && (task = ls_queue_pop(tasks, 0)); i++) {
        take_task(self, task);
        ls_task_free(task);
    }
    ls_events *events;
    for (int i = 0; i < EVENT_BATCHES_AT_ONCE && (events = ls_replicas_events(self->replicas));
         i++) {
        for (int32_t k = 0; k < events->count; k++)
            take_event(self, events, &events->events[k]);
        ls_events_free(events);
    }
}

void ls_ledger_cancel(ls_ledger *self, ls_peer *peer, const json_t *id)
{
    static const ls_refusal cancelled = {.kind = LS_ERROR_CANCELLED,
                                         .code = "cancelled",
                                         .error.message = "the request was cancelled"};
    exchange *each = find_by_id(peer, id);
    if (each)
        end_in_error(self, each, &cancelled);
}

void ls_ledger_forget(ls_ledger *self, ls_peer *peer)
{
    for (exchange **root; (root = *ls_peer_state(peer)); self->counts.cancelled++)
        close_exchange(self, *root);
}

void ls_ledger_fail_all(ls_ledger *self, const ls_refusal *refusal)
{
    for (exchange *each = TAILQ_FIRST(&self->open), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        end_in_error(self, each, refusal);
    }
}

ls_ledger_counts ls_ledger_count(const ls_ledger *self)
{
    return self->counts;
}

void ls_ledger_list_adapters(const ls_ledger *self, json_t *running, json_t *waiting)
{
    for (const exchange *it = TAILQ_FIRST(&self->open); it; it = TAILQ_NEXT(it, link)) {
        if (it->generation && it->request->served.adapter)
            json_object_set_new(it->timelines[0].sampled_tokens > 0 ? running : waiting,
                                ls_adapter_entry_name(it->request->served.adapter), json_null());
    }
}

const ls_metrics *ls_ledger_metrics(const ls_ledger *self)
{
    return self->metrics;
}

void ls_ledger_destroy(ls_ledger **self)
{
    if (!*self)
        return;
    assert(TAILQ_EMPTY(&(*self)->open));
    ls_buffer_free(&(*self)->message);
    free((*self)->metrics);
    free((*self)->holdings);
    free(*self);
    *self = NULL;
}
