/* rank/adapters/adapters.h: a rank's adapters, as plans command them. */
#pragma once
#include "checkpoint/inventory.h"
#include "rank/adapters/slots.h"
#include "rank/model/transformer.h"

typedef struct ls_adapters ls_adapters;

/* Copied; what it points to outlives the adapters. */
typedef struct ls_adapters_options {
    ls_capacity capacity;
    bool tables, deterministic;
    const ls_inventory *inventory;
    ls_weight_source source;       /* The model's tensors stay open, for DoRA. */
    const ls_collectives *replica; /* All ranks that get the same plans; or NULL. */
    int rank;                      /* In the job, for messages. */
} ls_adapters_options;

/* On a configured backend. Has the model apply them. Destroy *out after a failure too. */
ls_status ls_adapters_create(const ls_adapters_options *options, ls_transformer *model,
                             ls_adapters **out, ls_error *err);

ls_slots *ls_adapters_slots(ls_adapters *self);

/* Obeys the plan's commands about adapters, and gives the state for its result. The replica's ranks
 * call it together. */
ls_status ls_adapters_obey(ls_adapters *self, const ls_plan *plan, ls_adapter_state *state,
                           ls_error *err);

/* The last one. */
const char *ls_adapters_refusal(const ls_adapters *self);

/* Frees and clears *self, which may already be NULL. */
void ls_adapters_destroy(ls_adapters **self);
