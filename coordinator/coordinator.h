/* coordinator/coordinator.h: turns clients' requests into step plans, and results into replies.
 * It runs on threads of its own in rank 0. Block signals before creating it, so that those threads
 * take none. */
#pragma once
#include "checkpoint/config.h"
#include "common/queue.h"
#include "coordinator/adapters/settings.h"
#include "coordinator/front/access.h"
#include "coordinator/front/request_log.h"
#include "coordinator/front/settings.h"
#include "coordinator/schedule/terms.h"

typedef struct ls_coordinator ls_coordinator;

/* Borrowed only during ls_coordinator_create. */
typedef struct ls_coordinator_options {
    const ls_config *config;
    const char *const *model_names; /* At least one; replies carry the first. */
    int model_name_count;
    const char *tokenizer_folder; /* NULL: prompts are ids, and replies have no text. */
    const char *chat_template;    /* --chat-template, or NULL. */
    ls_request_logging logging;
    int queue_max;       /* Unfinished sequences, beyond which it refuses; 0: 65,536. */
    int64_t backlog_max; /* Bytes of replies held for one client; 0: 256 MiB. */
    bool seeded; /* Requests without a seed draw one from `seed`, in their order of arrival. */
    uint64_t seed;
    ls_request_settings requests;
    ls_adapter_settings adapters;

    /* NULL: only this process can connect, needs no key, and the rest is not read. */
    const char *bind;
    bool bind_may_move; /* If it is taken, a free port of 127.0.0.1 will do. */
    ls_access_options access;
    bool curve;                 /* Encrypt, under a key pair made for this run ... */
    const char *curve_key_file; /* ... or under the secret key in this file. */

    /* Optional. Called on the coordinator's thread when a client with the admin key asks for a
     * shutdown, just before the coordinator stops itself. */
    void (*on_shutdown)(void *context);
    void *context;
} ls_coordinator_options;

/* The first stage, before any weight is read: binds, and loads the keys, the tokenizer, the
 * template and the adapters. From here on `status` is answered, and other requests wait for the
 * second stage. The caller owns *out, which is NULL on failure. */
ls_status ls_coordinator_create(const ls_coordinator_options *options, ls_coordinator **out,
                                ls_error *err);

/* For ls_capacity.sampled_vocabulary: the model's vocabulary, or the tokenizer's if smaller. */
int32_t ls_coordinator_sampled_vocabulary(const ls_coordinator *self);

/* Whether an adapter of the options brings an embedding or a head of its own. */
bool ls_coordinator_needs_tables(const ls_coordinator *self);

/* All three are borrowed. Where other processes connect, with the real port; NULL without bind. */
const char *ls_coordinator_endpoint(const ls_coordinator *self);
/* Where an ls_client of this process connects. */
const char *ls_coordinator_local_endpoint(const ls_coordinator *self);
/* What clients pass as curve_server_key; NULL without encryption. */
const char *ls_coordinator_curve_key(const ls_coordinator *self);

/* Whether a request with this key, which may be NULL, would get in. From any thread. */
bool ls_coordinator_admits(const ls_coordinator *self, const char *key);

/* The second stage: starts an engine for each replica, with a pair of queues as
 * coordinator/schedule/engine.h describes. device and rank_count are for `status`. Call it once. */
ls_status ls_coordinator_start(ls_coordinator *self, const ls_schedule_options *schedule,
                               const char *device, int rank_count, int replica_count,
                               ls_queue *const *plans, ls_queue *const *results, ls_error *err);

/* If the options had adapters, the second stage ends only with this. It waits, while the ranks take
 * plans, until all have read each, and fails if one refuses. Call it once, from any thread. */
ls_status ls_coordinator_try_adapters(ls_coordinator *self, ls_error *err);

/* Begins an orderly stop and returns; from any thread, in any stage, any number of times. New
 * requests are refused, open ones get drain_seconds to finish and then an error, and a plan with
 * LS_COMMAND_STOP follows (once there is an engine to send it). */
void ls_coordinator_stop(ls_coordinator *self, double drain_seconds);

/* For a job that is about to abort; from any thread. Every open request, and every later one, ends
 * in an error with this message. Returns when those replies are on the wire, or after `seconds`.
 * It sends no plan with LS_COMMAND_STOP. */
void ls_coordinator_fail(ls_coordinator *self, const char *message, double seconds);

/* Stops it if need be, gives the last replies a second to leave, and clears *self, which may be
 * NULL. Returns the engine's failure, if it stopped because of one. */
ls_status ls_coordinator_destroy(ls_coordinator **self, ls_error *err);
