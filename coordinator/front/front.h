/* coordinator/front/front.h: the thread that talks to clients. It checks each message's envelope
 * and key, answers what needs no work, and passes the rest to the ledger. Any thread may call
 * these functions, but none while another destroys it. */
#pragma once
#include "coordinator/front/access.h"
#include "coordinator/front/ledger.h"

typedef struct ls_front ls_front;

/* What is pointed to outlives the front, and the server is the front's alone meanwhile. */
typedef struct ls_front_options {
    ls_server *server;
    ls_workers *workers;
    const ls_served *served;
    const ls_access *access;
    ls_ledger_limits limits;
    uint64_t seed;                      /* Of the seeds for requests that have none. */
    void (*on_shutdown)(void *context); /* May be NULL. */
    void *context;
} ls_front_options;

/* What runs the model. The front alone uses the engines, and stops them. */
typedef struct ls_front_backing {
    ls_replicas *replicas;
    ls_capacity capacity;
    char device[192];
    int rank_count;
} ls_front_backing;

/* Starts the thread. The caller owns *out, which is NULL on failure. */
ls_status ls_front_create(const ls_front_options *options, ls_front **out, ls_error *err);

/* These three return at once; coordinator/coordinator.h says what follows. */
void ls_front_start(ls_front *self, const ls_front_backing *backing);
void ls_front_stop(ls_front *self, double drain_seconds);
void ls_front_fail(ls_front *self, const char *message);

/* Whether every request that was open at ls_front_fail has had its error queued. */
bool ls_front_has_failed(const ls_front *self);

/* Ends what is open and joins the thread. Clears *self, which may be NULL. */
void ls_front_destroy(ls_front **self);
