/* A rank's shard, the weights that it is to load, and whether they will fit. */
#include <string.h>

#include "common/memory.h"
#include "kernels/scratch.h"
#include "rank/division.h"
#include "rank/kv_pool.h"
#include "rank/speculation/draft_plan.h"
#include "rank/state.h"

static void log_division(const ls_rank *self)
{
    const ls_setup *setup = &self->setup;
    bool even = setup->limits.stages <= 1;
    for (int rank = 0; even && rank < setup->rank_count; rank++) {
        ls_shard by_memory = ls_division_shard(setup, rank);
        ls_shard plain = ls_shard_for(setup->config, setup->limits.enable_expert_parallel, rank,
                                      setup->rank_count);
        even = memcmp(&by_memory, &plain, sizeof plain) == 0;
    }
    for (int rank = 0; !even && rank < setup->rank_count; rank++) {
        ls_shard it = ls_division_shard(setup, rank);
        ls_log(news_level(self), "stage %d, tensor rank %d: layers %d to %d, with %d of %d heads",
               it.stage, it.rank, it.layers.first, it.layers.first + it.layers.count - 1,
               it.heads.count, setup->config->heads);
    }
}

static ls_status place_shard(ls_rank *self, const ls_device_info *device, ls_error *err)
{
    const ls_rank_options *options = &self->options;
    const ls_collectives *group = options->collectives;
    int width = group ? group->rank_count : 1, first = options->stage * width;
    self->setup = (ls_setup){.config = options->config,
                             .inventory = &self->inventory,
                             .limits = options->limits,
                             .rank_count = LS_MAX(options->limits.stages, 1) * width,
                             .cards = options->cards,
                             .device_sharers = LS_MAX(options->device_sharers, 1),
                             .on_gpu = device->id[0] != '\0',
                             .dtype = options->dtype,
                             .tokenizer_size = options->tokenizer_size};
    LS_TRY(ls_divide(&self->setup, 0, err));
    self->vocabulary_shards = LS_NEW(ls_range, width);
    for (int i = 0; i < width; i++)
        self->vocabulary_shards[i] = ls_division_shard(&self->setup, first + i).vocabulary;
    self->model = (ls_transformer){
        .config = options->config,
        .shard = ls_division_shard(&self->setup, first + (group ? group->rank : 0)),
        .activations = device->activations,
        .cache_dtype = ls_cache_dtype(&self->setup),
        .vocabulary_shards = self->vocabulary_shards,
        .backend = options->backend,
    };
    log_division(self);
    return LS_OK;
}

static ls_status use_fp8(ls_rank *self, const ls_device_info *device, ls_error *err)
{
    if (!device->fp8_products && device->capability > 0) {
        if (speaks(self))
            ls_log(LS_LOG_WARNING,
                   "--fp8-activations has no effect on %s, since only Hopper's tuned kernels "
                   "multiply in FP8; activations keep 16 bits",
                   device->name);
        return LS_OK;
    }
    if (!device->fp8_products)
        return ls_fail(err, LS_ERR_OPTION,
                       "--fp8-activations needs the tuned kernels of an H100 or H200, and this is "
                       "%s; leave the option out",
                       device->name);
    const int32_t rows = self->options.deterministic ? 1 : LS_ROUNDING_ROWS;
    /* Other ranks' shards may be empty. */
    if (ls_weights_use_fp8(self->weights, self->options.config, rows) == 0 && speaks(self))
        return ls_fail(
            err, LS_ERR_OPTION,
            "--fp8-activations needs FP8 weights with a scale for each tensor or output, "
            "and this model has none; add --quantization fp8 for a plain model, or "
            "leave the option out");
    return LS_OK;
}

static ls_status list_weights(ls_rank *self, const ls_device_info *device, ls_error *err)
{
    const ls_rank_options *options = &self->options;
    const ls_config *config = options->config;
    ls_weight_source *source = &self->loader.source;
    *source = (ls_weight_source){.quantization = config->quantization,
                                 .announced = config->dtype,
                                 .activations = device->activations,
                                 .any_weight_dtype = device->any_weight_dtype};
    if (!options->dummy_weights)
        LS_TRY(ls_tensors_open(options->folder, &source->tensors, err));
    LS_TRY(ls_inventory_take(config, source->tensors, options->progress, &self->inventory, err));
    LS_TRY(place_shard(self, device, err));
    LS_TRY(ls_weights_list(config, &self->inventory, &self->model.shard, &self->loader,
                           &self->weights, err));
    self->model.weights = self->weights;
    return options->fp8_activations ? use_fp8(self, device, err) : LS_OK;
}

static ls_status list_draft(ls_rank *self, const ls_device_info *device, ls_error *err)
{
    ls_rank *draft = self->draft = LS_NEW(ls_rank, 1);
    ls_rank_options *options = &draft->options;
    *options = self->options;
    options->folder = options->draft_folder;
    options->config = options->draft_config;
    options->limits = ls_draft_limits(&self->options.limits);
    options->fp8_activations = false;
    options->stage = 0;
    options->cards = NULL;
    if (list_weights(draft, device, err) != LS_OK)
        return ls_draft_blame(err);
    self->setup.draft_config = options->config;
    self->setup.draft_inventory = &draft->inventory;
    self->setup.draft_runs = true;
    return LS_OK;
}

static ls_status plan_memory(ls_rank *self, const ls_device_info *device, ls_error *err)
{
    const ls_rank_options *options = &self->options;
    LS_TRY(ls_capacity_requested(&self->setup, &self->capacity, err));
    self->model.groups = self->capacity.groups;
    self->vocabulary_shards[self->model.shard.rank_count - 1].count +=
        self->capacity.added_vocabulary;
    self->host_free = ls_host_memory_free();
    self->plan = ls_memory_plan_of(&self->setup, &self->capacity, &self->model, self->loader.size);
    LS_TRY(ls_draft_plan_add(&self->setup, &self->capacity, &self->plan, err));
    if (!self->setup.on_gpu && options->limits.gpu_memory_utilization > 0 && speaks(self))
        ls_log(LS_LOG_WARNING, "--gpu-memory-utilization has no effect on the CPU; size the KV "
                               "cache with --kv-cache-memory-bytes");

    /* Only a forecast: the pool is sized by what is really left after loading. */
    ls_capacity forecast = self->capacity;
    ls_block_offer offer = ls_blocks_predicted(&self->setup, &forecast, &self->plan,
                                               device->memory_total, device->memory_free);
    return ls_capacity_settle(&self->setup, offer, &forecast, err);
}

ls_status ls_rank_create(const ls_rank_options *options, ls_rank **out, ls_error *err)
{
    ls_rank *self = *out = LS_NEW(ls_rank, 1);
    self->options = *options;
    ls_device_info device = describe(self);
    ls_status status = list_weights(self, &device, err);
    if (status == LS_OK && options->draft_config)
        status = list_draft(self, &device, err);
    if (status == LS_OK)
        status = plan_memory(self, &device, err);
    if (status != LS_OK)
        ls_rank_destroy(out);
    return status;
}

ls_status ls_rank_foresee(const ls_rank_options *options, ls_error *err)
{
    ls_rank_options trial = *options;
    trial.dummy_weights = trial.silent = true;
    ls_rank *rank;
    ls_status status = ls_rank_create(&trial, &rank, err);
    ls_rank_destroy(&rank);
    return status;
}
