#include "coordinator/text/chat/sources.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/config/fields.h"
#include "checkpoint/gguf/gguf.h"
#include "common/file.h"
#include "common/memory.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    TEMPLATE_BYTES_MAX = 1 << 20,
    CONFIG_BYTES_MAX = 256 << 20,
};

static bool has_suffix(const char *name, const char *suffix)
{
    size_t size = strlen(name), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(name + size - suffix_size, suffix) == 0;
}

/* Whether the text is UTF-8 is left to its compiler, which can name the line. */
static void add(json_t *sources, const char *name, const char *text, size_t size,
                const char *origin)
{
    json_t *source = json_object();
    json_object_set_new(source, "text", json_stringn_nocheck(text, size));
    json_object_set_new(source, "origin", json_string_nocheck(origin));
    json_object_set_new_nocheck(sources, name, source);
}

static bool add_string(json_t *sources, const char *name, const json_t *text, const char *origin)
{
    if (!name || !json_is_string(text))
        return false;
    add(sources, name, json_string_value(text), json_string_length(text), origin);
    return true;
}

/* The field is a template, a list of {"name", "template"} or an object of them by name. */
static bool add_field(json_t *sources, json_t *field, const char *origin)
{
    bool valid = true;
    size_t index;
    const char *name;
    json_t *entry;
    if (json_is_array(field)) {
        json_array_foreach(field, index, entry) valid &=
            add_string(sources, json_string_value(json_object_get(entry, "name")),
                       json_object_get(entry, "template"), origin);
    } else if (json_is_object(field)) {
        json_object_foreach(field, name, entry) valid &= add_string(sources, name, entry, origin);
    } else if (field && !json_is_null(field)) {
        valid = add_string(sources, "default", field, origin);
    }
    return valid;
}

static ls_status add_json_file(json_t *sources, const char *path, ls_error *err)
{
    ls_buffer file = {0};
    json_t *root = NULL;
    ls_status status = ls_file_read(path, CONFIG_BYTES_MAX, &file, err);
    if (status == LS_OK)
        status = ls_json_parse(ls_buffer_text(&file), file.size, path, &root, err);
    if (status == LS_OK &&
        !add_field(sources, json_object_get(root, "chat_template"), basename(path)))
        status = ls_fail(err, LS_ERR_CHECKPOINT,
                         "chat_template in %s is neither a string nor a list of {\"name\", "
                         "\"template\"}; correct it, or pass a template with --chat-template",
                         basename(path));
    json_decref(root);
    ls_buffer_free(&file);
    return status;
}

/* transformers keeps a model's byte order mark in the prompt. An editor's is never meant. */
static ls_status add_jinja_file(json_t *sources, const char *name, const char *path,
                                bool drops_mark, ls_error *err)
{
    ls_buffer file = {0};
    ls_status status = ls_file_read(path, TEMPLATE_BYTES_MAX, &file, err);
    const char *text = ls_buffer_text(&file);
    size_t mark = strlen(BYTE_ORDER_MARK);
    size_t skipped = drops_mark && strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
    if (status == LS_OK)
        add(sources, name, text + skipped, file.size - skipped, basename(path));
    ls_buffer_free(&file);
    return status;
}

static ls_status add_if_present(json_t *sources, const char *folder, const char *file,
                                ls_error *err)
{
    char *path = ls_string_format("%s/%s", folder, file);
    ls_status status = !ls_file_exists(path) ? LS_OK
                       : has_suffix(file, ".json")
                           ? add_json_file(sources, path, err)
                           : add_jinja_file(sources, "default", path, false, err);
    free(path);
    return status;
}

static ls_status add_additional(json_t *sources, const char *folder, ls_error *err)
{
    char *additional = ls_string_format("%s/additional_chat_templates", folder);
    DIR *listing = opendir(additional);
    ls_status status = LS_OK;
    for (struct dirent *entry; status == LS_OK && listing && (entry = readdir(listing));) {
        if (!has_suffix(entry->d_name, ".jinja"))
            continue;
        char *path = ls_string_format("%s/%s", additional, entry->d_name);
        char *name = ls_string_copy(entry->d_name);
        name[strlen(name) - strlen(".jinja")] = '\0';
        status = add_jinja_file(sources, name, path, false, err);
        free(name);
        free(path);
    }
    if (listing)
        closedir(listing);
    free(additional);
    return status;
}

/* The key of a template other than the default goes on with a dot and its name. */
static ls_status add_gguf(json_t *sources, const char *path, ls_error *err)
{
    static const char stem[] = "tokenizer.chat_template";
    ls_gguf gguf;
    ls_status status = ls_gguf_open(path, &gguf, err);
    const char *key;
    json_t *text;
    json_object_foreach(gguf.metadata, key, text)
    {
        const char *rest = strncmp(key, stem, strlen(stem)) == 0 ? key + strlen(stem) : NULL;
        if (rest && (*rest == '\0' || *rest == '.'))
            add_string(sources, *rest ? rest + 1 : "default", text, basename(path));
    }
    ls_gguf_free(&gguf);
    return status;
}

ls_status ls_chat_sources_of_model(const char *folder, json_t **out, ls_error *err)
{
    json_t *sources = *out = json_object();
    if (ls_gguf_is_file(folder))
        return add_gguf(sources, folder, err);
    LS_TRY(add_if_present(sources, folder, "chat_template.jinja", err));
    LS_TRY(add_additional(sources, folder, err));
    if (json_object_size(sources) == 0)
        LS_TRY(add_if_present(sources, folder, "tokenizer_config.json", err));
    if (json_object_size(sources) == 0)
        LS_TRY(add_if_present(sources, folder, "chat_template.json", err));
    return LS_OK;
}

static ls_status add_named(json_t *sources, const char *folder, const char *name, ls_error *err)
{
    json_t *all = NULL;
    ls_status status = folder ? ls_chat_sources_of_model(folder, &all, err) : LS_OK;
    if (status == LS_OK && json_object_set(sources, "default", json_object_get(all, name)) != 0)
        status = ls_fail(err, LS_ERR_OPTION,
                         "--chat-template %s is not a file, the name of one of the model's "
                         "templates or a template's text; check the path",
                         name);
    json_decref(all);
    return status;
}

ls_status ls_chat_sources_of_choice(const char *folder, const char *choice, json_t **out,
                                    ls_error *err)
{
    json_t *sources = *out = json_object();
    if (ls_file_exists(choice))
        return has_suffix(choice, ".json") ? add_json_file(sources, choice, err)
                                           : add_jinja_file(sources, "default", choice, true, err);
    if (!strstr(choice, "{{") && !strstr(choice, "{%"))
        return add_named(sources, folder, choice, err);
    add(sources, "default", choice, strlen(choice), "--chat-template");
    return LS_OK;
}
