#include "checkpoint/hub/hub.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "checkpoint/hub/snapshot.h"
#include "common/log.h"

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

/* Asks the hub which commit the revision names now. */
static ls_status find_commit(ls_hub_source *source, ls_hub_http *http, const char *revision,
                             unsigned parts, bool hurry, ls_error *err)
{
    const char *anchor = ls_hub_snapshot_anchor(parts);
    ls_hub_entry entry;
    LS_TRY(ls_hub_http_describe(http, revision, anchor, hurry, &entry, err));
    if (!entry.exists)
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
    if (status == LS_OK || !usable)
        return status;
    if (moved)
        return ls_fail(err, status, "%s; or pass --revision %s for the older, cached files",
                       err->message, cached);
    ls_log(LS_LOG_DEBUG, "%s", err->message);
    ls_log(LS_LOG_INFO,
           "using the cached %s, which the hub did not confirm; HF_HUB_OFFLINE=1 skips the check",
           source->repository);
    last.unconfirmed = true;
    return LS_OK;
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

static ls_status resolve_repository(const ls_hub_request *request, char **folder, ls_error *err)
{
    const char *revision = request->revision ? request->revision : "main";
    if (!ls_hub_is_relative_path(revision))
        return ls_fail(err, LS_ERR_OPTION, "\"%s\" is not a revision; give a branch, tag or commit",
                       revision);

    char name[sizeof last.name];
    snprintf(name, sizeof name, "%s@%s", request->model, revision);
    if (strcmp(name, last.name) == 0)
        revision = last.commit;
    else
        last.unconfirmed = false;

    ls_hub_source source = {.repository = request->model, .progress = request->progress};
    ls_status status = ls_hub_settings_read(request->download_dir, &source.settings, err);
    if (status == LS_OK) {
        source.cache = ls_hub_cache_open(source.settings.cache, request->model);
        status = find_snapshot(&source, revision, request->parts, err);
    }
    if (status == LS_OK) {
        memcpy(last.name, name, sizeof name);
        memcpy(last.commit, source.commit, sizeof last.commit);
        char *path = ls_hub_cache_path(&source.cache, source.commit, "");
        status = absolute(path, folder, err);
        free(path);
    }
    ls_hub_cache_close(&source.cache);
    ls_hub_settings_free(&source.settings);
    return status;
}

ls_status ls_hub_resolve(const ls_hub_request *request, char **folder, ls_error *err)
{
    *folder = NULL;
    const char *model = request->model;
    struct stat info;
    if (stat(model, &info) != 0) {
        int cause = errno;
        if (is_repository(model))
            return resolve_repository(request, folder, err);
        return ls_fail(err, LS_ERR_IO,
                       "cannot open the model \"%s\": %s; give a folder, or a hub id such as "
                       "Qwen/Qwen3-8B",
                       model, strerror(cause));
    }
    if (!S_ISDIR(info.st_mode))
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is a file%s; give the folder that holds config.json and the "
                       "safetensors weights",
                       model, strstr(model, ".gguf") ? ", and GGUF is not supported yet" : "");
    if (request->revision)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is a folder, so it has no revision \"%s\"; leave the revision out, or "
                       "give a hub id",
                       model, request->revision);
    return absolute(model, folder, err);
}
