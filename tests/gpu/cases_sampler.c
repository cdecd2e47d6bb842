/* tests/gpu/cases_sampler.c: both backends get the same fp32 logits, and must draw the same tokens.
 * The logits stay the same from step to step, so only a slot's history moves its penalties. */
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/gpu/cases.h"

typedef struct sampler_spec {
    const char *name;
    case_size size;
    int vocabulary, sampled_vocabulary;
    int slots;
    bool mixed; /* All settings in one batch, rather than a batch for each. */
} sampler_spec;

static const sampler_spec specs[] = {
    {"v512", QUICK, 512, 512, 7, false},
    {"v1001", QUICK, 1001, 990, 7, false},
    {"v9000-mixed", QUICK, 9000, 8999, 20, true},
    {"v32000", LARGE, 32000, 32000, 7, false},
    {"v49152-mixed", LARGE, 49152, 49152, 256, true},
    {"v50257-mixed", LARGE, 50257, 50257, 60, true},
    {"v128256-alone", LARGE, 128256, 128256, 1, false},
    {"v152064", LARGE, 152064, 151665, 7, false},
};

typedef struct setting {
    const char *name;
    ls_sampling sampling; /* A top_p or repetition_penalty of 0 stands for 1. */
} setting;

static const setting settings[] = {
    {"greedy", {.logprobs = -1}},
    {"greedy with logprobs", {.logprobs = LS_LOGPROBS_MAX}},
    {"greedy with filters", {.top_k = 5, .top_p = 0.5f, .min_p = 0.1f, .logprobs = 0}},
    {"temperature 1", {.temperature = 1, .logprobs = -1}},
    {"temperature 0.3", {.temperature = 0.3f, .logprobs = 5}},
    {"temperature 50", {.temperature = 50, .logprobs = 1}},
    {"top_k 1", {.temperature = 2, .top_k = 1, .logprobs = 5}},
    {"top_k 40", {.temperature = 4, .top_k = 40, .logprobs = -1}},
    {"top_k 300", {.temperature = 8, .top_k = 300, .logprobs = -1}},
    {"top_k above all", {.temperature = 2, .top_k = 1 << 30, .logprobs = -1}},
    {"top_p 0.9", {.temperature = 1, .top_p = 0.9f, .logprobs = -1}},
    {"top_p 0.3", {.temperature = 3, .top_p = 0.3f, .logprobs = 2}},
    {"top_p tiny", {.temperature = 2, .top_p = 1e-9f, .logprobs = -1}},
    {"min_p 0.2", {.temperature = 2, .min_p = 0.2f, .logprobs = -1}},
    {"min_p 1", {.temperature = 2, .min_p = 1, .logprobs = -1}},
    {"top_k, top_p", {.temperature = 4, .top_k = 20, .top_p = 0.5f, .logprobs = -1}},
    {"repetition", {.repetition_penalty = 1.7f, .logprobs = 3}},
    {"repetition below 1", {.repetition_penalty = 0.5f, .logprobs = -1}},
    {"presence", {.presence_penalty = 1.3f, .logprobs = -1}},
    {"frequency", {.frequency_penalty = 0.7f, .logprobs = 0}},
    {"negative penalties", {.presence_penalty = -1.1f, .frequency_penalty = -0.9f, .logprobs = -1}},
    {"everything",
     {.temperature = 1.5f,
      .top_k = 100,
      .top_p = 0.8f,
      .min_p = 0.02f,
      .repetition_penalty = 1.2f,
      .presence_penalty = 0.4f,
      .frequency_penalty = 0.3f,
      .logprobs = 7}},
};

/* The kinds of logits, by a row's place in the step. */
enum {
    SMOOTH,
    TIED,
    NEGATIVE,
    MASKED,
    HIDDEN_BEST,
    PEAKED,
    SOMETIMES_NAN,
    KINDS
};
enum {
    PROMPT = 9,
    FAVOURITES = 6,
    STEPS = 5,
    NAN_STEP = 2
};

/* Tokens that prompts are made of, and whose logits are high. */
static int favourite(const sampler_spec *spec, int index)
{
    return (int)(ls_random(5, index % FAVOURITES) % spec->sampled_vocabulary);
}

static void make_logits(const sampler_spec *spec, int row, float *logits)
{
    const int kind = row % KINDS;
    for (int id = 0; id < spec->vocabulary; id++) {
        uint64_t bits = ls_random(row + 100, id);
        float value = 2 * ls_random_bell(bits);
        logits[id] = kind == TIED                 ? floorf(value / 2)
                     : kind == NEGATIVE           ? value - 30
                     : kind == MASKED && bits % 3 ? -INFINITY
                                                  : value;
    }
    for (int i = 0; i < FAVOURITES; i++)
        logits[favourite(spec, i)] = kind == TIED       ? 3
                                     : kind == NEGATIVE ? -22.5f - 0.31f * (float)i
                                     : kind == PEAKED   ? 25 - 0.43f * (float)i
                                                        : 7.5f - 0.37f * (float)i;
    if (kind == HIDDEN_BEST)
        logits[spec->vocabulary - 1] = 12;
}

/* Two arrays: each output's token, count and alternatives; and their log-probabilities. */
static void add_result(const rig *device, int outputs, const char *name, int step, trace *out)
{
    enum {
        WIDTH = 2 + LS_LOGPROBS_MAX
    };
    const ls_result *result = &device->result;
    float *ids = LS_NEW(float, outputs *WIDTH), *logprobs = LS_NEW(float, outputs *WIDTH);
    const ls_alternative *alternative = result->alternatives;
    for (int i = 0; i < LS_MIN(outputs, result->output_count); i++) {
        const ls_output *output = &result->outputs[i];
        ids[i * WIDTH] = (float)output->token;
        if (output->token != LS_TOKEN_NAN) {
            ids[i * WIDTH + 1] = (float)output->alternative_count;
            logprobs[i * WIDTH] = output->logprob;
        }
        for (int j = 0; j < LS_MIN(output->alternative_count, LS_LOGPROBS_MAX); j++) {
            ids[i * WIDTH + 2 + j] = (float)alternative->token;
            logprobs[i * WIDTH + 2 + j] = alternative++->logprob;
        }
    }
    trace_add(out, ids, outputs, WIDTH, EXACT, "%s, step %d, tokens", name, step);
    trace_add(out, logprobs, outputs, WIDTH, (tolerance){.at_least = 2e-5f},
              "%s, step %d, logprobs", name, step);

    float *counts = LS_NEW(float, 4 + device->capacity.slots);
    counts[0] = (float)result->step;
    counts[1] = (float)result->row_count;
    counts[2] = (float)result->output_count;
    counts[3] = (float)result->alternative_count;
    for (int i = 0; i < LS_MIN(result->row_count, device->capacity.slots); i++)
        counts[4 + i] = (float)result->row_outputs[i];
    trace_add(out, counts, 1, 4 + device->capacity.slots, EXACT, "%s, step %d, counts", name, step);
}

static void admit(rig *device, const sampler_spec *spec, int slot, size_t setting_index)
{
    ls_sampling sampling = settings[setting_index % LS_COUNT(settings)].sampling;
    sampling.top_p = sampling.top_p ?: 1;
    sampling.repetition_penalty = sampling.repetition_penalty ?: 1;
    sampling.seed = ls_random(setting_index, slot);
    int32_t tokens[PROMPT];
    for (int i = 0; i < PROMPT; i++)
        tokens[i] = favourite(spec, i < PROMPT / 2 ? 2 * i + slot : i % 2);
    /* Every other one comes back from preemption, with output that counts for penalties. */
    rig_admit(device, slot, tokens, PROMPT, slot % 2 ? PROMPT / 2 : PROMPT, sampling);
}

static void run_batch(rig *device, const sampler_spec *spec, size_t setting_index,
                      const float *logits, float *on_device, trace *out)
{
    const size_t vocabulary = spec->vocabulary;
    for (int step = 0; step < STEPS; step++) {
        int outputs = 0;
        for (int slot = 0; slot < spec->slots; slot++) {
            if (step == 0)
                admit(device, spec, slot, spec->mixed ? (size_t)slot : setting_index);
            /* The first scores its prompt, in two chunks. */
            int tokens = slot == 0 && step < 2 ? (PROMPT + step) / 2 : step == 0 ? PROMPT : 1;
            rig_row(device, slot, tokens, slot == 0 ? tokens : 1, slot > 0 || step > 0);
            outputs += slot == 0 ? tokens : 1;
        }
        rig_begin(device);
        rig_poison(device, on_device, device->plan.bucket * vocabulary, LS_F32);
        RIG_CALL(device, upload, on_device, logits, outputs * vocabulary * sizeof(float));
        for (int row = SOMETIMES_NAN; step == NAN_STEP && on_device && row < outputs; row += KINDS)
            RIG_CALL(device, upload, on_device + row * vocabulary + 333, &(float){NAN}, 4);
        rig_end(device, on_device);
        add_result(device, outputs, spec->mixed ? "mixed" : settings[setting_index].name, step,
                   out);
    }
    for (int slot = 0; slot < spec->slots; slot++)
        rig_release(device, slot);
}

static void script(rig *device, const void *shared, trace *out)
{
    const sampler_spec *spec = shared;
    const int rows = LS_ROUND_UP(spec->slots, 16) + PROMPT;
    rig_configure(device,
                  (ls_backend_shape){.capacity = {.slots = rows - PROMPT,
                                                  .step_outputs = rows,
                                                  .blocks = spec->slots * (int)LS_COUNT(settings),
                                                  .vocabulary = spec->vocabulary,
                                                  .sampled_vocabulary = spec->sampled_vocabulary},
                                     .heads = {1, 1, 64},
                                     .rope = rig_rope(64, 1e4f)});
    float *logits = LS_NEW(float, (size_t)rows * spec->vocabulary);
    for (int row = 0; row < rows; row++)
        make_logits(spec, row, logits + (size_t)row * spec->vocabulary);
    float *on_device = rig_allocate(device, (size_t)rows * spec->vocabulary, LS_F32);
    for (size_t i = 0; i < (spec->mixed ? 1 : LS_COUNT(settings)); i++)
        run_batch(device, spec, i, logits, on_device, out);
    free(logits);
}

void cases_add_sampler(ls_buffer *cases)
{
    for (const sampler_spec *it = specs; it < specs + LS_COUNT(specs); it++)
        cases_add(cases, "sampler", it->name, it->size, script, it);
}
