/* rank/model/transformer.h: the forward pass of every architecture, on any backend. */
#pragma once
#include "rank/layer_groups.h"
#include "rank/model/amend.h"
#include "rank/model/weights.h"

/* A step's working memory. The layers' buffers are reused as soon as their contents are dead. */
typedef enum ls_workspace {
    LS_WORKSPACE_RESIDUAL,
    LS_WORKSPACE_HIDDEN,   /* A block's input after its norm, and then its output. */
    LS_WORKSPACE_WIDE,     /* Queries, keys and values, while they live; then products' scratch. */
    LS_WORKSPACE_NARROW,   /* What attention or an MLP's first product makes. */
    LS_WORKSPACE_BRANCH,   /* The output of a shared expert, or of attention beside an MLP. */
    LS_WORKSPACE_ROUTING,  /* The shared expert's logits, and the router's. */
    LS_WORKSPACE_AMENDING, /* Empty without adapters. */
    LS_WORKSPACE_LOGITS,
    LS_WORKSPACE_LOGITS_PART, /* These two are empty on a single rank. */
    LS_WORKSPACE_LOGITS_PARTS,
    LS_WORKSPACE_COUNT,
} ls_workspace;

/* A view: it owns nothing. */
typedef struct ls_transformer {
    const ls_config *config;
    ls_shard shard;
    const ls_weights *weights;
    ls_dtype activations, cache_dtype;
    ls_groups groups;

    /* Only running needs these. */
    const ls_range *vocabulary_shards; /* Of every rank, with the ids added for adapters. */
    const ls_adaptation *adaptation;   /* NULL without them. */
    ls_backend backend;
    void *workspace[LS_WORKSPACE_COUNT];
    char *cache;         /* Of the shard's layers. */
    size_t cache_stride; /* From one of its planes to the next. */
    /* Optional: hears of each layer whose keys and values have been submitted. */
    ls_status (*on_stored)(void *listener, ls_layer_home home, ls_error *err);
    void *listener;
} ls_transformer;

ls_heads ls_transformer_heads(const ls_transformer *self);

/* Of its KV cache: see rank/layer_groups.h. */
int32_t ls_transformer_planes(const ls_transformer *self);

/* The bytes that each workspace needs for any plan within the capacity. The weights need only be
 * listed. */
void ls_transformer_workspace(const ls_transformer *self, const ls_capacity *capacity,
                              size_t sizes[LS_WORKSPACE_COUNT]);

/* Submits everything between a backend's begin and finish, sampling included. A stage but the first
 * finds its tokens' hidden states in the residual, and one but the last leaves them there. */
ls_status ls_transformer_run(const ls_transformer *self, int32_t tokens, int32_t outputs,
                             ls_error *err);
