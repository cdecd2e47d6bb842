#include "rank/model/weights.h"

#include <stdio.h>

#include "checkpoint/architecture.h"
#include "checkpoint/weights/extras.h"
#include "common/memory.h"

#define OUTSIDE_LAYERS (-1)

typedef struct listing {
    const ls_config *config;
    const ls_module_names *names;
    const ls_shard *shard;
    ls_loader *loader;
    int layer;
} listing;

static ls_range scaled(ls_range heads, int32_t head_size)
{
    return (ls_range){heads.first * head_size, heads.count * head_size};
}

/* Some outputs of a module that reads the hidden state. */
static ls_segment from_hidden(const listing *self, const char *module, int32_t outputs,
                              ls_range part)
{
    int32_t hidden = self->config->hidden;
    ls_segment segment = {
        .outputs = outputs, .inputs = hidden, .output_part = part, .input_part = {0, hidden}};
    if (self->layer == OUTSIDE_LAYERS)
        snprintf(segment.module, sizeof segment.module, "%s", module);
    else
        snprintf(segment.module, sizeof segment.module, "%s.%d.%s", self->names->layers,
                 self->layer, module);
    return segment;
}

static void list_gain(const listing *self, const char *module, int32_t width, ls_weight *out)
{
    ls_segment whole = from_hidden(self, module, width, (ls_range){0, width});
    ls_loader_list_vector(self->loader, "weight", &whole, 1, out);
}

static void list_linear(const listing *self, ls_linear_spec spec, ls_linear *out)
{
    spec.shard = self->shard;
    ls_linear_list(out, &spec, self->loader);
}

/* A module that writes the hidden state, from some of its inputs. */
static void list_to_hidden(const listing *self, const char *module, int32_t inputs, ls_range part,
                           bool bias, ls_linear *out)
{
    int32_t hidden = self->config->hidden;
    ls_segment segment = from_hidden(self, module, hidden, (ls_range){0, hidden});
    segment.inputs = inputs;
    segment.input_part = part;
    ls_linear_spec spec = {
        .split = LS_SPLIT_INPUTS, .bias = bias, .segment_count = 1, .segments = {segment}};
    list_linear(self, spec, out);
}

static void list_attention(const listing *self, ls_layer_weights *out)
{
    const ls_config *config = self->config;
    const ls_module_names *names = self->names;
    int32_t size = config->head_size;
    ls_range queries = scaled(self->shard->heads, size), keys = scaled(self->shard->kv_heads, size);

    list_gain(self, names->attention_norm, config->hidden, &out->attention_gain);
    ls_linear_spec qkv = {
        .split = LS_SPLIT_OUTPUTS,
        .bias = config->qkv_bias,
        .segment_count = 3,
        .segments = {from_hidden(self, names->query, config->heads * size, queries),
                     from_hidden(self, names->key, config->kv_heads * size, keys),
                     from_hidden(self, names->value, config->kv_heads * size, keys)},
    };
    list_linear(self, qkv, &out->qkv);
    if (config->head_norms) {
        list_gain(self, names->query_norm, size, &out->query_gain);
        list_gain(self, names->key_norm, size, &out->key_gain);
    }
    list_to_hidden(self, names->out, config->heads * size, queries, config->out_bias, &out->out);
}

static void list_mlp(const listing *self, ls_layer_weights *out)
{
    const ls_config *config = self->config;
    const ls_module_names *names = self->names;
    ls_range part = self->shard->intermediate;

    list_gain(self, names->mlp_norm, config->hidden, &out->mlp_gain);
    ls_linear_spec gate_up = {
        .split = LS_SPLIT_OUTPUTS,
        .bias = config->mlp_bias,
        .epilogue = LS_EPILOGUE_SILU_GATE,
        .segment_count = 2,
        .segments = {from_hidden(self, names->mlp.gate, config->intermediate, part),
                     from_hidden(self, names->mlp.up, config->intermediate, part)},
    };
    list_linear(self, gate_up, &out->gate_up);
    list_to_hidden(self, names->mlp.down, config->intermediate, part, config->mlp_bias, &out->down);
}

ls_status ls_weights_list(const ls_config *config, const ls_shard *shard, ls_loader *loader,
                          ls_progress *progress, ls_weights **out, ls_error *err)
{
    ls_weights *weights = *out =
        ls_alloc(1, sizeof *weights + config->layers * sizeof *weights->layers);
    const ls_module_names *names = config->architecture->names;
    listing outer = {config, names, shard, loader, OUTSIDE_LAYERS};
    ls_segment embedding =
        from_hidden(&outer, names->embedding, config->vocabulary, shard->vocabulary);
    ls_segment head = from_hidden(&outer, names->head, config->vocabulary, shard->vocabulary);
    embedding.role = LS_ROLE_EMBEDDING;
    head.role = LS_ROLE_HEAD;
    weights->tied = config->tied;
    LS_TRY(ls_settle_tying(&loader->source, &embedding, &head, progress, &weights->tied, err));

    ls_loader_list_matrix(loader, (ls_stack){.segments = &embedding, .count = 1}, &weights->embedding);
    for (int layer = 0; layer < config->layers; layer++) {
        listing inner = {config, names, shard, loader, layer};
        list_attention(&inner, &weights->layers[layer]);
        list_mlp(&inner, &weights->layers[layer]);
    }
    list_gain(&outer, names->final_norm, config->hidden, &weights->final_gain);
    if (!weights->tied) {
        ls_linear_spec spec = {.split = LS_SPLIT_OUTPUTS,
                               .epilogue = LS_EPILOGUE_FLOAT,
                               .segment_count = 1,
                               .segments = {head}};
        list_linear(&outer, spec, &weights->head);
    }

    if (loader->failure.status != LS_OK)
        return ls_fail(err, loader->failure.status, "%s", loader->failure.message);
    return loader->source.tensors ? ls_tensors_check_all_used(loader->source.tensors, err) : LS_OK;
}
