/* Random requests, saved in a random form, come out of a pipe as they went in, however it cuts
 * them up. */
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "common/buffer.h"
#include "common/random.h"
#include "coordinator/batch/input/reader.h"
#include "tests/unit/expect.h"

#define REQUESTS 12
#define LINE_BYTES_MAX 120

static uint64_t draws;

static size_t draw(size_t count)
{
    return ls_random(7, draws++) % count;
}

#define ONE_OF(...)                                                                                \
    (((const char *[]){__VA_ARGS__})[draw(LS_COUNT(((const char *[]){__VA_ARGS__})))])

typedef struct file {
    ls_buffer bytes, texts[REQUESTS];
    int64_t lines[REQUESTS];
    bool of_elements;
} file;

static void write_text(file *self)
{
    const char *end = ONE_OF("\n", "\r\n", "\r");
    bool array = draw(3) == 0, indented = *end != '\r' && draw(3) == 0;
    int64_t line = 1;
    self->of_elements = array || indented;
    ls_buffer_append_format(&self->bytes, "%s%s", ONE_OF("", "\xEF\xBB\xBF"), array ? "[ " : "");
    for (int i = 0; i < REQUESTS; i++) {
        ls_buffer *text = &self->texts[i];
        ls_buffer_append_format(text, "{%s\"a\": [{}, \"", indented ? end : "");
        for (size_t count = draw(60); count > 0; count--)
            ls_buffer_append_text(text, ONE_OF("\\\"", "\\\\", "}", "]", "{", ",", " ", "é", "😀"));
        ls_buffer_append_text(text, "\"]}");
        self->lines[i] = line;
        line += indented;
        ls_buffer_append_format(&self->bytes, "%s%s%s", ONE_OF("", " \t"), text->data,
                                !array             ? ""
                                : i + 1 < REQUESTS ? ","
                                                   : "]");
        for (size_t count = draw(3) + (!array && i + 1 < REQUESTS); count > 0; count--, line++)
            ls_buffer_append_format(&self->bytes, "%s%s", ONE_OF("", " "), end);
    }
}

static void encode(ls_buffer *bytes, const char *encoding)
{
    ls_buffer out = {0};
    size_t left = bytes->size, room = 4 * left;
    char *from = bytes->data, *to = ls_buffer_extend(&out, room);
    iconv_t converter = iconv_open(encoding, "UTF-8");
    assert_int_equal(iconv(converter, &from, &left, &to, &room), 0);
    iconv_close(converter);
    ls_buffer_truncate(&out, out.size - room);
    ls_buffer_free(bytes);
    *bytes = out;
}

static void gzip(ls_buffer *bytes)
{
    ls_buffer out = {0};
    z_stream stream = {.next_in = (Bytef *)bytes->data, .avail_in = bytes->size};
    deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
    stream.avail_out = deflateBound(&stream, bytes->size);
    stream.next_out = ls_buffer_extend(&out, stream.avail_out);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    ls_buffer_truncate(&out, stream.total_out);
    deflateEnd(&stream);
    ls_buffer_free(bytes);
    *bytes = out;
}

static void read_back(const file *self)
{
    ls_error err = {0};
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    ls_batch_reader *reader = ls_batch_reader_create(ends[0], "the pipe", LINE_BYTES_MAX);
    size_t sent = 0, piece_max = draw(2) ? 3 : 300;
    int count = 0;
    for (ls_batch_line line = {0}; line.kind != LS_BATCH_LINE_END;) {
        LS_EXPECT_OK(ls_batch_reader_next(reader, 0, &line, &err));
        if (line.kind == LS_BATCH_LINE_PENDING) {
            size_t size = 1 + draw(piece_max);
            sent += write(ends[1], self->bytes.data + sent, LS_MIN(size, self->bytes.size - sent));
            if (sent == self->bytes.size)
                close(ends[1]);
        } else if (line.kind != LS_BATCH_LINE_END) {
            assert_in_range(count, 0, REQUESTS - 1);
            const ls_buffer *text = &self->texts[count];
            assert_int_equal(line.number, self->lines[count++]);
            assert_int_equal(line.is_element, self->of_elements);
            if (line.kind == LS_BATCH_LINE_TOO_LONG)
                assert_true(text->size >= LINE_BYTES_MAX); /* A space after it counts. */
            else
                assert_true(ls_json_span_is(line.text, text->data) && text->size <= LINE_BYTES_MAX);
        }
    }
    assert_int_equal(count, REQUESTS);
    ls_batch_reader_destroy(&reader);
    close(ends[0]);
}

static void test_random_files(void **state)
{
    (void)state;
    for (int round = 0; round < 300; round++) {
        file self = {0};
        write_text(&self);
        encode(&self.bytes,
               ONE_OF("UTF-8", "UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"));
        if (draw(2))
            gzip(&self.bytes);
        read_back(&self);
        ls_buffer_free(&self.bytes);
        for (int i = 0; i < REQUESTS; i++)
            ls_buffer_free(&self.texts[i]);
    }
}

/* Some of a great many equal lines are still within zlib when the file has ended. */
static void test_gzip_that_unpacks_to_many_pieces(void **state)
{
    (void)state;
    ls_error err = {0};
    ls_buffer bytes = {0};
    const int lines = 1 << 16;
    for (int i = 0; i < lines; i++)
        ls_buffer_append_text(&bytes, "[1]\n");
    gzip(&bytes);
    int ends[2], count = 0;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(write(ends[1], bytes.data, bytes.size), bytes.size);
    close(ends[1]);
    ls_batch_reader *reader = ls_batch_reader_create(ends[0], "the pipe", LINE_BYTES_MAX);
    for (ls_batch_line line = {0}; line.kind != LS_BATCH_LINE_END;) {
        LS_EXPECT_OK(ls_batch_reader_next(reader, 0, &line, &err));
        count += ls_json_span_is(line.text, "[1]");
    }
    assert_int_equal(count, lines);
    ls_batch_reader_destroy(&reader);
    close(ends[0]);
    ls_buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_files),
        cmocka_unit_test(test_gzip_that_unpacks_to_many_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
