#include "checkpoint/adapter/names.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/words.h"

#define PEFT_PREFIX "base_model.model."
#define BASE_LAYER ".base_layer"

/* What wrappers and model classes put before a module's name. */
static const char *const wrappers =
    "base_model|model|module|transformer|language_model|_orig_mod|_fsdp_wrapped_module";

/* Trainers that save a state dict themselves leave the adapter's name, "default", in it. */
static const struct {
    const char *ending;
    ls_peft_piece piece;
} endings[] = {
    {".lora_A.weight", LS_PIECE_A},
    {".lora_B.weight", LS_PIECE_B},
    {".lora_A.default.weight", LS_PIECE_A},
    {".lora_B.default.weight", LS_PIECE_B},
    {".lora_embedding_A", LS_PIECE_A},
    {".lora_embedding_B", LS_PIECE_B},
    {".lora_embedding_A.default", LS_PIECE_A},
    {".lora_embedding_B.default", LS_PIECE_B},
    {".lora_magnitude_vector", LS_PIECE_MAGNITUDE},
    {".lora_magnitude_vector.weight", LS_PIECE_MAGNITUDE},
    {".lora_magnitude_vector.default.weight", LS_PIECE_MAGNITUDE},
    {BASE_LAYER ".weight", LS_PIECE_BASE_WEIGHT},
    {".original_module.weight", LS_PIECE_BASE_WEIGHT},
    {".modules_to_save.weight", LS_PIECE_COPY_WEIGHT},
    {".modules_to_save.default.weight", LS_PIECE_COPY_WEIGHT},
    {".weight", LS_PIECE_WEIGHT},
    {BASE_LAYER ".bias", LS_PIECE_BIAS},
    {".bias", LS_PIECE_BIAS},
};

static const char *unwrapped(const char *path)
{
    for (size_t size; size = strcspn(path, "."), path[size]; path += size + 1) {
        char word[LS_NAME_SIZE];
        snprintf(word, sizeof word, "%.*s", (int)size, path);
        if (ls_word_find(wrappers, word) < 0)
            break;
    }
    return path;
}

static bool cut_ending(char *text, const char *ending)
{
    size_t size = strlen(text), cut = strlen(ending);
    if (size <= cut || strcmp(text + size - cut, ending) != 0)
        return false;
    text[size - cut] = '\0';
    return true;
}

/* Returns what follows a number as Python writes it, or NULL. */
static const char *read_number(const char *text, int32_t *number)
{
    size_t size = strspn(text, "0123456789");
    if (size == 0 || size > 6 || (size > 1 && *text == '0'))
        return NULL;
    *number = (int32_t)strtol(text, NULL, 10);
    return text + size;
}

/* A "*" in the name stands for an expert's number. */
static bool is_named(const char *path, const char *name, int32_t *expert)
{
    size_t size = strcspn(name, "*");
    if (strncmp(path, name, size) != 0)
        return false;
    const char *rest = name[size] ? read_number(path + size, expert) : path + size;
    return rest && strcmp(rest, name + size + (name[size] != '\0')) == 0;
}

/* Whether the path is that of what holds the experts of this name. */
static bool holds_experts(const char *path, const char *name)
{
    size_t size = strlen(path);
    return strncmp(path, name, size) == 0 && strncmp(name + size, ".*", 2) == 0;
}

static bool find_sites(const ls_module_names *names, bool sparse, const char *path,
                       ls_peft_target *out)
{
    bool inside = out->layer != LS_NO_LAYER;
    const char *experts = names->expert.gate;
    if (inside && experts && holds_experts(path, experts)) {
        out->site = LS_SITE_EXPERT_GATE;
        out->site_count = 2;
        return true;
    }
    if (out->stacked-- > 0)
        return false;
    for (ls_site site = inside ? LS_SITE_QUERY : 0; site < (inside ? LS_SITE_COUNT : LS_SITE_QUERY);
         site++) {
        const char *name = ls_site_name(names, site, sparse);
        if (name && is_named(path, inside ? name : unwrapped(name), &out->expert) &&
            out->site_count++ == 0)
            out->site = site;
    }
    return out->site_count > 0;
}

/* Fills the second spelling too. */
static bool find_module(const ls_config *config, const ls_module_names *names, const char *path,
                        ls_peft_target *out)
{
    char *usual = out->name.paths[1];
    const char *layers = unwrapped(names->layers);
    size_t size = strlen(layers);
    if (strncmp(path, layers, size) != 0 || path[size] != '.')
        return find_sites(names, false, path, out) &&
               snprintf(usual, sizeof *out->name.paths, "%s",
                        ls_site_name(names, out->site, false));
    const char *rest = read_number(path + size + 1, &out->layer);
    if (!rest || *rest != '.')
        return false;
    return find_sites(names, ls_layer_is_sparse(config, out->layer), rest + 1, out) &&
           snprintf(usual, sizeof *out->name.paths, "%s%s", names->layers, path + size);
}

static bool exists(const ls_config *config, const ls_peft_target *target)
{
    const bool sparse = ls_layer_is_sparse(config, target->layer);
    return target->layer < config->layers &&
           ls_site_extent(config, target->site, sparse).outputs > 0 &&
           target->expert < LS_MAX(config->experts.count, 1);
}

ls_status ls_adapter_name_read(const ls_config *config, const char *name, ls_peft_target *target,
                               ls_peft_piece *piece, ls_error *err)
{
    const size_t prefix = sizeof PEFT_PREFIX - 1;
    ls_peft_target blank = {.layer = LS_NO_LAYER};
    char *path = blank.name.paths[0];
    snprintf(path, sizeof *blank.name.paths, "%.200s",
             strncmp(name, PEFT_PREFIX, prefix) == 0 ? name + prefix : name);
    size_t kind = 0;
    while (kind < LS_COUNT(endings) && !cut_ending(path, endings[kind].ending))
        kind++;
    while (cut_ending(path, BASE_LAYER))
        blank.stacked++;

    const ls_architecture *architecture = config->architecture;
    bool found = false;
    for (int i = 0; i < LS_NAMINGS_MAX && kind < LS_COUNT(endings) && !found; i++) {
        const ls_module_names *names = i ? architecture->other_names[i - 1] : architecture->names;
        *target = blank;
        *piece = endings[kind].piece;
        found = names && find_module(config, names, unwrapped(path), target);
    }
    if (found && exists(config, target))
        return LS_OK;
    if (found && target->layer >= config->layers)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "it has the tensor %s, and this model has %d layers, so it was made for "
                       "another model; serve the one that it was trained on",
                       name, config->layers);
    return ls_fail(
        err, LS_ERR_CHECKPOINT,
        "it has the tensor %.300s, for which this %s model has no place; serve the model "
        "that it was trained on, or save it again with peft's save_pretrained",
        name, architecture->model_type);
}

bool ls_peft_target_move(const ls_config *config, ls_peft_target *self, int32_t layer)
{
    /* There the same sites have other names. */
    bool is_mlp = self->site >= LS_SITE_GATE && self->site <= LS_SITE_DOWN;
    if (is_mlp && config->sparse[layer] != config->sparse[self->layer])
        return false;
    char number[16];
    snprintf(number, sizeof number, ".%d.", self->layer);
    const ls_spellings old = self->name;
    for (int i = 0; i < 2; i++) {
        const char *at = strstr(old.paths[i], number);
        snprintf(self->name.paths[i], sizeof *old.paths, "%.*s.%d.%s", (int)(at - old.paths[i]),
                 old.paths[i], layer, at + strlen(number));
    }
    self->layer = layer;
    return exists(config, self);
}
