#include "rank/model/transformer.h"

#include "kernels/scratch.h"

_Static_assert(LS_MIXTURE_COUNT_MAX <= LS_EXPERTS_MAX && LS_MIXTURE_CHOSEN_MAX <= LS_CHOSEN_MAX,
               "the backends can route whatever a config may ask for");

ls_heads ls_transformer_heads(const ls_transformer *self)
{
    return (ls_heads){self->shard.heads.count, self->shard.kv_heads.count, self->config->head_size};
}

int32_t ls_transformer_planes(const ls_transformer *self)
{
    return ls_plane_count(self->config, self->groups, self->shard.layers);
}

static int last_layer(const ls_transformer *self)
{
    return self->shard.layers.first + self->shard.layers.count - 1;
}

/* The start of wide, which attention's own products may not use as scratch. */
static size_t qkv_bytes(const ls_transformer *self, int32_t rows)
{
    ls_heads heads = ls_transformer_heads(self);
    return ls_scratch_part(rows, (size_t)(heads.heads + 2 * heads.kv_heads) * heads.size,
                           ls_dtype_size(self->activations));
}

/* The start of routing. */
static size_t shared_logit_bytes(int32_t rows)
{
    return ls_scratch_part(rows, 1, sizeof(float));
}

static ls_linear head_of(const ls_weights *weights)
{
    return weights->tied ? ls_linear_tied(weights->embedding) : weights->head;
}

/* Without buffers. */
static ls_experts_args experts_of(const ls_transformer *self, int layer, int32_t rows)
{
    const ls_mixture *experts = &self->config->experts;
    return (ls_experts_args){.expert_count = experts->count,
                             .chosen = experts->chosen,
                             .renormalize = experts->renormalize,
                             .held = self->shard.experts,
                             .up = self->weights->layers[layer].experts_up,
                             .down = self->weights->layers[layer].experts_down,
                             .epilogue = ls_mlp_epilogue(self->config),
                             .rows = rows};
}

static size_t wide_bytes(const ls_transformer *self, int layer, int32_t rows)
{
    const ls_layer_weights *it = &self->weights->layers[layer];
    const ls_linear *products[] = {&it->qkv,  &it->out,    &it->up,
                                   &it->down, &it->router, &it->shared_gate};
    size_t most = 0;
    if (self->config->sparse[layer]) {
        ls_experts_args experts = experts_of(self, layer, rows);
        most = ls_experts_scratch(&experts, self->activations);
    }
    for (size_t i = 0; i < LS_COUNT(products); i++) {
        size_t size = ls_linear_scratch_size(products[i], rows, self->activations);
        if (products[i] == &it->qkv || products[i] == &it->out)
            size += qkv_bytes(self, rows);
        most = LS_MAX(most, size);
    }
    return most;
}

void ls_transformer_workspace(const ls_transformer *self, const ls_capacity *capacity,
                              size_t sizes[LS_WORKSPACE_COUNT])
{
    const ls_config *config = self->config;
    const ls_shard *shard = &self->shard;
    int32_t rows = capacity->step_tokens;
    int32_t outputs = ls_shard_is_last(shard) ? LS_MIN(capacity->step_outputs, rows) : 0;
    ls_linear head = head_of(self->weights);
    size_t wide = ls_linear_scratch_size(&head, outputs, self->activations);
    int32_t narrow = shard->heads.count * config->head_size;
    for (int layer = shard->layers.first; layer <= last_layer(self); layer++) {
        size_t needed = wide_bytes(self, layer, rows);
        ls_range mlp = config->sparse[layer] ? shard->shared_intermediate : shard->intermediate;
        wide = LS_MAX(wide, needed);
        narrow = LS_MAX(narrow, mlp.count);
    }

    size_t column = rows * ls_dtype_size(self->activations);
    size_t routing = shared_logit_bytes(rows) + sizeof(float) * rows * config->experts.count;
    bool branches = ls_is_side_by_side(config) || config->experts.shared_intermediate > 0;
    sizes[LS_WORKSPACE_RESIDUAL] = sizes[LS_WORKSPACE_HIDDEN] = column * config->hidden;
    sizes[LS_WORKSPACE_WIDE] = wide;
    sizes[LS_WORKSPACE_NARROW] = column * narrow;
    sizes[LS_WORKSPACE_BRANCH] = branches ? column * config->hidden : 0;
    sizes[LS_WORKSPACE_ROUTING] = config->experts.count > 0 ? routing : 0;

    sizes[LS_WORKSPACE_AMENDING] = 0;
    if (capacity->adapter_slots > 0) {
        ls_adapter_layout layout = ls_adapter_layout_of(config, shard, capacity, self->activations);
        sizes[LS_WORKSPACE_AMENDING] = ls_amending_workspace(&layout, rows, outputs);
    }

    size_t logit_column = outputs * sizeof(float), added = capacity->added_vocabulary;
    sizes[LS_WORKSPACE_LOGITS] = logit_column * (config->vocabulary + added);
    sizes[LS_WORKSPACE_LOGITS_PART] =
        shard->rank_count > 1 ? logit_column * (shard->widest_vocabulary + added) : 0;
    sizes[LS_WORKSPACE_LOGITS_PARTS] = sizes[LS_WORKSPACE_LOGITS_PART] * shard->rank_count;
}

/* The hidden state is residual + hidden: each norm adds the last block's output as it reads.
 * Until then that output is only this rank's term, so that a backend can sum and norm in one go. */
typedef struct pass {
    const ls_transformer *model;
    const ls_config *config;
    ls_backend backend;
    int32_t rows;
    ls_row_kind kind;
    int layer;
    const ls_layer_weights *weights; /* That layer's. */
    void *residual, *hidden, *wide, *narrow, *branch;
    void *after_qkv; /* In wide. */
} pass;

static ls_amending amending(const pass *self)
{
    return (ls_amending){.adaptation = self->model->adaptation,
                         .backend = self->backend,
                         .workspace = self->model->workspace[LS_WORKSPACE_AMENDING],
                         .kind = self->kind,
                         .rows = self->rows,
                         .layer = self->layer};
}

static ls_status project(const pass *self, const ls_linear *linear, const void *in, void *scratch,
                         void *out, ls_error *err)
{
    ls_amending here = amending(self);
    return ls_amended_linear(&here, linear, in, scratch, out, err);
}

static ls_status sum_over_ranks(const pass *self, void *terms, ls_error *err)
{
    if (self->model->shard.rank_count == 1)
        return LS_OK;
    return self->backend.ops->all_reduce(self->backend.context, terms,
                                         (size_t)self->rows * self->config->hidden, err);
}

/* transformers rounds it to the type that the model runs in. */
static float embedding_scale(const ls_transformer *model)
{
    if (!model->config->architecture->scaled_embedding)
        return 0;
    float scale = sqrtf((float)model->config->hidden), rounded;
    ls_dtype_convert(&rounded, model->activations, &scale, LS_F32, 1);
    ls_dtype_convert(&scale, LS_F32, &rounded, model->activations, 1);
    return scale;
}

static ls_status embed(const pass *self, ls_error *err)
{
    const ls_transformer *model = self->model;
    const ls_weight *positions = &model->weights->positions;
    ls_embed_args args = {.table = model->weights->embedding,
                          .vocabulary_first = model->shard.vocabulary.first,
                          .rows = self->rows,
                          .out = self->residual,
                          .scale = embedding_scale(model),
                          .positions = positions->outputs > 0 ? positions->data : NULL};
    ls_amending here = amending(self);
    LS_TRY(ls_amended_embed(&here, &args, err));
    return sum_over_ranks(self, self->residual, err);
}

static bool norms_outputs(const pass *self)
{
    return self->weights->mlp_output_norm.gain.data != NULL;
}

/* sum += addend, unless that is NULL; then, unless weights is NULL, hidden is the norm of sum, in
 * the form that `reader` takes, if one is named. */
static ls_status add_and_norm(const pass *self, void *sum, const void *addend,
                              const ls_norm_weights *weights, const ls_linear *reader,
                              ls_error *err)
{
    const ls_config *config = self->config;
    bool summed = self->model->shard.rank_count == 1 || norms_outputs(self);
    /* A kernel that reports to the host ends later, so only a layer's first norm does. */
    bool begins = weights && (weights == &self->model->weights->final_norm ||
                              weights == &self->weights->attention_norm);
    ls_norm_args args = {.residual = sum,
                         .addend = addend,
                         .gain = weights ? weights->gain.data : NULL,
                         .epsilon = config->norm_epsilon,
                         .rows = self->rows,
                         .width = config->hidden,
                         .layer = begins ? self->layer : -1,
                         .out = weights ? self->hidden : NULL,
                         .centered = config->architecture->centered,
                         .gain_offset = config->gain_offset,
                         .bias = weights ? weights->bias.data : NULL,
                         .rounds = reader && ls_linear_takes_rounded(reader, self->rows),
                         .reduces = addend == self->hidden && !summed};
    ls_amending here = amending(self);
    return weights ? ls_amended_norm(&here, weights->site, args, err)
                   : self->backend.ops->norm(self->backend.context, &args, err);
}

/* Of a block's output, if the architecture has such a norm. */
static ls_status norm_output(const pass *self, const ls_norm_weights *weights, ls_error *err)
{
    if (!norms_outputs(self))
        return LS_OK;
    LS_TRY(sum_over_ranks(self, self->hidden, err));
    return add_and_norm(self, self->hidden, NULL, weights, NULL, err);
}

/* Leaves the heads' outputs in narrow, and their input in hidden. */
static ls_status attend(const pass *self, ls_error *err)
{
    const ls_transformer *model = self->model;
    const ls_config *config = self->config;
    const ls_layer_weights *weights = self->weights;
    int layer = self->layer, in_stage = layer - model->shard.layers.first;
    LS_TRY(add_and_norm(self, self->residual, in_stage > 0 ? self->hidden : NULL,
                        &weights->attention_norm, &weights->qkv, err));
    LS_TRY(project(self, &weights->qkv, self->hidden, self->after_qkv, self->wide, err));
    ls_layer_home home = ls_layer_home_of(config, model->groups, model->shard.layers, layer);
    ls_attention_args args = {.qkv = self->wide,
                              .query_gain = weights->query_gain.data,
                              .key_gain = weights->key_gain.data,
                              .epsilon = config->norm_epsilon,
                              .scale = config->attention_scale /
                                       (float)(config->attention_fades ? layer + 1 : 1),
                              .window = config->windows[layer],
                              .cache = model->cache + home.plane * model->cache_stride,
                              .group = home.group,
                              .rows = self->rows,
                              .out = self->narrow,
                              .centered = config->architecture->centered,
                              .gain_per_head = config->architecture->gain_per_head,
                              .gain_offset = config->gain_offset,
                              .local_rope = config->local[layer],
                              .cap = config->attention_cap};
    if (ls_dtype_size(model->cache_dtype) == 1) {
        args.key_scale = weights->cache_scales.key;
        args.value_scale = weights->cache_scales.value;
    }
    LS_TRY(self->backend.ops->attention(self->backend.context, &args, err));
    return model->on_stored ? model->on_stored(model->listener, home, err) : LS_OK;
}

static ls_status apply_mlp(const pass *self, void *out, ls_error *err)
{
    LS_TRY(project(self, &self->weights->up, self->hidden, self->wide, self->narrow, err));
    return project(self, &self->weights->down, self->narrow, self->wide, out, err);
}

/* Every rank routes every token, and applies its part of the experts that the token chose. */
static ls_status apply_experts(const pass *self, ls_error *err)
{
    const ls_layer_weights *weights = self->weights;
    float *shared_logit = self->model->workspace[LS_WORKSPACE_ROUTING];
    float *logits = shared_logit + shared_logit_bytes(self->rows) / sizeof(float);
    ls_experts_args args = experts_of(self->model, self->layer, self->rows);
    args.logits = logits;
    args.in = args.out = self->hidden;
    args.scratch = self->wide;
    LS_TRY(project(self, &weights->router, self->hidden, self->wide, logits, err));
    if (self->config->experts.shared_intermediate > 0) {
        LS_TRY(project(self, &weights->shared_gate, self->hidden, self->wide, shared_logit, err));
        LS_TRY(apply_mlp(self, self->branch, err));
        args.shared = self->branch;
        args.shared_logit = shared_logit;
    }
    ls_amending here = amending(self);
    return ls_amended_experts(&here, &args, err);
}

/* The rest of a layer, in which no token sees another. */
static ls_status digest(const pass *self, const void *attended, ls_error *err)
{
    const ls_layer_weights *weights = self->weights;
    if (ls_is_side_by_side(self->config)) {
        LS_TRY(project(self, &weights->out, attended, self->after_qkv, self->branch, err));
        LS_TRY(apply_mlp(self, self->hidden, err));
        return add_and_norm(self, self->hidden, self->branch, NULL, NULL, err);
    }
    LS_TRY(project(self, &weights->out, attended, self->after_qkv, self->hidden, err));
    LS_TRY(norm_output(self, &weights->attention_output_norm, err));
    LS_TRY(add_and_norm(self, self->residual, self->hidden, &weights->mlp_norm, &weights->up, err));
    LS_TRY(self->config->sparse[self->layer] ? apply_experts(self, err)
                                             : apply_mlp(self, self->hidden, err));
    return norm_output(self, &weights->mlp_output_norm, err);
}

/* After the last attention only tokens with outputs matter. Moves their heads' outputs to wide. */
static ls_status keep_outputs(pass *self, int32_t outputs, ls_error *err)
{
    const ls_config *config = self->config;
    ls_pick_args attended = {.in = self->narrow,
                             .outputs = outputs,
                             .width = self->model->shard.heads.count * config->head_size,
                             .out = self->wide};
    ls_pick_args residual = {
        .in = self->residual, .outputs = outputs, .width = config->hidden, .out = self->hidden};
    LS_TRY(self->backend.ops->pick(self->backend.context, &attended, err));
    LS_TRY(self->backend.ops->pick(self->backend.context, &residual, err));
    self->hidden = self->residual;
    self->residual = residual.out;
    self->rows = outputs;
    self->kind = LS_ROWS_OUTPUTS;
    if (!ls_is_side_by_side(config))
        return LS_OK;
    /* That overwrote the input that the MLP has yet to read. */
    return add_and_norm(self, self->residual, NULL, &self->weights->attention_norm, NULL, err);
}

static ls_status compute_logits(const pass *self, ls_error *err)
{
    const ls_transformer *model = self->model;
    bool alone = model->shard.rank_count == 1;
    ls_linear head = head_of(model->weights);
    float *part = model->workspace[alone ? LS_WORKSPACE_LOGITS : LS_WORKSPACE_LOGITS_PART];
    LS_TRY(
        add_and_norm(self, self->residual, self->hidden, &model->weights->final_norm, NULL, err));
    ls_amending here = amending(self);
    ls_temper_args temper = {.scale = self->config->logit_scale, .cap = self->config->logit_cap};
    LS_TRY(ls_amended_head(&here, &head, self->hidden, self->wide, temper, part, err));
    if (alone)
        return LS_OK;
    ls_gather_args args = {.part = part,
                           .shards = model->vocabulary_shards,
                           .rows = self->rows,
                           .scratch = model->workspace[LS_WORKSPACE_LOGITS_PARTS],
                           .whole = model->workspace[LS_WORKSPACE_LOGITS]};
    return self->backend.ops->gather(self->backend.context, &args, err);
}

ls_status ls_transformer_run(const ls_transformer *self, int32_t tokens, int32_t outputs,
                             ls_error *err)
{
    pass step = {.model = self,
                 .config = self->config,
                 .backend = self->backend,
                 .rows = tokens,
                 .layer = self->shard.layers.first,
                 .weights = self->weights->layers + self->shard.layers.first,
                 .residual = self->workspace[LS_WORKSPACE_RESIDUAL],
                 .hidden = self->workspace[LS_WORKSPACE_HIDDEN],
                 .wide = self->workspace[LS_WORKSPACE_WIDE],
                 .narrow = self->workspace[LS_WORKSPACE_NARROW],
                 .branch = self->workspace[LS_WORKSPACE_BRANCH],
                 .after_qkv = (char *)self->workspace[LS_WORKSPACE_WIDE] + qkv_bytes(self, tokens)};
    if (ls_shard_is_first(&self->shard))
        LS_TRY(embed(&step, err));
    for (; step.layer < last_layer(self); step.layer++, step.weights++) {
        LS_TRY(attend(&step, err));
        LS_TRY(digest(&step, step.narrow, err));
    }
    LS_TRY(attend(&step, err));
    if (!ls_shard_is_last(&self->shard)) {
        LS_TRY(digest(&step, step.narrow, err));
        return add_and_norm(&step, step.residual, step.hidden, NULL, NULL, err);
    }
    if (outputs > 0) {
        if (outputs < tokens)
            LS_TRY(keep_outputs(&step, outputs, err));
        LS_TRY(digest(&step, outputs < tokens ? step.wide : step.narrow, err));
        step.layer++;
        LS_TRY(compute_logits(&step, err));
    }
    return self->backend.ops->sample(self->backend.context, self->workspace[LS_WORKSPACE_LOGITS],
                                     outputs, err);
}
