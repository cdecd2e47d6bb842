#include "checkpoint/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "checkpoint/hub/checksum.h"
#include "checkpoint/hub/meter.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/memory.h"

#define CONNECTIONS 4
#define LOCK_POLL_SECONDS 0.1
/* A lock's holder may itself sit out several stalls, and hashes the file at the end. */
#define LOCK_PATIENCE_STALLS 12

typedef struct download {
    const ls_hub_source *source;
    const ls_hub_file *files;
    size_t count;
    ls_hub_meter meter;
    atomic_size_t next;
    atomic_bool failed;
    ls_error *err; /* Written by the first to fail. */
} download;

typedef struct worker {
    download *download;
    ls_hub_http *http;
    pthread_t thread;
} worker;

/* One file on its way. */
typedef struct blob {
    download *download;
    const ls_hub_file *file;
    char *path, *partial_path, *lock_path;
    int fd;
    int64_t size; /* As far as the meter knows. */
} blob;

static blob blob_open(download *owner, const ls_hub_file *file)
{
    const ls_hub_cache *cache = &owner->source->cache;
    blob self = {.download = owner, .file = file, .fd = -1};
    self.path = ls_string_format("%s/blobs/%s", cache->folder, file->entry.etag);
    self.partial_path = ls_string_format("%s.incomplete", self.path);
    self.lock_path = ls_string_format("%s/%s.lock", cache->locks, file->entry.etag);
    struct stat info;
    if (stat(self.path, &info) == 0 || stat(self.partial_path, &info) == 0)
        self.size = info.st_size;
    return self;
}

static void blob_close(blob *self)
{
    if (self->fd >= 0)
        close(self->fd);
    free(self->path);
    free(self->partial_path);
    free(self->lock_path);
}

static void set_size(blob *self, int64_t size)
{
    ls_hub_meter_add(&self->download->meter, size - self->size);
    self->size = size;
}

/* The error is not reported, since another came first. */
static ls_status check_wanted(const blob *self, ls_error *err)
{
    return self->download->failed ? ls_fail(err, LS_ERR_INTERRUPTED, "given up") : LS_OK;
}

/* Of another process's partial file, which huggingface_hub names ETAG.RANDOM.incomplete. */
static int64_t size_elsewhere(const blob *self)
{
    char *pattern = ls_string_format("%s*.incomplete", self->path);
    int64_t size = 0;
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    struct stat info;
    for (size_t i = 0; i < found.gl_pathc; i++)
        size += stat(found.gl_pathv[i], &info) == 0 ? info.st_size : 0;
    globfree(&found);
    free(pattern);
    return size;
}

/* Where the file system has no locks, goes on without: writers put the same bytes in the same
 * places. */
static ls_status take_lock(blob *self, int lock, ls_error *err)
{
    const ls_hub_source *source = self->download->source;
    double patience = LOCK_PATIENCE_STALLS * source->settings.stall_timeout;
    double moved_at = ls_clock_now();
    for (int polls = 0; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; polls++) {
        if (polls == 0)
            ls_log(LS_LOG_INFO, "waiting for another process, which is downloading %s",
                   self->file->name);
        LS_TRY(check_wanted(self, err));
        int64_t size = size_elsewhere(self);
        if (size != self->size)
            moved_at = ls_clock_now();
        set_size(self, size);
        if (ls_clock_now() - moved_at > patience)
            return ls_fail(err, LS_ERR_IO,
                           "another process holds %s, but its download of %s has not moved for "
                           "%g s; end that process, or delete the lock",
                           self->lock_path, self->file->name, patience);
        if (source->progress)
            ls_progress_add(&source->progress->work, 1);
        ls_clock_sleep(LOCK_POLL_SECONDS);
    }
    return LS_OK;
}

static ls_status write_piece(void *context, int64_t offset, const void *bytes, size_t size,
                             ls_error *err)
{
    blob *self = context;
    int64_t expected = self->file->entry.size, end = offset + (int64_t)size;
    if (expected >= 0 && end > expected)
        return ls_fail(err, LS_ERR_IO,
                       "the server sends more of %s than the %jd bytes that it announced; check "
                       "HF_ENDPOINT and the proxy",
                       self->file->name, (intmax_t)expected);
    for (int64_t at = offset; at < end;) {
        ssize_t written = pwrite(self->fd, (const char *)bytes + (at - offset), end - at, at);
        if (written < 0)
            return ls_hub_cache_fail(self->partial_path, err);
        at += written;
    }
    set_size(self, end);
    return check_wanted(self, err);
}

/* Completes the partial file from `offset` on. */
static ls_status complete(blob *self, ls_hub_http *http, int64_t offset, bool *sound, ls_error *err)
{
    const ls_hub_source *source = self->download->source;
    const ls_hub_entry *entry = &self->file->entry;
    if (offset == 0 && ftruncate(self->fd, 0) != 0)
        return ls_hub_cache_fail(self->partial_path, err);
    set_size(self, offset);
    if (offset != entry->size)
        LS_TRY(ls_hub_http_get(http, source->commit, self->file->name, offset,
                               &(ls_hub_sink){self, write_piece}, err));
    *sound = entry->size < 0 || self->size == entry->size;
    return *sound ? ls_hub_checksum_verify(self->fd, self->partial_path, entry->etag,
                                           source->progress, sound, err)
                  : LS_OK;
}

static ls_status fill(blob *self, ls_hub_http *http, ls_error *err)
{
    self->fd = open(self->partial_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self->fd < 0)
        return ls_hub_cache_fail(self->partial_path, err);

    bool sound = false;
    int64_t kept = lseek(self->fd, 0, SEEK_END);
    if (kept > 0 && kept <= self->file->entry.size)
        LS_TRY(complete(self, http, kept, &sound, err));
    if (!sound) /* What was kept may have been damaged, by a crash of the host for one. */
        LS_TRY(complete(self, http, 0, &sound, err));
    if (!sound) {
        unlink(self->partial_path);
        return ls_fail(err, LS_ERR_IO,
                       "%s of %s arrived damaged: its checksum is not the hub's; run again, and "
                       "check HF_ENDPOINT and the proxy",
                       self->file->name, self->download->source->repository);
    }
    if (fsync(self->fd) != 0 ||
        (rename(self->partial_path, self->path) != 0 && !ls_file_exists(self->path)))
        return ls_hub_cache_fail(self->partial_path, err);
    return LS_OK;
}

static ls_status fetch(blob *self, ls_hub_http *http, ls_error *err)
{
    const ls_hub_source *source = self->download->source;
    int lock = open(self->lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (lock < 0)
        return ls_hub_cache_fail(self->lock_path, err);
    (void)fchmod(lock, 0664); /* Whatever the umask, for a cache that a group shares. */

    ls_status status = take_lock(self, lock, err);
    if (status == LS_OK && !ls_file_exists(self->path))
        status = fill(self, http, err);
    if (status == LS_OK) {
        set_size(self, LS_MAX(self->file->entry.size, 0));
        status = ls_hub_cache_link(&source->cache, source->commit, self->file->name,
                                   self->file->entry.etag, err);
    }
    close(lock);
    return status;
}

static void *work(void *context)
{
    worker *self = context;
    download *all = self->download;
    for (size_t index; !all->failed && (index = all->next++) < all->count;) {
        ls_error err = {0};
        blob file = blob_open(all, &all->files[index]);
        if (fetch(&file, self->http, &err) != LS_OK && !atomic_exchange(&all->failed, true))
            *all->err = err;
        blob_close(&file);
    }
    return NULL;
}

static ls_status check_room(const ls_hub_source *source, int64_t needed, ls_error *err)
{
    /* Some network file systems report no blocks at all. */
    struct statvfs disk;
    if (statvfs(source->cache.folder, &disk) != 0 || disk.f_blocks == 0)
        return LS_OK;
    double room = (double)disk.f_bavail * disk.f_frsize;
    if (room >= needed)
        return LS_OK;
    return ls_fail(
        err, LS_ERR_IO,
        "%s needs %.0f MB more, but the disk of %s has %.0f MB free; free some space, or "
        "point HF_HOME or --download-dir at a larger disk",
        source->repository, needed / 1e6, source->settings.cache, room / 1e6);
}

ls_status ls_hub_download(const ls_hub_source *source, const ls_hub_file *files, size_t count,
                          ls_error *err)
{
    if (count == 0)
        return LS_OK;
    download all = {.source = source, .files = files, .count = count, .err = err};
    int64_t done = 0, total = 0;
    for (size_t i = 0; i < count; i++) {
        blob file = blob_open(&all, &files[i]);
        done += file.size;
        total += LS_MIN(LS_MAX(files[i].entry.size, 0), INT64_MAX / (int64_t)count);
        blob_close(&file);
    }
    LS_TRY(ls_hub_cache_prepare(&source->cache, err));
    LS_TRY(check_room(source, total - done, err));

    worker workers[CONNECTIONS] = {{.download = &all}};
    size_t wanted = LS_MIN(count, CONNECTIONS), started = 1;
    for (size_t i = 0; i < wanted && !all.failed; i++) {
        workers[i].download = &all;
        all.failed = ls_hub_http_create(&source->settings, source->repository, source->progress,
                                        &workers[i].http, err) != LS_OK;
    }
    ls_hub_meter_start(&all.meter, source->repository, done, total, source->settings.quiet);
    /* This thread is the first worker, and does the share of any that cannot start. */
    while (started < wanted && !all.failed &&
           pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0)
        started++;
    work(&workers[0]);
    for (size_t i = 1; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    ls_hub_meter_finish(&all.meter);
    for (size_t i = 0; i < wanted; i++)
        ls_hub_http_destroy(&workers[i].http);
    return all.failed ? err->status : LS_OK;
}
