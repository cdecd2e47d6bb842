/* cli/commands/batch.c: answers a file of requests. */
#include "cli/commands/commands.h"
#include "cli/job.h"
#include "coordinator/batch/runner.h"
#include "transport/zmq/protocol.h"

/* Enough waiting behind the running sequences that no step goes short. */
#define WINDOW_PER_SLOT 4

typedef struct batch {
    const ls_options *options;
    ls_batch_reader *reader;
    ls_batch_writer *writer;
} batch;

static ls_status prepare(void *context, ls_error *err)
{
    batch *self = context;
    LS_TRY(ls_batch_reader_open(self->options->input, LS_MESSAGE_BYTES_MAX, &self->reader, err));
    return ls_batch_writer_open(self->options->output, &self->writer, err);
}

static ls_status run(void *context, const ls_job_view *job, ls_error *err)
{
    const batch *self = context;
    ls_batch_options options = {
        .reader = self->reader,
        .writer = self->writer,
        .client = job->client,
        .window = LS_MIN(WINDOW_PER_SLOT * job->capacity.slots, job->options->max_queued_sequences),
        .is_ending = ls_job_is_ending,
    };
    return ls_batch_run(&options, err);
}

ls_status ls_command_batch(const ls_options *options, ls_error *err)
{
    batch self = {.options = options};
    ls_status status = ls_job_run(
        options, &(ls_job_command){.context = &self, .prepare = prepare, .run = run}, err);
    ls_batch_reader_close(&self.reader);
    ls_batch_writer_close(&self.writer);
    return status;
}
