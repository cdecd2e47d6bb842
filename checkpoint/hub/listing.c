#include "checkpoint/hub/listing.h"

#include <dirent.h>
#include <fnmatch.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/memory.h"

#define CACHE_DEPTH 3

/* root is the size of the start of a path that names leave out. */
static void walk(const char *folder, size_t root, int depth, ls_buffer *names)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char *path = ls_string_format("%s/%s", folder, entries[i]->d_name);
        struct stat info;
        bool visible = entries[i]->d_name[0] != '.' && stat(path, &info) == 0;
        if (visible && !S_ISDIR(info.st_mode))
            ls_buffer_append(names, path + root, strlen(path + root) + 1);
        else if (visible && depth > 0)
            walk(path, root, depth - 1, names);
        free(path);
        free(entries[i]);
    }
    free(entries);
}

void ls_hub_list_folder(const char *folder, int depth, ls_buffer *names)
{
    walk(folder, strlen(folder) + 1, depth, names);
}

static ls_status read_listing(const ls_hub_source *source, const ls_buffer *text, ls_buffer *names,
                              ls_error *err)
{
    json_t *root = json_loadb(ls_buffer_text(text), text->size, JSON_DECODE_INT_AS_REAL, NULL);
    const json_t *files = json_object_get(root, "siblings");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(files, i), "rfilename"));
        if (name && ls_hub_is_relative_path(name))
            ls_buffer_append(names, name, strlen(name) + 1);
    }
    json_decref(root);
    if (names->size > 0)
        return LS_OK;
    return ls_fail(err, LS_ERR_IO, "%s lists no files of %s; check HF_ENDPOINT and the proxy",
                   source->settings.endpoint, source->repository);
}

ls_status ls_hub_list_commit(const ls_hub_source *source, ls_hub_http *http, bool hurry,
                             ls_buffer *names, ls_error *err)
{
    if (!http) {
        char *folder = ls_hub_cache_path(&source->cache, source->commit, "");
        ls_hub_list_folder(folder, CACHE_DEPTH, names);
        free(folder);
        return LS_OK;
    }
    ls_buffer text = {0};
    ls_status status = ls_hub_http_list(http, source->commit, hurry, &text, err);
    if (status == LS_OK)
        status = read_listing(source, &text, names, err);
    ls_buffer_free(&text);
    return status;
}

const char *ls_hub_next_match(const ls_buffer *names, const char *after, const char *pattern)
{
    const char *start = ls_buffer_text(names), *end = start + names->size;
    for (const char *name = after ? after + strlen(after) + 1 : start; name < end;
         name += strlen(name) + 1) {
        if (fnmatch(pattern, name, FNM_PATHNAME) == 0)
            return name;
    }
    return NULL;
}
