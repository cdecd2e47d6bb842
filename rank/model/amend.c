/* The workspace holds a product's sums, where they are not its result, and then amend's scratch. */
#include "rank/model/amend.h"

size_t ls_use_index(const ls_adapter_layout *layout, ls_site site, int32_t layer)
{
    const size_t row = site < LS_SITE_QUERY ? 0 : 1 + layer - layout->shard.layers.first;
    return row * LS_SITE_COUNT + ls_site_leader(layout->config, site);
}

size_t ls_use_count(const ls_adapter_layout *layout)
{
    return (size_t)(1 + layout->shard.layers.count) * LS_SITE_COUNT;
}

static size_t sums_bytes(const ls_adapter_layout *layout, ls_site site, const ls_target *target,
                         size_t rows)
{
    const bool apart = site == LS_SITE_UP || site == LS_SITE_EXPERT_UP;
    return ls_scratch_part(rows, apart ? (size_t)target->count * target->outputs[0] : 0,
                           ls_dtype_size(layout->dtype));
}

size_t ls_amending_workspace(const ls_adapter_layout *layout, int32_t rows, int32_t outputs)
{
    const ls_config *config = layout->config;
    const ls_range layers = layout->shard.layers;
    const ls_target head = ls_adapter_layout_target(layout, LS_SITE_HEAD, LS_NO_LAYER);
    const size_t logits = layout->added > 0 ? sizeof(float) * outputs * head.outputs[0] : 0;
    const size_t normed = (size_t)rows * config->hidden * ls_dtype_size(layout->dtype);
    size_t most = LS_MAX(LS_MAX(logits, normed), ls_amend_scratch(&head, outputs));
    for (int32_t layer = layers.first; layer < layers.first + layers.count; layer++) {
        size_t expert_sums = 0;
        for (ls_site site = LS_SITE_QUERY; site <= LS_SITE_EXPERT_DOWN; site++) {
            const ls_target target = ls_adapter_layout_target(layout, site, layer);
            const size_t all =
                (size_t)rows * (ls_site_is_expert(site) ? config->experts.chosen : 1);
            const size_t sums = sums_bytes(layout, site, &target, all);
            expert_sums = site == LS_SITE_EXPERT_UP ? sums : expert_sums;
            most = LS_MAX(most, LS_MAX(sums, expert_sums) + ls_amend_scratch(&target, all));
        }
    }
    return most;
}

static bool has_adapters(const ls_amending *self)
{
    return self->adaptation && self->adaptation->uses;
}

static ls_use use_of(const ls_amending *self, ls_site site)
{
    if (!has_adapters(self))
        return (ls_use){0};
    return self->adaptation->uses[ls_use_index(&self->adaptation->layout, site, self->layer)];
}

static ls_target target_of(const ls_amending *self, ls_site site)
{
    const ls_use use = use_of(self, site);
    if (!use.acts)
        return (ls_target){0};
    ls_target target = ls_adapter_layout_target(&self->adaptation->layout, site, self->layer);
    target.rank = use.rank;
    target.replaced = use.replaced;
    return target;
}

ls_status ls_amended_embed(const ls_amending *self, const ls_embed_args *args, ls_error *err)
{
    const ls_backend backend = self->backend;
    LS_TRY(backend.ops->embed(backend.context, args, err));
    if (!use_of(self, LS_SITE_EMBEDDING).acts && !use_of(self, LS_SITE_POSITIONS).acts)
        return LS_OK;
    const ls_adapter_layout *layout = &self->adaptation->layout;
    const ls_amend_embed_args amended = {
        .plain = *args,
        .delta = ls_adapter_layout_delta(layout, LS_SITE_EMBEDDING, LS_NO_LAYER),
        .entries = args->table.outputs + layout->added};
    return backend.ops->adapters->amend_embed(backend.context, &amended, err);
}

ls_status ls_amended_norm(const ls_amending *self, ls_site site, ls_norm_args args, ls_error *err)
{
    const ls_backend backend = self->backend;
    args.rounds &= !has_adapters(self); /* A delta reads the inputs as they are. */
    if (!use_of(self, site).acts)
        return backend.ops->norm(backend.context, &args, err);
    ls_amend_norm_args amended = {
        .plain = args,
        .delta = ls_adapter_layout_delta(&self->adaptation->layout, site, self->layer),
        .kind = self->kind,
        .out = args.out};
    if (args.out == args.residual)
        amended.plain.out = self->workspace;
    LS_TRY(backend.ops->norm(backend.context, &amended.plain, err));
    return backend.ops->adapters->amend_norm(backend.context, &amended, err);
}

static ls_amend_args amendment(const ls_amending *self, ls_site site, const void *in, void *out)
{
    ls_amend_args args = {.target = target_of(self, site),
                          .kind = self->kind,
                          .rows = self->rows,
                          .in = in,
                          .sums = self->workspace,
                          .out = out};
    args.scratch = (char *)self->workspace +
                   sums_bytes(&self->adaptation->layout, site, &args.target, self->rows);
    return args;
}

ls_status ls_amended_linear(const ls_amending *self, const ls_linear *linear, const void *in,
                            void *scratch, void *out, ls_error *err)
{
    if (!has_adapters(self))
        return ls_linear_apply(linear, self->backend, self->rows, in, scratch, out, err);
    return ls_linear_apply_amended(linear, self->backend, amendment(self, linear->site, in, out),
                                   self->adaptation->deterministic, scratch, err);
}

ls_status ls_amended_experts(const ls_amending *self, const ls_experts_args *args, ls_error *err)
{
    const ls_backend backend = self->backend;
    ls_expert_targets targets = {.up = target_of(self, LS_SITE_EXPERT_UP),
                                 .down = target_of(self, LS_SITE_EXPERT_DOWN),
                                 .kind = self->kind,
                                 .sums = self->workspace};
    if (targets.up.count == 0 && targets.down.count == 0)
        return backend.ops->experts(backend.context, args, err);
    targets.scratch =
        (char *)self->workspace + sums_bytes(&self->adaptation->layout, LS_SITE_EXPERT_UP,
                                             &targets.up, (size_t)self->rows * args->chosen);
    return backend.ops->adapters->experts(backend.context, args, &targets, err);
}

/* From `in`, which has so many logits a row. */
static ls_status widen(const ls_amending *self, const float *in, int32_t width, float *out,
                       ls_error *err)
{
    const ls_adapter_layout *layout = &self->adaptation->layout;
    const ls_widen_args args = {.in = in,
                                .rows = self->rows,
                                .in_width = width,
                                .ids = layout->cuts[0][LS_SITE_HEAD].outputs,
                                .vocabulary = layout->config->vocabulary,
                                .assigned = use_of(self, LS_SITE_HEAD).acts,
                                .kind = self->kind,
                                .out = out};
    return self->backend.ops->adapters->widen(self->backend.context, &args, err);
}

ls_status ls_amended_head(const ls_amending *self, const ls_linear *head, const void *in,
                          void *scratch, ls_temper_args temper, float *out, ls_error *err)
{
    const ls_backend backend = self->backend;
    const int32_t own = head->weight.outputs;
    const int32_t added = self->adaptation ? self->adaptation->layout.added : 0;
    const bool amends = use_of(self, LS_SITE_HEAD).acts;
    const bool tempers = temper.scale != 1 || temper.cap != 0;
    LS_TRY(ls_linear_apply(head, backend, self->rows, in, scratch,
                           added > 0 ? self->workspace : out, err));
    if (added > 0)
        LS_TRY(widen(self, self->workspace, own, out, err));
    if (amends) {
        ls_amend_args args = amendment(self, LS_SITE_HEAD, in, out);
        args.epilogue = LS_EPILOGUE_FLOAT;
        args.sums = out;
        LS_TRY(backend.ops->adapters->amend(backend.context, &args, err));
    }
    temper.logits = out;
    temper.count = (size_t)self->rows * (own + added);
    if (tempers)
        LS_TRY(backend.ops->temper(backend.context, &temper, err));
    /* Both make numbers again of the ids that a row lacks. */
    return amends || (tempers && added > 0) ? widen(self, out, own + added, out, err) : LS_OK;
}
