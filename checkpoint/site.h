/* checkpoint/site.h: every place in a model that can have weights, and the name and the shape of
 * the whole module there. The loader and the reader of adapters share them. */
#pragma once
#include "checkpoint/architecture.h"
#include "checkpoint/config.h"

#define LS_NO_LAYER (-1)

typedef enum ls_site {
    /* Outside the layers. The embedding's inputs are the tokens, and its outputs the hidden state;
     * likewise for positions. */
    LS_SITE_EMBEDDING,
    LS_SITE_POSITIONS,
    LS_SITE_HEAD,
    LS_SITE_FINAL_NORM,
    /* In a layer. */
    LS_SITE_QUERY,
    LS_SITE_KEY,
    LS_SITE_VALUE,
    LS_SITE_OUT,
    LS_SITE_GATE, /* In a sparse layer, these three are the shared expert's. */
    LS_SITE_UP,
    LS_SITE_DOWN,
    LS_SITE_ROUTER,
    LS_SITE_SHARED_GATE,
    LS_SITE_EXPERT_GATE,
    LS_SITE_EXPERT_UP,
    LS_SITE_EXPERT_DOWN,
    LS_SITE_ATTENTION_NORM,
    LS_SITE_ATTENTION_OUTPUT_NORM,
    LS_SITE_MLP_NORM,
    LS_SITE_MLP_OUTPUT_NORM,
    LS_SITE_QUERY_NORM,
    LS_SITE_KEY_NORM,
    LS_SITE_COUNT,
} ls_site;

static inline bool ls_site_is_table(ls_site site)
{
    return site == LS_SITE_EMBEDDING || site == LS_SITE_POSITIONS;
}

static inline bool ls_site_is_norm(ls_site site)
{
    return site == LS_SITE_FINAL_NORM || site >= LS_SITE_ATTENTION_NORM;
}

static inline bool ls_site_is_expert(ls_site site)
{
    return site >= LS_SITE_EXPERT_GATE && site <= LS_SITE_EXPERT_DOWN;
}

/* Without outputs if the model lacks the module. A norm has one input. */
typedef struct ls_extent {
    int32_t outputs, inputs;
    bool bias;
} ls_extent;

/* In a layer with experts if `sparse`, which sites outside the layers ignore. */
ls_extent ls_site_extent(const ls_config *config, ls_site site, bool sparse);

/* Likewise. NULL if the family has none. */
const char *ls_site_name(const ls_module_names *names, ls_site site, bool sparse);

static inline bool ls_layer_is_sparse(const ls_config *config, int32_t layer)
{
    return layer >= 0 && layer < config->layers && config->sparse[layer];
}
