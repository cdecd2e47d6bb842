#include "coordinator/batch/output/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"

#define LOCK_SECONDS 3 /* Ranks outlive a launcher that was killed by up to two. */

struct ls_batch_writer {
    const char *name;
    int fd;
    bool is_file; /* A regular one, which holds our records and nothing else. */
    off_t size;
    ls_buffer line;
};

static bool is_still_named(const ls_batch_writer *self)
{
    struct stat held, named;
    return fstat(self->fd, &held) == 0 && stat(self->name, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/* Sets *held unless another has the lock, or has replaced the file meanwhile. */
static ls_status try_to_claim(ls_batch_writer *self, bool *held, ls_error *err)
{
    struct stat info;
    self->is_file = stat(self->name, &info) != 0 || S_ISREG(info.st_mode);
    int access = self->is_file ? O_RDWR | O_CREAT : O_WRONLY;
    self->fd = open(self->name, access | O_APPEND | O_CLOEXEC, 0666);
    if (self->fd < 0)
        return ls_fail_to_write(self->name, err);
    int problem = self->is_file && flock(self->fd, LOCK_EX | LOCK_NB) != 0 ? errno : 0;
    if (problem && problem != EWOULDBLOCK)
        ls_log(LS_LOG_WARNING,
               "cannot lock %s: %s; a second job that writes it is noticed only after some seconds",
               self->name, strerror(problem));
    *held = problem != EWOULDBLOCK && is_still_named(self);
    self->size = self->is_file ? lseek(self->fd, 0, SEEK_END) : 0;
    return LS_OK;
}

static ls_status claim(ls_batch_writer *self, ls_error *err)
{
    for (double end = ls_clock_now() + LOCK_SECONDS; ls_clock_now() < end; ls_clock_sleep(0.05)) {
        bool held = false;
        LS_TRY(try_to_claim(self, &held, err));
        if (held)
            return LS_OK;
        close(self->fd);
        self->fd = -1;
    }
    return ls_fail(err, LS_ERR_BUSY,
                   "another job is writing %s; wait for it to end, or give each its own output",
                   self->name);
}

/* As /dev/stdout does, which may lead to a file, but has no place for a state beside it. */
static bool names_a_descriptor(const char *path)
{
    ls_json_span text = {path, strlen(path)};
    return ls_json_span_starts_with(text, "/dev/std") ||
           ls_json_span_starts_with(text, "/dev/fd/") ||
           ls_json_span_starts_with(text, "/proc/self/fd/");
}

ls_status ls_batch_writer_open(const char *path, ls_batch_writer **out, ls_error *err)
{
    signal(SIGXFSZ, SIG_IGN); /* Past ulimit -f, as on a full disk. */
    ls_batch_writer *self = *out = LS_NEW(ls_batch_writer, 1);
    bool standard = strcmp(path, "-") == 0;
    self->name = standard ? "standard output" : path;
    ls_status status;
    if (standard || names_a_descriptor(path)) {
        self->fd = standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                            : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        status = self->fd < 0 ? ls_fail_to_write(self->name, err) : LS_OK;
    } else {
        status = claim(self, err);
    }
    if (status != LS_OK)
        ls_batch_writer_close(out);
    return status;
}

int ls_batch_writer_file(const ls_batch_writer *self)
{
    return self->is_file ? self->fd : -1;
}

ls_status ls_batch_writer_replace(ls_batch_writer *self, ls_new_file *draft, ls_error *err)
{
    /* Locked before it has the name, so that no other job slips in between. */
    flock(draft->fd, LOCK_EX | LOCK_NB);
    LS_TRY(ls_new_file_commit(draft, err));
    if (dup3(draft->fd, self->fd, O_CLOEXEC) < 0)
        return ls_fail_to_write(self->name, err);
    self->size = lseek(self->fd, 0, SEEK_END);
    return LS_OK;
}

static ls_status rewrite(ls_batch_writer *self, ls_batch_results *results, bool drop_errors,
                         ls_new_file *draft, ls_error *err)
{
    LS_TRY(ls_new_file_open(self->name, draft, err));
    ls_batch_results kept = {.records = results->records};
    for (size_t i = 0; i < results->count; i++) {
        ls_batch_record record = results->records[i];
        if (record.failed && drop_errors)
            continue;
        LS_TRY(ls_batch_record_load(&record, self->fd, self->name, &self->line, err));
        LS_TRY(ls_new_file_add(draft, self->line.data, self->line.size, err));
        record.offset = kept.whole_bytes;
        kept.records[kept.count++] = record;
        kept.failed += record.failed;
        kept.whole_bytes += record.size;
    }
    *results = kept;
    return ls_batch_writer_replace(self, draft, err);
}

ls_status ls_batch_writer_tidy(ls_batch_writer *self, ls_batch_results *results, bool drop_errors,
                               ls_error *err)
{
    if (results->spoilt > 0)
        ls_log(LS_LOG_WARNING, "taking %jd damaged or repeated lines out of %s",
               (intmax_t)results->spoilt, self->name);
    if (results->spoilt > 0 || (drop_errors && results->failed > 0)) {
        ls_new_file draft = {0};
        ls_status status = rewrite(self, results, drop_errors, &draft, err);
        ls_new_file_free(&draft);
        return status;
    }
    if (self->size > results->whole_bytes) {
        ls_log(LS_LOG_INFO, "taking the torn last line out of %s", self->name);
        self->size = results->whole_bytes;
        if (ftruncate(self->fd, self->size) != 0)
            return ls_fail_to_write(self->name, err);
    }
    return LS_OK;
}

ls_status ls_batch_writer_add_line(ls_batch_writer *self, const ls_buffer *line, ls_error *err)
{
    ls_status status = ls_write_all(self->fd, line->data, line->size, self->name, err);
    if (status == LS_OK)
        self->size += (off_t)line->size;
    else if (self->is_file && ftruncate(self->fd, self->size) != 0)
        ls_log(LS_LOG_WARNING, "the last line of %s is torn, until the next run", self->name);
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
    return ls_batch_writer_add_line(self, line, err);
}

ls_status ls_batch_writer_sync(ls_batch_writer *self, ls_error *err)
{
    if (!self->is_file)
        return LS_OK;
    if (fdatasync(self->fd) != 0 && errno != EINVAL)
        return ls_fail_to_write(self->name, err);
    if (!is_still_named(self) || lseek(self->fd, 0, SEEK_END) != self->size)
        return ls_fail(err, LS_ERR_OUTPUT,
                       "%s was moved, removed or written by another while the batch ran; see that "
                       "nothing else uses it, and run the same command again",
                       self->name);
    return LS_OK;
}

void ls_batch_writer_close(ls_batch_writer **self)
{
    if (!*self)
        return;
    if ((*self)->fd >= 0)
        close((*self)->fd);
    ls_buffer_free(&(*self)->line);
    free(*self);
    *self = NULL;
}
