#include "rank/model/weights.h"

#include <stdio.h>

#include "common/memory.h"

#define OUTSIDE_LAYERS (-1)

typedef struct listing {
    const ls_config *config;
    const ls_module_names *names;
    const ls_shard *shard;
    ls_loader *loader;
    int layer;
} listing;

bool ls_is_side_by_side(const ls_config *config)
{
    return !config->architecture->names->mlp_norm;
}

ls_epilogue ls_mlp_epilogue(const ls_config *config)
{
    if (!config->architecture->names->mlp.gate)
        return LS_EPILOGUE_GELU;
    return config->gelu ? LS_EPILOGUE_GELU_GATE : LS_EPILOGUE_SILU_GATE;
}

static ls_range all_of(int32_t count)
{
    return (ls_range){0, count};
}

/* Some outputs of a module that reads the hidden state. */
static ls_segment from_hidden(const listing *self, const char *module, int32_t outputs,
                              ls_range part)
{
    int32_t hidden = self->config->hidden;
    ls_segment segment = {
        .outputs = outputs, .inputs = hidden, .output_part = part, .input_part = all_of(hidden)};
    if (self->layer == OUTSIDE_LAYERS) {
        snprintf(segment.module, sizeof segment.module, "%s", module);
    } else {
        snprintf(segment.module, sizeof segment.module, "%s.%d.%s", self->names->layers,
                 self->layer, module);
        segment.transposed = self->config->transposed;
    }
    return segment;
}

/* A module that writes the hidden state, from some of its inputs. */
static ls_linear_spec to_hidden(const listing *self, const char *module, int32_t inputs,
                                ls_range part, bool bias)
{
    int32_t hidden = self->config->hidden;
    ls_segment segment = from_hidden(self, module, hidden, all_of(hidden));
    segment.inputs = inputs;
    segment.input_part = part;
    return (ls_linear_spec){.shard = self->shard,
                            .split = LS_SPLIT_INPUTS,
                            .bias = bias,
                            .segment_count = 1,
                            .segments = {segment}};
}

/* Segments that name one module are its outputs in turn. */
static void settle_fusion(ls_linear_spec *spec)
{
    ls_segment *segments = spec->segments;
    if (spec->segment_count < 2 || strcmp(segments[0].module, segments[1].module) != 0)
        return;
    int32_t outputs = 0;
    for (int i = 0; i < spec->segment_count; i++) {
        segments[i].output_base = outputs;
        outputs += segments[i].outputs;
    }
    for (int i = 0; i < spec->segment_count; i++)
        segments[i].outputs = outputs;
}

static void list_norm(const listing *self, const char *module, ls_norm_weights *out)
{
    if (!module)
        return;
    int32_t hidden = self->config->hidden;
    ls_segment whole = from_hidden(self, module, hidden, all_of(hidden));
    ls_loader_list_vector(self->loader, "weight", &whole, 1, &out->gain);
    if (self->config->architecture->all_biases)
        ls_loader_list_vector(self->loader, "bias", &whole, 1, &out->bias);
}

/* A head or a router. */
static void list_scorer(const listing *self, ls_segment segment, ls_role role, ls_linear *out)
{
    segment.role = role;
    ls_linear_spec spec = {.shard = self->shard,
                           .split = LS_SPLIT_OUTPUTS,
                           .epilogue = LS_EPILOGUE_FLOAT,
                           .segment_count = 1,
                           .segments = {segment}};
    ls_linear_list(out, &spec, self->loader);
}

static ls_segment of_heads(const listing *self, const char *module, int32_t count, ls_range held)
{
    int32_t size = self->config->head_size;
    return from_hidden(self, module, count * size,
                       (ls_range){held.first * size, held.count * size});
}

static ls_segment of_turned_heads(const listing *self, const char *module, int32_t count,
                                  ls_range held)
{
    ls_segment segment = of_heads(self, module, count, held);
    segment.paired_head = self->config->paired_heads ? self->config->head_size : 0;
    return segment;
}

static void list_head_gains(const listing *self, const char *module, int32_t count, ls_range held,
                            ls_weight *out)
{
    ls_segment segment = self->config->architecture->gain_per_head
                             ? of_turned_heads(self, module, count, held)
                             : of_turned_heads(self, module, 1, all_of(1));
    ls_loader_list_vector(self->loader, "weight", &segment, 1, out);
}

static void list_attention(const listing *self, ls_layer_weights *out)
{
    const ls_config *config = self->config;
    const ls_module_names *names = self->names;
    const ls_shard *shard = self->shard;
    ls_loader *loader = self->loader;
    ls_segment query = of_turned_heads(self, names->query, config->heads, shard->heads);
    ls_segment key = of_turned_heads(self, names->key, config->kv_heads, shard->kv_heads);
    ls_segment value = of_heads(self, names->value, config->kv_heads, shard->kv_heads);
    ls_linear_spec qkv = {.shard = shard,
                          .split = LS_SPLIT_OUTPUTS,
                          .bias = config->qkv_bias,
                          .segment_count = 3,
                          .segments = {query, key, value}};
    settle_fusion(&qkv);
    ls_linear_list(&out->qkv, &qkv, loader);
    if (config->head_norms) {
        list_head_gains(self, names->query_norm, config->heads, shard->heads, &out->query_gain);
        list_head_gains(self, names->key_norm, config->kv_heads, shard->kv_heads, &out->key_gain);
    }
    if (loader->failure.status == LS_OK)
        ls_cache_scales_read(&loader->source, &key, &value, &out->cache_scales, &loader->failure);
    ls_linear_spec spec =
        to_hidden(self, names->out, query.outputs, query.output_part, config->out_bias);
    ls_linear_list(&out->out, &spec, loader);
}

typedef struct mlp_spec {
    ls_linear_spec up, down;
} mlp_spec;

static mlp_spec mlp_of(const listing *self, const ls_mlp_names *names, int32_t width, ls_range part)
{
    const ls_config *config = self->config;
    ls_linear_spec up = {.shard = self->shard,
                         .split = LS_SPLIT_OUTPUTS,
                         .bias = config->mlp_bias,
                         .epilogue = ls_mlp_epilogue(config)};
    if (names->gate)
        up.segments[up.segment_count++] = from_hidden(self, names->gate, width, part);
    up.segments[up.segment_count++] = from_hidden(self, names->up, width, part);
    settle_fusion(&up);
    return (mlp_spec){up, to_hidden(self, names->down, width, part, config->mlp_bias)};
}

static void list_mlp(const listing *self, ls_layer_weights *out)
{
    mlp_spec mlp =
        mlp_of(self, &self->names->mlp, self->config->intermediate, self->shard->intermediate);
    ls_linear_list_mlp(&out->up, &mlp.up, &out->down, &mlp.down, self->loader);
}

static void list_experts(const listing *self, ls_layer_weights *out)
{
    const ls_mixture *experts = &self->config->experts;
    const ls_module_names *names = self->names;
    const ls_shard *shard = self->shard;
    list_scorer(self, from_hidden(self, names->router, experts->count, all_of(experts->count)),
                LS_ROLE_ROUTER, &out->router);
    if (experts->shared_intermediate > 0) {
        list_scorer(self, from_hidden(self, names->shared_gate, 1, all_of(1)), LS_ROLE_ROUTER,
                    &out->shared_gate);
        mlp_spec shared =
            mlp_of(self, &names->shared, experts->shared_intermediate, shard->shared_intermediate);
        ls_linear_list_mlp(&out->up, &shared.up, &out->down, &shared.down, self->loader);
    }
    mlp_spec each = mlp_of(self, &names->expert, experts->intermediate, shard->expert_intermediate);
    ls_stack up = {each.up.segments, each.up.segment_count, experts->count, shard->experts};
    ls_stack down = {each.down.segments, 1, experts->count, shard->experts};
    ls_loader_list_mlp(self->loader, up, down, &out->experts_up, NULL, &out->experts_down);
}

static void list_layer(const listing *self, ls_layer_weights *out)
{
    const ls_module_names *names = self->names;
    list_norm(self, names->attention_norm, &out->attention_norm);
    list_attention(self, out);
    list_norm(self, names->attention_output_norm, &out->attention_output_norm);
    list_norm(self, names->mlp_norm, &out->mlp_norm);
    (self->config->sparse[self->layer] ? list_experts : list_mlp)(self, out);
    list_norm(self, names->mlp_output_norm, &out->mlp_output_norm);
}

static void list_table(const listing *self, const char *module, int32_t rows, ls_range part,
                       ls_weight *out)
{
    ls_segment segment = from_hidden(self, module, rows, part);
    segment.role = LS_ROLE_EMBEDDING;
    ls_loader_list_matrix(self->loader, (ls_stack){.segments = &segment, .count = 1}, out);
}

/* Backends take them as activations, whatever types they allow for matrices. */
static void list_positions(const listing *self, ls_weight *out)
{
    ls_loader *loader = self->loader;
    int32_t rows = self->config->context_tokens;
    bool any_weight_dtype = loader->source.any_weight_dtype;
    loader->source.any_weight_dtype = false;
    list_table(self, self->names->positions, rows, all_of(self->shard->rank == 0 ? rows : 0), out);
    loader->source.any_weight_dtype = any_weight_dtype;
    if (out->layout != LS_LAYOUT_DENSE)
        ls_error_record(&loader->failure, LS_ERR_CHECKPOINT,
                        "%s holds quantized positions, which are not supported; leave it "
                        "unquantized",
                        self->names->positions);
}

static void list_embedding(const listing *self, ls_weights *out)
{
    ls_loader *loader = self->loader;
    size_t before = loader->size;
    bool first = ls_shard_is_first(self->shard);
    loader->skipping = !first && !(out->tied && ls_shard_is_last(self->shard));
    list_table(self, self->names->embedding, self->config->vocabulary, self->shard->vocabulary,
               &out->embedding);
    out->embedding_bytes = loader->size - before;
    loader->skipping = !first;
    if (self->names->positions)
        list_positions(self, &out->positions);
}

static void list_head(const listing *self, ls_weights *out)
{
    ls_loader *loader = self->loader;
    loader->skipping = !ls_shard_is_last(self->shard);
    list_norm(self, self->names->final_norm, &out->final_norm);
    size_t before = loader->size;
    if (!out->tied)
        list_scorer(
            self,
            from_hidden(self, self->names->head, self->config->vocabulary, self->shard->vocabulary),
            LS_ROLE_HEAD, &out->head);
    out->head_bytes = out->tied ? out->embedding_bytes : loader->size - before;
}

static void chain_products(ls_layer_weights *layers, int count)
{
    for (ls_layer_weights *it = layers; it < layers + count; it++) {
        ls_linear_precede(&it->qkv, &it->out);
        ls_linear_precede(&it->out, &it->up);
        ls_linear_precede(&it->up, &it->down);
        if (it > layers)
            ls_linear_precede(&it[-1].down, &it->qkv);
    }
}

ls_status ls_weights_list(const ls_config *config, const ls_inventory *inventory,
                          const ls_shard *shard, ls_loader *loader, ls_weights **out, ls_error *err)
{
    ls_weights *weights = *out =
        ls_alloc(1, sizeof *weights + config->layers * sizeof *weights->layers);
    const ls_module_names *names = &inventory->names;
    listing outer = {config, names, shard, loader, OUTSIDE_LAYERS};
    weights->tied = inventory->tied;
    list_embedding(&outer, weights);
    for (int layer = 0; layer < config->layers; layer++) {
        size_t before = loader->size;
        loader->skipping =
            layer < shard->layers.first || layer >= shard->layers.first + shard->layers.count;
        list_layer(&(listing){config, names, shard, loader, layer}, &weights->layers[layer]);
        weights->layers[layer].bytes = loader->size - before;
    }
    chain_products(weights->layers + shard->layers.first, shard->layers.count);
    list_head(&outer, weights);
    loader->skipping = false;

    if (loader->failure.status != LS_OK)
        return ls_fail(err, loader->failure.status, "%s", loader->failure.message);
    return loader->source.tensors ? ls_tensors_check_all_used(loader->source.tensors, err) : LS_OK;
}

int ls_weights_use_fp8(ls_weights *self, const ls_config *config)
{
    const bool in_turn = !ls_is_side_by_side(config);
    int count = 0;
    for (int layer = 0; layer < config->layers; layer++) {
        ls_layer_weights *it = &self->layers[layer];
        if (it->bytes == 0)
            continue;
        count += ls_linear_use_fp8(&it->qkv, in_turn) + ls_linear_use_fp8(&it->out, false) +
                 ls_linear_use_fp8(&it->up, in_turn && !config->sparse[layer]) +
                 ls_linear_use_fp8(&it->down, false);
    }
    return count;
}
