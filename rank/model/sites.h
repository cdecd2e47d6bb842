/* rank/model/sites.h: a shard's part of each module, under the names of a checkpoint. Pure. */
#pragma once
#include "rank/model/linear.h"

typedef struct ls_scope {
    const ls_config *config;
    const ls_module_names *names;
    const ls_shard *shard;
    int layer; /* Sites outside the layers ignore these two. */
    bool sparse;
} ls_scope;

/* Whether attention and the MLP read the same input. Their outputs are then terms of one sum over
 * the ranks, as are those of a shared expert and the other experts. */
bool ls_is_side_by_side(const ls_config *config);

ls_epilogue ls_mlp_epilogue(const ls_config *config);

/* The first site of the product that yields this one's outputs. The others follow it. */
ls_site ls_site_leader(const ls_config *config, ls_site site);

/* That product. A table or a norm is described as one, with its rows or gains for outputs. It has
 * no segments if the model lacks it. */
ls_linear_spec ls_site_spec(const ls_scope *scope, ls_site site);

/* The site's own among those; without a name if there is none. */
ls_segment ls_site_segment(const ls_scope *scope, ls_site site);
