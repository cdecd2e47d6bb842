#include "coordinator/batch/merge.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/memory.h"
#include "coordinator/batch/output/writer.h"

#define SHARDS_NAMED 20

typedef struct merger {
    ls_batch_input *input;
    const char *path;
    ls_batch_output *parts;
    const ls_batch_output *first; /* Of those with a state. */
    const ls_batch_output **by_shard;
    int64_t *missing; /* By shard. */
    int shards;
    ls_batch_tally tally;
    ls_batch_writer *writer;
    ls_new_file draft;
    ls_buffer line, old_line;
} merger;

static ls_status place_part(merger *self, const ls_batch_output *part, ls_error *err)
{
    ls_shard_choice shard = part->state.shard;
    if (!self->first) {
        self->first = part;
        self->shards = shard.count;
        self->by_shard = LS_NEW(const ls_batch_output *, shard.count);
        self->missing = LS_NEW(int64_t, shard.count);
    }
    const ls_batch_output *first = self->first;
    const ls_batch_output *rival =
        shard.count == self->shards ? self->by_shard[shard.index] : first;
    if (rival)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is shard %d/%d, and %s is %d/%d; give each shard of one job once",
                       rival->path, rival->state.shard.index, rival->state.shard.count, part->path,
                       shard.index, shard.count);
    if (ls_batch_state_check_files(&first->state, &part->state, first->path, err) != LS_OK ||
        ls_batch_state_check_settings(&first->state, &part->state, true, first->path, err) != LS_OK)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s does not belong with the others, since %.*s; run that shard again, as "
                       "they were run, into a new file",
                       part->path, (int)(strrchr(err->message, ';') - err->message), err->message);
    self->by_shard[shard.index] = part;
    return LS_OK;
}

static ls_status read_parts(merger *self, const char *const *paths, int count, ls_error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) /* Every part stays open. */
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    for (int i = 0; i < count; i++) {
        /* A shell's pattern brings these along. */
        if (fnmatch("*" LS_STATE_SUFFIX, paths[i], 0) == 0 ||
            fnmatch("*" LS_NEW_FILE_SUFFIX, paths[i], 0) == 0)
            continue;
        LS_TRY(ls_batch_output_read(paths[i], -1, &self->parts[i], err));
        if (self->parts[i].fd < 0)
            return ls_fail(err, LS_ERR_IO, "%s does not exist; check the path", paths[i]);
        if (self->parts[i].state.name)
            LS_TRY(place_part(self, &self->parts[i], err));
    }
    if (!self->first)
        return ls_fail(err, LS_ERR_INTERRUPTED, "no shard has begun; run lockstep batch first");
    return LS_OK;
}

static ls_status report_missing(const merger *self, int64_t first_line, ls_error *err)
{
    ls_buffer list = {0};
    for (int shard = 0, named = 0; shard < self->shards && named <= SHARDS_NAMED; shard++) {
        if (self->missing[shard] == 0)
            continue;
        if (named++ == SHARDS_NAMED)
            ls_buffer_append_text(&list, ", ...");
        else
            ls_buffer_append_format(&list, "%s%d/%d%s", list.size ? ", " : "", shard, self->shards,
                                    self->by_shard[shard] ? "" : " (not begun, or not given)");
    }
    const ls_batch_tally *tally = &self->tally;
    ls_error_record(err, LS_ERR_INTERRUPTED,
                    "%jd of %jd requests have no record, the first on line %jd, so nothing was "
                    "written; finish these shards: %s",
                    (intmax_t)(tally->requests - tally->succeeded - tally->failed),
                    (intmax_t)tally->requests, (intmax_t)first_line, list.data);
    ls_buffer_free(&list);
    return err->status;
}

static ls_status prove(merger *self, ls_error *err)
{
    int64_t first_missing = 0;
    ls_status status;
    for (ls_batch_item item; ls_batch_input_take(self->input, &item, &status, err);) {
        int shard = ls_shard_of(item.place, self->shards);
        const ls_batch_record *record = NULL;
        if (self->by_shard[shard])
            LS_TRY(ls_batch_output_match(self->by_shard[shard], self->input, &item, false, &record,
                                         err));
        self->tally.requests++;
        self->tally.succeeded += record && !record->failed;
        self->tally.failed += record && record->failed;
        self->missing[shard] += !record;
        if (!record && !first_missing)
            first_missing = item.line.number;
    }
    LS_TRY(status);
    for (int shard = 0; shard < self->shards; shard++) {
        if (self->by_shard[shard])
            LS_TRY(ls_batch_output_check_rest(self->by_shard[shard], self->input, false, err));
    }
    return first_missing ? report_missing(self, first_missing, err) : LS_OK;
}

static ls_status load(merger *self, int64_t place, ls_error *err)
{
    const ls_batch_output *part = self->by_shard[ls_shard_of(place, self->shards)];
    return ls_batch_record_load(ls_batch_results_find(&part->results, place), part->fd, part->path,
                                &self->line, err);
}

/* So that a merge may be repeated, as by two tasks of an array that end together. */
static ls_status check_merged_already(merger *self, int fd, off_t size, ls_error *err)
{
    ls_batch_record old = {0};
    bool same = true;
    for (int64_t place = 1; same && place <= self->tally.requests; place++) {
        LS_TRY(load(self, place, err));
        old.size = (uint32_t)self->line.size;
        same = ls_batch_record_load(&old, fd, self->path, &self->old_line, err) == LS_OK &&
               memcmp(self->line.data, self->old_line.data, old.size) == 0;
        old.offset += old.size;
    }
    if (same && old.offset == size)
        return LS_OK;
    return ls_fail(err, LS_ERR_OPTION,
                   "%s holds something else, and results are never overwritten; move it away, or "
                   "give another output",
                   self->path);
}

static ls_status write_file(merger *self, ls_error *err)
{
    ls_batch_state state;
    ls_status status = ls_batch_state_load(self->path, &state, err); /* Spares another's file. */
    ls_batch_state_free(&state);
    LS_TRY(status);
    LS_TRY(ls_new_file_open(self->path, &self->draft, err));
    for (int64_t place = 1; place <= self->tally.requests; place++) {
        LS_TRY(load(self, place, err));
        LS_TRY(ls_new_file_add(&self->draft, self->line.data, self->line.size, err));
    }
    state = self->first->state;
    state.shard = (ls_shard_choice){0, 1};
    state.input = ls_batch_input_prefix(self->input);
    LS_TRY(ls_batch_state_save(&state, self->path, err));
    return ls_batch_writer_replace(self->writer, &self->draft, err);
}

static ls_status merge(merger *self, const char *const *parts, int part_count, ls_error *err)
{
    LS_TRY(read_parts(self, parts, part_count, err));
    LS_TRY(prove(self, err));
    LS_TRY(ls_batch_writer_open(self->path, &self->writer, err));
    int fd = ls_batch_writer_file(self->writer);
    if (fd >= 0) {
        off_t size = lseek(fd, 0, SEEK_END);
        return size > 0 ? check_merged_already(self, fd, size, err) : write_file(self, err);
    }
    for (int64_t place = 1; place <= self->tally.requests; place++) {
        LS_TRY(load(self, place, err));
        LS_TRY(ls_batch_writer_add_line(self->writer, &self->line, err));
    }
    return LS_OK;
}

ls_status ls_batch_merge(ls_batch_input *input, const char *const *parts, int part_count,
                         const char *output, ls_batch_tally *out, ls_error *err)
{
    merger self = {.input = input, .path = output, .parts = LS_NEW(ls_batch_output, part_count)};
    ls_status status = merge(&self, parts, part_count, err);
    *out = self.tally;
    ls_new_file_free(&self.draft);
    ls_batch_writer_close(&self.writer);
    for (int i = 0; i < part_count; i++)
        ls_batch_output_free(&self.parts[i]);
    ls_buffer_free(&self.line);
    ls_buffer_free(&self.old_line);
    free(self.missing);
    free(self.by_shard);
    free(self.parts);
    return status;
}
