/* Any bytes as a batch's input: lines come in order, and each is a request or has a reason. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "coordinator/batch/line.h"
#include "coordinator/batch/reader.h"

#define LINE_BYTES_MAX 512

static void parse(const ls_batch_line *line)
{
    ls_error err = {0};
    ls_batch_request request;
    if (ls_batch_line_parse(line->text, line->size, &request, &err) == LS_OK) {
        assert(request.op && json_is_object(request.body));
    } else {
        json_t *message = json_string(err.message); /* NULL unless it is UTF-8. */
        assert(request.code && message);
        json_decref(message);
    }
    ls_batch_request_free(&request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("batch", 0);
    ssize_t written = write(fd, data, size);
    assert(written == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    ls_error err = {0};
    ls_batch_reader *reader;
    ls_status status = ls_batch_reader_open(path, LINE_BYTES_MAX, &reader, &err);
    ls_batch_line line;
    for (int64_t last = 0; status == LS_OK; last = line.number) {
        status = ls_batch_reader_next(reader, 0, &line, &err);
        assert(status == LS_OK && line.kind != LS_BATCH_LINE_PENDING);
        if (line.kind == LS_BATCH_LINE_END)
            break;
        assert(line.number > last && line.size <= LINE_BYTES_MAX);
        if (line.kind == LS_BATCH_LINE_TEXT)
            parse(&line);
    }
    ls_batch_reader_close(&reader);
    close(fd);
    return 0;
}
