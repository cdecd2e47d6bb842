/* checkpoint/hub/cache.h: one repository in huggingface_hub's cache.
 *
 *   models--ORG--NAME/blobs/ETAG              a file's bytes; ETAG.incomplete while they arrive
 *                     snapshots/COMMIT/FILE   a relative link to its blob
 *                     .no_exist/COMMIT/FILE   an empty mark: the commit has no such file
 *                     refs/REVISION           the commit that a branch or tag last named
 *   .locks/models--ORG--NAME/ETAG.lock        held with flock by whoever downloads the blob
 *
 * Callers check every name that comes from outside with ls_hub_is_relative_path. */
#pragma once
#include "common/status.h"

#define LS_HUB_COMMIT_SIZE 41

typedef struct ls_hub_cache {
    char *folder, *locks;
} ls_hub_cache;

typedef enum ls_hub_presence {
    LS_HUB_UNKNOWN,
    LS_HUB_ABSENT,
    LS_HUB_PRESENT,
} ls_hub_presence;

/* Whether the text is that many lower-case hexadecimal digits. */
bool ls_hub_is_hash(const char *text, size_t digits);

/* Whether the path stays below the folder that it is joined to. */
bool ls_hub_is_relative_path(const char *path);

/* Touches no file. */
ls_hub_cache ls_hub_cache_open(const char *root, const char *repository);
void ls_hub_cache_close(ls_hub_cache *self);

/* The caller frees it. With an empty name, the snapshot's folder. */
char *ls_hub_cache_path(const ls_hub_cache *self, const char *commit, const char *name);
ls_hub_presence ls_hub_cache_find(const ls_hub_cache *self, const char *commit, const char *name);
bool ls_hub_cache_read_ref(const ls_hub_cache *self, const char *revision,
                           char commit[LS_HUB_COMMIT_SIZE]);

/* These two only save later requests, so a cache that is read-only is no failure. */
void ls_hub_cache_write_ref(const ls_hub_cache *self, const char *revision, const char *commit);
void ls_hub_cache_mark_absent(const ls_hub_cache *self, const char *commit, const char *name);

/* Makes the folders for blobs and locks. */
ls_status ls_hub_cache_prepare(const ls_hub_cache *self, ls_error *err);

/* Puts a complete blob into a snapshot. */
ls_status ls_hub_cache_link(const ls_hub_cache *self, const char *commit, const char *name,
                            const char *etag, ls_error *err);

/* Records why a path in the cache could not be written, from errno. */
ls_status ls_hub_cache_fail(const char *path, ls_error *err);
