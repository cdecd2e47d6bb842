#include "rank/speculation/step_cost.h"

/* From an H100, and from two cores with AVX2. */
typedef struct device_ratios {
    double products;       /* Multiply-adds in the time of a byte. */
    double layer;          /* Bytes in the time that a layer takes to launch. */
    double several;        /* The part of a step that a second token adds at once, */
    double several_packed; /* and where weights have less than a byte. */
} device_ratios;

static const device_ratios gpu = {105, 45e6, 0.02, 0.2}, cpu = {5, 0.2e6, 0.02, 0.02};

/* Weights of a layer, in all ranks. */
typedef struct counts {
    double common, experts;
} counts;

static counts counts_in(const ls_config *config, ls_range layers)
{
    const ls_mixture *mixture = &config->experts;
    const double hidden = config->hidden;
    counts sum = {0};
    for (int layer = layers.first; layer < layers.first + layers.count; layer++) {
        const bool sparse = config->sparse[layer];
        sum.common += 2 * hidden * (config->heads + config->kv_heads) * config->head_size +
                      3 * hidden * (sparse ? mixture->shared_intermediate : config->intermediate);
        sum.experts += sparse ? 3 * hidden * mixture->intermediate * mixture->count : 0;
    }
    return sum;
}

ls_step_cost ls_step_cost_of(const ls_transformer *model, bool on_gpu)
{
    const ls_config *config = model->config;
    const device_ratios *device = on_gpu ? &gpu : &cpu;
    const ls_range held = model->shard.layers;
    const double ranks = model->shard.rank_count;
    double bytes = 0;
    for (int layer = held.first; layer < held.first + held.count; layer++)
        bytes += (double)model->weights->layers[layer].bytes;
    const counts own = counts_in(config, held),
                 all = counts_in(config, (ls_range){0, config->layers});
    const double each = bytes / (own.common + own.experts); /* On this rank, of each weight. */
    const double common = all.common + (double)config->vocabulary * config->hidden;
    const double share =
        config->experts.count > 0 ? (double)config->experts.chosen / config->experts.count : 0;

    ls_step_cost cost = {
        .fixed = each * common + config->layers * device->layer * (ranks > 1 ? 2 : 1),
        .token = (common + share * all.experts) / ranks / device->products,
        .seen = (double)ls_block_bytes(ls_transformer_heads(model), model->cache_dtype) *
                config->layers / LS_BLOCK_TOKENS,
        .experts = each * all.experts,
        .chosen_share = share};
    cost.several = cost.fixed * (each * ranks < 1 ? device->several_packed : device->several);
    return cost;
}
