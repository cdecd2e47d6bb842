#include "cli/commands/bench/bench.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/random.h"

void ls_bench_log_sizes(const ls_options *sized)
{
    if (!ls_options_given(sized, "max-model-len"))
        ls_log(LS_LOG_INFO, "the benchmark's lengths need --max-model-len %d, so that is used",
               sized->max_model_len);
}

json_t *ls_bench_request(const ls_options *options, int max_tokens, bool stream)
{
    json_t *request = json_pack("{s:[], s:i, s:b, s:b, s:b, s:I, s:i}", "prompt", "max_tokens",
                                max_tokens, "ignore_eos", true, "stream", stream,
                                "return_token_ids", stream, "seed", (json_int_t)options->seed,
                                "top_k", ls_options_given(options, "top-k") ? options->top_k : 0);
    /* All are sent, or the model's suggestions would fill the gaps. */
    const struct {
        const char *option, *field;
        double value, neutral;
    } settings[] = {
        {"temperature", "temperature", options->temperature, 0},
        {"top-p", "top_p", options->top_p, 1},
        {"min-p", "min_p", options->min_p, 0},
        {"repetition-penalty", "repetition_penalty", options->repetition_penalty, 1},
        {"presence-penalty", "presence_penalty", options->presence_penalty, 0},
        {"frequency-penalty", "frequency_penalty", options->frequency_penalty, 0},
    };
    for (size_t i = 0; i < LS_COUNT(settings); i++) {
        bool given = ls_options_given(options, settings[i].option);
        json_object_set_new(request, settings[i].field,
                            json_real(given ? settings[i].value : settings[i].neutral));
    }
    return request;
}

void ls_bench_add_prompt(json_t *request, const ls_job_view *job, uint64_t number, int length)
{
    uint64_t key = ls_random(job->options->seed, number);
    json_t *ids = json_array();
    for (int i = 0; i < length; i++) {
        uint64_t id = ls_random(key, i) % job->capacity.sampled_vocabulary;
        json_array_append_new(ids, json_integer((json_int_t)id));
    }
    json_array_append_new(json_object_get(request, "prompt"), ids);
}

int ls_bench_chunk_tokens(const json_t *chunk, size_t at, int *index)
{
    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), at);
    *index = (int)json_integer_value(json_object_get(choice, "index"));
    return (int)json_array_size(json_object_get(choice, "token_ids"));
}

void ls_timings_add(ls_timings *self, double seconds, int count)
{
    for (int i = 0; i < count; i++) {
        double each = seconds * 1e3 / count;
        ls_buffer_append(&self->milliseconds, &each, sizeof each);
    }
}

int ls_timings_count(const ls_timings *self)
{
    return (int)(self->milliseconds.size / sizeof(double));
}

double ls_timings_mean(const ls_timings *self)
{
    const double *values = (const double *)self->milliseconds.data;
    double sum = 0;
    for (int i = 0; i < ls_timings_count(self); i++)
        sum += values[i];
    return sum / ls_timings_count(self);
}

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double ls_timings_percentile(ls_timings *self, double percent)
{
    double *values = (double *)self->milliseconds.data;
    int count = ls_timings_count(self);
    qsort(values, count, sizeof *values, ascending);
    double place = percent / 100 * (count - 1);
    int below = (int)place, above = LS_MIN(below + 1, count - 1);
    return values[below] + (place - below) * (values[above] - values[below]);
}

void ls_timings_free(ls_timings *self)
{
    ls_buffer_free(&self->milliseconds);
}

ls_status ls_bench_print_json(json_t *report, const ls_job_view *job, ls_error *err)
{
    json_object_set_new(report, "model", json_string(job->options->model));
    json_object_set_new(report, "device", json_string(job->device));
    json_object_set_new(report, "ranks", json_integer(job->rank_count));
    json_object_set_new(report, "replicas", json_integer(job->grid.replicas));
    json_dumpf(report, stdout, JSON_REAL_PRECISION(6));
    json_decref(report);
    putchar('\n');
    return ls_bench_flush(err);
}

ls_status ls_bench_flush(ls_error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return ls_fail(err, LS_ERR_OUTPUT,
                       "cannot write the results: %s; check where standard output goes",
                       strerror(errno));
    return LS_OK;
}
