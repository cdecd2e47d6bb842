#include "checkpoint/hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checkpoint/gguf/gguf.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/snapshot.h"
#include "common/log.h"
#include "common/memory.h"

#define ID_PART_MAX 96

/* A job asks for a model's parts one after another. They must be of one commit, however its branch
 * moves, and a silent hub should cost its moment only once. */
static _Thread_local struct {
    char name[512]; /* REPOSITORY@REVISION */
    char commit[LS_HUB_COMMIT_SIZE];
    bool unconfirmed;
} last;

/* NAME or OWNER/NAME, by the hub's rules. */
static bool is_repository(const char *id)
{
    const char *slash = strchr(id, '/');
    if (strstr(id, "--") || strstr(id, "..") || (slash && strchr(slash + 1, '/')))
        return false;
    for (const char *part = id, *end;; part = end + 1) {
        for (end = part; isalnum((unsigned char)*end) || (*end && strchr("-._", *end));)
            end++;
        if (end == part || end - part > ID_PART_MAX || strchr("-.", *part) || strchr("-.", end[-1]))
            return false;
        if (*end != '/')
            return !*end;
    }
}

static ls_status absolute(const char *path, char **folder, ls_error *err)
{
    *folder = realpath(path, NULL);
    if (!*folder)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; check the path and its permissions",
                       path, strerror(errno));
    return LS_OK;
}

/* The file's own name stays, even if it is a link: it tells where the other parts are. */
static ls_status absolute_file(const char *folder, const char *name, char **path, ls_error *err)
{
    char *resolved;
    LS_TRY(absolute(folder, &resolved, err));
    *path = name ? ls_string_format("%s/%s", resolved, name) : ls_string_copy(resolved);
    free(resolved);
    return LS_OK;
}

/* Asks the hub which commit the revision names now. */
static ls_status find_commit(ls_hub_source *source, ls_hub_http *http, const char *revision,
                             unsigned parts, bool hurry, ls_error *err)
{
    const char *anchor = ls_hub_snapshot_anchor(parts);
    ls_hub_entry entry;
    LS_TRY(ls_hub_http_describe(http, revision, anchor, hurry, &entry, err));
    if (!entry.exists && !*entry.commit)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is not a folder here, and %s has no %s for it at revision %s; check "
                       "the spelling, and that it is a model as transformers saves them",
                       source->repository, source->settings.endpoint, anchor, revision);
    if (!ls_hub_is_hash(entry.commit, LS_HUB_COMMIT_SIZE - 1))
        return ls_fail(err, LS_ERR_IO,
                       "%s does not answer as a Hugging Face hub does: it names no commit; check "
                       "HF_ENDPOINT and the proxy",
                       source->settings.endpoint);
    memcpy(source->commit, entry.commit, LS_HUB_COMMIT_SIZE);
    return LS_OK;
}

/* Follows a branch, and downloads what is missing. If the cache is `usable` as it is, a hub that
 * is slow or unwilling costs only a moment, unless it has named a newer commit. */
static ls_status refresh(ls_hub_source *source, const char *revision, unsigned parts, bool usable,
                         ls_error *err)
{
    char cached[LS_HUB_COMMIT_SIZE];
    memcpy(cached, source->commit, sizeof cached);
    ls_hub_http *http;
    LS_TRY(ls_hub_http_create(&source->settings, source->repository, source->progress, &http, err));

    ls_status status = LS_OK;
    if (strcmp(revision, cached) != 0)
        status = find_commit(source, http, revision, parts, usable, err);
    bool moved = strcmp(source->commit, cached) != 0;
    if (status == LS_OK)
        status = ls_hub_snapshot_complete(source, parts, http, usable && !moved, err);
    ls_hub_http_destroy(&http);

    if (status == LS_OK && moved)
        ls_hub_cache_write_ref(&source->cache, revision, source->commit);
    if (status == LS_OK || status == LS_ERR_OPTION || !usable)
        return status;
    if (moved)
        return ls_fail(err, status, "%s; or pass --revision %s for the older, cached files",
                       err->message, cached);
    ls_log(LS_LOG_DEBUG, "%s", err->message);
    ls_log(LS_LOG_INFO,
           "using the cached %s, which the hub did not confirm; HF_HUB_OFFLINE=1 skips the check",
           source->repository);
    last.unconfirmed = true;
    return ls_hub_snapshot_complete(source, parts, NULL, false, err);
}

/* Leaves the source at a commit whose parts are all in the cache. */
static ls_status find_snapshot(ls_hub_source *source, const char *revision, unsigned parts,
                               ls_error *err)
{
    if (ls_hub_is_hash(revision, LS_HUB_COMMIT_SIZE - 1))
        memcpy(source->commit, revision, LS_HUB_COMMIT_SIZE);
    else
        ls_hub_cache_read_ref(&source->cache, revision, source->commit);

    ls_error lack = {0};
    if (*source->commit)
        ls_hub_snapshot_complete(source, parts, NULL, false, &lack);
    bool usable = *source->commit && lack.status == LS_OK;

    const ls_hub_settings *settings = &source->settings;
    if (usable && (settings->offline || last.unconfirmed))
        return LS_OK;
    if (!settings->offline) {
        ls_status status = refresh(source, revision, parts, usable, err);
        if (status == LS_ERR_IO && lack.status == LS_ERR_IO && !strstr(err->message, lack.message))
            return ls_fail(err, status, "the cache lacks %s, and %s", lack.message, err->message);
        return status;
    }
    if (!*source->commit)
        return ls_fail(err, LS_ERR_IO,
                       "%s is not a folder here, its revision %s is not in the cache %s, and %s is "
                       "set; check the spelling, or unset it to download the model",
                       source->repository, revision, settings->cache, settings->offline);
    if (lack.status == LS_ERR_IO)
        return ls_fail(err, LS_ERR_IO,
                       "%s of %s is not in the cache %s, and %s is set; unset it to download the "
                       "file",
                       lack.message, source->repository, settings->cache, settings->offline);
    return ls_fail(err, lack.status, "%s", lack.message);
}

static ls_status resolve_repository(const ls_hub_request *request, const char *repository,
                                    const char *tag, char **folder, ls_error *err)
{
    const char *revision = request->revision ? request->revision : "main";
    if (!ls_hub_is_relative_path(revision))
        return ls_fail(err, LS_ERR_OPTION, "\"%s\" is not a revision; give a branch, tag or commit",
                       revision);

    char name[sizeof last.name];
    snprintf(name, sizeof name, "%s@%s", repository, revision);
    if (strcmp(name, last.name) == 0)
        revision = last.commit;
    else if (request->parts != LS_HUB_ADAPTER)
        last.unconfirmed = false;

    ls_hub_source source = {.repository = repository, .tag = tag, .progress = request->progress};
    ls_status status = ls_hub_settings_read(request->download_dir, &source.settings, err);
    if (status == LS_OK) {
        source.cache = ls_hub_cache_open(source.settings.cache, repository);
        status = find_snapshot(&source, revision, request->parts, err);
    }
    if (status == LS_OK && request->parts != LS_HUB_ADAPTER) {
        memcpy(last.name, name, sizeof name);
        memcpy(last.commit, source.commit, sizeof last.commit);
    }
    if (status == LS_OK) {
        char *path = ls_hub_cache_path(&source.cache, source.commit, "");
        status = absolute_file(path, source.gguf, folder, err);
        free(path);
    }
    free(source.gguf);
    ls_hub_cache_close(&source.cache);
    ls_hub_settings_free(&source.settings);
    return status;
}

static ls_status resolve_id(const ls_hub_request *request, int cause, char **folder, ls_error *err)
{
    const char *model = request->model, *colon = strchrnul(model, ':');
    if (request->parts == LS_HUB_ADAPTER && !is_repository(model))
        return ls_fail(err, LS_ERR_IO,
                       "cannot open the adapter \"%s\": %s; give a folder, or a hub id", model,
                       strerror(cause));
    char *repository = ls_string_format("%.*s", (int)(colon - model), model);
    ls_status status =
        is_repository(repository) && !ls_gguf_has_extension(repository)
            ? resolve_repository(request, repository, *colon ? colon + 1 : NULL, folder, err)
            : ls_fail(err, LS_ERR_IO,
                      "cannot open the model \"%s\": %s; give a folder, or a hub id such as "
                      "Qwen/Qwen3-8B, or a GGUF file",
                      model, strerror(cause));
    free(repository);
    return status;
}

static ls_status resolve_folder(const ls_hub_request *request, char **folder, ls_error *err)
{
    ls_buffer names = {0};
    ls_hub_list_folder(request->model, 0, &names);
    bool plain =
        ls_hub_next_match(&names, NULL, "*.safetensors") ||
        (request->parts == LS_HUB_TOKENIZER && ls_hub_next_match(&names, NULL, "tokenizer.json"));
    const char *gguf = NULL;
    ls_gguf_shelf shelf = {request->model, false, &names};
    ls_status status = plain ? LS_OK : ls_gguf_choose(shelf, NULL, &gguf, err);
    if (status == LS_OK)
        status = absolute_file(request->model, gguf, folder, err);
    ls_buffer_free(&names);
    return status;
}

static ls_status resolve_file(const char *model, char **path, ls_error *err)
{
    if (!ls_gguf_is_file(model))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is a file, but not a GGUF one; give the folder that holds config.json "
                       "and the safetensors weights",
                       model);
    const char *name = basename(model);
    char *parent = ls_string_format("%.*s.", (int)(name - model), model);
    ls_status status = absolute_file(parent, name, path, err);
    free(parent);
    return status;
}

ls_status ls_hub_resolve(const ls_hub_request *request, char **folder, ls_error *err)
{
    *folder = NULL;
    struct stat info;
    if (stat(request->model, &info) != 0)
        return resolve_id(request, errno, folder, err);
    if (request->parts == LS_HUB_ADAPTER)
        return absolute(request->model, folder, err);
    bool is_folder = S_ISDIR(info.st_mode);
    if (request->revision)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is a %s, so it has no revision \"%s\"; leave the revision out, or give "
                       "a hub id",
                       request->model, is_folder ? "folder" : "file", request->revision);
    return is_folder ? resolve_folder(request, folder, err)
                     : resolve_file(request->model, folder, err);
}
