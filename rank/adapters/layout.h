/* rank/adapters/layout.h: which modules of a rank's shard an adapter may change, how each is cut,
 * and which delta of an image is whose. Pure. */
#pragma once
#include "checkpoint/shard.h"
#include "checkpoint/site.h"
#include "kernels/adapters.h"

/* In the terms of ls_change. The vocabulary's last shard includes the added ids. */
typedef struct ls_cut {
    bool held;
    ls_range outputs, inputs;
} ls_cut;

typedef struct ls_adapter_layout {
    const ls_config *config;
    ls_shard shard;
    ls_dtype dtype;
    int32_t rank;  /* The greatest, padded. */
    int32_t added; /* Ids in this shard. */
    int32_t layer_deltas, delta_count;
    ls_cut cuts[2][LS_SITE_COUNT]; /* By whether the layer is sparse. */
} ls_adapter_layout;

/* A module of the model. */
typedef struct ls_spot {
    ls_site site;
    int32_t layer, expert; /* As in ls_change. */
    ls_cut cut;
} ls_spot;

/* Those that LS_REACH_PROJECTIONS covers. */
static inline bool ls_site_is_projection(ls_site site)
{
    return site >= LS_SITE_QUERY && site <= LS_SITE_DOWN;
}

ls_adapter_layout ls_adapter_layout_of(const ls_config *config, const ls_shard *shard,
                                       const ls_capacity *capacity, ls_dtype activations);

/* Whose a delta is. Some are nobody's, and their cut is not held. */
ls_spot ls_adapter_layout_spot(const ls_adapter_layout *self, int32_t delta);

/* The site's delta, or its first expert's. Sites outside the layers ignore the layer. */
int32_t ls_adapter_layout_delta(const ls_adapter_layout *self, ls_site site, int32_t layer);

/* Of the product that yields this site's outputs, at the greatest rank. */
ls_target ls_adapter_layout_target(const ls_adapter_layout *self, ls_site site, int32_t layer);

/* The arrays that a delta has. */
typedef struct ls_delta_shape {
    int32_t rank;
    bool gains, whole, bias;
} ls_delta_shape;

/* An image's bytes before its arrays. */
size_t ls_adapter_layout_start(const ls_adapter_layout *self);

/* Places a delta's arrays at *end, and moves that past them. */
ls_delta ls_adapter_layout_place(const ls_adapter_layout *self, const ls_spot *spot,
                                 ls_delta_shape shape, size_t *end);

/* Room for the greatest rank on every module, with DoRA, and for whole norms, biases, routers and
 * positions. A whole embedding and head are included if they are small, or with `tables`. */
size_t ls_adapter_layout_slot_bytes(const ls_adapter_layout *self, bool tables);
