/* coordinator/front/ledger.h: the open requests. It takes each through the workers and the engine,
 * sees that it gets exactly one ending, and bounds what they hold together. For one thread. */
#pragma once
#include "coordinator/front/workers.h"
#include "coordinator/metrics.h"
#include "coordinator/replicas/replicas.h"
#include "transport/zmq/server.h"

typedef struct ls_ledger ls_ledger;

typedef struct ls_ledger_limits {
    int64_t sequences;   /* Unfinished; a request that is still being read counts as one. */
    size_t held_bytes;   /* Bodies and prompts of open requests. */
    uint32_t keys;       /* Even when either is full, each API key may fill its share of both. */
    size_t peer_backlog; /* Unsent replies for one client ... */
    size_t all_backlog;  /* ... and for all, beyond which each client may have only a little. */
} ls_ledger_limits;

typedef struct ls_ledger_counts {
    int64_t open, sequences;
    size_t held_bytes;
    uint64_t done, failed, cancelled; /* Since the start. Refusals are among the failed. */
} ls_ledger_counts;

/* All three outlive the result, which the caller owns. */
ls_ledger *ls_ledger_create(ls_server *server, ls_workers *workers, const ls_served *served,
                            ls_ledger_limits limits);

/* Call it before the first ls_ledger_advance. */
void ls_ledger_set_replicas(ls_ledger *self, ls_replicas *replicas);

/* Takes on a request whose id is not open for this client, or refuses it. Copies the body.
 * `key` is the number of its API key. */
void ls_ledger_open(ls_ledger *self, ls_peer *peer, json_t *id, ls_task_kind kind, ls_bytes body,
                    int64_t seed, uint32_t key);

bool ls_ledger_is_open(ls_peer *peer, const json_t *id);

/* Endings for requests that were never opened. The id may be NULL. */
void ls_ledger_answer(ls_ledger *self, ls_peer *peer, const json_t *id, const json_t *body);
void ls_ledger_refuse(ls_ledger *self, ls_peer *peer, const json_t *id, const ls_refusal *refusal);

/* Handles a bounded batch of what the workers and the engine have finished. */
void ls_ledger_advance(ls_ledger *self);

/* Ends a request, if it is open; all of a client that has left; or all. */
void ls_ledger_cancel(ls_ledger *self, ls_peer *peer, const json_t *id);
void ls_ledger_forget(ls_ledger *self, ls_peer *peer);
void ls_ledger_fail_all(ls_ledger *self, const ls_refusal *refusal);

ls_ledger_counts ls_ledger_count(const ls_ledger *self);
/* Adds to two objects, as keys, the adapters of requests that have had a token, and of the others.
 */
void ls_ledger_list_adapters(const ls_ledger *self, json_t *running, json_t *waiting);
const ls_metrics *ls_ledger_metrics(const ls_ledger *self);

/* Nothing may be open. Clears *self, which may be NULL. */
void ls_ledger_destroy(ls_ledger **self);
