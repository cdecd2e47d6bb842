#include "cli/job/adapters.h"

#include <stdlib.h>

#include "checkpoint/hub/hub.h"
#include "common/json.h"
#include "common/memory.h"
#include "coordinator/adapters/catalog.h"

static char *copy_member(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? ls_string_copy(text) : NULL;
}

/* Returns whether it has no other fields. vLLM's is_3d_lora_weight is found out from the file. */
static bool read_object(const char *text, ls_adapter_module *out)
{
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    out->name = copy_member(object, "name");
    out->source = copy_member(object, "path");
    out->parent = copy_member(object, "base_model_name");
    json_object_del(object, "is_3d_lora_weight");
    if (json_is_null(json_object_get(object, "base_model_name")))
        json_object_del(object, "base_model_name");
    bool plain = json_object_size(object) == (out->parent ? 3 : 2);
    json_decref(object);
    return plain;
}

static ls_status read_module(const char *text, ls_adapter_module *out, ls_error *err)
{
    const char *equals = strchr(text, '=');
    bool plain = true;
    if (text[strspn(text, " \t\r\n")] == '{') {
        plain = read_object(text, out);
    } else if (equals) {
        out->name = ls_string_format("%.*s", (int)(equals - text), text);
        out->source = ls_string_copy(equals + 1);
    }
    if (plain && out->name && *out->name && out->source && *out->source)
        return LS_OK;
    return ls_fail(
        err, LS_ERR_OPTION,
        "--lora-modules cannot read \"%.300s\"; write NAME=PATH, or '{\"name\": \"NAME\", "
        "\"path\": \"PATH\"}' with at most a \"base_model_name\" more",
        text);
}

static void free_module(ls_adapter_module *self)
{
    free(self->name);
    free(self->folder);
    free(self->source);
    free(self->parent);
}

/* No shell expands the one in NAME=~/PATH within a file or within JSON. */
static char *with_home(const char *path)
{
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : NULL;
    return home ? ls_string_format("%s%s", home, path + 1) : ls_string_copy(path);
}

static ls_status find_module(const ls_options *options, ls_progress *progress,
                             ls_adapter_module *module, ls_error *err)
{
    char *path = with_home(module->source);
    ls_hub_request request = {path, NULL, options->download_dir, LS_HUB_ADAPTER, progress};
    ls_status status = ls_hub_resolve(&request, &module->folder, err);
    free(path);
    if (status == LS_OK)
        return LS_OK;
    const char *comma = strchr(module->source, ',');
    if (comma && strchr(comma, '='))
        return ls_fail(err, status,
                       "--lora-modules %s: there is no folder \"%.300s\"; put spaces between "
                       "adapters, and no commas",
                       module->name, module->source);
    return ls_fail(err, status, "--lora-modules %s: %s", module->name, err->message);
}

ls_status ls_adapter_settings_find(const ls_options *options, ls_progress *progress,
                                   ls_adapter_settings *out, ls_error *err)
{
    const ls_texts *modules = &options->lora_modules;
    *out = (ls_adapter_settings){.enabled = options->enable_lora,
                                 .limits = {options->lora.rank, options->lora.extra_vocabulary},
                                 .model = options->model,
                                 .root = options->lora_folder,
                                 .keeps_template = options->chat_template != NULL,
                                 .modules = LS_NEW(ls_adapter_module, modules->count),
                                 .module_count = modules->count,
                                 .random_count = options->lora_random,
                                 .progress = progress};
    for (int i = 0; i < modules->count; i++)
        LS_TRY(read_module(modules->items[i], &out->modules[i], err));
    for (int i = 0; i < modules->count; i++)
        LS_TRY(find_module(options, progress, &out->modules[i], err));
    return LS_OK;
}

void ls_adapter_settings_free(ls_adapter_settings *self)
{
    for (int i = 0; i < self->module_count; i++)
        free_module(&self->modules[i]);
    free(self->modules);
    *self = (ls_adapter_settings){0};
}

ls_status ls_adapters_read(const ls_options *options, const ls_config *config, ls_served *model,
                           ls_error *err)
{
    ls_adapter_settings settings;
    ls_status status = ls_adapter_settings_find(options, NULL, &settings, err);
    if (status == LS_OK)
        status = ls_catalog_create(config, model, &settings, &model->catalog, err);
    ls_adapter_settings_free(&settings);
    return status;
}

ls_status ls_adapters_size(const ls_options *options, const ls_config *config,
                           ls_lora_limits *limits, ls_error *err)
{
    ls_served model = {.vocabulary = config->vocabulary};
    ls_status status = ls_adapters_read(options, config, &model, err);
    limits->tables |= ls_catalog_has_tables(model.catalog);
    ls_served_free(&model);
    return status;
}

ls_status ls_adapter_choose(const ls_options *options, char **name, ls_error *err)
{
    const ls_texts *modules = &options->lora_modules;
    *name = NULL;
    for (int i = 0; i < modules->count && !*name; i++) {
        ls_adapter_module module = {0};
        ls_status status = read_module(modules->items[i], &module, err);
        if (status == LS_OK &&
            (options->adapter ? strcmp(module.name, options->adapter) == 0 : modules->count == 1))
            *name = ls_string_copy(module.name);
        free_module(&module);
        LS_TRY(status);
    }
    if (*name || (!options->adapter && modules->count == 0))
        return LS_OK;
    if (options->adapter)
        return ls_fail(err, LS_ERR_OPTION,
                       "--adapter %s is not among --lora-modules; add --lora-modules %s=PATH",
                       options->adapter, options->adapter);
    return ls_fail(err, LS_ERR_OPTION,
                   "--lora-modules has %d adapters, and one answers; choose it with --adapter NAME",
                   modules->count);
}
