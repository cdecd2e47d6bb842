/* The memory whose size is known beforehand: workspace, weights and adapters' slots. */
#include "checkpoint/architecture.h"
#include "common/clock.h"
#include "rank/speculation/draft_plan.h"
#include "rank/state.h"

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
    ls_log(news_level(self),
           "adapters: room for %d at a time (--max-loras) and %d in host memory (--max-cpu-loras), "
           "of up to %s each",
           self->capacity.adapter_slots, self->capacity.adapter_places,
           ls_size_format((double)self->plan.adapter_place).text);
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
