/* rank/model/amend.h: the transformer's operations under the adapters of a step. Each is the plain
 * operation wherever none of them changes its modules. */
#pragma once
#include "rank/adapters/layout.h"
#include "rank/model/sites.h"

/* What some adapters do to a product, a norm or a table. */
typedef struct ls_use {
    bool acts, replaced;
    int16_t rank;
} ls_use;

typedef struct ls_adaptation {
    ls_adapter_layout layout;
    bool deterministic;
    const ls_use *uses; /* Of the current step, by ls_use_index; NULL if it has no adapter. */
} ls_adaptation;

/* The index is the site of the product's first module, plus a multiple of LS_SITE_COUNT. */
size_t ls_use_index(const ls_adapter_layout *layout, ls_site site, int32_t layer);
size_t ls_use_count(const ls_adapter_layout *layout);

/* Where a pass stands. */
typedef struct ls_amending {
    const ls_adaptation *adaptation; /* NULL if adapters are not enabled. */
    ls_backend backend;
    void *workspace;
    ls_row_kind kind;
    int32_t rows, layer;
} ls_amending;

size_t ls_amending_workspace(const ls_adapter_layout *layout, int32_t rows, int32_t outputs);

ls_status ls_amended_embed(const ls_amending *self, const ls_embed_args *args, ls_error *err);
ls_status ls_amended_norm(const ls_amending *self, ls_site site, ls_norm_args args, ls_error *err);
ls_status ls_amended_linear(const ls_amending *self, const ls_linear *linear, const void *in,
                            void *scratch, void *out, ls_error *err);
ls_status ls_amended_experts(const ls_amending *self, const ls_experts_args *args, ls_error *err);

/* Makes logits for the rank's ids, added ones included, and tempers them. Reads no more of `temper`
 * than its scale and cap. */
ls_status ls_amended_head(const ls_amending *self, const ls_linear *head, const void *in,
                          void *scratch, ls_temper_args temper, float *out, ls_error *err);
