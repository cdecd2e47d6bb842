#include "coordinator/batch/output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ls_status ls_batch_output_read(const char *path, int fd, ls_batch_output *out, ls_error *err)
{
    *out = (ls_batch_output){.path = path, .fd = fd};
    if (fd < 0) {
        out->fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        out->owns_fd = out->fd >= 0;
        if (out->fd < 0 && errno == ENOENT)
            return ls_batch_state_load(path, &out->state, err);
    }
    struct stat info;
    if (out->fd < 0 || fstat(out->fd, &info) != 0)
        return ls_fail(err, LS_ERR_IO, "cannot open %s: %s; check the path and its permissions",
                       path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return ls_fail(err, LS_ERR_OPTION, "%s is not a file; give a batch's output", path);
    /* In this order, since a running job writes its state before its first record. */
    LS_TRY(ls_batch_state_load(path, &out->state, err));
    if (info.st_size == 0)
        return LS_OK;
    if (!out->state.name)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is not empty, and has no %s" LS_STATE_SUFFIX
                       " to say what made it; bring that file back, or give another output",
                       path, path);
    return ls_batch_results_read(out->fd, path, &out->results, err);
}

ls_status ls_batch_output_match(const ls_batch_output *self, const ls_batch_input *input,
                                const ls_batch_item *item, bool errors_may_change,
                                const ls_batch_record **record, ls_error *err)
{
    const ls_batch_record *found = *record = ls_batch_results_find(&self->results, item->place);
    if (!found || ls_batch_record_answers(found, item))
        return LS_OK;
    *record = NULL;
    if (found->failed && errors_may_change)
        return LS_OK;
    const char *name = ls_batch_input_name(input);
    intmax_t line = item->line.number;
    if (!found->failed && found->digest == item->digest && item->repeats)
        return ls_fail(err, LS_ERR_INPUT,
                       "the input has changed: line %jd of %s now has the custom_id of line %jd, "
                       "whose result is in %s; give it another",
                       (intmax_t)item->repeats, name, line, self->path);
    return ls_fail(err, LS_ERR_INPUT,
                   "the input has changed: line %jd of %s is not the request that has %s in %s; %s",
                   line, name, found->failed ? "an error record" : "a result", self->path,
                   found->failed ? "run the batch with --retry-errors to answer it as it is now"
                                 : "restore the input and only append to it, or give another "
                                   "output");
}

ls_status ls_batch_output_check_rest(const ls_batch_output *self, const ls_batch_input *input,
                                     bool errors_may_change, ls_error *err)
{
    int64_t requests = ls_batch_input_prefix(input).requests;
    ls_shard_choice shard = self->state.shard;
    for (size_t i = 0; i < self->results.count; i++) {
        const ls_batch_record *record = &self->results.records[i];
        if (record->place > requests && !(record->failed && errors_may_change))
            return ls_fail(err, LS_ERR_INPUT,
                           "the input has changed: %s has %jd requests, but %s answers request "
                           "%jd; restore the input, or give another output",
                           ls_batch_input_name(input), (intmax_t)requests, self->path,
                           (intmax_t)record->place);
        if (ls_shard_of(record->place, shard.count) != shard.index)
            return ls_fail(err, LS_ERR_INPUT,
                           "%s is shard %d/%d, but answers request %jd, which is another's; keep "
                           "each shard in a file of its own, and join them with lockstep merge",
                           self->path, shard.index, shard.count, (intmax_t)record->place);
    }
    return LS_OK;
}

ls_status ls_batch_output_survey(const ls_batch_output *self, ls_batch_input *input,
                                 ls_shard_choice shard, bool errors_may_change, ls_batch_tally *out,
                                 ls_error *err)
{
    *out = (ls_batch_tally){0};
    const ls_batch_prefix *seen = &self->state.input;
    bool kept = errors_may_change || self->results.count == 0 || seen->requests == 0;
    ls_status status;
    for (ls_batch_item item; ls_batch_input_take(input, &item, &status, err);) {
        if (item.place == seen->requests)
            kept |= strcmp(ls_batch_input_prefix(input).digest, seen->digest) == 0;
        if (ls_shard_of(item.place, shard.count) != shard.index)
            continue;
        const ls_batch_record *record;
        LS_TRY(ls_batch_output_match(self, input, &item, errors_may_change, &record, err));
        out->requests++;
        out->succeeded += record && !record->failed;
        out->failed += record && record->failed;
    }
    LS_TRY(status);
    LS_TRY(ls_batch_output_check_rest(self, input, errors_may_change, err));
    if (!kept)
        return ls_fail(err, LS_ERR_INPUT,
                       "the input has changed: %s no longer begins with the %jd requests that it "
                       "had, though those answered in %s are the same; restore it, or add "
                       "--retry-errors to accept the change",
                       ls_batch_input_name(input), (intmax_t)seen->requests, self->path);
    return LS_OK;
}

void ls_batch_output_free(ls_batch_output *self)
{
    if (self->owns_fd)
        close(self->fd);
    ls_batch_state_free(&self->state);
    ls_batch_results_free(&self->results);
    *self = (ls_batch_output){0};
}
