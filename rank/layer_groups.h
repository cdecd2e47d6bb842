/* rank/layer_groups.h: deals a model's layers into the groups of common/groups.h. Pure.
 *
 * A rank's KV cache has some planes, each with a piece of every block. A group has at most one of
 * the rank's layers in each plane; where it has none, its blocks are padded. */
#pragma once
#include "checkpoint/config.h"
#include "common/plan.h"

/* For the capacity's context and steps. All zeros unless groups let that context take no more
 * memory than it would without them. */
ls_groups ls_groups_choose(const ls_config *config, const ls_capacity *capacity, int stages);

int32_t ls_plane_count(const ls_config *config, ls_groups groups, ls_range layers);

typedef struct ls_layer_home {
    int32_t group, plane;
} ls_layer_home;

/* Of one among a rank's layers. */
ls_layer_home ls_layer_home_of(const ls_config *config, ls_groups groups, ls_range layers,
                               int layer);
