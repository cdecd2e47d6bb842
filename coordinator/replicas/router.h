/* coordinator/replicas/router.h: which replica gets a sequence. Pure, and for one thread.
 *
 * A replica with a free slot and KV memory goes before one without. Among those, the one with the
 * least work wins, where a prompt counts only for the part that the replica is not likely to have
 * cached. A wrong guess costs time and changes no answer. */
#pragma once
#include "coordinator/schedule/terms.h"

typedef struct ls_router ls_router;

/* `secret` keys the hashes of prefixes, so that no client can aim at another's. */
ls_router *ls_router_create(const ls_schedule_options *options, int replica_count, uint64_t secret);

/* Sets replicas[i] for specs[i]. Each counts against its replica until its finish is noted. */
void ls_router_route(ls_router *self, const ls_sequence_spec *specs, int count, int *replicas);

/* Of an unfinished sequence; otherwise -1. */
int ls_router_find(const ls_router *self, uint64_t id);

void ls_router_note(ls_router *self, const ls_events *events);

/* Clears *self, which may be NULL. */
void ls_router_destroy(ls_router **self);
