/* cli/commands/batch.c: answers a file of requests, or those that its output lacks. All that can
 * refuse a resumption comes before the model is loaded, and no file is changed until it has been.
 */
#include <sodium.h>
#include <string.h>

#include "cli/batch/dry_run.h"
#include "cli/batch/identity.h"
#include "cli/commands/commands.h"
#include "cli/job.h"
#include "cli/job/ending.h"
#include "cli/job/launcher.h"
#include "common/clock.h"
#include "common/log.h"
#include "coordinator/batch/runner.h"

/* Enough waiting behind the running sequences that no step goes short. */
#define WINDOW_PER_SLOT 4

typedef struct batch {
    ls_options options; /* A copy, since a resumption may add a name for the model. */
    const char *names[2];
    ls_batch_input *input;
    ls_batch_writer *writer;
    ls_batch_output found;
    ls_batch_state state;
    ls_batch_tally tally;
} batch;

static ls_status check_options(batch *self, ls_error *err)
{
    const ls_options *options = &self->options;
    if (!options->output && (!options->dry_run || options->retry_errors))
        return ls_fail(err, LS_ERR_OPTION, "batch needs --output-file; add --output-file FILE");
    if (options->json && !options->dry_run)
        return ls_fail(err, LS_ERR_OPTION, "--json is for --dry-run; results are JSON anyway");
    if (options->retry_errors && strcmp(options->output, "-") == 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--retry-errors needs the file with the error records; give it as -o");
    return ls_shard_choice_parse(options->shard, &self->state.shard, err);
}

static ls_status check_same_job(batch *self, ls_error *err)
{
    const ls_options *options = &self->options;
    const ls_batch_state *old = &self->found.state;
    ls_batch_state *now = &self->state;
    if (memcmp(&old->shard, &now->shard, sizeof now->shard) != 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is shard %d/%d, not %d/%d; give --shard %d/%d, or another output",
                       options->output, old->shard.index, old->shard.count, now->shard.index,
                       now->shard.count, old->shard.index, old->shard.count);
    if (ls_options_given(options, "seed") && options->seed != old->seed)
        return ls_fail(
            err, LS_ERR_OPTION,
            "%s was made with another setting: --seed was %jd, not %jd; leave it out, or "
            "give another output",
            options->output, (intmax_t)old->seed, (intmax_t)options->seed);
    LS_TRY(ls_batch_state_check_settings(old, now, options->retry_errors, options->output, err));
    LS_TRY(ls_identify_model(options, now, err));
    return ls_batch_state_check_files(old, now, options->output, err);
}

static ls_status take_over(batch *self, ls_error *err)
{
    LS_TRY(check_same_job(self, err));
    ls_batch_state *state = &self->state;
    state->seed = self->found.state.seed;
    /* The model may have moved, but lines and results go on calling it as they did. */
    if (self->options.served_model_names.count == 0 &&
        !json_equal(state->name, self->found.state.name)) {
        self->names[0] = json_string_value(self->found.state.name);
        self->names[1] = self->options.model;
        self->options.served_model_names = (ls_texts){LS_COUNT(self->names), self->names};
    }
    json_decref(state->name);
    state->name = json_incref(self->found.state.name);
    return LS_OK;
}

static ls_status read_output(batch *self, ls_error *err)
{
    const ls_options *options = &self->options;
    if (options->dry_run)
        return options->output && strcmp(options->output, "-") != 0
                   ? ls_batch_output_read(options->output, -1, &self->found, err)
                   : LS_OK;
    LS_TRY(ls_batch_writer_open(options->output, &self->writer, err));
    int fd = ls_batch_writer_file(self->writer);
    return fd >= 0 ? ls_batch_output_read(options->output, fd, &self->found, err) : LS_OK;
}

static ls_status survey(batch *self, ls_error *err)
{
    const ls_options *options = &self->options;
    /* Nothing may run before all of the input is known to be the same. */
    if (self->found.results.count > 0 && !ls_batch_input_is_file(self->input))
        LS_TRY(ls_batch_input_spool(self->input, options->output, err));
    bool is_file = ls_batch_input_is_file(self->input);
    if (is_file)
        LS_TRY(ls_batch_output_survey(&self->found, self->input, self->state.shard,
                                      options->retry_errors, &self->tally, err));
    self->state.input = ls_batch_input_prefix(self->input);
    if (is_file)
        ls_batch_input_rewind(self->input);
    if (options->retry_errors)
        self->tally.failed = 0;
    return LS_OK;
}

static ls_status prepare(void *context, ls_error *err)
{
    batch *self = context;
    const ls_options *options = &self->options;
    double start = ls_clock_now();
    LS_TRY(ls_batch_input_open(options->input, &self->input, err));
    LS_TRY(read_output(self, err));
    LS_TRY(ls_identify_settings(options, &self->state, err));

    /* With no record to keep, there is nothing that a change could be mixed with. */
    const ls_batch_results *results = &self->found.results;
    self->state.seed = options->seed;
    if (!ls_options_given(options, "seed"))
        self->state.seed = (int64_t)randombytes_random() << 31 ^ randombytes_random();
    if (results->count > (options->retry_errors ? results->failed : 0))
        LS_TRY(take_over(self, err));
    LS_TRY(survey(self, err));
    int64_t done = self->tally.succeeded + self->tally.failed;
    if (results->count > 0)
        ls_log(LS_LOG_INFO, "resuming %s: %jd of %jd requests are done, checked in %.1f s",
               options->output, (intmax_t)done, (intmax_t)self->tally.requests,
               ls_clock_now() - start);
    return LS_OK;
}

/* In this order: whenever a kill comes, the state is true of every record. */
static ls_status begin_file(batch *self, ls_error *err)
{
    const ls_options *options = &self->options;
    if (!self->state.files)
        LS_TRY(ls_identify_model(options, &self->state, err));
    LS_TRY(ls_batch_writer_tidy(self->writer, &self->found.results, options->retry_errors, err));
    return ls_batch_state_save(&self->state, options->output, err);
}

static ls_status run(void *context, const ls_job_view *job, ls_error *err)
{
    batch *self = context;
    if (ls_batch_writer_file(self->writer) >= 0)
        LS_TRY(begin_file(self, err));
    ls_batch_options options = {
        .input = self->input,
        .found = &self->found,
        .writer = self->writer,
        .state = &self->state,
        .tally = self->tally,
        .columns = job->options->log_level <= LS_LOG_INFO ? ls_launcher_terminal_columns() : 0,
        .client = job->client,
        .window = LS_MIN((int64_t)WINDOW_PER_SLOT * job->capacity.slots * job->grid.replicas,
                         job->options->max_queued_sequences),
        .is_ending = ls_job_is_ending,
    };
    /* Results on the same terminal would tear the bar. */
    if (strcmp(job->options->output, "-") == 0)
        options.columns = 0;
    return ls_batch_run(&options, err);
}

static ls_status dry_run(batch *self, ls_error *err)
{
    LS_TRY(prepare(self, err));
    return ls_batch_dry_run(&self->options, self->input, self->state.shard, &self->found, err);
}

ls_status ls_command_batch(const ls_options *options, ls_error *err)
{
    batch self = {.options = *options};
    ls_job_command command = {.context = &self, .prepare = prepare, .run = run};
    ls_status status = check_options(&self, err);
    if (status == LS_OK)
        status = options->dry_run ? dry_run(&self, err) : ls_job_run(&self.options, &command, err);
    ls_batch_state_free(&self.state);
    ls_batch_output_free(&self.found);
    ls_batch_input_close(&self.input);
    ls_batch_writer_close(&self.writer);
    return status;
}
