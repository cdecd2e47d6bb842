#include "checkpoint/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"

bool ls_hub_is_hash(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && !text[digits];
}

bool ls_hub_is_relative_path(const char *path)
{
    for (const char *part = path;; part++) {
        size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) /* "", "." or ".." */
            return false;
        part += size;
        if (!*part)
            return true;
    }
}

ls_hub_cache ls_hub_cache_open(const char *root, const char *repository)
{
    const char *slash = strchrnul(repository, '/');
    char *name = ls_string_format("models--%.*s%s%s", (int)(slash - repository), repository,
                                  *slash ? "--" : "", *slash ? slash + 1 : "");
    ls_hub_cache self = {
        .folder = ls_string_format("%s/%s", root, name),
        .locks = ls_string_format("%s/.locks/%s", root, name),
    };
    free(name);
    return self;
}

void ls_hub_cache_close(ls_hub_cache *self)
{
    free(self->folder);
    free(self->locks);
    *self = (ls_hub_cache){0};
}

char *ls_hub_cache_path(const ls_hub_cache *self, const char *commit, const char *name)
{
    return ls_string_format("%s/snapshots/%s/%s", self->folder, commit, name);
}

static char *mark_path(const ls_hub_cache *self, const char *commit, const char *name)
{
    return ls_string_format("%s/.no_exist/%s/%s", self->folder, commit, name);
}

static char *ref_path(const ls_hub_cache *self, const char *revision)
{
    return ls_string_format("%s/refs/%s", self->folder, revision);
}

ls_hub_presence ls_hub_cache_find(const ls_hub_cache *self, const char *commit, const char *name)
{
    char *path = ls_hub_cache_path(self, commit, name), *mark = mark_path(self, commit, name);
    ls_hub_presence presence = ls_file_exists(path)   ? LS_HUB_PRESENT
                               : ls_file_exists(mark) ? LS_HUB_ABSENT
                                                      : LS_HUB_UNKNOWN;
    free(path);
    free(mark);
    return presence;
}

bool ls_hub_cache_read_ref(const ls_hub_cache *self, const char *revision,
                           char commit[LS_HUB_COMMIT_SIZE])
{
    char *path = ref_path(self, revision);
    ls_buffer text = {0};
    bool found = ls_file_read(path, 256, &text, &(ls_error){0}) == LS_OK;
    if (found) {
        ls_buffer_truncate(&text, strcspn(ls_buffer_text(&text), "\r\n"));
        found = ls_hub_is_hash(ls_buffer_text(&text), LS_HUB_COMMIT_SIZE - 1);
    }
    if (found)
        memcpy(commit, text.data, LS_HUB_COMMIT_SIZE);
    ls_buffer_free(&text);
    free(path);
    return found;
}

/* Makes every folder that has a slash after it. False, with errno, on failure. */
static bool make_parents(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        bool made = mkdir(path, 0777) == 0 || errno == EEXIST;
        *slash = '/';
        if (!made)
            return false;
    }
    return true;
}

/* A reader sees the old text or the new, never a part. */
static void replace_file(char *path, const char *text)
{
    char *draft = ls_string_format("%s.%d.incomplete", path, (int)getpid());
    FILE *file = make_parents(path) ? fopen(draft, "we") : NULL;
    if (file) {
        bool written = fputs(text, file) >= 0;
        if (fclose(file) != 0 || !written || rename(draft, path) != 0)
            unlink(draft);
    }
    free(draft);
}

void ls_hub_cache_write_ref(const ls_hub_cache *self, const char *revision, const char *commit)
{
    char *path = ref_path(self, revision);
    replace_file(path, commit);
    free(path);
}

void ls_hub_cache_mark_absent(const ls_hub_cache *self, const char *commit, const char *name)
{
    char *path = mark_path(self, commit, name);
    replace_file(path, "");
    free(path);
}

ls_status ls_hub_cache_fail(const char *path, ls_error *err)
{
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return ls_fail(err, LS_ERR_IO, "cannot write %s: %s; %s", path, strerror(errno),
                   full ? "free some space and run again to resume, or point HF_HOME or "
                          "--download-dir at a larger disk"
                        : "point HF_HOME or --download-dir at a folder that you may write");
}

ls_status ls_hub_cache_prepare(const ls_hub_cache *self, ls_error *err)
{
    char *blobs = ls_string_format("%s/blobs/", self->folder);
    char *locks = ls_string_format("%s/", self->locks);
    ls_status status = !make_parents(blobs)   ? ls_hub_cache_fail(self->folder, err)
                       : !make_parents(locks) ? ls_hub_cache_fail(self->locks, err)
                                              : LS_OK;
    free(blobs);
    free(locks);
    return status;
}

ls_status ls_hub_cache_link(const ls_hub_cache *self, const char *commit, const char *name,
                            const char *etag, ls_error *err)
{
    ls_buffer target = {0};
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        ls_buffer_append_text(&target, "../");
    ls_buffer_append_format(&target, "../../blobs/%s", etag);
    char *path = ls_hub_cache_path(self, commit, name);
    char *blob = ls_string_format("%s/blobs/%s", self->folder, etag);

    bool linked = ls_file_exists(path);
    if (!linked && make_parents(path)) {
        unlink(path); /* A link whose blob was deleted. */
        linked = symlink(target.data, path) == 0 || errno == EEXIST;
        if (!linked && (errno == EPERM || errno == EOPNOTSUPP)) /* A file system without links. */
            linked = rename(blob, path) == 0;
    }
    ls_status status = linked ? LS_OK : ls_hub_cache_fail(path, err);
    ls_buffer_free(&target);
    free(path);
    free(blob);
    return status;
}
