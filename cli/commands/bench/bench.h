/* cli/commands/bench/bench.h: what `bench step` and `bench throughput` share. */
#pragma once
#include <jansson.h>

#include "cli/job.h"
#include "common/buffer.h"
#include "transport/zmq/client.h"

/* For rank 0, before the job starts: it may yet refuse a size that the user never gave. */
void ls_bench_log_sizes(const ls_options *sized);

/* A completion of max_tokens whatever is sampled, greedy unless the options say otherwise. Its
 * "prompt" is an empty list. The caller owns it. */
json_t *ls_bench_request(const ls_options *options, int max_tokens, bool stream);

/* Adds random ids to the request's prompts. Different numbers give unrelated prompts. */
void ls_bench_add_prompt(json_t *request, const ls_job_view *job, uint64_t number, int length);

/* The tokens that a chunk brings to its choice number `at`; *index is that choice's. */
int ls_bench_chunk_tokens(const json_t *chunk, size_t at, int *index);

/* Durations: {0} is none. */
typedef struct ls_timings {
    ls_buffer milliseconds;
} ls_timings;

/* Adds `count` equal durations that together took `seconds`. */
void ls_timings_add(ls_timings *self, double seconds, int count);
int ls_timings_count(const ls_timings *self);

/* In milliseconds, of at least one duration. Percentiles interpolate, as numpy's do. */
double ls_timings_mean(const ls_timings *self);
double ls_timings_percentile(ls_timings *self, double percent);

void ls_timings_free(ls_timings *self);

/* Adds the job's model, device and counts of ranks and replicas, prints the report as a line of
 * JSON and frees it. */
ls_status ls_bench_print_json(json_t *report, const ls_job_view *job, ls_error *err);

/* Fails if anything printed so far could not be written. */
ls_status ls_bench_flush(ls_error *err);
