#include "coordinator/batch/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/log.h"
#include "common/memory.h"

struct ls_batch_writer {
    const char *name;
    int fd;
    bool is_file; /* A regular one, which holds our records and nothing else. */
    off_t size;   /* Of the whole records. */
    ls_buffer line;
};

static ls_status fail(const char *name, ls_error *err)
{
    bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return ls_fail(err, LS_ERR_OUTPUT, "cannot write %s: %s; %s", name, strerror(errno),
                   full ? "free some space, or write to a larger disk"
                        : "give an output that you may write");
}

static ls_status claim(ls_batch_writer *self, ls_error *err)
{
    struct stat info;
    if (fstat(self->fd, &info) != 0)
        return fail(self->name, err);
    self->is_file = S_ISREG(info.st_mode);
    if (!self->is_file)
        return LS_OK;
    if (flock(self->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return ls_fail(err, LS_ERR_OPTION, "another job is writing %s; give each its own output",
                       self->name);
    if (lseek(self->fd, 0, SEEK_END) > 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is not empty, and a batch never overwrites results; move it away, or "
                       "give another output",
                       self->name);
    return LS_OK;
}

ls_status ls_batch_writer_open(const char *path, ls_batch_writer **out, ls_error *err)
{
    *out = NULL;
    bool standard = strcmp(path, "-") == 0;
    const char *name = standard ? "standard output" : path;
    int fd = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0)
        return fail(name, err);

    ls_batch_writer *self = LS_NEW(ls_batch_writer, 1);
    self->name = name;
    self->fd = fd;
    ls_status status = standard ? LS_OK : claim(self, err);
    if (status != LS_OK)
        ls_batch_writer_close(&self);
    *out = self;
    return status;
}

static int append(const char *bytes, size_t size, void *line)
{
    ls_buffer_append(line, bytes, size);
    return 0;
}

ls_status ls_batch_writer_add(ls_batch_writer *self, const json_t *record, ls_error *err)
{
    ls_buffer *line = &self->line;
    ls_buffer_truncate(line, 0);
    if (json_dump_callback(record, append, line, JSON_COMPACT) != 0)
        return ls_fail(err, LS_ERR_OUTPUT, "a result is not valid JSON; report this as a bug");
    ls_buffer_append_text(line, "\n");

    for (size_t at = 0; at < line->size;) {
        ssize_t written = write(self->fd, line->data + at, line->size - at);
        if (written < 0 && errno != EINTR) {
            ls_status status = fail(self->name, err);
            if (at > 0 && (!self->is_file || ftruncate(self->fd, self->size) != 0))
                ls_log(LS_LOG_WARNING, "the last line of %s is incomplete", self->name);
            return status;
        }
        at += LS_MAX(written, 0);
    }
    self->size += (off_t)line->size;
    return LS_OK;
}

ls_status ls_batch_writer_sync(ls_batch_writer *self, ls_error *err)
{
    return self->is_file && fdatasync(self->fd) != 0 && errno != EINVAL ? fail(self->name, err)
                                                                        : LS_OK;
}

void ls_batch_writer_close(ls_batch_writer **self)
{
    if (!*self)
        return;
    close((*self)->fd);
    ls_buffer_free(&(*self)->line);
    free(*self);
    *self = NULL;
}
