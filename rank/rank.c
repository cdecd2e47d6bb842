#include "rank/rank.h"

#include <stdlib.h>

#include "checkpoint/architecture.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "kernels/scratch.h"
#include "rank/division.h"
#include "rank/executor.h"
#include "rank/speculation/draft_plan.h"
#include "rank/speculation/step_cost.h"
#include "rank/swap_space.h"

struct ls_rank {
    ls_rank_options options;
    ls_setup setup;
    ls_capacity capacity;
    ls_memory_plan plan;
    ls_inventory inventory;
    ls_loader loader; /* Its tensors are open until they are loaded. */
    ls_weights *weights;
    void *weight_memory;
    ls_range *vocabulary_shards;
    ls_transformer model; /* Its workspace and cache are ours. */
    size_t host_free;     /* Before any rank has loaded. */
    ls_swap_space *swap;
    ls_adapters *adapters;
    ls_executor *executor;
    /* The draft model, as a rank without an executor. Every stage lists it, and the last loads it.
     */
    ls_rank *draft;
    ls_drafter *drafter;
};

static ls_device_info describe(const ls_rank *self)
{
    ls_device_info info;
    self->options.backend.ops->describe(self->options.backend.context, &info);
    return info;
}

/* The first rank speaks for all, unless the log is asked for more. */
static bool speaks(const ls_rank *self)
{
    const ls_collectives *all = self->options.job ?: self->options.collectives;
    return !all || all->rank == 0;
}

static ls_log_level news_level(const ls_rank *self)
{
    return speaks(self) ? LS_LOG_INFO : LS_LOG_DEBUG;
}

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

static bool holds_draft(const ls_rank *self)
{
    return self->draft && ls_shard_is_last(&self->model.shard);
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

static ls_status allocate(const ls_rank *self, size_t size, void **out, ls_error *err)
{
    ls_backend backend = self->options.backend;
    return backend.ops->allocate(backend.context, LS_MAX(size, 1), out, err);
}

static ls_status take_adapter_slots(ls_rank *self, ls_error *err)
{
    const ls_rank_options *options = &self->options;
    const ls_adapters_options settings = {.capacity = self->capacity,
                                          .tables = options->limits.lora.tables,
                                          .deterministic = options->deterministic,
                                          .inventory = &self->inventory,
                                          .source = self->loader.source,
                                          .replica = options->replica,
                                          .rank = options->job ? options->job->rank : 0};
    ls_log(news_level(self), "adapters: %d slots of %s, and up to %d of that size in host memory",
           self->capacity.adapter_slots, ls_size_format((double)self->plan.adapter_place).text,
           self->capacity.adapter_places);
    return ls_adapters_create(&settings, &self->model, &self->adapters, err);
}

static ls_backend_shape shape_of(const ls_rank *self)
{
    return (ls_backend_shape){.capacity = self->capacity,
                              .heads = ls_transformer_heads(&self->model),
                              .rope = self->options.config->rope,
                              .local_rope = self->options.config->local_rope};
}

static ls_status load_model(ls_rank *self, ls_error *err)
{
    const ls_config *config = self->options.config;
    ls_backend backend = self->options.backend;
    size_t sizes[LS_WORKSPACE_COUNT];
    ls_transformer_workspace(&self->model, &self->capacity, sizes);
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        LS_TRY(allocate(self, sizes[i], &self->model.workspace[i], err));

    double start = ls_clock_now();
    LS_TRY(allocate(self, self->loader.size, &self->weight_memory, err));
    LS_TRY(ls_loader_run(&self->loader, backend, self->weight_memory, self->options.progress, err));
    const char *format = ls_quantization_name(&config->quantization);
    ls_dtype dtype = self->weights->layers[self->model.shard.layers.first].qkv.weight.dtype;
    if (ls_shard_is_first(&self->model.shard))
        dtype = self->weights->embedding.dtype;
    ls_log(news_level(self), "%s %s of %s weights (%s) in %.2f s",
           self->options.dummy_weights ? "made up" : "loaded",
           ls_size_format((double)self->loader.size).text, config->architecture->model_type,
           format ? format : ls_dtype_name(dtype), ls_clock_now() - start);
    if (self->capacity.adapter_slots > 0)
        return take_adapter_slots(self, err);
    ls_tensors_close(&self->loader.source.tensors);
    self->inventory.tensors = NULL;
    return LS_OK;
}

ls_status ls_rank_load(ls_rank *self, ls_error *err)
{
    ls_backend backend = self->options.backend;
    ls_backend_shape shape = shape_of(self);
    LS_TRY(backend.ops->configure(backend.context, &shape, err));
    LS_TRY(load_model(self, err));
    if (!holds_draft(self))
        return LS_OK;
    ls_rank *draft = self->draft;
    draft->capacity = ls_draft_capacity(&self->capacity, draft->options.config);
    shape = shape_of(draft);
    LS_TRY(backend.ops->open_drafter(backend.context, &shape, &draft->model.backend.context, err));
    return load_model(draft, err) == LS_OK ? LS_OK : ls_draft_blame(err);
}

static ls_status least_over_ranks(const ls_rank *self, ls_block_offer *offer, ls_error *err)
{
    const ls_collectives *group = self->options.job ?: self->options.collectives;
    if (!group)
        return LS_OK;
    ls_block_offer *all = LS_NEW(ls_block_offer, group->rank_count);
    ls_status status = group->all_gather(group->context, offer, all, sizeof *offer, err);
    for (int i = 0; status == LS_OK && i < group->rank_count; i++)
        *offer = ls_blocks_least(*offer, all[i]);
    free(all);
    return status;
}

static ls_status agree_on_blocks(ls_rank *self, ls_error *err)
{
    /* Ranks that share a device must all have loaded before any looks at what is left. */
    ls_block_offer offer = {0};
    LS_TRY(least_over_ranks(self, &offer, err));

    /* A host counts memory as free until it is first touched. */
    const ls_memory_plan *plan = &self->plan;
    size_t to_come = self->setup.on_gpu ? plan->graphs : ls_memory_plan_fixed(plan) - plan->weights;
    ls_device_info device = describe(self);
    ls_device_memory memory = {.total = (double)device.memory_total,
                               .free = (double)device.memory_free -
                                       (double)to_come * self->setup.device_sharers};
    offer = ls_blocks_offered(&self->setup, &self->capacity, plan, memory);
    LS_TRY(least_over_ranks(self, &offer, err));
    return ls_capacity_settle(&self->setup, offer, &self->capacity, err);
}

static ls_status take_cache(ls_rank *self, ls_error *err)
{
    ls_transformer *model = &self->model;
    int planes = ls_transformer_planes(model);
    model->cache_stride =
        LS_ROUND_UP(ls_model_block(&self->plan) / planes * self->capacity.blocks, LS_ALIGNMENT);
    void *cache;
    LS_TRY(allocate(self, planes * model->cache_stride, &cache, err));
    model->cache = cache;

    /* A benchmark may attend to blocks that no step has written. */
    ls_dtype dtype = model->cache_dtype;
    for (int plane = 0; self->options.dummy_weights && plane < planes; plane++) {
        LS_TRY(model->backend.ops->fill_random(model->backend.context,
                                               model->cache + plane * model->cache_stride, dtype,
                                               model->cache_stride / ls_dtype_size(dtype),
                                               model->shard.layers.first + plane, 0, 1, err));
        ls_progress_add(&self->options.progress->work, 1);
    }
    return LS_OK;
}

/* Nothing depends on it but speed, so a host that has less gives what it can. */
static ls_status take_swap_space(ls_rank *self, ls_error *err)
{
    const ls_memory_plan *plan = &self->plan;
    ls_capacity *capacity = &self->capacity;
    size_t wanted = ls_swap_space_wanted(&self->setup);
    if (wanted == 0) {
        capacity->host_blocks = 0;
        return LS_OK;
    }
    double taken = (double)plan->adapter_place * capacity->adapter_places;
    if (!self->setup.on_gpu)
        taken += (double)(ls_memory_plan_fixed(plan) + plan->block * capacity->blocks);
    double room = ls_swap_space_room(self->host_free, self->options.host_sharers, taken);
    ls_block_offer offer = {.host = capacity->host_blocks};
    if ((double)ls_model_block(plan) * offer.host > room)
        offer.host = (int32_t)(room / (double)ls_model_block(plan));
    LS_TRY(least_over_ranks(self, &offer, err));

    int32_t allowed = offer.host;
    LS_TRY(ls_swap_space_fill(self->swap, allowed, self->options.progress, err));
    offer.host = ls_swap_space_blocks(self->swap);
    LS_TRY(least_over_ranks(self, &offer, err));
    if (speaks(self) && (offer.host < capacity->host_blocks || offer.host == 0))
        ls_log(LS_LOG_WARNING, "the swap space is %s a rank, and not %s: %s",
               ls_size_format((double)ls_model_block(plan) * offer.host).text,
               ls_size_format((double)wanted).text,
               capacity->host_blocks == 0 ? "that is less than a KV block; raise --swap-space"
               : offer.host < allowed
                   ? "no more could be pinned; raise ulimit -l, or lower --swap-space"
                   : "a host or its control group has too little memory free; give the job more, "
                     "or lower --swap-space");
    capacity->host_blocks = offer.host;
    return LS_OK;
}

static void log_memory(const ls_rank *self)
{
    const ls_memory_plan *plan = &self->plan;
    const ls_capacity *capacity = &self->capacity;
    double cache = (double)plan->block * capacity->blocks;
    double planned = (double)(plan->runtime + ls_memory_plan_fixed(plan)) + cache;
    ls_log(news_level(self),
           "KV cache: %d tokens in %s (%s), for up to %d sequences of up to %d tokens",
           ls_cache_tokens(capacity, capacity->blocks), ls_size_format(cache).text,
           ls_dtype_name(self->model.cache_dtype), capacity->slots, capacity->context_tokens);
    if (capacity->groups.sliding > 0)
        ls_log(news_level(self), "sliding layers keep only their window of %d tokens",
               capacity->groups.window);
    if (capacity->host_blocks > 0)
        ls_log(news_level(self), "swap space: %d tokens in %s of host memory",
               ls_cache_tokens(capacity, capacity->host_blocks),
               ls_size_format((double)ls_model_block(plan) * capacity->host_blocks).text);
    if (!self->setup.on_gpu) {
        ls_log(news_level(self), "memory: %s planned", ls_size_format(planned).text);
        return;
    }
    ls_device_info device = describe(self);
    ls_log(news_level(self), "memory: %s planned; %s of the card's %s in use",
           ls_size_format(planned).text,
           ls_size_format((double)(device.memory_total - device.memory_free)).text,
           ls_size_format((double)device.memory_total).text);
}

static ls_status start_draft(ls_rank *self, ls_error *err)
{
    ls_rank *draft = self->draft;
    draft->capacity = ls_draft_capacity(&self->capacity, draft->options.config);
    draft->plan.block = self->plan.draft_block;
    LS_TRY(take_cache(draft, err));
    self->drafter = ls_drafter_create(&draft->model, &draft->capacity, self->options.progress);
    ls_executor_draft_with(self->executor, self->drafter);
    return ls_drafter_warm_up(self->drafter, self->options.limits.enforce_eager, err);
}

ls_status ls_rank_start(ls_rank *self, ls_error *err)
{
    if (ls_swap_space_wanted(&self->setup) > 0)
        LS_TRY(ls_swap_space_create(&self->model, self->setup.on_gpu, &self->swap, err));
    LS_TRY(agree_on_blocks(self, err));
    LS_TRY(take_cache(self, err));
    LS_TRY(take_swap_space(self, err));
    self->executor = ls_executor_create(&self->model, &self->capacity, self->options.progress);
    ls_executor_use_adapters(self->executor, self->adapters);
    if (holds_draft(self))
        LS_TRY(start_draft(self, err));
    LS_TRY(ls_executor_warm_up(self->executor, self->options.limits.enforce_eager, err));
    log_memory(self);
    return LS_OK;
}

const ls_capacity *ls_rank_capacity(const ls_rank *self)
{
    return &self->capacity;
}

void ls_rank_step_costs(const ls_rank *self, ls_step_cost *model, ls_step_cost *draft)
{
    *model = ls_step_cost_of(&self->model, self->setup.on_gpu);
    if (self->draft)
        *draft = ls_step_cost_of(&self->draft->model, self->setup.on_gpu);
}

ls_status ls_rank_submit(ls_rank *self, const ls_plan *plan, ls_error *err)
{
    if (self->swap)
        LS_TRY(ls_swap_space_obey(self->swap, plan, err));
    return ls_executor_submit(self->executor, plan, err);
}

bool ls_rank_awaits_masks(const ls_rank *self)
{
    return ls_executor_awaits_masks(self->executor);
}

ls_status ls_rank_submit_masks(ls_rank *self, const ls_masks *masks, ls_error *err)
{
    return ls_executor_submit_masks(self->executor, masks, err);
}

int ls_rank_in_flight(const ls_rank *self)
{
    return ls_executor_in_flight(self->executor);
}

ls_status ls_rank_poll(ls_rank *self, ls_result *out, bool *ready, ls_error *err)
{
    return ls_executor_poll(self->executor, out, ready, err);
}

ls_status ls_rank_drain(ls_rank *self, ls_error *err)
{
    return ls_executor_drain(self->executor, err);
}

bool ls_rank_is_on_gpu(const ls_rank *self)
{
    return self->setup.on_gpu;
}

static void release(const ls_rank *self, void *memory)
{
    if (memory)
        self->options.backend.ops->release(self->options.backend.context, memory);
}

void ls_rank_destroy(ls_rank **self)
{
    ls_rank *rank = *self;
    if (!rank)
        return;
    ls_executor_destroy(&rank->executor);
    ls_drafter_destroy(&rank->drafter);
    ls_rank_destroy(&rank->draft);
    ls_backend own = rank->model.backend;
    if (own.context && own.context != rank->options.backend.context)
        own.ops->close(own.context);
    ls_adapters_destroy(&rank->adapters);
    ls_swap_space_destroy(&rank->swap);
    release(rank, rank->model.cache);
    release(rank, rank->weight_memory);
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        release(rank, rank->model.workspace[i]);
    ls_loader_free(&rank->loader);
    ls_tensors_close(&rank->loader.source.tensors);
    free(rank->weights);
    free(rank->vocabulary_shards);
    free(rank);
    *self = NULL;
}
