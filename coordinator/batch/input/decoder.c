#include "coordinator/batch/input/decoder.h"

#include <errno.h>
#include <iconv.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "common/memory.h"
#include "coordinator/batch/skim.h"

#define PIECE_BYTES (1 << 16)
#define MAGIC_BYTES 4
#define GZIP_WINDOW (16 + MAX_WBITS)

struct ls_decoder {
    int fd;
    const char *name;
    ls_buffer raw, plain; /* Not yet unpacked, and not yet converted. */
    bool ended, packing_known, gzipped;
    bool within_member, more_to_unpack;
    z_stream stream;
    size_t unit; /* Bytes in the encoding's unit; 0 until that is known. */
    iconv_t converter;
};

ls_decoder *ls_decoder_create(int fd, const char *name)
{
    ls_decoder *self = LS_NEW(ls_decoder, 1);
    self->fd = fd;
    self->name = name;
    return self;
}

static void consume(ls_buffer *bytes, size_t size)
{
    if (size > 0)
        memmove(bytes->data, bytes->data + size, bytes->size - size);
    ls_buffer_truncate(bytes, bytes->size - size);
}

static ls_status read_raw(ls_decoder *self, double seconds, ls_flow *flow, ls_error *err)
{
    *flow = LS_FLOW_WAITING;
    if (poll(&(struct pollfd){self->fd, POLLIN, 0}, 1, (int)(1000 * seconds)) <= 0)
        return LS_OK;
    size_t kept = self->raw.size;
    ssize_t size = read(self->fd, ls_buffer_extend(&self->raw, PIECE_BYTES), PIECE_BYTES);
    ls_buffer_truncate(&self->raw, kept + LS_MAX(size, 0));
    if (size < 0 && errno != EINTR && errno != EAGAIN)
        return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; give a file of JSON Lines", self->name,
                       strerror(errno));
    self->ended = size == 0;
    *flow = size < 0 ? LS_FLOW_WAITING : LS_FLOW_MOVED;
    return LS_OK;
}

/* One message is better than an error record for each of a million lines. */
static ls_status refuse_other_kinds(const ls_decoder *self, ls_error *err)
{
    static const struct {
        const char *magic, *kind, *cure;
    } kinds[] = {
        {"\x28\xB5\x2F\xFD", "compressed with zstd", "unpack it with unzstd"},
        {"\xFD\x37zX", "compressed with xz", "unpack it with unxz"},
        {"BZh", "compressed with bzip2", "unpack it with bunzip2"},
        {"\x1F\x8B", "gzipped twice", "unpack it once with gunzip"},
        {"PK\x03\x04", "a zip archive or a spreadsheet", "give a file of JSON Lines"},
        {"PAR1", "a Parquet file", "export it as JSON Lines"},
    };
    for (size_t i = 0; i < LS_COUNT(kinds); i++) {
        if (ls_json_span_starts_with((ls_json_span){self->plain.data, self->plain.size},
                                     kinds[i].magic))
            return ls_fail(err, LS_ERR_INPUT, "%s is %s; %s", self->name, kinds[i].kind,
                           kinds[i].cure);
    }
    return LS_OK;
}

static ls_status unpack(ls_decoder *self, ls_error *err)
{
    z_stream *stream = &self->stream;
    size_t kept = self->plain.size, padding = 0;
    while (!self->within_member && padding < self->raw.size && !self->raw.data[padding])
        padding++;
    consume(&self->raw, padding);
    if (!self->within_member && self->raw.size == 0)
        return LS_OK;

    stream->next_in = (Bytef *)self->raw.data;
    stream->avail_in = (uInt)self->raw.size;
    stream->next_out = ls_buffer_extend(&self->plain, PIECE_BYTES);
    stream->avail_out = PIECE_BYTES;
    int outcome = inflate(stream, Z_NO_FLUSH);
    ls_buffer_truncate(&self->plain, kept + PIECE_BYTES - stream->avail_out);
    consume(&self->raw, self->raw.size - stream->avail_in);
    self->within_member = outcome != Z_STREAM_END;
    self->more_to_unpack = self->raw.size > 0 || (self->within_member && stream->avail_out == 0);
    if (outcome == Z_STREAM_END) /* Files that were joined with cat have several members. */
        outcome = inflateReset(stream);
    if (outcome != Z_OK && outcome != Z_BUF_ERROR)
        return ls_fail(err, LS_ERR_INPUT, "%s is a damaged gzip file (%s); copy or make it again",
                       self->name, stream->msg ? stream->msg : zError(outcome));
    return LS_OK;
}

static ls_status fill_plain(ls_decoder *self, ls_error *err)
{
    if (!self->packing_known) {
        self->packing_known = true;
        self->gzipped =
            ls_json_span_starts_with((ls_json_span){self->raw.data, self->raw.size}, "\x1F\x8B");
        if (self->gzipped && inflateInit2(&self->stream, GZIP_WINDOW) != Z_OK)
            return ls_fail(err, LS_ERR_MEMORY, "zlib cannot start; unpack %s with gunzip",
                           self->name);
    }
    self->more_to_unpack = false;
    if (self->gzipped)
        return unpack(self, err);
    ls_buffer_append(&self->plain, ls_buffer_text(&self->raw), self->raw.size);
    ls_buffer_truncate(&self->raw, 0);
    return LS_OK;
}

/* By the byte-order mark, or else by the zeros beside JSON's first character, which is ASCII. */
static ls_status choose_encoding(ls_decoder *self, ls_error *err)
{
    LS_TRY(refuse_other_kinds(self, err));
    unsigned char head[MAGIC_BYTES] = {1, 1, 1, 1};
    memcpy(head, ls_buffer_text(&self->plain), LS_MIN(self->plain.size, sizeof head));
    bool little = (head[0] == 0xFF && head[1] == 0xFE) || (head[0] && !head[1]);
    bool big = (head[0] == 0xFE && head[1] == 0xFF) || (!head[0] && (head[1] || head[3]));
    bool wide = little ? !head[2] && !head[3] : !head[1];
    self->unit = 1;
    if (!little && !big)
        return LS_OK;
    const char *name = wide ? little ? "UTF-32LE" : "UTF-32BE" : little ? "UTF-16LE" : "UTF-16BE";
    self->converter = iconv_open("UTF-8", name);
    if ((intptr_t)self->converter == -1)
        return ls_fail(err, LS_ERR_INPUT, "%s is in %s, which iconv lacks here; save it as UTF-8",
                       self->name, name);
    self->unit = wide ? 4 : 2;
    return LS_OK;
}

static void convert(ls_decoder *self, bool last, ls_buffer *text)
{
    char *from = self->plain.data;
    size_t left = self->plain.size, kept = text->size, room = 2 * left;
    char *to = ls_buffer_extend(text, room);
    while (left > 0 && iconv(self->converter, &from, &left, &to, &room) == (size_t)-1 &&
           (errno == EILSEQ || last)) {
        size_t skipped = LS_MIN(self->unit, left);
        from += skipped;
        left -= skipped;
        *to++ = '\xFF';
        room--;
    }
    ls_buffer_truncate(text, kept + 2 * self->plain.size - room);
    consume(&self->plain, self->plain.size - left);
}

ls_status ls_decoder_read(ls_decoder *self, double seconds, ls_buffer *text, ls_flow *flow,
                          ls_error *err)
{
    *flow = LS_FLOW_MOVED;
    if (!self->more_to_unpack && !self->ended)
        LS_TRY(read_raw(self, seconds, flow, err));
    if (*flow == LS_FLOW_WAITING || (!self->packing_known && !self->ended && self->raw.size < 2))
        return LS_OK;
    LS_TRY(fill_plain(self, err));
    if (self->ended && self->within_member)
        return ls_fail(err, LS_ERR_INPUT,
                       "%s is a gzip file that is cut short; copy or make it again", self->name);
    if (!self->unit && !self->ended && self->plain.size < MAGIC_BYTES)
        return LS_OK;
    if (!self->unit)
        LS_TRY(choose_encoding(self, err));

    if (self->unit > 1) {
        convert(self, self->ended, text);
    } else {
        ls_buffer_append(text, ls_buffer_text(&self->plain), self->plain.size);
        ls_buffer_truncate(&self->plain, 0);
    }
    *flow = self->ended ? LS_FLOW_ENDED : LS_FLOW_MOVED;
    return LS_OK;
}

void ls_decoder_destroy(ls_decoder **self)
{
    ls_decoder *decoder = *self;
    if (!decoder)
        return;
    if (decoder->gzipped)
        inflateEnd(&decoder->stream);
    if (decoder->unit > 1)
        iconv_close(decoder->converter);
    ls_buffer_free(&decoder->raw);
    ls_buffer_free(&decoder->plain);
    free(decoder);
    *self = NULL;
}
