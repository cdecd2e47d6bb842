#include "coordinator/batch/output/results.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "coordinator/batch/input/ids.h"

#define ID_PREFIX "batch_req_"
#define DIGEST_DIGITS 16
#define PIECE_BYTES (1 << 20)
#define LINE_BYTES_MAX INT32_MAX

json_t *ls_batch_record_id(int64_t place, uint64_t digest)
{
    return json_sprintf(ID_PREFIX "%" PRId64 "_%016" PRIx64, place, digest);
}

/* The span has its quotes. */
static bool read_id(ls_json_span id, ls_batch_record *out)
{
    if (!ls_json_span_starts_with(id, "\"" ID_PREFIX))
        return false;
    const char *place = id.text + strlen("\"" ID_PREFIX);
    size_t digits = strspn(place, "0123456789");
    const char *digest = place + digits + 1;
    if (digits > 18 || place[digits] != '_' ||
        strspn(digest, "0123456789abcdef") != DIGEST_DIGITS || digest[DIGEST_DIGITS] != '"')
        return false;
    out->place = strtoll(place, NULL, 10);
    out->digest = strtoull(digest, NULL, 16);
    return out->place > 0;
}

typedef struct scan {
    ls_batch_results *results;
    const char *name;
    size_t capacity;
    int64_t lines;
} scan;

static ls_status refuse_foreign(const scan *self, ls_error *err)
{
    return ls_fail(err, LS_ERR_OPTION,
                   "line %jd of %s is not a record that a batch wrote; take it out, or give "
                   "another output",
                   (intmax_t)self->lines + 1, self->name);
}

/* A kill cuts a record short. A host that crashes may also leave zeros in place of a page. */
static bool looks_torn(ls_json_span line)
{
    line = ls_json_span_trim(line);
    return line.size == 0 || *line.text == '{' || memchr(line.text, 0, line.size);
}

static ls_status take_line(scan *self, ls_json_span line, ls_error *err)
{
    static const char *const names[] = {"id", "custom_id", "error", "response"};
    ls_batch_results *results = self->results;
    ls_json_span values[LS_COUNT(names)];
    ls_batch_record record = {.offset = results->whole_bytes, .size = (uint32_t)line.size};
    if (memchr(line.text, 0, line.size) || !ls_skim_members(line, names, LS_COUNT(names), values)) {
        if (!looks_torn(line))
            return refuse_foreign(self, err);
        results->spoilt++;
    } else if (!read_id(values[0], &record) || !values[2].text || !values[3].text) {
        return refuse_foreign(self, err);
    } else {
        json_t *custom_id = ls_json_span_parse(values[1]);
        record.id_hash = ls_id_hash(custom_id);
        json_decref(custom_id);
        record.failed = !ls_json_span_is(values[2], "null");
        if (results->count == self->capacity) {
            self->capacity = LS_MAX(2 * self->capacity, 64);
            results->records = ls_resize(results->records, self->capacity, sizeof record);
        }
        results->records[results->count++] = record;
    }
    results->whole_bytes += (int64_t)line.size;
    self->lines++;
    return LS_OK;
}

static ls_status fail_to_read(const char *name, ssize_t outcome, ls_error *err)
{
    return ls_fail(err, LS_ERR_IO, "cannot read %s: %s; check its mount", name,
                   outcome < 0 ? strerror(errno) : "it has become shorter");
}

static ls_status take_lines(scan *self, int fd, ls_buffer *bytes, ls_error *err)
{
    for (;;) {
        size_t kept = bytes->size, start = 0;
        ssize_t size = pread(fd, ls_buffer_extend(bytes, PIECE_BYTES), PIECE_BYTES,
                             self->results->whole_bytes + (off_t)kept);
        if (size < 0)
            return fail_to_read(self->name, size, err);
        ls_buffer_truncate(bytes, kept + size);
        if (bytes->size > LINE_BYTES_MAX)
            return refuse_foreign(self, err);
        if (size == 0)
            return self->results->count > 0 || looks_torn((ls_json_span){bytes->data, kept})
                       ? LS_OK
                       : refuse_foreign(self, err);
        for (const char *end; (end = memchr(bytes->data + kept, '\n', bytes->size - kept));) {
            kept = end + 1 - bytes->data;
            LS_TRY(take_line(self, (ls_json_span){bytes->data + start, kept - start}, err));
            start = kept;
        }
        if (start > 0)
            memmove(bytes->data, bytes->data + start, bytes->size - start);
        ls_buffer_truncate(bytes, bytes->size - start);
    }
}

static int by_place(const void *one, const void *other)
{
    const ls_batch_record *a = one, *b = other;
    return (a->place > b->place) - (a->place < b->place);
}

/* Of two records for a place, a result comes before an error, and else the older. */
static int by_place_and_worth(const void *one, const void *other)
{
    const ls_batch_record *a = one, *b = other;
    return a->place != b->place     ? by_place(a, b)
           : a->failed != b->failed ? a->failed - b->failed
                                    : (a->offset > b->offset) - (a->offset < b->offset);
}

ls_status ls_batch_results_read(int fd, const char *name, ls_batch_results *out, ls_error *err)
{
    *out = (ls_batch_results){0};
    ls_buffer bytes = {0};
    ls_status status = take_lines(&(scan){.results = out, .name = name}, fd, &bytes, err);
    ls_buffer_free(&bytes);
    if (status != LS_OK || out->count == 0)
        return status;

    qsort(out->records, out->count, sizeof *out->records, by_place_and_worth);
    size_t kept = 0;
    for (size_t i = 0; i < out->count; i++) {
        ls_batch_record record = out->records[i];
        const ls_batch_record *last = kept ? &out->records[kept - 1] : NULL;
        if (!last || last->place != record.place) {
            out->records[kept++] = record;
            out->failed += record.failed;
        } else if (record.failed || record.digest == last->digest) {
            out->spoilt++;
        } else {
            return ls_fail(err, LS_ERR_OPTION,
                           "%s has results of two different inputs for request %jd; keep each "
                           "batch's output in a file of its own",
                           name, (intmax_t)record.place);
        }
    }
    out->count = kept;
    return LS_OK;
}

const ls_batch_record *ls_batch_results_find(const ls_batch_results *self, int64_t place)
{
    ls_batch_record key = {.place = place};
    return self->count ? bsearch(&key, self->records, self->count, sizeof key, by_place) : NULL;
}

bool ls_batch_record_answers(const ls_batch_record *self, const ls_batch_item *item)
{
    return self->digest == item->digest && self->id_hash == ls_id_hash(item->custom_id);
}

ls_status ls_batch_record_load(const ls_batch_record *self, int fd, const char *name,
                               ls_buffer *line, ls_error *err)
{
    ls_buffer_truncate(line, 0);
    char *to = ls_buffer_extend(line, self->size);
    for (size_t at = 0; at < self->size;) {
        ssize_t size = pread(fd, to + at, self->size - at, self->offset + (off_t)at);
        if (size <= 0)
            return fail_to_read(name, size, err);
        at += size;
    }
    return LS_OK;
}

void ls_batch_results_free(ls_batch_results *self)
{
    free(self->records);
    *self = (ls_batch_results){0};
}
