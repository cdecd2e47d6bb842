/* `lockstep bench coordinator`: what the coordinator costs, with a model that costs nothing. */
#include "coordinator/coordinator.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/hub/hub.h"
#include "cli/commands/bench/http.h"
#include "cli/commands/bench/null_model.h"
#include "cli/commands/bench/planning.h"
#include "cli/commands/commands.h"
#include "cli/job/http.h"
#include "common/clock.h"
#include "common/memory.h"
#include "common/thread.h"

#define SLOTS 1024
#define PROMPTS 16384
#define CLIENTS 4 /* To read a chunk costs a client more than to write it costs the server. */
#define SLOTS_KEPT_FULL 2 /* Open requests for each slot. */
#define BLOCKS_MAX (1 << 24)

typedef struct bench {
    ls_options options;
    ls_config config;
    char *folder;
    ls_schedule_options schedule;
    ls_coordinator *coordinator;
    ls_gateway *gateway;
    ls_null_replica *replicas;
} bench;

typedef struct client {
    const bench *bench;
    ls_thread thread;
    bool stream;
    int first_prompt, prompt_count, window;
    ls_client *zmq;
    ls_http_load *http;
    int64_t tokens;
    ls_error failure;
} client;

static ls_status send_request(client *self, int number, ls_error *err)
{
    const ls_options *options = &self->bench->options;
    ls_job_view job = {.options = options, .capacity = self->bench->schedule.capacity};
    json_t *request = ls_bench_request(options, options->output_len, self->stream);
    ls_bench_add_prompt(request, &job, self->first_prompt + number, options->input_len);
    char id[16];
    snprintf(id, sizeof id, "%d", number);
    ls_status status = LS_OK;
    if (self->http)
        ls_http_load_send(self->http, id, request);
    else
        status = ls_client_send(self->zmq, id, "completion", request, err);
    json_decref(request);
    return status;
}

static ls_status drive(client *self, ls_error *err)
{
    const bench *server = self->bench;
    ls_client_config remote = {.endpoint = ls_coordinator_endpoint(server->coordinator)};
    LS_TRY(server->gateway ? ls_http_load_create(ls_gateway_url(server->gateway), &self->http, err)
                           : ls_client_create(&remote, &self->zmq, err));
    for (int sent = 0, ended = 0; ended < self->prompt_count;) {
        while (sent < LS_MIN(self->prompt_count, ended + self->window))
            LS_TRY(send_request(self, sent++, err));
        ls_reply reply;
        LS_TRY(self->http ? ls_http_load_receive(self->http, INFINITY, &reply, err)
                          : ls_client_receive(self->zmq, INFINITY, &reply, err));
        if (reply.event == LS_REPLY_ERROR)
            return ls_reply_fail(&reply, err);
        if (reply.event == LS_REPLY_CHUNK)
            self->tokens += ls_bench_chunk_tokens(reply.body, 0, &(int){0});
        else if (reply.event == LS_REPLY_DONE && !self->stream)
            self->tokens += json_integer_value(
                json_object_get(json_object_get(reply.body, "usage"), "completion_tokens"));
        ended += reply.event == LS_REPLY_DONE;
    }
    return LS_OK;
}

static void *run_client(void *argument)
{
    client *self = argument;
    ls_error err;
    if (drive(self, &err) != LS_OK)
        self->failure = err;
    ls_http_load_destroy(&self->http);
    ls_client_destroy(&self->zmq);
    return NULL;
}

static int open_requests(const ls_options *options)
{
    return options->max_concurrency
               ?: SLOTS_KEPT_FULL * options->max_num_seqs * options->data_parallel_size;
}

static ls_status time_replies(const bench *self, bool stream, json_t *report, ls_error *err)
{
    int64_t prompts = self->options.num_prompts;
    client clients[CLIENTS] = {0};
    ls_status status = LS_OK;
    double start = ls_clock_now();
    for (int i = 0; i < CLIENTS && status == LS_OK; i++) {
        int first = (int)(prompts * i / CLIENTS);
        clients[i] = (client){.bench = self,
                              .stream = stream,
                              .first_prompt = first + (int)prompts * stream,
                              .prompt_count = (int)(prompts * (i + 1) / CLIENTS) - first,
                              .window = LS_CEIL_DIV(open_requests(&self->options), CLIENTS)};
        status = ls_thread_start(&clients[i].thread, "ls-client", run_client, &clients[i], err);
    }
    int64_t tokens = 0;
    for (client *it = clients; it < clients + CLIENTS; it++) {
        ls_thread_join(&it->thread);
        tokens += it->tokens;
        if (status == LS_OK && it->failure.status != LS_OK)
            status = (*err = it->failure).status;
    }
    LS_TRY(status);

    double seconds = ls_clock_now() - start;
    json_object_set_new(report, stream ? "streamed" : "whole",
                        json_pack("{s:I, s:f, s:f}", "tokens", (json_int_t)tokens,
                                  "tokens_per_second", (double)tokens / seconds,
                                  "requests_per_second", (double)prompts / seconds));
    if (!self->options.json)
        printf("%s replies: %.0f tokens/s, %.0f requests/s\n", stream ? "streamed" : "whole",
               (double)tokens / seconds, (double)prompts / seconds);
    return LS_OK;
}

static json_t *microseconds(ls_timings *timings)
{
    return json_pack("{s:f, s:f, s:f}", "mean", 1e3 * ls_timings_mean(timings), "p50",
                     1e3 * ls_timings_percentile(timings, 50), "p99",
                     1e3 * ls_timings_percentile(timings, 99));
}

static ls_status time_steps(const bench *self, json_t *report, ls_error *err)
{
    ls_planning_costs it;
    ls_status status = ls_time_planning(&self->schedule, self->options.input_len,
                                        self->options.output_len, &it, err);
    if (status == LS_OK)
        json_object_update_new(report, json_pack("{s:f, s:o, s:o, s:f, s:f}", "rows", it.rows,
                                                 "plan_us", microseconds(&it.plan), "commit_us",
                                                 microseconds(&it.commit), "plan_bytes",
                                                 it.plan_bytes, "result_bytes", it.result_bytes));
    if (status == LS_OK && !self->options.json)
        printf("a step of %.0f sequences: %.0f us to plan (%.0f bytes), %.0f us to take its result "
               "(%.0f bytes)\n",
               it.rows, 1e3 * ls_timings_mean(&it.plan), it.plan_bytes,
               1e3 * ls_timings_mean(&it.commit), it.result_bytes);
    ls_timings_free(&it.plan);
    ls_timings_free(&it.commit);
    return status;
}

static ls_status open_coordinator(bench *self, ls_error *err)
{
    const ls_options *options = &self->options;
    ls_hub_request request = {.model = options->model,
                              .revision = options->revision,
                              .download_dir = options->download_dir,
                              .parts = LS_HUB_CONFIG |
                                       (options->skip_tokenizer_init ? 0 : LS_HUB_TOKENIZER)};
    LS_TRY(ls_hub_resolve(&request, &self->folder, err));
    LS_TRY(ls_config_load(self->folder, options->hf_overrides, &self->config, err));
    ls_coordinator_options settings = {
        .config = &self->config,
        .model_names = &options->model,
        .model_name_count = 1,
        .tokenizer_folder = options->skip_tokenizer_init ? NULL : self->folder,
        .queue_max = open_requests(options) + CLIENTS,
        .backlog_max = options->max_reply_backlog,
        .requests = options->requests,
        .bind = "tcp://127.0.0.1:0",
    };
    LS_TRY(ls_coordinator_create(&settings, &self->coordinator, err));
    return ls_job_open_gateway(options, self->coordinator, &self->gateway, err);
}

/* As on a GPU whose cache holds twice what its sequences can need. */
static ls_status size_schedule(bench *self, ls_error *err)
{
    ls_capacity *capacity = &self->schedule.capacity;
    ls_setup setup = {.config = &self->config,
                      .limits = ls_options_limits(&self->options),
                      .rank_count = 1,
                      .on_gpu = true,
                      .tokenizer_size = ls_coordinator_sampled_vocabulary(self->coordinator)};
    LS_TRY(ls_capacity_requested(&setup, capacity, err));
    int64_t blocks =
        (int64_t)2 * capacity->slots * ls_blocks_needed(capacity->groups, capacity->context_tokens);
    capacity->blocks = (int32_t)LS_MIN(blocks, BLOCKS_MAX);
    self->schedule.prefix_caching = self->schedule.chunked_prefill = true;
    return LS_OK;
}

static ls_status start_replicas(bench *self, ls_error *err)
{
    int count = self->options.data_parallel_size;
    ls_queue **plans = LS_NEW(ls_queue *, 2 * count), **results = plans + count;
    ls_status status = LS_OK;
    for (int i = 0; i < count && status == LS_OK; i++) {
        status = ls_null_replica_start(&self->schedule.capacity, &self->replicas[i], err);
        plans[i] = self->replicas[i].plans;
        results[i] = self->replicas[i].results;
    }
    if (status == LS_OK)
        status = ls_coordinator_start(self->coordinator, &self->schedule, "none", count, count,
                                      plans, results, err);
    free(plans);
    return status;
}

static ls_status measure(bench *self, json_t *report, ls_error *err)
{
    LS_TRY(open_coordinator(self, err));
    LS_TRY(size_schedule(self, err));
    LS_TRY(time_steps(self, report, err));
    LS_TRY(start_replicas(self, err));
    LS_TRY(time_replies(self, true, report, err));
    if (!self->gateway)
        LS_TRY(time_replies(self, false, report, err));
    if (self->options.json) {
        json_dumpf(report, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    return ls_bench_flush(err);
}

ls_status ls_command_bench_coordinator(const ls_options *options, ls_error *err)
{
    bench self = {.options = *options,
                  .replicas = LS_NEW(ls_null_replica, options->data_parallel_size)};
    ls_options *sized = &self.options;
    if (!ls_options_given(options, "max-num-seqs"))
        sized->max_num_seqs = SLOTS;
    if (!ls_options_given(options, "num-prompts"))
        sized->num_prompts = PROMPTS;
    sized->max_model_len = sized->input_len + sized->output_len;
    sized->max_connections = 2 * (open_requests(sized) + CLIENTS);
    sized->max_reply_backlog = (int64_t)1 << 40; /* The model may outrun its clients. */

    json_t *report = json_pack("{s:s, s:i, s:i, s:i, s:s}", "model", sized->model, "replicas",
                               sized->data_parallel_size, "input_len", sized->input_len,
                               "output_len", sized->output_len, "transport",
                               sized->transport == LS_TRANSPORT_HTTP ? "http" : "zmq");
    ls_status status = measure(&self, report, err);
    json_decref(report);
    if (self.gateway)
        ls_coordinator_stop(self.coordinator, 0);
    ls_gateway_destroy(&self.gateway);
    (void)ls_coordinator_destroy(&self.coordinator, &(ls_error){0}); /* It has logged any. */
    for (int i = 0; i < sized->data_parallel_size; i++)
        ls_null_replica_stop(&self.replicas[i]);
    free(self.replicas);
    free(self.folder);
    return status;
}
