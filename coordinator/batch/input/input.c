#include "coordinator/batch/input/input.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/memory.h"
#include "coordinator/batch/input/ids.h"
#include "coordinator/batch/output/new_file.h"
#include "transport/zmq/protocol.h"

struct ls_batch_input {
    crypto_generichash_state digests;
    const char *name;
    int fd;
    off_t origin; /* -1 for a pipe. */
    ls_batch_reader *reader;
    ls_id_set ids;
    int64_t requests;
    json_t *custom_id;
};

void ls_batch_input_rewind(ls_batch_input *self)
{
    if (self->origin >= 0)
        lseek(self->fd, self->origin, SEEK_SET);
    ls_batch_reader_destroy(&self->reader);
    self->reader = ls_batch_reader_create(self->fd, self->name, LS_MESSAGE_BYTES_MAX);
    ls_id_set_free(&self->ids);
    self->requests = 0;
    crypto_generichash_init(&self->digests, NULL, 0, LS_DIGEST_BYTES);
}

ls_status ls_batch_input_open(const char *path, ls_batch_input **out, ls_error *err)
{
    *out = NULL;
    if (sodium_init() < 0)
        return ls_fail(err, LS_ERR_IO, "libsodium cannot start; check /dev/urandom");
    bool standard = strcmp(path, "-") == 0;
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer. */
    int fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; %s", path, strerror(errno),
                       strstr(path, "://") ? "download it, and give the file"
                                           : "check the path and its permissions");
    if (S_ISDIR(info.st_mode)) {
        close(fd);
        return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; give a file of JSON Lines", path,
                       strerror(EISDIR));
    }

    /* libsodium's state asks for more alignment than malloc gives. */
    ls_batch_input *self = aligned_alloc(_Alignof(ls_batch_input), sizeof *self);
    if (!self) {
        close(fd);
        return ls_fail(err, LS_ERR_MEMORY, "the host is out of memory; ask for more");
    }
    *self = (ls_batch_input){.name = standard ? "standard input" : path,
                             .fd = fd,
                             .origin = S_ISREG(info.st_mode) ? lseek(fd, 0, SEEK_CUR) : -1};
    ls_batch_input_rewind(self);
    *out = self;
    return LS_OK;
}

const char *ls_batch_input_name(const ls_batch_input *self)
{
    return self->name;
}

bool ls_batch_input_is_file(const ls_batch_input *self)
{
    return self->origin >= 0;
}

static ls_status copy_pipe(const ls_batch_input *self, int to, const char *path, ls_error *err)
{
    char piece[1 << 16];
    for (;;) {
        poll(&(struct pollfd){self->fd, POLLIN, 0}, 1, -1);
        ssize_t size = read(self->fd, piece, sizeof piece);
        if (size == 0)
            return LS_OK;
        if (size < 0 && errno != EINTR && errno != EAGAIN)
            return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; give a file of JSON Lines",
                           self->name, strerror(errno));
        LS_TRY(ls_write_all(to, piece, LS_MAX(size, 0), path, err));
    }
}

ls_status ls_batch_input_spool(ls_batch_input *self, const char *beside, ls_error *err)
{
    char *path = ls_string_format("%s.input.XXXXXX", beside);
    int fd = mkostemp(path, O_CLOEXEC);
    ls_status status = fd < 0 ? ls_fail_to_write(path, err) : LS_OK;
    if (fd >= 0) {
        unlink(path);
        status = copy_pipe(self, fd, path, err);
        close(self->fd);
        self->fd = fd;
        self->origin = 0;
        ls_batch_input_rewind(self);
    }
    free(path);
    return status;
}

/* NULL if it has none that can be used. */
static json_t *id_asked_for(ls_json_span text)
{
    ls_json_span value;
    ls_skim_members(text, (const char *[]){"custom_id"}, 1, &value);
    json_t *id = ls_json_span_parse(value);
    if (json_is_string(id) || json_is_integer(id))
        return id;
    json_decref(id);
    return NULL;
}

static void assign_id(ls_batch_input *self, ls_batch_item *item)
{
    intmax_t line = item->line.number, number = item->line.is_element ? item->place : line;
    json_t *id = id_asked_for(item->line.text);
    for (int tries = !id;; tries++) {
        if (!id)
            id = tries == 1 ? json_sprintf("line-%jd", number)
                            : json_sprintf("line-%jd-%d", number, tries);
        int64_t first = ls_id_set_claim(&self->ids, id, line);
        if (!first)
            break;
        if (!item->repeats)
            item->repeats = first;
        json_decref(id);
        id = NULL;
    }
    json_decref(self->custom_id);
    item->custom_id = self->custom_id = id;
}

ls_status ls_batch_input_next(ls_batch_input *self, double seconds, ls_batch_item *out,
                              ls_error *err)
{
    *out = (ls_batch_item){0};
    LS_TRY(ls_batch_reader_next(self->reader, seconds, &out->line, err));
    if (out->line.kind == LS_BATCH_LINE_PENDING || out->line.kind == LS_BATCH_LINE_END)
        return LS_OK;
    out->place = ++self->requests;
    assign_id(self, out);

    unsigned char digest[LS_DIGEST_BYTES];
    crypto_generichash(digest, sizeof digest, (const unsigned char *)out->line.text.text,
                       out->line.text.size, NULL, 0);
    crypto_generichash_update(&self->digests, digest, sizeof digest);
    memcpy(&out->digest, digest, sizeof out->digest);
    out->digest = be64toh(out->digest);
    return LS_OK;
}

bool ls_batch_input_take(ls_batch_input *self, ls_batch_item *out, ls_status *status, ls_error *err)
{
    do {
        *status = ls_batch_input_next(self, 60, out, err);
    } while (*status == LS_OK && out->line.kind == LS_BATCH_LINE_PENDING);
    return *status == LS_OK && out->line.kind != LS_BATCH_LINE_END;
}

ls_batch_prefix ls_batch_input_prefix(const ls_batch_input *self)
{
    ls_batch_prefix prefix = {.requests = self->requests};
    crypto_generichash_state copy = self->digests;
    unsigned char digest[LS_DIGEST_BYTES];
    crypto_generichash_final(&copy, digest, sizeof digest);
    sodium_bin2hex(prefix.digest, sizeof prefix.digest, digest, sizeof digest);
    return prefix;
}

void ls_batch_input_close(ls_batch_input **self)
{
    if (!*self)
        return;
    close((*self)->fd);
    ls_batch_reader_destroy(&(*self)->reader);
    ls_id_set_free(&(*self)->ids);
    json_decref((*self)->custom_id);
    free(*self);
    *self = NULL;
}
