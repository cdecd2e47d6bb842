/* checkpoint/hub/download.h: brings files into the cache, several at a time. Each is resumed from
 * what an earlier run left, and appears in its snapshot only once it is verified. */
#pragma once
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/http.h"

/* One commit of a repository, there and here. */
typedef struct ls_hub_source {
    ls_hub_settings settings;
    const char *repository;
    const char *tag; /* Chooses among GGUF files; or NULL. */
    char *gguf;      /* Owned. The one that was chosen; NULL for a model of another kind. */
    char commit[LS_HUB_COMMIT_SIZE];
    ls_hub_cache cache;
    ls_progress *progress; /* May be NULL. */
} ls_hub_source;

typedef struct ls_hub_file {
    const char *name;
    ls_hub_entry entry;
} ls_hub_file;

ls_status ls_hub_download(const ls_hub_source *source, const ls_hub_file *files, size_t count,
                          ls_error *err);
