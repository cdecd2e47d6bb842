#include "checkpoint/adapter/modules.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/architecture.h"
#include "common/memory.h"

#define REFUSE(...) ls_fail(self->err, LS_ERR_CHECKPOINT, __VA_ARGS__)

typedef struct gathering {
    const ls_config *config;
    const ls_lora_settings *settings;
    const ls_tensors *tensors;
    ls_adapted_module *modules; /* At first, one for each tensor. */
    size_t count;
    ls_error *err;
} gathering;

static int compare_modules(const void *left, const void *right)
{
    const ls_peft_target *a = left, *b = right;
    const int orders[] = {a->layer - b->layer, (int)a->site - (int)b->site, a->expert - b->expert,
                          a->stacked - b->stacked, a->site_count - b->site_count};
    for (size_t i = 0; i < LS_COUNT(orders); i++) {
        if (orders[i] != 0)
            return orders[i];
    }
    return 0;
}

static bool is_ignored(const ls_architecture *architecture, const char *name)
{
    for (size_t i = 0; i < LS_COUNT(architecture->ignored); i++) {
        if (architecture->ignored[i] && fnmatch(architecture->ignored[i], name, 0) == 0)
            return true;
    }
    return false;
}

static ls_status name_tensors(gathering *self)
{
    const ls_tensor_list *list = ls_tensors_list(self->tensors);
    self->modules =
        LS_NEW(ls_adapted_module, list->count + 2); /* Room for a tied embedding or head. */
    for (size_t i = 0; i < list->count; i++) {
        const ls_tensor *tensor = &list->items[i];
        if (is_ignored(self->config->architecture, tensor->name))
            continue;
        ls_adapted_module *it = &self->modules[self->count++];
        ls_peft_piece piece;
        LS_TRY(ls_adapter_name_read(self->config, tensor->name, &it->target, &piece, self->err));
        if (!ls_tensor_is(tensor, LS_FLOATS))
            return REFUSE("the tensor %s has the type %s; save the adapter in one of " LS_FLOATS,
                          tensor->name, tensor->type);
        it->pieces[piece] = tensor;
    }
    return self->count > 0 ? LS_OK
                           : REFUSE("it has no tensor for the language model; " LS_SAVE_AGAIN);
}

static ls_status join_modules(gathering *self)
{
    qsort(self->modules, self->count, sizeof(ls_adapted_module), compare_modules);
    ls_adapted_module *last = self->modules;
    for (const ls_adapted_module *it = last + 1; it < self->modules + self->count; it++) {
        if (compare_modules(last, it) != 0) {
            *++last = *it;
            continue;
        }
        for (ls_peft_piece piece = 0; piece < LS_PIECE_COUNT; piece++) {
            if (it->pieces[piece] && last->pieces[piece])
                return REFUSE("the tensors %s and %s stand for the same thing; " LS_SAVE_AGAIN,
                              last->pieces[piece]->name, it->pieces[piece]->name);
            if (it->pieces[piece])
                last->pieces[piece] = it->pieces[piece];
        }
    }
    self->count = last + 1 - self->modules;
    return LS_OK;
}

/* Adds it, empty, if the adapter has nothing for it. */
static ls_adapted_module *outer_module(gathering *self, ls_site site, const char *path)
{
    for (ls_adapted_module *it = self->modules; it < self->modules + self->count; it++) {
        if (it->target.site == site)
            return it;
    }
    ls_adapted_module *it = &self->modules[self->count++];
    *it = (ls_adapted_module){
        .target = {.site = site, .site_count = 1, .layer = LS_NO_LAYER, .stacked = -1}};
    for (int i = 0; i < 2; i++)
        snprintf(it->target.name.paths[i], sizeof *it->target.name.paths, "%s", path);
    return it;
}

/* Leaves the copy that a module runs on, if any, as its weight, and its own as its base weight. */
static void sort_weights(const gathering *self, ls_adapted_module *it)
{
    const ls_tensor **pieces = it->pieces;
    if (!pieces[LS_PIECE_WEIGHT])
        pieces[LS_PIECE_WEIGHT] = pieces[LS_PIECE_COPY_WEIGHT];
    if (pieces[LS_PIECE_WEIGHT] && !ls_lora_saves(self->settings, &it->target.name)) {
        pieces[LS_PIECE_BASE_WEIGHT] = pieces[LS_PIECE_WEIGHT];
        pieces[LS_PIECE_WEIGHT] = NULL;
    }
}

/* A copy unties the embedding from the head, unless the adapter asks otherwise. */
static void settle_weights(gathering *self)
{
    for (ls_adapted_module *it = self->modules; it < self->modules + self->count; it++)
        sort_weights(self, it);
    if (self->config->tied) {
        const ls_module_names *names = self->config->architecture->names;
        const ls_tensor **embedding =
            outer_module(self, LS_SITE_EMBEDDING, names->embedding)->pieces;
        const ls_tensor **head = outer_module(self, LS_SITE_HEAD, names->head)->pieces;
        if (!head[LS_PIECE_BASE_WEIGHT])
            head[LS_PIECE_BASE_WEIGHT] = embedding[LS_PIECE_BASE_WEIGHT];
        if (!embedding[LS_PIECE_BASE_WEIGHT])
            embedding[LS_PIECE_BASE_WEIGHT] = head[LS_PIECE_BASE_WEIGHT];
        if (self->settings->keeps_tying && embedding[LS_PIECE_WEIGHT])
            head[LS_PIECE_WEIGHT] = embedding[LS_PIECE_WEIGHT];
    }
    for (ls_adapted_module *it = self->modules; it < self->modules + self->count; it++) {
        if (!it->pieces[LS_PIECE_WEIGHT])
            it->pieces[LS_PIECE_WEIGHT] = it->pieces[LS_PIECE_BASE_WEIGHT];
    }
}

ls_status ls_adapted_modules_gather(const ls_config *config, const ls_lora_settings *settings,
                                    const ls_tensors *tensors, ls_adapted_module **out,
                                    size_t *count, ls_error *err)
{
    gathering self = {config, settings, tensors, .err = err};
    ls_status status = name_tensors(&self);
    if (status == LS_OK)
        status = join_modules(&self);
    if (status == LS_OK)
        settle_weights(&self);
    *out = self.modules;
    *count = self.count;
    return status;
}
