/* checkpoint/hub/http.h: requests for one repository's files. Except to list them, only /resolve/
 * addresses are used, which every mirror serves. A connection is for one thread at a time. */
#pragma once
#include "checkpoint/hub/settings.h"
#include "common/buffer.h"
#include "common/progress.h"

typedef struct ls_hub_http ls_hub_http;

/* Both texts are as the server sent them, or empty. */
typedef struct ls_hub_entry {
    bool exists;
    char commit[64];
    char etag[128];
    int64_t size; /* -1: unknown. */
} ls_hub_entry;

/* Where a download goes. */
typedef struct ls_hub_sink {
    void *context;
    /* Pieces come in order, from the offset asked for, or from 0 if the server cannot resume.
     * While none comes, it is called about once a second with a size of 0. */
    ls_status (*write)(void *context, int64_t offset, const void *bytes, size_t size,
                       ls_error *err);
} ls_hub_sink;

/* Borrows its arguments; progress may be NULL. Only one thread at a time creates or destroys. */
ls_status ls_hub_http_create(const ls_hub_settings *settings, const char *repository,
                             ls_progress *progress, ls_hub_http **out, ls_error *err);

/* With `hurry`, gives up after a moment and a single try. A missing file is no failure, but a
 * missing repository or revision is LS_ERR_CHECKPOINT. */
ls_status ls_hub_http_describe(ls_hub_http *self, const char *revision, const char *name,
                               bool hurry, ls_hub_entry *out, ls_error *err);

/* Resumes after a broken or stalled connection, for as long as that makes headway. */
ls_status ls_hub_http_get(ls_hub_http *self, const char *revision, const char *name, int64_t offset,
                          const ls_hub_sink *sink, ls_error *err);

/* Fills an empty buffer with the hub's JSON about a revision, which names its files. */
ls_status ls_hub_http_list(ls_hub_http *self, const char *revision, bool hurry, ls_buffer *out,
                           ls_error *err);

/* Clears *self, which may be NULL. */
void ls_hub_http_destroy(ls_hub_http **self);
