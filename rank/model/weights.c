#include "rank/model/weights.h"

#include "common/memory.h"

typedef struct listing {
    ls_scope scope;
    ls_loader *loader;
} listing;

static void list_norm(const listing *self, ls_site site, ls_norm_weights *out)
{
    ls_segment gains = ls_site_segment(&self->scope, site);
    if (!gains.module[0])
        return;
    out->site = site;
    ls_loader_list_vector(self->loader, "weight", &gains, 1, &out->gain);
    if (self->scope.config->architecture->all_biases)
        ls_loader_list_vector(self->loader, "bias", &gains, 1, &out->bias);
}

static void list_linear(const listing *self, ls_site site, ls_linear *out)
{
    ls_linear_spec spec = ls_site_spec(&self->scope, site);
    ls_linear_list(out, &spec, self->loader);
}

static void list_head_gains(const listing *self, ls_site site, ls_weight *out)
{
    ls_segment gains = ls_site_segment(&self->scope, site);
    ls_loader_list_vector(self->loader, "weight", &gains, 1, out);
}

static void list_attention(const listing *self, ls_layer_weights *out)
{
    ls_loader *loader = self->loader;
    list_linear(self, LS_SITE_QUERY, &out->qkv);
    if (self->scope.config->head_norms) {
        list_head_gains(self, LS_SITE_QUERY_NORM, &out->query_gain);
        list_head_gains(self, LS_SITE_KEY_NORM, &out->key_gain);
    }
    ls_segment key = ls_site_segment(&self->scope, LS_SITE_KEY);
    ls_segment value = ls_site_segment(&self->scope, LS_SITE_VALUE);
    if (loader->failure.status == LS_OK)
        ls_cache_scales_read(&loader->source, &key, &value, &out->cache_scales, &loader->failure);
    list_linear(self, LS_SITE_OUT, &out->out);
}

static void list_mlp(const listing *self, ls_layer_weights *out)
{
    ls_linear_spec up = ls_site_spec(&self->scope, LS_SITE_UP);
    ls_linear_spec down = ls_site_spec(&self->scope, LS_SITE_DOWN);
    ls_linear_list_mlp(&out->up, &up, &out->down, &down, self->loader);
}

static ls_stack stack_of_experts(const listing *self, const ls_linear_spec *spec)
{
    return (ls_stack){spec->segments, spec->segment_count, self->scope.config->experts.count,
                      self->scope.shard->experts};
}

static void list_experts(const listing *self, ls_layer_weights *out)
{
    list_linear(self, LS_SITE_ROUTER, &out->router);
    if (self->scope.config->experts.shared_intermediate > 0) {
        list_linear(self, LS_SITE_SHARED_GATE, &out->shared_gate);
        list_mlp(self, out);
    }
    ls_linear_spec up = ls_site_spec(&self->scope, LS_SITE_EXPERT_UP);
    ls_linear_spec down = ls_site_spec(&self->scope, LS_SITE_EXPERT_DOWN);
    ls_loader_list_mlp(self->loader, stack_of_experts(self, &up), stack_of_experts(self, &down),
                       &out->experts_up, NULL, &out->experts_down);
}

static void list_layer(listing self, int layer, ls_layer_weights *out)
{
    self.scope.layer = layer;
    self.scope.sparse = self.scope.config->sparse[layer];
    list_norm(&self, LS_SITE_ATTENTION_NORM, &out->attention_norm);
    list_attention(&self, out);
    list_norm(&self, LS_SITE_ATTENTION_OUTPUT_NORM, &out->attention_output_norm);
    list_norm(&self, LS_SITE_MLP_NORM, &out->mlp_norm);
    (self.scope.sparse ? list_experts : list_mlp)(&self, out);
    list_norm(&self, LS_SITE_MLP_OUTPUT_NORM, &out->mlp_output_norm);
}

static void list_table(const listing *self, ls_site site, ls_weight *out)
{
    ls_segment segment = ls_site_segment(&self->scope, site);
    ls_loader_list_matrix(self->loader, (ls_stack){.segments = &segment, .count = 1}, out);
}

/* Backends take them as activations, whatever types they allow for matrices. */
static void list_positions(const listing *self, ls_weight *out)
{
    ls_loader *loader = self->loader;
    bool any_weight_dtype = loader->source.any_weight_dtype;
    loader->source.any_weight_dtype = false;
    list_table(self, LS_SITE_POSITIONS, out);
    loader->source.any_weight_dtype = any_weight_dtype;
    if (out->layout != LS_LAYOUT_DENSE)
        ls_error_record(&loader->failure, LS_ERR_CHECKPOINT,
                        "%s holds quantized positions, which are not supported; leave it "
                        "unquantized",
                        self->scope.names->positions);
}

static void list_embedding(const listing *self, ls_weights *out)
{
    ls_loader *loader = self->loader;
    size_t before = loader->size;
    bool first = ls_shard_is_first(self->scope.shard);
    loader->skipping = !first && !(out->tied && ls_shard_is_last(self->scope.shard));
    list_table(self, LS_SITE_EMBEDDING, &out->embedding);
    out->embedding_bytes = loader->size - before;
    loader->skipping = !first;
    if (self->scope.names->positions)
        list_positions(self, &out->positions);
}

static void list_head(const listing *self, ls_weights *out)
{
    ls_loader *loader = self->loader;
    loader->skipping = !ls_shard_is_last(self->scope.shard);
    list_norm(self, LS_SITE_FINAL_NORM, &out->final_norm);
    size_t before = loader->size;
    if (!out->tied)
        list_linear(self, LS_SITE_HEAD, &out->head);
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
    const listing outer = {{config, &inventory->names, shard, .layer = LS_NO_LAYER}, loader};
    weights->tied = inventory->tied;
    list_embedding(&outer, weights);
    for (int layer = 0; layer < config->layers; layer++) {
        size_t before = loader->size;
        loader->skipping =
            layer < shard->layers.first || layer >= shard->layers.first + shard->layers.count;
        list_layer(outer, layer, &weights->layers[layer]);
        weights->layers[layer].bytes = loader->size - before;
    }
    chain_products(weights->layers + shard->layers.first, shard->layers.count);
    list_head(&outer, weights);
    loader->skipping = false;

    if (loader->failure.status != LS_OK)
        return ls_fail(err, loader->failure.status, "%s", loader->failure.message);
    return loader->source.tensors ? ls_tensors_check_all_used(loader->source.tensors, err) : LS_OK;
}

int ls_weights_use_fp8(ls_weights *self, const ls_config *config, int32_t rows)
{
    const bool in_turn = !ls_is_side_by_side(config);
    int count = 0;
    for (int layer = 0; layer < config->layers; layer++) {
        ls_layer_weights *it = &self->layers[layer];
        if (it->bytes == 0)
            continue;
        count += ls_linear_use_fp8(&it->qkv, rows, in_turn) +
                 ls_linear_use_fp8(&it->out, rows, false) +
                 ls_linear_use_fp8(&it->up, rows, in_turn && !config->sparse[layer]) +
                 ls_linear_use_fp8(&it->down, rows, false);
    }
    return count;
}
