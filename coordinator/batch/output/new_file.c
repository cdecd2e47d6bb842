#include "coordinator/batch/output/new_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"

#define PENDING_BYTES_MAX (1 << 20)

ls_status ls_fail_to_write(const char *name, ls_error *err)
{
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return ls_fail(err, LS_ERR_OUTPUT, "cannot write %s: %s; %s", name, strerror(errno),
                   full ? "free some space, and run the same command again"
                        : "give an output that you may write");
}

ls_status ls_write_all(int fd, const void *bytes, size_t size, const char *name, ls_error *err)
{
    for (size_t at = 0; at < size;) {
        ssize_t written = write(fd, (const char *)bytes + at, size - at);
        if (written < 0 && errno != EINTR)
            return ls_fail_to_write(name, err);
        at += LS_MAX(written, 0);
    }
    return LS_OK;
}

ls_status ls_new_file_open(const char *target, ls_new_file *out, ls_error *err)
{
    char *real = realpath(target, NULL);
    *out = (ls_new_file){.target = real ? real : ls_string_copy(target)};
    out->path = ls_string_format("%s" LS_NEW_FILE_SUFFIX, out->target);
    struct stat info;
    bool exists = stat(out->target, &info) == 0;
    unlink(out->path);
    out->fd = open(out->path, O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC,
                   exists ? info.st_mode & 0777 : 0666);
    if (out->fd < 0)
        return ls_fail_to_write(out->path, err);
    if (exists)
        fchmod(out->fd, info.st_mode & 0777); /* The umask had its say. */
    return LS_OK;
}

static ls_status flush(ls_new_file *self, ls_error *err)
{
    LS_TRY(ls_write_all(self->fd, self->pending.data, self->pending.size, self->path, err));
    ls_buffer_truncate(&self->pending, 0);
    return LS_OK;
}

ls_status ls_new_file_add(ls_new_file *self, const void *bytes, size_t size, ls_error *err)
{
    ls_buffer_append(&self->pending, bytes, size);
    return self->pending.size >= PENDING_BYTES_MAX ? flush(self, err) : LS_OK;
}

ls_status ls_new_file_commit(ls_new_file *self, ls_error *err)
{
    LS_TRY(flush(self, err));
    if ((fsync(self->fd) != 0 && errno != EINVAL) || rename(self->path, self->target) != 0)
        return ls_fail_to_write(self->target, err);
    /* Not every file system can sync a folder. */
    int folder = open(dirname(self->path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    free(self->path);
    self->path = NULL;
    return LS_OK;
}

void ls_new_file_free(ls_new_file *self)
{
    if (self->target && self->fd >= 0) {
        if (self->path)
            unlink(self->path);
        close(self->fd);
    }
    free(self->path);
    free(self->target);
    ls_buffer_free(&self->pending);
    *self = (ls_new_file){0};
}
