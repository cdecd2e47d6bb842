/* coordinator/batch/runner.h: keeps a window of a batch's requests with the coordinator, and writes
 * one record for each line as its answer comes. */
#pragma once
#include "coordinator/batch/reader.h"
#include "coordinator/batch/writer.h"
#include "transport/zmq/client.h"

typedef struct ls_batch_options {
    ls_batch_reader *reader;
    ls_batch_writer *writer;
    ls_client *client;
    int window; /* Requests in flight; at least 1. */
    /* Once true, no more is sent, and a request that the job's end cuts short gets no record. */
    bool (*is_ending)(void);
} ls_batch_options;

/* Logs progress and a summary. A bad line is an error record, and no failure. */
ls_status ls_batch_run(const ls_batch_options *options, ls_error *err);
