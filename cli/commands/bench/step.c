/* `lockstep bench step`: the wall-clock time of a step, as a client of the coordinator sees it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/bench/bench.h"
#include "cli/commands/bench/step_cases.h"
#include "cli/commands/commands.h"
#include "common/clock.h"
#include "common/memory.h"

#define PREFILL_WARMUPS 2

typedef struct bench {
    ls_step_cases cases;
    ls_options sized;
    const ls_job_view *job;
    uint64_t prompts_made;
} bench;

typedef struct measurement {
    ls_timings steps;
    int least_context;
    double mean_context;
} measurement;

/* Requests. A case has one for each adapter of --lora-random that it can use, and they share out
 * its sequences. A request's id is its number. */

static int request_count(const bench *self, const ls_step_case *it)
{
    return LS_MAX(LS_MIN(self->job->options->lora_random, it->batch), 1);
}

static int first_sequence(const bench *self, const ls_step_case *it, int number)
{
    return number * it->batch / request_count(self, it);
}

/* Takes over the request, which is NULL for a cancel. */
static ls_status send_numbered(const bench *self, int number, json_t *request, ls_error *err)
{
    char id[16];
    snprintf(id, sizeof id, "%d", number);
    if (request && self->job->options->lora_random > 0)
        json_object_set_new(request, "model", json_sprintf("random-%d", number));
    ls_status status =
        ls_client_send(self->job->client, id, request ? "completion" : "cancel", request, err);
    json_decref(request);
    return status;
}

static ls_status await_ends(const bench *self, int count, bool cancelled, ls_error *err)
{
    while (count > 0) {
        ls_reply reply;
        LS_TRY(ls_client_receive(self->job->client, INFINITY, &reply, err));
        if (reply.event == LS_REPLY_ERROR && !cancelled)
            return ls_reply_fail(&reply, err);
        count -= reply.event != LS_REPLY_CHUNK;
    }
    return LS_OK;
}

/* Runs each sequence's prompt, for one token. */
static ls_status run_prompts(bench *self, const ls_step_case *it, int length, double *seconds,
                             ls_error *err)
{
    const int count = request_count(self, it);
    json_t *requests = json_array();
    for (int number = 0, i = 0; number < count; number++) {
        json_t *request = ls_bench_request(self->job->options, 1, false);
        /* Even short prompts from a small vocabulary must miss the cache. */
        json_object_set_new(request, "cache_salt", json_sprintf("%ju", self->prompts_made));
        for (; i < first_sequence(self, it, number + 1); i++)
            ls_bench_add_prompt(request, self->job, self->prompts_made++, length);
        json_array_append_new(requests, request);
    }
    double start = ls_clock_now();
    ls_status status = LS_OK;
    for (int number = 0; status == LS_OK && number < count; number++)
        status = send_numbered(self, number, json_incref(json_array_get(requests, number)), err);
    if (status == LS_OK)
        status = await_ends(self, count, false, err);
    *seconds = ls_clock_now() - start;
    json_decref(requests);
    return status;
}

/* Prefill: from sending the prompts until the last answer. */

static ls_status time_prefill(bench *self, const ls_step_case *it, measurement *out, ls_error *err)
{
    for (int round = -PREFILL_WARMUPS; round < it->steps; round++) {
        double seconds;
        LS_TRY(run_prompts(self, it, it->length, &seconds, err));
        if (round >= 0)
            ls_timings_add(&out->steps, seconds, 1);
    }
    return LS_OK;
}

/* Decode: the gaps between the tokens of the last sequence, which is the last to begin. */

typedef struct decoding {
    const ls_step_case *shape;
    int *contexts;       /* Of each sequence's next step. */
    int *first_contexts; /* As they were when timing began. */
    int warmups_left;
    bool staged; /* A step is then a round in which each microbatch goes through every stage. */
    int drafts;  /* A step may bring a sequence so many more tokens than another. */
    double last_tick; /* 0 until timing begins. */
} decoding;

static ls_status start_decoding(bench *self, decoding *run, ls_error *err)
{
    const ls_capacity *capacity = &self->job->capacity;
    int batch = run->shape->batch, longest = ls_step_case_last_prompt(run->shape);
    /* A sequence decodes while the later prompts run, so its own is shorter by as many steps. */
    int64_t later_tokens = 0;
    for (int i = batch - 1; i >= 0; i--) {
        run->contexts[i] = (int)LS_MAX(longest - later_tokens / capacity->step_tokens, 1);
        later_tokens += run->contexts[i];
    }
    for (int number = 0, i = 0; i < batch; number++) {
        json_t *request =
            ls_bench_request(self->job->options, capacity->context_tokens - longest, true);
        for (; i < first_sequence(self, run->shape, number + 1); i++)
            ls_bench_add_prompt(request, self->job, self->prompts_made++, run->contexts[i]);
        LS_TRY(send_numbered(self, number, request, err));
    }
    return LS_OK;
}

static void tick(decoding *run, int tokens, measurement *out)
{
    double now = ls_clock_now();
    int batch = run->shape->batch;
    if (run->last_tick > 0) {
        ls_timings_add(&out->steps, now - run->last_tick, tokens);
        run->last_tick = now;
        return;
    }
    run->warmups_left -= tokens;
    out->least_context = run->contexts[0];
    for (int i = 1; i < batch; i++)
        out->least_context = LS_MIN(out->least_context, run->contexts[i]);
    if (run->warmups_left < 0 && out->least_context >= run->shape->length) {
        memcpy(run->first_contexts, run->contexts, (size_t)batch * sizeof(int));
        run->last_tick = now;
    }
}

/* Whether every sequence took part in every timed step. Sets the mean context over those. */
static bool kept_in_step(const decoding *run, measurement *out)
{
    int batch = run->shape->batch, steps = ls_timings_count(&out->steps);
    bool together = steps >= run->shape->steps;
    out->mean_context = (steps - 1) / 2.0;
    for (int i = 0; i < batch; i++) {
        const int grown = run->contexts[i] - run->first_contexts[i];
        together &= run->drafts > 0 ? (grown + run->staged) * (1 + run->drafts) >= steps
                                    : abs(grown - steps) <= run->staged;
        out->mean_context += (double)run->first_contexts[i] / batch;
    }
    return together;
}

static ls_status follow_decoding(const bench *self, decoding *run, measurement *out, ls_error *err)
{
    ls_reply reply = {0};
    while (ls_timings_count(&out->steps) < run->shape->steps && reply.event != LS_REPLY_DONE) {
        LS_TRY(ls_client_receive(self->job->client, INFINITY, &reply, err));
        if (reply.event == LS_REPLY_ERROR)
            return ls_reply_fail(&reply, err);
        if (reply.event != LS_REPLY_CHUNK)
            continue;
        for (size_t i = 0; i < json_array_size(json_object_get(reply.body, "choices")); i++) {
            int index, tokens = ls_bench_chunk_tokens(reply.body, i, &index);
            index += first_sequence(self, run->shape, (int)strtol(reply.id, NULL, 10));
            run->contexts[index] += tokens;
            if (index == run->shape->batch - 1 && tokens > 0)
                tick(run, tokens, out);
        }
    }
    if (!kept_in_step(run, out))
        return ls_fail(err, LS_ERR_OPTION,
                       "the %d sequences did not all decode together for %d steps; raise "
                       "--max-model-len, or give the KV cache more memory",
                       run->shape->batch, run->shape->steps);

    const int count = request_count(self, run->shape);
    for (int number = 0; number < count; number++)
        LS_TRY(send_numbered(self, number, NULL, err));
    return await_ends(self, count, true, err);
}

static ls_status time_decode(bench *self, const ls_step_case *it, measurement *out, ls_error *err)
{
    double unused; /* The adapters must be there first, or the sequences start far apart. */
    if (self->job->options->lora_random > 0)
        LS_TRY(run_prompts(self, it, 1, &unused, err));
    decoding run = {.shape = it,
                    .contexts = LS_NEW(int, it->batch),
                    .first_contexts = LS_NEW(int, it->batch),
                    .warmups_left = LS_DECODE_WARMUPS,
                    .drafts = self->job->capacity.row_drafts,
                    .staged = self->job->grid.stages > 1};
    ls_status status = start_decoding(self, &run, err);
    if (status == LS_OK)
        status = follow_decoding(self, &run, out, err);
    free(run.contexts);
    free(run.first_contexts);
    return status;
}

static ls_status report(const bench *self, const ls_step_case *it, measurement *taken,
                        ls_error *err)
{
    const ls_speculation_options *drafts = &self->job->options->speculation;
    const char *phase = drafts->method == LS_METHOD_BLIND ? "verify"
                        : it->decode                      ? "decode"
                                                          : "prefill";
    int steps = ls_timings_count(&taken->steps);
    double median = ls_timings_percentile(&taken->steps, 50), mean = ls_timings_mean(&taken->steps);
    double low = ls_timings_percentile(&taken->steps, 10);
    double high = ls_timings_percentile(&taken->steps, 90);
    double rate = (double)it->batch * (it->decode ? 1 : it->length) * 1e3 / median;
    if (self->job->options->json) {
        json_t *line =
            json_pack("{s:s, s:i, s:i, s:f, s:f, s:f, s:f, s:i, s:f}", "phase", phase, "batch",
                      it->batch, "length", it->length, "ms", median, "mean_ms", mean, "p10_ms", low,
                      "p90_ms", high, "steps", steps, "tokens_per_second", rate);
        if (self->job->options->lora_random > 0)
            json_object_set_new(line, "adapters", json_integer(request_count(self, it)));
        if (it->decode) {
            json_object_set_new(line, "least_context", json_integer(taken->least_context));
            json_object_set_new(line, "mean_context", json_real(taken->mean_context));
        }
        if (it->decode && drafts->tokens > 0)
            json_object_set_new(line, "drafts", json_integer(drafts->tokens));
        return ls_bench_print_json(line, self->job, err);
    }
    printf("%s, batch %d, length %d: %.3f ms a step (p10 %.3f, p90 %.3f, mean %.3f, of %d), "
           "%.0f tokens/s",
           phase, it->batch, it->length, median, low, high, mean, steps, rate);
    if (it->decode)
        printf(", mean context %.0f", taken->mean_context);
    putchar('\n');
    return ls_bench_flush(err);
}

static ls_status run_cases(void *context, const ls_job_view *job, ls_error *err)
{
    bench *self = context;
    self->job = job;
    LS_TRY(ls_step_cases_check(&self->cases, job->options, &job->capacity, err));
    for (int i = 0; i < self->cases.count; i++) {
        const ls_step_case *it = &self->cases.items[i];
        measurement taken = {0};
        ls_status status = (it->decode ? time_decode : time_prefill)(self, it, &taken, err);
        if (status == LS_OK)
            status = report(self, it, &taken, err);
        ls_timings_free(&taken.steps);
        LS_TRY(status);
    }
    return LS_OK;
}

static ls_status announce(void *context, ls_error *err)
{
    (void)err;
    ls_bench_log_sizes(&((bench *)context)->sized);
    return LS_OK;
}

ls_status ls_command_bench_step(const ls_options *options, ls_error *err)
{
    if (options->data_parallel_size > 1)
        return ls_fail(err, LS_ERR_OPTION,
                       "replicas step apart, so there is no one step to time; leave out "
                       "--data-parallel-size to time one of them, or use bench throughput");
    bench self = {.sized = *options};
    LS_TRY(ls_step_cases_read(options, &self.cases, err));
    ls_step_cases_size(&self.cases, &self.sized);
    ls_job_command command = {.context = &self, .prepare = announce, .run = run_cases};
    return ls_job_run(&self.sized, &command, err);
}
