/* `lockstep bench throughput`: many streamed requests, timed by their client. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands/bench/bench.h"
#include "cli/commands/bench/http.h"
#include "cli/commands/commands.h"
#include "common/clock.h"
#include "common/memory.h"
#include "common/random.h"

#define SLOTS_MAX 1024 /* Unless --max-num-seqs asks for more. */
#define WARMUP_TOKENS 8

typedef struct request_times {
    double sent, last_token; /* 0 until it has happened. */
} request_times;

typedef struct load {
    const ls_job_view *job;
    ls_http_load *http; /* NULL: through ZeroMQ. */
    int sent, ended;
    double start, next_arrival, seconds;
    request_times *times;
    int64_t output_tokens;
    ls_timings first_token, inter_token, whole_request;
} load;

static int concurrency(const ls_options *options)
{
    int most = LS_MIN(options->num_prompts, options->max_queued_sequences);
    return options->max_concurrency > 0 ? LS_MIN(most, options->max_concurrency) : most;
}

static ls_status warm_up(const ls_job_view *job, ls_error *err)
{
    const ls_options *options = job->options;
    json_t *request = ls_bench_request(options, LS_MIN(options->output_len, WARMUP_TOKENS), false);
    json_t *answer = NULL;
    for (int replica = 0; replica < job->grid.replicas; replica++)
        ls_bench_add_prompt(request, job, options->num_prompts + replica, options->input_len);
    ls_status status = ls_client_call(job->client, "completion", request, &answer, err);
    json_decref(request);
    json_decref(answer);
    return status;
}

static ls_status send_next(load *self, ls_error *err)
{
    const ls_options *options = self->job->options;
    int number = self->sent++;
    char id[16];
    snprintf(id, sizeof id, "%d", number);
    json_t *request = ls_bench_request(options, options->output_len, true);
    ls_bench_add_prompt(request, self->job, number, options->input_len);
    self->times[number].sent = ls_clock_now();
    ls_status status = LS_OK;
    if (self->http)
        ls_http_load_send(self->http, id, request);
    else
        status = ls_client_send(self->job->client, id, "completion", request, err);
    json_decref(request);
    if (options->request_rate > 0) {
        double unit = ls_random_unit(ls_random(~options->seed, number));
        self->next_arrival -= log(unit) / options->request_rate;
    }
    return status;
}

static void record(load *self, const ls_reply *reply)
{
    double now = ls_clock_now();
    request_times *times = &self->times[strtol(reply->id, NULL, 10)];
    if (reply->event == LS_REPLY_DONE) {
        ls_timings_add(&self->whole_request, now - times->sent, 1);
        self->ended++;
        self->seconds = now - self->start;
        return;
    }
    int index, tokens = ls_bench_chunk_tokens(reply->body, 0, &index);
    if (tokens == 0)
        return;
    if (times->last_token > 0)
        ls_timings_add(&self->inter_token, now - times->last_token, tokens);
    else
        ls_timings_add(&self->first_token, now - times->sent, 1);
    times->last_token = now;
    self->output_tokens += tokens;
}

/* Sends at most one request between two replies, so that neither holds the other up. */
static ls_status drive(load *self, ls_error *err)
{
    const ls_options *options = self->job->options;
    self->start = self->next_arrival = ls_clock_now();
    while (self->ended < options->num_prompts) {
        double patience = INFINITY;
        if (self->sent < LS_MIN(options->num_prompts, self->ended + concurrency(options)))
            patience = LS_MAX(self->next_arrival - ls_clock_now(), 0);
        if (patience == 0)
            LS_TRY(send_next(self, err));
        ls_reply reply;
        LS_TRY(self->http ? ls_http_load_receive(self->http, patience, &reply, err)
                          : ls_client_receive(self->job->client, patience, &reply, err));
        if (reply.event == LS_REPLY_ERROR)
            return ls_reply_fail(&reply, err);
        if (reply.event != LS_REPLY_NONE)
            record(self, &reply);
    }
    return LS_OK;
}

static json_t *latencies_json(ls_timings *timings)
{
    if (ls_timings_count(timings) == 0)
        return json_null();
    return json_pack("{s:f, s:f, s:f, s:f}", "mean", ls_timings_mean(timings), "p50",
                     ls_timings_percentile(timings, 50), "p90", ls_timings_percentile(timings, 90),
                     "p99", ls_timings_percentile(timings, 99));
}

static void print_latencies(const char *name, ls_timings *timings)
{
    if (ls_timings_count(timings) > 0)
        printf("%-20s %10.2f %10.2f %10.2f %10.2f\n", name, ls_timings_mean(timings),
               ls_timings_percentile(timings, 50), ls_timings_percentile(timings, 90),
               ls_timings_percentile(timings, 99));
}

static ls_status report(load *self, json_int_t preemptions, ls_error *err)
{
    const ls_options *options = self->job->options;
    double request_rate = options->num_prompts / self->seconds;
    double output_rate = (double)self->output_tokens / self->seconds;
    double total_rate = output_rate + request_rate * options->input_len;
    if (options->json) {
        json_t *line = json_pack(
            "{s:i, s:i, s:i, s:f, s:I, s:f, s:f, s:f, s:o, s:o, s:o, s:I}", "num_prompts",
            options->num_prompts, "input_len", options->input_len, "output_len",
            options->output_len, "seconds", self->seconds, "output_tokens",
            (json_int_t)self->output_tokens, "output_tokens_per_second", output_rate,
            "total_tokens_per_second", total_rate, "requests_per_second", request_rate, "ttft_ms",
            latencies_json(&self->first_token), "itl_ms", latencies_json(&self->inter_token),
            "e2e_ms", latencies_json(&self->whole_request), "preemptions", preemptions);
        json_object_set_new(line, "transport", json_string(self->http ? "http" : "zmq"));
        return ls_bench_print_json(line, self->job, err);
    }
    printf("%d requests of %d + %d tokens in %.2f s, with %jd preemptions\n"
           "%.1f output tokens/s, %.1f tokens/s in all, %.2f requests/s\n\n",
           options->num_prompts, options->input_len, options->output_len, self->seconds,
           (intmax_t)preemptions, output_rate, total_rate, request_rate);
    printf("%-20s %10s %10s %10s %10s\n", "milliseconds", "mean", "p50", "p90", "p99");
    print_latencies("to the first token", &self->first_token);
    print_latencies("between tokens", &self->inter_token);
    print_latencies("whole request", &self->whole_request);
    return ls_bench_flush(err);
}

static ls_status measure(load *self, ls_error *err)
{
    LS_TRY(warm_up(self->job, err));
    if (self->job->http_url)
        LS_TRY(ls_http_load_create(self->job->http_url, &self->http, err));
    LS_TRY(drive(self, err));
    json_t *status;
    LS_TRY(ls_client_call(self->job->client, "status", NULL, &status, err));
    json_int_t preemptions = json_integer_value(json_object_get(status, "preemptions"));
    json_decref(status);
    return report(self, preemptions, err);
}

static ls_status run_load(void *context, const ls_job_view *job, ls_error *err)
{
    (void)context;
    load self = {.job = job, .times = LS_NEW(request_times, job->options->num_prompts)};
    ls_status status = measure(&self, err);
    ls_http_load_destroy(&self.http);
    free(self.times);
    ls_timings_free(&self.first_token);
    ls_timings_free(&self.inter_token);
    ls_timings_free(&self.whole_request);
    return status;
}

static ls_status announce(void *sized, ls_error *err)
{
    (void)err;
    ls_bench_log_sizes(sized);
    return LS_OK;
}

ls_status ls_command_bench_throughput(const ls_options *options, ls_error *err)
{
    ls_options sized = *options;
    if (!ls_options_given(options, "max-num-seqs"))
        sized.max_num_seqs =
            LS_MIN(LS_CEIL_DIV(concurrency(options), options->data_parallel_size), SLOTS_MAX);
    if (!ls_options_given(options, "max-model-len"))
        sized.max_model_len = options->input_len + options->output_len;
    sized.max_connections = 2 * concurrency(options); /* A close may be noticed late. */
    ls_job_command command = {.context = &sized, .prepare = announce, .run = run_load};
    return ls_job_run(&sized, &command, err);
}
