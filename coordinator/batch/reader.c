#include "coordinator/batch/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/memory.h"

#define PIECE_BYTES (1 << 16)
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define SPACE " \t\r\n"

struct ls_batch_reader {
    const char *name;
    int fd;
    size_t line_bytes_max;
    ls_buffer bytes;
    size_t start, searched; /* Where the next line starts, and how far it has no newline. */
    int64_t lines;
    bool begun, ended;
    bool dropped; /* Some of the next line was thrown away. */
};

static bool starts_with(const char *text, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

/* One message is better than an error record for each of a million lines. */
static ls_status check_format(const ls_batch_reader *self, ls_error *err)
{
    const char *text = self->bytes.data, *name = self->name;
    size_t size = self->bytes.size;
    if (starts_with(text, size, "\x1F\x8B"))
        return ls_fail(err, LS_ERR_INPUT, "%s is compressed; unpack it with gunzip", name);
    if (starts_with(text, size, "\xFF\xFE") || starts_with(text, size, "\xFE\xFF") ||
        (size >= 4 && ((!text[0] && !text[2]) != (!text[1] && !text[3]))))
        return ls_fail(err, LS_ERR_INPUT,
                       "%s is in UTF-16; convert it with: iconv -f UTF-16 -t UTF-8", name);

    if (strstr(text, "}\r{") && !strchr(text, '\n'))
        return ls_fail(err, LS_ERR_INPUT,
                       "%s ends its lines with CR alone; convert it with: tr '\\r' '\\n'", name);

    text += starts_with(text, size, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    text += strspn(text, SPACE);
    if (!*text)
        return LS_OK;
    const char *inside = text + 1 + strspn(text + 1, SPACE);
    if (*text == '[' && *inside == '{')
        return ls_fail(err, LS_ERR_INPUT,
                       "%s is a JSON array, not one request a line; convert it with: jq -c '.[]'",
                       name);
    if (*text == '{' && *inside == '"' && memchr(text, '\n', inside - text))
        return ls_fail(err, LS_ERR_INPUT,
                       "%s spreads a request over several lines; put each on one with: jq -c .",
                       name);
    return LS_OK;
}

/* Reads one more piece, if any comes in time. */
static ls_status fill(ls_batch_reader *self, double seconds, bool *moved, ls_error *err)
{
    *moved = false;
    if (poll(&(struct pollfd){self->fd, POLLIN, 0}, 1, (int)(1000 * seconds)) <= 0)
        return LS_OK;

    size_t kept = self->bytes.size - self->start;
    if (kept > self->line_bytes_max) {
        self->dropped = true;
        kept = 0;
    }
    if (kept > 0 && self->start > 0)
        memmove(self->bytes.data, self->bytes.data + self->start, kept);
    ls_buffer_truncate(&self->bytes, kept);
    self->start = 0;
    self->searched = kept;

    ssize_t size = read(self->fd, ls_buffer_extend(&self->bytes, PIECE_BYTES), PIECE_BYTES);
    ls_buffer_truncate(&self->bytes, kept + LS_MAX(size, 0));
    if (size < 0 && errno != EINTR && errno != EAGAIN)
        return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; give a file of JSON Lines", self->name,
                       strerror(errno));
    *moved = size >= 0;
    self->ended = size == 0;
    if (size <= 0 || self->begun)
        return LS_OK;
    self->begun = true;
    return check_format(self, err);
}

/* Takes the line that ends at `end`. False if it is blank. */
static bool take_line(ls_batch_reader *self, size_t end, ls_batch_line *out)
{
    const char *text = self->bytes.data + self->start;
    size_t size = end - self->start;
    bool too_long = self->dropped || size > self->line_bytes_max;
    self->start = self->searched = LS_MIN(end + 1, self->bytes.size);
    self->dropped = false;
    *out = (ls_batch_line){.kind = LS_BATCH_LINE_TOO_LONG, .number = ++self->lines};
    if (too_long)
        return true;

    /* Files that were joined with cat have marks in the middle too. */
    size_t mark = starts_with(text, size, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    out->kind = LS_BATCH_LINE_TEXT;
    out->text = text + mark;
    out->size = size - mark;
    return strspn(out->text, " \t\r") < out->size;
}

ls_status ls_batch_reader_next(ls_batch_reader *self, double seconds, ls_batch_line *out,
                               ls_error *err)
{
    for (bool moved = true; moved;) {
        const char *text = ls_buffer_text(&self->bytes);
        size_t size = self->bytes.size;
        const char *newline = memchr(text + self->searched, '\n', size - self->searched);
        if (newline || (self->ended && (self->start < size || self->dropped))) {
            if (take_line(self, newline ? (size_t)(newline - text) : size, out))
                return LS_OK;
        } else if (self->ended) {
            break;
        } else {
            LS_TRY(fill(self, seconds, &moved, err));
        }
    }
    *out = (ls_batch_line){.kind = self->ended ? LS_BATCH_LINE_END : LS_BATCH_LINE_PENDING};
    return LS_OK;
}

ls_status ls_batch_reader_open(const char *path, size_t line_bytes_max, ls_batch_reader **out,
                               ls_error *err)
{
    *out = NULL;
    bool standard = strcmp(path, "-") == 0;
    /* Without O_NONBLOCK, opening a FIFO would wait for its writer. */
    int fd = standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                      : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; check the path and its permissions",
                       path, strerror(errno));

    ls_batch_reader *self = LS_NEW(ls_batch_reader, 1);
    self->name = standard ? "standard input" : path;
    self->fd = fd;
    self->line_bytes_max = line_bytes_max;
    ls_status status = fill(self, 0, &(bool){false}, err);
    if (status != LS_OK)
        ls_batch_reader_close(&self);
    *out = self;
    return status;
}

void ls_batch_reader_close(ls_batch_reader **self)
{
    if (!*self)
        return;
    close((*self)->fd);
    ls_buffer_free(&(*self)->bytes);
    free(*self);
    *self = NULL;
}
