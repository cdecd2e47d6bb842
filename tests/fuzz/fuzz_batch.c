/* Any bytes as a batch's input, its output and its state. Requests come in order, each with an id
 * of its own, and each is sound or has a reason. The skimmer agrees with jansson on what is JSON.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "coordinator/batch/input/line.h"
#include "coordinator/batch/output/results.h"
#include "coordinator/batch/output/state.h"

#define LINE_BYTES_MAX 100
#define ITEMS_MAX 2000 /* A little gzip can hold a million. */

static void check_item(const ls_batch_item *item, json_t *ids)
{
    char *id = json_dumps(item->custom_id, JSON_ENCODE_ANY);
    assert(id && !json_object_get(ids, id));
    json_object_set_new(ids, id, json_true());
    free(id);

    ls_error err = {0};
    ls_batch_request request;
    if (ls_batch_line_parse(item, &request, &err) == LS_OK) {
        assert(request.op && json_is_object(request.body));
        json_t *line = ls_json_span_parse(item->line.text),
               *asked = json_object_get(line, "custom_id");
        assert(!asked || json_is_null(asked) || json_equal(asked, item->custom_id));
        json_decref(line);
    } else {
        json_t *message = json_string(err.message); /* NULL unless it is UTF-8. */
        assert(request.code && message);
        json_decref(message);
    }
    ls_batch_request_free(&request);
}

static void as_input(int fd, ls_error *err)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    ls_batch_input *input;
    ls_status status = ls_batch_input_open(path, &input, err);
    assert(status == LS_OK);
    json_t *ids = json_object();
    ls_batch_item item;
    for (int64_t last = 1;
         ls_batch_input_take(input, &item, &status, err) && item.place < ITEMS_MAX;
         last = item.line.number) {
        assert(item.line.number >= last);
        check_item(&item, ids);
    }
    json_decref(ids);
    ls_batch_input_close(&input);
}

static void as_long_lines(int fd, ls_error *err)
{
    lseek(fd, 0, SEEK_SET);
    ls_batch_reader *reader = ls_batch_reader_create(fd, "input", LINE_BYTES_MAX);
    ls_batch_line line;
    while (ls_batch_reader_next(reader, 0, &line, err) == LS_OK && line.kind != LS_BATCH_LINE_END)
        assert(line.kind != LS_BATCH_LINE_PENDING && line.text.size <= LINE_BYTES_MAX);
    ls_batch_reader_destroy(&reader);
}

static void as_output(int fd, size_t size, ls_error *err)
{
    ls_batch_results results;
    if (ls_batch_results_read(fd, "output", &results, err) == LS_OK) {
        assert(results.whole_bytes <= (int64_t)size);
        for (size_t i = 0; i < results.count; i++) {
            const ls_batch_record *record = &results.records[i];
            assert(ls_batch_results_find(&results, record->place) == record);
            assert(record->offset + record->size <= results.whole_bytes);
        }
    }
    ls_batch_results_free(&results);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("batch", 0);
    ssize_t written = write(fd, data, size);
    assert(written == (ssize_t)size);
    ls_error err = {0};
    as_input(fd, &err);
    as_long_lines(fd, &err);
    as_output(fd, size, &err);
    close(fd);

    ls_batch_state state;
    if (ls_batch_state_parse((ls_json_span){(const char *)data, size}, "state", &state, &err) ==
        LS_OK)
        assert(ls_batch_state_check_settings(&state, &state, false, "output", &err) == LS_OK);
    ls_batch_state_free(&state);
    return 0;
}
