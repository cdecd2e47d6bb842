/* checkpoint/inventory.h: under which of its architecture's names a checkpoint keeps a model, and
 * whether its output head is really the embedding. The same for every rank. */
#pragma once
#include "checkpoint/architecture.h"
#include "checkpoint/config.h"
#include "checkpoint/weights/format.h"
#include "common/progress.h"

typedef struct ls_inventory {
    ls_tensors *tensors; /* Borrowed. NULL: the weights are taken to be as the config announces. */
    ls_module_names names;
    bool tied;
} ls_inventory;

/* Also parts tensors that hold all of a layer's experts, and claims those that the architecture
 * ignores. Cannot fail if tensors is NULL. progress may be NULL. */
ls_status ls_inventory_take(const ls_config *config, ls_tensors *tensors, ls_progress *progress,
                            ls_inventory *out, ls_error *err);
