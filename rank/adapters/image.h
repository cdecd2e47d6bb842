/* rank/adapters/image.h: makes a rank's shard of an adapter into an image of kernels/adapters.h.
 * It touches no device, so any one thread may do it while steps run. */
#pragma once
#include <stdatomic.h>

#include "checkpoint/adapter/adapter.h"
#include "checkpoint/inventory.h"
#include "rank/adapters/layout.h"

/* The model that adapters change. */
typedef struct ls_adapted_model {
    const ls_adapter_layout *layout;
    const ls_inventory *inventory;
    ls_weight_source source; /* Its tensors are still open. */
} ls_adapted_model;

typedef struct ls_image_recipe {
    const ls_adapted_model *model;
    const ls_adapter *adapter; /* Or NULL for a random one on all projections, */
    int32_t rank, seed;        /* by these. */
    const atomic_bool *cancelled;
} ls_image_recipe;

/* Refuses what the kernels cannot apply. */
ls_status ls_image_measure(const ls_image_recipe *recipe, size_t *bytes, ls_error *err);

/* Into as many bytes. Once cancelled, it soon fails with LS_ERR_INTERRUPTED. */
ls_status ls_image_fill(const ls_image_recipe *recipe, char *image, ls_error *err);
