#include "coordinator/metrics.h"

#include <inttypes.h>
#include <time.h>

#include "common/memory.h"

#define BUCKETS_MAX 32
#define FIRST_ENGINE "engine=\"0\","

/* Upper bounds, up to a 0. vLLM's are all among them, since alerts name a bucket by its bound. */
static const double first_token_bounds[BUCKETS_MAX] = {
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
    1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
static const double token_bounds[BUCKETS_MAX] = {
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3,
    0.4,   0.5,    0.75,  1,    2.5,   5,    7.5,   10,  20,   40,  80};
static const double request_bounds[BUCKETS_MAX] = {
    0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
static const double length_bounds[BUCKETS_MAX] = {1,   2,   5,   10,  20,  50,  100, 200, 500, 1e3,
                                                  2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6};

enum {
    FIRST_TOKEN,
    INTER_TOKEN,
    MEAN_TOKEN,
    WHOLE_REQUEST,
    DECODE,
    PROMPT_LENGTH,
    ANSWER_LENGTH,
    HISTOGRAM_COUNT
};

static const struct {
    const char *name, *former_name;
    const double *bounds;
    const char *help;
} histograms[HISTOGRAM_COUNT] = {
    [FIRST_TOKEN] = {"vllm:time_to_first_token_seconds", NULL, first_token_bounds,
                     "From a request's arrival to its first token."},
    [INTER_TOKEN] = {"vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds",
                     token_bounds, "Between two steps that bring a sequence tokens."},
    [MEAN_TOKEN] = {"vllm:request_time_per_output_token_seconds", NULL, token_bounds,
                    "A finished sequence's mean time for a token after the first."},
    [WHOLE_REQUEST] = {"vllm:e2e_request_latency_seconds", NULL, request_bounds,
                       "From a request's arrival to its finish."},
    [DECODE] = {"vllm:request_decode_time_seconds", NULL, request_bounds,
                "From a finished sequence's first token to its last."},
    [PROMPT_LENGTH] = {"vllm:request_prompt_tokens", NULL, length_bounds,
                       "Tokens in a finished sequence's prompt."},
    [ANSWER_LENGTH] = {"vllm:request_generation_tokens", NULL, length_bounds,
                       "Tokens that a finished sequence sampled."},
};

/* Figures of `status`. */
static const struct {
    const char *field, *name, *type, *help;
} figures[] = {
    {"running", "vllm:num_requests_running", "gauge", "Sequences that have a slot."},
    {"waiting", "vllm:num_requests_waiting", "gauge", "Sequences that wait for one."},
    {"swapped", "vllm:num_requests_swapped", "gauge", "Of those, ones that the swap space serves."},
    {"preemptions", "vllm:num_preemptions_total", "counter", "Sequences sent back to wait."},
    {"prompt_tokens", "vllm:prompt_tokens_total", "counter", "Prompt tokens, cached or not."},
    {"sampled_tokens", "vllm:generation_tokens_total", "counter", "Tokens sampled."},
    {"prompt_tokens", "vllm:prefix_cache_queries_total", "counter", "Tokens sought in the cache."},
    {"cached_tokens", "vllm:prefix_cache_hits_total", "counter", "Tokens found there."},
    {"drafted_rows", "vllm:spec_decode_num_drafts_total", "counter", "Rows that verified drafts."},
    {"draft_tokens", "vllm:spec_decode_num_draft_tokens_total", "counter", "Drafts verified."},
    {"accepted_tokens", "vllm:spec_decode_num_accepted_tokens_total", "counter",
     "Drafts accepted."},
    {"steps", "lockstep:steps_total", "counter", "Steps of the model."},
    {"adapters", "lockstep:adapters", "gauge", "Adapters that requests may name."},
    {"adapter_reads", "lockstep:adapter_reads_total", "counter", "Adapters read from files."},
    {"adapter_copies", "lockstep:adapter_copies_total", "counter", "Adapters put on the device."},
    {"blocks_swapped_out", "lockstep:blocks_swapped_out_total", "counter", "Copied to the host."},
    {"blocks_swapped_in", "lockstep:blocks_swapped_in_total", "counter", "Copied from the host."},
    {"requests_open", "lockstep:requests_open", "gauge", "Requests that have not ended."},
    {"requests_done", "lockstep:requests_done_total", "counter", "Requests answered."},
    {"requests_failed", "lockstep:requests_failed_total", "counter", "Requests refused or failed."},
    {"requests_cancelled", "lockstep:requests_cancelled_total", "counter", "Requests cancelled."},
    {"queued_sequences", "lockstep:queued_sequences", "gauge", "Unfinished sequences."},
};

static const char *const reasons[] = {[LS_FINISH_STOP] = "stop",
                                      [LS_FINISH_LENGTH] = "length",
                                      [LS_FINISH_CANCELLED] = "abort",
                                      [LS_FINISH_NAN] = "error"};

typedef struct histogram {
    uint64_t counts[BUCKETS_MAX]; /* Each bucket's own. */
    double sum;
} histogram;

struct ls_metrics {
    histogram histograms[HISTOGRAM_COUNT];
    uint64_t finishes[LS_COUNT(reasons)];
};

ls_metrics *ls_metrics_create(void)
{
    return LS_NEW(ls_metrics, 1);
}

static void observe(ls_metrics *self, int which, double value)
{
    const double *bounds = histograms[which].bounds;
    int bucket = 0;
    while (bounds[bucket] > 0 && value > bounds[bucket])
        bucket++;
    self->histograms[which].counts[bucket]++;
    self->histograms[which].sum += value;
}

void ls_metrics_note_tokens(ls_metrics *self, ls_timeline *sequence, int32_t count, double now)
{
    if (count == 0)
        return;
    if (sequence->sampled_tokens == 0) {
        sequence->first_token = now;
        observe(self, FIRST_TOKEN, now - sequence->arrival);
    } else {
        observe(self, INTER_TOKEN, now - sequence->last_token);
    }
    sequence->sampled_tokens += count;
    sequence->last_token = now;
}

void ls_metrics_note_finish(ls_metrics *self, const ls_timeline *sequence, ls_finish finish,
                            double now)
{
    self->finishes[LS_MIN(finish, LS_FINISH_NAN)]++;
    if (finish != LS_FINISH_STOP && finish != LS_FINISH_LENGTH)
        return;
    double decode = sequence->last_token - sequence->first_token;
    observe(self, WHOLE_REQUEST, now - sequence->arrival);
    observe(self, DECODE, decode);
    observe(self, PROMPT_LENGTH, sequence->prompt_tokens);
    observe(self, ANSWER_LENGTH, sequence->sampled_tokens);
    if (sequence->sampled_tokens > 1)
        observe(self, MEAN_TOKEN, decode / (sequence->sampled_tokens - 1));
}

static void announce(const char *name, const char *type, const char *help, ls_buffer *out)
{
    ls_buffer_append_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void format_histogram(const ls_metrics *self, int which, const char *name,
                             const char *labels, ls_buffer *out)
{
    announce(name, "histogram", histograms[which].help, out);
    uint64_t count = 0;
    for (int bucket = 0;; bucket++) {
        double bound = histograms[which].bounds[bucket];
        count += self->histograms[which].counts[bucket];
        ls_buffer_append_format(out, "%s_bucket{%s,le=\"", name, labels);
        /* As Python spells it: to older versions of Prometheus, "1" is not "1.0". */
        if (bound > 0)
            ls_buffer_append_format(out, "%.7g%s", bound, bound == (int)bound ? ".0" : "");
        ls_buffer_append_format(out, "%s\"} %" PRIu64 "\n", bound > 0 ? "" : "+Inf", count);
        if (bound == 0)
            break;
    }
    ls_buffer_append_format(out, "%s_count{%s} %" PRIu64 "\n%s_sum{%s} %.17g\n", name, labels,
                            count, name, labels, self->histograms[which].sum);
}

/* A replica's figures have its number as their `engine`, and those of the whole job have 0. */
static size_t engines_with(const json_t *status, const char *field)
{
    const json_t *each = json_object_get(status, "by_replica");
    return json_object_get(json_array_get(each, 0), field) ? json_array_size(each) : 1;
}

static intmax_t figure_of(const json_t *status, size_t engine, const char *field)
{
    const json_t *its = json_array_get(json_object_get(status, "by_replica"), engine);
    return json_integer_value(json_object_get(its, field) ?: json_object_get(status, field));
}

static void format_cache(const json_t *status, const char *model, ls_buffer *out)
{
    static const char *const names[] = {"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"};
    size_t engines = engines_with(status, "blocks_total");
    intmax_t total = figure_of(status, 0, "blocks_total");
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        announce(names[i], "gauge", "The share of KV blocks that sequences hold, up to 1.", out);
        for (size_t engine = 0; engine < engines; engine++) {
            intmax_t used = total - figure_of(status, engine, "blocks_free");
            ls_buffer_append_format(out, "%s{engine=\"%zu\",%s} %g\n", names[i], engine, model,
                                    (double)used / (double)LS_MAX(total, 1));
        }
    }
    intmax_t host = figure_of(status, 0, "host_blocks_total");
    announce("vllm:cpu_cache_usage_perc", "gauge", "The share of the swap space in use.", out);
    for (size_t engine = 0; engine < engines; engine++)
        ls_buffer_append_format(
            out, "vllm:cpu_cache_usage_perc{engine=\"%zu\",%s} %g\n", engine, model,
            (double)figure_of(status, engine, "host_blocks_used") / (double)LS_MAX(host, 1));
    if (total == 0)
        return; /* Still loading. */
    announce("vllm:cache_config_info", "gauge", "The KV cache's size, in its labels.", out);
    for (size_t engine = 0; engine < engines; engine++)
        ls_buffer_append_format(out,
                                "vllm:cache_config_info{engine=\"%zu\",%s,block_size=\"%d\","
                                "num_cpu_blocks=\"%jd\",num_gpu_blocks=\"%jd\"} 1\n",
                                engine, model, LS_BLOCK_TOKENS, host, total);
}

/* A text of the status, in quotes. */
static void append_label(const json_t *status, const char *field, ls_buffer *out)
{
    ls_buffer_append_text(out, "\"");
    for (const char *at = json_string_value(json_object_get(status, field)); at && *at; at++) {
        if (*at == '"' || *at == '\\' || *at == '\n')
            ls_buffer_append_text(out, "\\");
        ls_buffer_append(out, *at == '\n' ? "n" : at, 1);
    }
    ls_buffer_append_text(out, "\"");
}

/* Routers that send a request to where its adapter is take the series with the latest time. */
static void format_adapters(const json_t *status, ls_buffer *out)
{
    if (!json_object_get(status, "adapters"))
        return;
    announce("vllm:lora_requests_info", "gauge", "The time; adapters in use are its labels.", out);
    ls_buffer_append_format(out, "vllm:lora_requests_info{max_lora=\"%jd\",running_lora_adapters=",
                            figure_of(status, 0, "adapter_slots"));
    append_label(status, "adapters_running", out);
    ls_buffer_append_text(out, ",waiting_lora_adapters=");
    append_label(status, "adapters_waiting", out);
    ls_buffer_append_format(out, "} %jd\n", (intmax_t)time(NULL));
}

static void format_drafts(const json_t *status, const char *model, ls_buffer *out)
{
    static const char field[] = "accepted_by_position";
    static const char name[] = "vllm:spec_decode_num_accepted_tokens_per_pos_total";
    if (!json_object_get(status, field))
        return;
    announce(name, "counter", "Drafts accepted, by their place in the row.", out);
    for (size_t engine = 0; engine < engines_with(status, field); engine++) {
        const json_t *its = json_array_get(json_object_get(status, "by_replica"), engine);
        const json_t *counts = json_object_get(its ?: status, field);
        for (size_t i = 0; i < json_array_size(counts); i++)
            ls_buffer_append_format(out, "%s{engine=\"%zu\",%s,position=\"%zu\"} %jd\n", name,
                                    engine, model, i,
                                    (intmax_t)json_integer_value(json_array_get(counts, i)));
    }
}

void ls_metrics_format(const ls_metrics *self, const json_t *status, ls_buffer *out)
{
    ls_buffer labels = {0};
    ls_buffer_append_text(&labels, FIRST_ENGINE "model_name=");
    append_label(status, "model", &labels);
    const char *model = labels.data + sizeof FIRST_ENGINE - 1;

    for (size_t i = 0; i < LS_COUNT(figures); i++) {
        announce(figures[i].name, figures[i].type, figures[i].help, out);
        for (size_t engine = 0; engine < engines_with(status, figures[i].field); engine++)
            ls_buffer_append_format(out, "%s{engine=\"%zu\",%s} %jd\n", figures[i].name, engine,
                                    model, figure_of(status, engine, figures[i].field));
    }
    format_cache(status, model, out);
    format_adapters(status, out);
    format_drafts(status, model, out);
    announce("vllm:request_success_total", "counter", "Sequences, by how they ended.", out);
    for (size_t finish = LS_FINISH_STOP; finish < LS_COUNT(reasons); finish++)
        ls_buffer_append_format(
            out, "vllm:request_success_total{%s,finished_reason=\"%s\"} %" PRIu64 "\n", labels.data,
            reasons[finish], self->finishes[finish]);
    for (int which = 0; which < HISTOGRAM_COUNT; which++) {
        format_histogram(self, which, histograms[which].name, labels.data, out);
        if (histograms[which].former_name)
            format_histogram(self, which, histograms[which].former_name, labels.data, out);
    }
    ls_buffer_free(&labels);
}
