/* coordinator/batch/runner.h: keeps a window of a batch's requests with the coordinator, and writes
 * a record for each that has none, as its answer comes. */
#pragma once
#include "coordinator/batch/output/output.h"
#include "coordinator/batch/output/writer.h"
#include "transport/zmq/client.h"

typedef struct ls_batch_options {
    ls_batch_input *input;
    const ls_batch_output *found; /* What the writer's file holds already. */
    ls_batch_writer *writer;
    const ls_batch_state *state; /* For its seed, its shard, and the input that is expected. */
    ls_batch_tally tally;        /* So far; `requests` is 0 if it is not known. */
    int columns;                 /* Of the terminal for a bar; 0: log lines. */
    ls_client *client;
    int window; /* Requests in flight; at least 1. */
    /* Once true, no more is sent, and a request that the job's end cuts short gets no record. */
    bool (*is_ending)(void);
} ls_batch_options;

/* Shows progress and a summary. A bad line is an error record, and no failure. */
ls_status ls_batch_run(const ls_batch_options *options, ls_error *err);
