#include "coordinator/front/front.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"
#include "common/thread.h"
#include "coordinator/front/describe.h"

/* From another thread. */
typedef struct order {
    enum {
        ORDER_START,
        ORDER_STOP,
        ORDER_FAIL,
        ORDER_QUIT
    } kind;
    ls_front_backing backing;
    double drain_seconds;
    ls_error failure;
} order;

struct ls_front {
    ls_front_options options;
    ls_front_backing backing; /* Its replicas are NULL while the model loads. */
    ls_ledger *ledger;
    ls_queue *orders;
    ls_thread thread;
    time_t created;
    double began;
    uint64_t seeds_drawn;

    bool closed; /* To new requests, which get `closure`, as do those open at the deadline. */
    ls_refusal closure;
    double deadline;
    atomic_bool failed;
    bool quitting;
};

static const char *state_of(const ls_front *self)
{
    return atomic_load(&self->failed) ? "failed"
           : self->closed             ? "stopping"
           : self->backing.replicas   ? "ready"
                                      : "loading";
}

static json_t *describe(const ls_front *self, json_t *(*subject)(const ls_front_view *))
{
    return subject(&(ls_front_view){.served = self->options.served,
                                    .server = self->options.server,
                                    .ledger = self->ledger,
                                    .backing = &self->backing,
                                    .state = state_of(self),
                                    .created = self->created,
                                    .uptime = ls_clock_now() - self->began});
}

static void begin_stop(ls_front *self, double drain_seconds)
{
    if (atomic_load(&self->failed))
        return;
    self->closed = true;
    (void)ls_refuse(&self->closure, LS_ERROR_UNAVAILABLE, "shutting_down", NULL,
                    "the server is shutting down; send the request again once it is back");
    self->deadline = fmin(self->deadline, ls_clock_now() + drain_seconds);
}

typedef enum action {
    ACTION_TASK,
    ACTION_CANCEL,
    ACTION_STATUS,
    ACTION_HEALTH,
    ACTION_METRICS,
    ACTION_MODELS,
    ACTION_SHUTDOWN,
} action;

typedef struct operation {
    const char *name;
    ls_role role;
    action action;
    ls_task_kind task;
} operation;

static const operation operations[] = {
    {"completion", LS_ROLE_USER, ACTION_TASK, LS_TASK_COMPLETION},
    {"chat", LS_ROLE_USER, ACTION_TASK, LS_TASK_CHAT},
    {"tokenize", LS_ROLE_USER, ACTION_TASK, LS_TASK_TOKENIZE},
    {"detokenize", LS_ROLE_USER, ACTION_TASK, LS_TASK_DETOKENIZE},
    {"cancel", LS_ROLE_USER, ACTION_CANCEL, 0},
    {"status", LS_ROLE_USER, ACTION_STATUS, 0},
    {"health", LS_ROLE_NONE, ACTION_HEALTH, 0},
    {"metrics", LS_ROLE_USER, ACTION_METRICS, 0},
    {"models", LS_ROLE_USER, ACTION_MODELS, 0},
    {"shutdown", LS_ROLE_ADMIN, ACTION_SHUTDOWN, 0},
    {"load_adapter", LS_ROLE_ADMIN, ACTION_TASK, LS_TASK_LOAD_ADAPTER},
    {"unload_adapter", LS_ROLE_ADMIN, ACTION_TASK, LS_TASK_UNLOAD_ADAPTER},
};

static ls_status authorize(const ls_access *access, const ls_envelope *request,
                           const operation **out, ls_refusal *refusal)
{
    const char *name = json_string_value(request->op);
    const operation *op = operations, *end = operations + LS_COUNT(operations);
    while (op < end &&
           (strcmp(op->name, name) != 0 || strlen(name) != json_string_length(request->op)))
        op++;

    ls_role role =
        ls_access_role(access, json_string_value(request->key), json_string_length(request->key));
    if (role == LS_ROLE_NONE && (op == end || op->role != LS_ROLE_NONE))
        return ls_refuse(refusal, LS_ERROR_AUTHENTICATION, "invalid_api_key", "key",
                         "the request has %s; give one of the server's as \"key\", or with "
                         "--api-key",
                         request->key ? "a wrong API key" : "no API key");
    if (op == end)
        return ls_refuse(
            refusal, LS_ERROR_INVALID, "unknown_operation", "op",
            "\"%s\" is not an operation; use completion, chat, tokenize, detokenize, "
            "cancel, status, health, metrics, models, load_adapter, unload_adapter or shutdown",
            name);
    bool has_admin = ls_access_keys_for(access, LS_ROLE_ADMIN) > 0;
    if (role < op->role && !has_admin)
        return ls_refuse(refusal, LS_ERROR_PERMISSION, "admin_disabled", "op",
                         "%s is an admin operation, and those are off; start the server with "
                         "--admin-key-file",
                         name);
    if (role < op->role)
        return ls_refuse(refusal, LS_ERROR_PERMISSION, "admin_key_required", "key",
                         "%s is an admin operation; send the admin key in place of an API key",
                         name);
    *out = op;
    return LS_OK;
}

static ls_status expect_no_fields(ls_bytes packed, ls_refusal *refusal)
{
    json_t *body;
    const ls_unpack_limits few = {.values = 256, .containers = 256};
    if (packed.size > 4096 || ls_unpack(packed, few, &body, &refusal->error) != LS_OK)
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "body",
                         "this operation takes no body; leave it out");
    ls_status status =
        ls_body_fields_read(LS_FORM_EMPTY, body, false, &(ls_body_fields){0}, refusal);
    json_decref(body);
    return status;
}

static void answer(ls_front *self, ls_peer *peer, const json_t *id, json_t *body)
{
    ls_ledger_answer(self->ledger, peer, id, body);
    json_decref(body);
}

static ls_status dispatch(ls_front *self, ls_peer *peer, const ls_envelope *request,
                          ls_refusal *refusal)
{
    const operation *op;
    LS_TRY(authorize(self->options.access, request, &op, refusal));
    if (op->action != ACTION_TASK)
        LS_TRY(expect_no_fields(request->body, refusal));
    if (op->action == ACTION_CANCEL) {
        ls_ledger_cancel(self->ledger, peer, request->id);
        return LS_OK;
    }
    if (ls_ledger_is_open(peer, request->id))
        return ls_refuse(refusal, LS_ERROR_INVALID, "duplicate_id", "id",
                         "a request with this id is still open; give each its own");
    if (op->action == ACTION_HEALTH) {
        answer(self, peer, request->id, json_pack("{s:s}", "state", state_of(self)));
        return LS_OK;
    }
    if (atomic_load(&self->failed) || (self->closed && op->action == ACTION_TASK)) {
        *refusal = self->closure;
        return LS_ERR_INTERRUPTED;
    }

    if (op->action == ACTION_TASK) {
        /* 53 bits survive every JSON reader. */
        bool samples = op->task == LS_TASK_COMPLETION || op->task == LS_TASK_CHAT;
        int64_t seed =
            samples ? (int64_t)(ls_random(self->options.seed, self->seeds_drawn++) >> 11) : 0;
        uint32_t key = ls_access_key_number(self->options.access, json_string_value(request->key),
                                            json_string_length(request->key));
        ls_ledger_open(self->ledger, peer, request->id, op->task, request->body, seed, key);
    } else if (op->action == ACTION_STATUS) {
        answer(self, peer, request->id, describe(self, ls_describe_status));
    } else if (op->action == ACTION_METRICS) {
        answer(self, peer, request->id, describe(self, ls_describe_metrics));
    } else if (op->action == ACTION_MODELS) {
        answer(self, peer, request->id, describe(self, ls_describe_models));
    } else {
        ls_log(LS_LOG_INFO, "a client with the admin key asked for a shutdown");
        answer(self, peer, request->id, json_object());
        if (self->options.on_shutdown)
            self->options.on_shutdown(self->options.context);
        begin_stop(self, 0);
    }
    return LS_OK;
}

static void obey(ls_front *self, const order *given)
{
    if (given->kind == ORDER_START) {
        self->backing = given->backing;
        ls_ledger_set_replicas(self->ledger, self->backing.replicas);
    } else if (given->kind == ORDER_FAIL) {
        self->closed = true;
        self->deadline = INFINITY;
        (void)ls_refuse(&self->closure, LS_ERROR_SERVER, "job_failed", NULL, "%s",
                        given->failure.message);
        ls_ledger_fail_all(self->ledger, &self->closure);
        atomic_store(&self->failed, true);
    } else {
        self->quitting |= given->kind == ORDER_QUIT;
        begin_stop(self, given->drain_seconds);
    }
}

static void obey_orders(ls_front *self)
{
    for (order *given; (given = ls_queue_pop(self->orders, 0)); free(given))
        obey(self, given);
}

static void on_message(void *context, ls_peer *peer, ls_bytes message, int frames)
{
    ls_front *self = context;
    obey_orders(self); /* One that was given before this message was sent must hold for it. */
    ls_envelope request = {0};
    ls_refusal refusal;
    ls_status status =
        frames > 1 ? ls_refuse(&refusal, LS_ERROR_INVALID, "invalid_message", NULL,
                               "the message has %d frames; send one, from a DEALER socket", frames)
                   : ls_envelope_read(message, &request, &refusal);
    if (status == LS_OK)
        status = dispatch(self, peer, &request, &refusal);

    if (status != LS_OK && ls_ledger_is_open(peer, request.id)) {
        /* Under that id, the error would pass for the ending of the request that has it. */
        char *id = json_dumps(request.id, JSON_ENCODE_ANY);
        ls_error_record(&refusal.error, status, "id %.200s: %s", id, refusal.error.message);
        free(id);
        ls_ledger_refuse(self->ledger, peer, NULL, &refusal);
    } else if (status != LS_OK) {
        ls_ledger_refuse(self->ledger, peer, request.id, &refusal);
    }
    ls_envelope_free(&request);
}

static void on_gone(void *context, ls_peer *peer)
{
    ls_ledger_forget(((ls_front *)context)->ledger, peer);
}

/* Returns how long the thread may sleep. */
static double continue_stop(ls_front *self)
{
    if (isinf(self->deadline))
        return INFINITY;
    double left = self->deadline - ls_clock_now();
    if (left > 0 && ls_ledger_count(self->ledger).open > 0)
        return left;
    ls_ledger_fail_all(self->ledger, &self->closure);
    ls_error reported_later;
    if (self->backing.replicas)
        (void)ls_replicas_stop(self->backing.replicas, &reported_later);
    return INFINITY;
}

static void *serve(void *argument)
{
    ls_front *self = argument;
    const ls_server_handlers handlers = {on_message, on_gone, self};
    for (double patience = INFINITY; !self->quitting; patience = continue_stop(self)) {
        int descriptors[3] = {ls_queue_descriptor(self->orders)}, count = 1;
        if (self->backing.replicas) {
            descriptors[count++] = ls_queue_descriptor(ls_workers_finished(self->options.workers));
            descriptors[count++] = ls_replicas_descriptor(self->backing.replicas);
        }
        ls_server_poll(self->options.server, &handlers, descriptors, count, patience);
        obey_orders(self);
        if (self->backing.replicas)
            ls_ledger_advance(self->ledger);
    }
    return NULL;
}

ls_status ls_front_create(const ls_front_options *options, ls_front **out, ls_error *err)
{
    *out = NULL;
    ls_queue *orders;
    LS_TRY(ls_queue_create(&orders, err));
    ls_front *self = LS_NEW(ls_front, 1);
    *self = (ls_front){
        .options = *options,
        .ledger =
            ls_ledger_create(options->server, options->workers, options->served, options->limits),
        .orders = orders,
        .created = time(NULL),
        .began = ls_clock_now(),
        .deadline = INFINITY,
    };
    if (ls_thread_start(&self->thread, "ls-front", serve, self, err) != LS_OK) {
        ls_front_destroy(&self);
        return err->status;
    }
    *out = self;
    return LS_OK;
}

static void give(ls_front *self, const order *given)
{
    order *copy = LS_NEW(order, 1);
    *copy = *given;
    ls_queue_push(self->orders, copy);
}

void ls_front_start(ls_front *self, const ls_front_backing *backing)
{
    give(self, &(order){.kind = ORDER_START, .backing = *backing});
}

void ls_front_stop(ls_front *self, double drain_seconds)
{
    const double year = 365 * 86400.0; /* An infinite deadline means no stop at all. */
    give(self, &(order){.kind = ORDER_STOP, .drain_seconds = fmin(drain_seconds, year)});
}

void ls_front_fail(ls_front *self, const char *message)
{
    order given = {.kind = ORDER_FAIL};
    ls_error_record(&given.failure, LS_ERR_RANK, "%s", message);
    give(self, &given);
}

bool ls_front_has_failed(const ls_front *self)
{
    return atomic_load(&self->failed);
}

void ls_front_destroy(ls_front **self)
{
    if (!*self)
        return;
    give(*self, &(order){.kind = ORDER_QUIT});
    ls_thread_join(&(*self)->thread);
    ls_ledger_destroy(&(*self)->ledger);
    ls_queue_destroy(&(*self)->orders, free);
    free(*self);
    *self = NULL;
}
