#include "coordinator/adapters/admin.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>

#include "common/json.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/words.h"
#include "transport/zmq/pack.h"

#define FOLDER_DEPTH 2 /* Chat templates may be in a folder of their own. */

static ls_status check_body(const ls_served *served, const json_t *body, const char *fields,
                            ls_refusal *refusal)
{
    if (!served->catalog)
        return ls_refuse(refusal, LS_ERROR_INVALID, "unsupported_operation", "op",
                         "adapters are off; start the server with --lora-folder FOLDER");
    if (!json_is_object(body))
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "body",
                         "the body must be a map of fields");
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)body, name, value)
    {
        if (ls_word_find(fields, name) < 0 && !json_is_null(value) && !json_is_false(value))
            return ls_refuse(refusal, LS_ERROR_INVALID, "unknown_parameter", name,
                             "\"%.100s\" is not a field of this operation; give only %s", name,
                             fields);
    }
    return LS_OK;
}

static ls_status read_text(const json_t *body, const char *field, size_t most, char **out,
                           ls_refusal *refusal)
{
    const json_t *value = ls_json_member(body, field);
    if (!value)
        return ls_refuse(refusal, LS_ERROR_INVALID, "missing_required_parameter", field,
                         "the body has no %s; add that field", field);
    size_t size = json_string_length(value);
    if (size == 0 || size > most || strlen(json_string_value(value)) != size)
        return ls_refuse_value(refusal, field, "%s must be a string of 1 to %zu bytes, without NUL",
                               field, most);
    *out = (char *)json_string_value(value);
    return LS_OK;
}

/* The real path, for the caller to free; or NULL if there is none, or it is not under the root. */
static char *resolve_under(const char *root, const char *folder, const char *name)
{
    char *path = ls_string_format("%s/%s", folder, name), *real = realpath(path, NULL);
    free(path);
    size_t size = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (real && strncmp(real, root, size) == 0 && (real[size] == '/' || !real[size]))
        return real;
    free(real);
    return NULL;
}

static ls_status check_links(const char *root, const char *folder, int depth, ls_refusal *refusal)
{
    DIR *listing = depth > 0 ? opendir(folder) : NULL;
    if (!listing)
        return LS_OK;
    ls_status status = LS_OK;
    for (const struct dirent *entry; status == LS_OK && (entry = readdir(listing));) {
        if (entry->d_name[0] == '.')
            continue;
        char *real = resolve_under(root, folder, entry->d_name);
        status = real ? check_links(root, real, depth - 1, refusal)
                      : ls_refuse(refusal, LS_ERROR_PERMISSION, "path_not_allowed", "lora_path",
                                  "%s/%s is a link that does not lead to a file under "
                                  "--lora-folder; put the file itself there",
                                  folder, entry->d_name);
        free(real);
    }
    closedir(listing);
    return status;
}

static ls_status read_module(const ls_catalog *catalog, const ls_adapter_module *module,
                             ls_adapter_load *out, ls_refusal *refusal)
{
    /* The same answer for both, which so tells nothing of what is outside. */
    if (!module->folder)
        return ls_refuse(refusal, LS_ERROR_NOT_FOUND, "adapter_not_found", "lora_path",
                         "there is no folder \"%.300s\" under --lora-folder %s; put the adapter "
                         "there, and give its path from there",
                         module->source, ls_catalog_root(catalog));
    LS_TRY(check_links(ls_catalog_root(catalog), module->folder, FOLDER_DEPTH, refusal));
    ls_status status = ls_catalog_read(catalog, module, &out->entry, &refusal->error);
    if (status == LS_OK)
        return LS_OK;
    return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_adapter",
                     status == LS_ERR_OPTION ? "lora_name" : "lora_path", "%s",
                     refusal->error.message);
}

static ls_status refuse_name(ls_refusal *refusal)
{
    return ls_refuse(refusal, LS_ERROR_INVALID, "adapter_exists", "lora_name", "%s",
                     refusal->error.message);
}

ls_status ls_admin_begin_load(const ls_served *served, const json_t *body, ls_adapter_load *out,
                              ls_refusal *refusal)
{
    LS_TRY(check_body(served, body, "lora_name|lora_path|load_inplace", refusal));
    const char *root = ls_catalog_root(served->catalog);
    if (!root)
        return ls_refuse(refusal, LS_ERROR_PERMISSION, "loading_disabled", "op",
                         "adapters are loaded only from under a folder that the operator names; "
                         "start the server with --lora-folder FOLDER");
    ls_adapter_module module = {0};
    LS_TRY(read_text(body, "lora_name", LS_ADAPTER_NAME_MAX, &module.name, refusal));
    LS_TRY(read_text(body, "lora_path", PATH_MAX - 1, &module.source, refusal));
    const json_t *replace = ls_json_member(body, "load_inplace");
    if (replace && !json_is_boolean(replace))
        return ls_refuse_value(refusal, "load_inplace", "load_inplace must be true or false");
    out->replace = json_is_true(replace);
    if (ls_catalog_check_name(served->catalog, module.name, out->replace, &refusal->error) != LS_OK)
        return refuse_name(refusal);

    module.folder = resolve_under(root, *module.source == '/' ? "" : root, module.source);
    ls_status status = read_module(served->catalog, &module, out, refusal);
    free(module.folder);
    return status;
}

static void report(const char *name, const char *state, ls_buffer *out)
{
    ls_log(LS_LOG_INFO, "the adapter \"%s\" is %s", name, state);
    ls_pack_map(out, 2);
    ls_pack_text_field(out, "lora_name", name);
    ls_pack_text_field(out, "state", state);
}

ls_status ls_admin_end_load(const ls_served *served, ls_adapter_load *load, ls_buffer *out,
                            ls_refusal *refusal)
{
    if (ls_catalog_add(served->catalog, load->entry, load->replace ? &load->former : NULL,
                       &refusal->error) != LS_OK)
        return refuse_name(refusal);
    report(ls_adapter_entry_name(load->entry), "loaded", out);
    return LS_OK;
}

ls_status ls_admin_unload(const ls_served *served, const json_t *body, ls_adapter_entry **former,
                          ls_buffer *out, ls_refusal *refusal)
{
    char *name;
    LS_TRY(check_body(served, body, "lora_name", refusal));
    LS_TRY(read_text(body, "lora_name", LS_ADAPTER_NAME_MAX, &name, refusal));
    *former = ls_catalog_remove(served->catalog, name);
    if (!*former)
        return ls_refuse(refusal, LS_ERROR_NOT_FOUND, "model_not_found", "lora_name",
                         "there is no adapter \"%s\"; see the list of models", name);
    report(name, "unloaded", out);
    return LS_OK;
}
