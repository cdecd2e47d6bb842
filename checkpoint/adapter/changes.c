/* From an adapter's settings and its tensors' names and shapes to its changes. */
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/adapter/modules.h"
#include "checkpoint/architecture.h"
#include "common/memory.h"

#define REFUSE(...) ls_fail(self->err, LS_ERR_CHECKPOINT, __VA_ARGS__)
#define OTHER_MODEL "so it was made for another model; serve the one that it was trained on"

typedef ls_adapted_module module;

typedef struct survey {
    const ls_config *config;
    ls_adapter_limits limits;
    ls_lora_settings settings;
    module *modules;
    size_t count;
    ls_buffer changes;
    ls_adapter *adapter;
    ls_error *err;
} survey;

static int compare_changes(const void *left, const void *right)
{
    const ls_change *a = left, *b = right;
    return a->layer != b->layer ? a->layer - b->layer
           : a->site != b->site ? (int)a->site - (int)b->site
                                : a->expert - b->expert;
}

const ls_change *ls_adapter_find(const ls_adapter *self, ls_site site, int32_t layer,
                                 int32_t expert)
{
    const ls_change key = {.site = site, .layer = layer, .expert = expert};
    return bsearch(&key, self->changes, self->change_count, sizeof key, compare_changes);
}

/* An adapter that changes the vocabulary brings the embedding and the head for it. */
static ls_status settle_vocabulary(survey *self)
{
    const int32_t own = self->config->vocabulary;
    int64_t tokens = own;
    int replaced = 0;
    for (const module *it = self->modules; it < self->modules + self->count; it++) {
        bool is_head = it->target.site == LS_SITE_HEAD;
        if (!is_head && it->target.site != LS_SITE_EMBEDDING)
            continue;
        const ls_tensor *weight = it->pieces[LS_PIECE_WEIGHT];
        const ls_tensor *factor = it->pieces[is_head ? LS_PIECE_B : LS_PIECE_A];
        int64_t count = weight ? weight->shape[0] : factor ? factor->shape[!is_head] : own;
        tokens = count != own ? count : tokens;
        replaced += weight != NULL;
    }
    if (tokens != own && (replaced < 2 || tokens < 1))
        return REFUSE("it was trained on %jd tokens and this model has %d, but it does not bring "
                      "both an embedding and a head for them; serve the model that it was trained "
                      "on, or save it with save_embedding_layers=True",
                      (intmax_t)tokens, own);
    if (tokens - own > self->limits.extra_vocabulary)
        return REFUSE("it has %jd tokens more than this model's %d, and --lora-extra-vocab-size is "
                      "%d; raise that, or serve the model that it was trained on",
                      (intmax_t)(tokens - own), own, self->limits.extra_vocabulary);
    self->adapter->vocabulary = (int32_t)tokens;
    return LS_OK;
}

static ls_spellings parameter_of(const ls_spellings *owner, const char *parameter)
{
    ls_spellings name;
    for (int i = 0; i < 2; i++)
        snprintf(name.paths[i], sizeof *name.paths, "%.230s.%s", owner->paths[i], parameter);
    return name;
}

/* Whether the settings put LoRA on it. If so, *key is the name that its rank and alpha go by, and
 * a stack of experts is moved to the sites of its parameter: peft wraps gate_up_proj first. */
static bool is_targeted(const survey *self, ls_peft_target *target, ls_spellings *key)
{
    const ls_lora_settings *settings = &self->settings;
    if (target->stacked < 0) {
        *key = parameter_of(&target->name, "weight");
        if (ls_lora_targets_parameter(settings, key))
            return true;
        *key = target->name;
        return (target->site == LS_SITE_HEAD && self->config->tied && settings->keeps_tying) ||
               ls_lora_targets_module(settings, key, target->layer);
    }
    const ls_spellings up = parameter_of(&target->name, "gate_up_proj"),
                       down = parameter_of(&target->name, "down_proj");
    bool has_down = ls_lora_targets_parameter(settings, &down);
    *key = has_down && target->stacked == 0 ? down : up;
    if (!has_down || target->stacked > 0)
        return target->stacked == has_down && ls_lora_targets_parameter(settings, &up);
    target->site = LS_SITE_EXPERT_DOWN;
    target->site_count = 1;
    return true;
}

static ls_extent extent_of(const survey *self, ls_site site, int32_t layer)
{
    ls_extent extent = ls_site_extent(self->config, site, ls_layer_is_sparse(self->config, layer));
    if (site == LS_SITE_EMBEDDING)
        extent.inputs = self->adapter->vocabulary;
    if (site == LS_SITE_HEAD)
        extent.outputs = self->adapter->vocabulary;
    return extent;
}

/* The whole tensor, which may be NULL. A vector may have any shape. */
static ls_status take(const survey *self, const ls_tensor *tensor, int32_t rows, int32_t columns,
                      bool vector, ls_submatrix *out)
{
    *out = (ls_submatrix){tensor, rows, columns, .row_stride = columns, .column_stride = 1};
    if (!tensor || (vector ? ls_tensor_elements(tensor) == rows
                           : tensor->dimensions == 2 && tensor->shape[0] == rows &&
                                 tensor->shape[1] == columns))
        return LS_OK;
    int64_t first = tensor->dimensions > 0 ? LS_MAX(tensor->shape[0], 1) : 1;
    return REFUSE("the tensor %s is %jd x %jd where this model needs %d x %d, " OTHER_MODEL,
                  tensor->name, (intmax_t)first, (intmax_t)(ls_tensor_elements(tensor) / first),
                  rows, columns);
}

static ls_status check_factors(const survey *self, const module *it, bool targeted, int32_t rank,
                               int32_t experts)
{
    const char *path = it->target.name.paths[0];
    const ls_tensor *a = it->pieces[LS_PIECE_A];
    if (!a || !it->pieces[LS_PIECE_B])
        return REFUSE("it lacks lora_%s of %s; " LS_SAVE_AGAIN, a ? "B" : "A", path);
    if (!targeted || ls_site_is_norm(it->target.site))
        return REFUSE("it has LoRA tensors for %s, which target_modules and target_parameters do "
                      "not select, so that peft would ignore them; use the " LS_ADAPTER_CONFIG
                      " that was saved with them",
                      path);
    if (self->settings.dora != (it->pieces[LS_PIECE_MAGNITUDE] != NULL))
        return REFUSE(
            "use_dora is %s, but %s has %s lora_magnitude_vector; use the " LS_ADAPTER_CONFIG
            " that was saved with the weights",
            self->settings.dora ? "true" : "false", path, self->settings.dora ? "no" : "a");
    if (experts == 1 && a->dimensions == 2 && a->shape[0] != rank)
        return REFUSE(
            "%s has rank %jd, but r and rank_pattern give it %d; use the " LS_ADAPTER_CONFIG
            " that was saved with the weights",
            path, (intmax_t)a->shape[0], rank);
    return LS_OK;
}

static ls_status take_replacements(const survey *self, const module *it, ls_extent extent,
                                   ls_change *out)
{
    const ls_site site = it->target.site;
    const ls_tensor *weight = it->pieces[LS_PIECE_WEIGHT], *bias = it->pieces[LS_PIECE_BIAS];
    if (bias && !(extent.bias && ls_lora_saves(&self->settings, &it->target.name)))
        return REFUSE("it has the tensor %s, as the setting bias saves, which is not supported; "
                      "merge the adapter into the model with peft's merge_and_unload",
                      bias->name);
    if (weight && it->target.stacked >= 0)
        return REFUSE("the tensor %s has no place in this model; " LS_SAVE_AGAIN, weight->name);
    LS_TRY(take(self, bias, extent.outputs, 1, true, &out->bias));
    bool is_norm = ls_site_is_norm(site);
    bool turned = self->config->architecture->transposed && it->target.layer >= 0 && !is_norm;
    if (!ls_site_is_table(site) && !turned)
        return take(self, weight, extent.outputs, extent.inputs, is_norm, &out->weight);
    LS_TRY(take(self, weight, extent.inputs, extent.outputs, false, &out->weight));
    if (turned)
        out->weight = (ls_submatrix){weight, extent.outputs, extent.inputs, 0, 1, extent.outputs};
    return LS_OK;
}

static void keep_rows(ls_submatrix *slice, int32_t first, int32_t count)
{
    slice->start += first * slice->row_stride;
    slice->rows = count;
}

/* One for each site of a fused module, and each expert of a stack. In a stack A has one expert's
 * rows after another's, while B has the experts side by side for each of its columns. */
static void add_parts(survey *self, const ls_peft_target *target, const ls_change *whole,
                      int32_t experts)
{
    for (int32_t part = 0, first = 0; part < target->site_count; part++) {
        int32_t outputs = extent_of(self, target->site + part, target->layer).outputs;
        for (int32_t expert = 0; expert < experts; expert++) {
            ls_change it = *whole;
            it.site = target->site + part;
            it.expert += expert;
            keep_rows(&it.a, expert * it.rank, it.rank);
            it.b.start = expert;
            it.b.columns = it.rank;
            it.b.column_stride = experts;
            keep_rows(&it.b, first, outputs);
            keep_rows(&it.magnitude, first, outputs);
            keep_rows(&it.bias, first, outputs);
            if (target->site_count > 1)
                keep_rows(&it.weight, first, outputs);
            ls_buffer_append(&self->changes, &it, sizeof it);
        }
        first += outputs;
    }
}

static bool has_lora(const module *it)
{
    return it->pieces[LS_PIECE_A] || it->pieces[LS_PIECE_B] || it->pieces[LS_PIECE_MAGNITUDE];
}

static ls_status add_changes(survey *self, const module *it)
{
    ls_peft_target target = it->target;
    const int32_t experts = target.stacked >= 0 ? self->config->experts.count : 1;
    ls_change whole = {.layer = target.layer, .expert = target.expert};
    if (has_lora(it)) {
        ls_spellings key;
        bool targeted = is_targeted(self, &target, &key);
        whole.rank = ls_lora_rank(&self->settings, &key);
        whole.scale = ls_lora_scale(&self->settings, &key);
        LS_TRY(self->err->status);
        LS_TRY(check_factors(self, it, targeted, whole.rank, experts));
    } else if (!it->pieces[LS_PIECE_WEIGHT] && !it->pieces[LS_PIECE_BIAS]) {
        return LS_OK;
    }
    ls_extent extent = extent_of(self, target.site, target.layer);
    for (int part = 1; part < target.site_count; part++)
        extent.outputs += extent_of(self, target.site + part, target.layer).outputs;
    const int32_t ranks = whole.rank * experts;
    LS_TRY(take(self, it->pieces[LS_PIECE_A], ranks, extent.inputs, false, &whole.a));
    LS_TRY(take(self, it->pieces[LS_PIECE_B], extent.outputs, ranks, false, &whole.b));
    LS_TRY(take(self, it->pieces[LS_PIECE_MAGNITUDE], extent.outputs, 1, true, &whole.magnitude));
    LS_TRY(take_replacements(self, it, extent, &whole));
    add_parts(self, &target, &whole, experts);
    self->adapter->rank = LS_MAX(self->adapter->rank, whole.rank);
    return LS_OK;
}

/* A model that differs only in having more layers shows by those that the adapter leaves out. */
static ls_status check_layers(const survey *self)
{
    bool checked[LS_SITE_COUNT] = {false};
    for (const module *it = self->modules; it < self->modules + self->count; it++) {
        if (it->target.layer == LS_NO_LAYER || !has_lora(it) || checked[it->target.site])
            continue;
        checked[it->target.site] = true;
        for (int32_t layer = 0; layer < self->config->layers; layer++) {
            ls_peft_target other = it->target;
            ls_spellings key;
            if (ls_peft_target_move(self->config, &other, layer) &&
                is_targeted(self, &other, &key) &&
                !ls_adapter_find(self->adapter, other.site, layer, other.expert))
                return REFUSE("it targets %s but has no tensors for it, " OTHER_MODEL
                              ", or list its layers in layers_to_transform",
                              key.paths[0]);
        }
    }
    return self->err->status;
}

static ls_status list_changes(survey *self)
{
    ls_adapter *adapter = self->adapter;
    const char *made_for = self->settings.model_class;
    const ls_architecture *family = made_for ? ls_architecture_find(made_for) : NULL;
    if (family && ls_architecture_text(family) != ls_architecture_text(self->config->architecture))
        return REFUSE("its auto_mapping names %s and this model is a %s, " OTHER_MODEL, made_for,
                      self->config->architecture->class_name);
    LS_TRY(ls_adapted_modules_gather(self->config, &self->settings, adapter->tensors,
                                     &self->modules, &self->count, self->err));
    LS_TRY(settle_vocabulary(self));
    for (size_t i = 0; i < self->count; i++)
        LS_TRY(add_changes(self, &self->modules[i]));
    if (adapter->rank > self->limits.rank)
        return REFUSE("it has rank %d, and --max-lora-rank is %d; raise that", adapter->rank,
                      self->limits.rank);

    adapter->changes = (ls_change *)self->changes.data;
    adapter->change_count = (int32_t)(self->changes.size / sizeof(ls_change));
    self->changes = (ls_buffer){0};
    qsort(adapter->changes, adapter->change_count, sizeof(ls_change), compare_changes);
    for (int32_t i = 1; i < adapter->change_count; i++) {
        if (compare_changes(&adapter->changes[i - 1], &adapter->changes[i]) == 0)
            return REFUSE("it changes a module of layer %d under two names; " LS_SAVE_AGAIN,
                          adapter->changes[i].layer);
    }
    return check_layers(self);
}

ls_status ls_adapter_describe(ls_adapter *adapter, const ls_config *config,
                              ls_adapter_limits limits, ls_error *err)
{
    survey self = {config, limits, .adapter = adapter, .err = err};
    ls_status status =
        ls_lora_settings_parse(adapter->settings, LS_ADAPTER_CONFIG, &self.settings, err);
    if (status == LS_OK)
        status = list_changes(&self);
    if (self.settings.base_model && *self.settings.base_model)
        adapter->base_model = ls_string_copy(self.settings.base_model);
    ls_lora_settings_free(&self.settings);
    ls_buffer_free(&self.changes);
    free(self.modules);
    return status;
}
