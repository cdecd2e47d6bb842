#include "rank/model/transformer.h"

ls_heads ls_transformer_heads(const ls_config *config, const ls_shard *shard)
{
    return (ls_heads){shard->heads.count, shard->kv_heads.count, config->head_size};
}

void ls_transformer_workspace(const ls_config *config, const ls_shard *shard,
                              const ls_capacity *capacity, ls_dtype activations,
                              size_t sizes[LS_WORKSPACE_COUNT])
{
    size_t column = capacity->step_tokens * ls_dtype_size(activations);
    int32_t queries = shard->heads.count * config->head_size;
    int32_t keys = shard->kv_heads.count * config->head_size;
    sizes[LS_WORKSPACE_RESIDUAL] = sizes[LS_WORKSPACE_HIDDEN] = column * config->hidden;
    sizes[LS_WORKSPACE_WIDE] = column * LS_MAX(queries + 2 * keys, 2 * shard->intermediate.count);
    sizes[LS_WORKSPACE_NARROW] = column * LS_MAX(queries, shard->intermediate.count);

    size_t logit_column = LS_MIN(capacity->step_outputs, capacity->step_tokens) * sizeof(float);
    /* The first rank's shard is the widest. */
    ls_range widest = ls_shard_for(config, (ls_cuts){1, 1}, 0, shard->rank_count).vocabulary;
    sizes[LS_WORKSPACE_LOGITS] = logit_column * config->vocabulary;
    sizes[LS_WORKSPACE_LOGITS_PART] = shard->rank_count > 1 ? logit_column * widest.count : 0;
    sizes[LS_WORKSPACE_LOGITS_PARTS] = sizes[LS_WORKSPACE_LOGITS_PART] * shard->rank_count;
}

/* The hidden state is residual + hidden: each norm adds the last block's output as it reads. */
typedef struct pass {
    const ls_transformer *model;
    ls_backend backend;
    int32_t rows;
    void *residual, *hidden, *wide, *narrow;
} pass;

static ls_status embed(const pass *self, ls_error *err)
{
    const ls_transformer *model = self->model;
    ls_embed_args args = {.table = model->weights->embedding,
                          .vocabulary_first = model->shard.vocabulary.first,
                          .rows = self->rows,
                          .out = self->residual};
    LS_TRY(self->backend.ops->embed(self->backend.context, &args, err));
    if (model->shard.rank_count == 1)
        return LS_OK;
    return self->backend.ops->all_reduce(self->backend.context, self->residual,
                                         (size_t)self->rows * model->config->hidden, err);
}

static ls_status norm(const pass *self, int layer, const void *addend, ls_weight gain,
                      ls_error *err)
{
    ls_norm_args args = {.residual = self->residual,
                         .addend = addend,
                         .gain = gain.data,
                         .epsilon = self->model->config->norm_epsilon,
                         .rows = self->rows,
                         .width = self->model->config->hidden,
                         .layer = layer,
                         .out = self->hidden};
    return self->backend.ops->norm(self->backend.context, &args, err);
}

/* Leaves the heads' outputs in narrow. */
static ls_status attend(const pass *self, int layer, ls_error *err)
{
    const ls_config *config = self->model->config;
    const ls_layer_weights *weights = &self->model->weights->layers[layer];
    LS_TRY(norm(self, layer, layer > 0 ? self->hidden : NULL, weights->attention_gain, err));
    LS_TRY(ls_linear_apply(&weights->qkv, self->backend, self->rows, self->hidden, NULL, self->wide,
                           err));
    ls_attention_args args = {.qkv = self->wide,
                              .query_gain = weights->query_gain.data,
                              .key_gain = weights->key_gain.data,
                              .epsilon = config->norm_epsilon,
                              .scale = (float)(1 / sqrt(config->head_size)),
                              .window = config->windows[layer],
                              .cache = self->model->cache + layer * self->model->cache_stride,
                              .rows = self->rows,
                              .out = self->narrow};
    return self->backend.ops->attention(self->backend.context, &args, err);
}

/* The rest of a layer, in which no token sees another. */
static ls_status digest(const pass *self, int layer, const void *attended, ls_error *err)
{
    const ls_layer_weights *weights = &self->model->weights->layers[layer];
    ls_backend backend = self->backend;
    LS_TRY(ls_linear_apply(&weights->out, backend, self->rows, attended, NULL, self->hidden, err));
    LS_TRY(norm(self, layer, self->hidden, weights->mlp_gain, err));
    LS_TRY(ls_linear_apply(&weights->gate_up, backend, self->rows, self->hidden, self->wide,
                           self->narrow, err));
    return ls_linear_apply(&weights->down, backend, self->rows, self->narrow, NULL, self->hidden,
                           err);
}

/* After the last attention only tokens with outputs matter. Moves their heads' outputs to wide. */
static ls_status keep_outputs(pass *self, int32_t outputs, ls_error *err)
{
    const ls_transformer *model = self->model;
    ls_pick_args attended = {.in = self->narrow,
                             .outputs = outputs,
                             .width = model->shard.heads.count * model->config->head_size,
                             .out = self->wide};
    ls_pick_args residual = {.in = self->residual,
                             .outputs = outputs,
                             .width = model->config->hidden,
                             .out = self->hidden};
    LS_TRY(self->backend.ops->pick(self->backend.context, &attended, err));
    LS_TRY(self->backend.ops->pick(self->backend.context, &residual, err));
    self->hidden = self->residual;
    self->residual = residual.out;
    self->rows = outputs;
    return LS_OK;
}

static ls_status compute_logits(const pass *self, ls_error *err)
{
    const ls_transformer *model = self->model;
    const ls_weights *weights = model->weights;
    ls_linear head = weights->tied ? ls_linear_tied(weights->embedding) : weights->head;
    float *whole = model->workspace[LS_WORKSPACE_LOGITS];
    float *part = model->workspace[LS_WORKSPACE_LOGITS_PART];
    LS_TRY(norm(self, model->config->layers, self->hidden, weights->final_gain, err));
    if (model->shard.rank_count == 1)
        return ls_linear_apply(&head, self->backend, self->rows, self->hidden, NULL, whole, err);

    LS_TRY(ls_linear_apply(&head, self->backend, self->rows, self->hidden, NULL, part, err));
    ls_gather_args args = {.part = part,
                           .shards = model->vocabulary_shards,
                           .rows = self->rows,
                           .scratch = model->workspace[LS_WORKSPACE_LOGITS_PARTS],
                           .whole = whole};
    return self->backend.ops->gather(self->backend.context, &args, err);
}

ls_status ls_transformer_run(const ls_transformer *self, int32_t tokens, int32_t outputs,
                             ls_error *err)
{
    pass step = {.model = self,
                 .backend = self->backend,
                 .rows = tokens,
                 .residual = self->workspace[LS_WORKSPACE_RESIDUAL],
                 .hidden = self->workspace[LS_WORKSPACE_HIDDEN],
                 .wide = self->workspace[LS_WORKSPACE_WIDE],
                 .narrow = self->workspace[LS_WORKSPACE_NARROW]};
    int last = self->config->layers - 1;
    LS_TRY(embed(&step, err));
    for (int layer = 0; layer < last; layer++) {
        LS_TRY(attend(&step, layer, err));
        LS_TRY(digest(&step, layer, step.narrow, err));
    }
    LS_TRY(attend(&step, last, err));
    if (outputs > 0) {
        if (outputs < tokens)
            LS_TRY(keep_outputs(&step, outputs, err));
        LS_TRY(digest(&step, last, outputs < tokens ? step.wide : step.narrow, err));
        LS_TRY(compute_logits(&step, err));
    }
    return self->backend.ops->sample(self->backend.context, self->workspace[LS_WORKSPACE_LOGITS],
                                     outputs, err);
}
