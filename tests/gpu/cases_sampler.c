/* tests/gpu/cases_sampler.c: both backends get the same fp32 logits, and must draw the same tokens.
 * The logits stay the same from step to step, so only a slot's history moves its penalties. */
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/gpu/cases.h"
#include "tests/gpu/sampler_settings.h"

typedef struct sampler_spec {
    const char *name;
    case_size size;
    int vocabulary, sampled_vocabulary;
    int slots;
    bool mixed;     /* All settings in one batch, rather than a batch for each. */
    bool elaborate; /* Has the second table of settings. */
    bool replayed;  /* Steps with a bucket sample within its graph. */
} sampler_spec;

static const sampler_spec specs[] = {
    {"v512", QUICK, 512, 512, 7, .mixed = false},
    {"v1001", QUICK, 1001, 990, 7, .mixed = false},
    {"v9000-mixed", QUICK, 9000, 8999, 20, .mixed = true},
    {"v32000", LARGE, 32000, 32000, 7, .mixed = false},
    {"v49152-mixed", LARGE, 49152, 49152, 256, .mixed = true},
    {"v50257-mixed", LARGE, 50257, 50257, 60, .mixed = true},
    {"v128256-alone", LARGE, 128256, 128256, 1, .mixed = false},
    {"v152064", LARGE, 152064, 151665, 7, .mixed = false},
    {"v1001-elaborate", QUICK, 1001, 990, 7, .elaborate = true},
    {"v9000-elaborate-graph", QUICK, 9000, 8999, 37, .mixed = true, .elaborate = true,
     .replayed = true},
    {"v32000-elaborate", LARGE, 32000, 32000, 7, .elaborate = true},
    {"v128256-graph", LARGE, 128256, 128256, 60, .mixed = true, .replayed = true},
    {"v128256-elaborate", LARGE, 128256, 128000, 74, .mixed = true, .elaborate = true},
    {"v128256-elaborate-graph", LARGE, 128256, 128256, 250, .mixed = true, .elaborate = true,
     .replayed = true},
    {"v262272-elaborate", LARGE, 262272, 262200, 37, .mixed = true, .elaborate = true},
};

static size_t setting_count(const sampler_spec *spec)
{
    return spec->elaborate ? LS_COUNT(elaborate_settings) : LS_COUNT(settings);
}

static const setting *setting_at(const sampler_spec *spec, size_t index)
{
    return (spec->elaborate ? elaborate_settings : settings) + index % setting_count(spec);
}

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

/* Two arrays: each output's token, count, alternatives and rank; and their log-probabilities, with
 * mu. */
static void add_result(const rig *device, int outputs, const char *name, int step, trace *out)
{
    enum {
        WIDTH = 3 + LS_LOGPROBS_MAX
    };
    const ls_result *result = &device->result;
    float *ids = LS_NEW(float, outputs *WIDTH), *logprobs = LS_NEW(float, outputs *WIDTH);
    const ls_alternative *alternative = result->alternatives;
    for (int i = 0; i < LS_MIN(outputs, result->output_count); i++) {
        const ls_output *output = &result->outputs[i];
        ids[i * WIDTH] = (float)output->token;
        if (output->token >= 0) {
            ids[i * WIDTH + 1] = (float)output->alternative_count;
            ids[i * WIDTH + WIDTH - 1] = (float)output->rank;
            logprobs[i * WIDTH] = output->logprob;
            logprobs[i * WIDTH + 1] = output->mirostat_mu;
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

static void add_rules(rig *device, const sampler_spec *spec, int slot, int extras)
{
    int32_t liked[FAVOURITES], *allowed = LS_NEW(int32_t, spec->vocabulary / 2);
    for (int i = 0; i < FAVOURITES; i++)
        liked[i] = favourite(spec, i);
    for (int i = 0; i < spec->vocabulary / 2; i++)
        allowed[i] = (int32_t)(ls_random(6, i) % spec->vocabulary);
    /* One plan could not carry the most for every slot. */
    const int bias_count = LS_MIN(slot < 64 ? LS_BIASES_MAX : 50, spec->vocabulary / 2);
    ls_bias *biases = LS_NEW(ls_bias, bias_count);
    for (int i = 0; i < bias_count; i++)
        biases[i] =
            (ls_bias){(liked[0] + 2 * i) % (2 * bias_count), 3 * ls_random_bell(ls_random(7, i))};
    const ls_ids stop_ids = {liked, 2};
    const ls_ids bad_words[] = {{liked + 1, 1},
                                {(int32_t[]){liked[0], liked[0]}, 2},
                                {(int32_t[]){liked[0], liked[2], liked[0]}, 3}};
    ls_token_lists lists = {.allowed = {allowed, extras & ALLOWED ? spec->vocabulary / 2 : 0},
                            .breakers = {liked + 1, extras & BREAKERS ? 1 : 0},
                            .biases = biases,
                            .bias_count = extras & BIASES ? bias_count : 0,
                            .bad_words = bad_words,
                            .bad_word_count = extras & BAD_WORDS ? LS_COUNT(bad_words) : 0};
    if (extras & ONLY_STOPS)
        lists.allowed = stop_ids;
    rig_add_rules(device, &lists, stop_ids, extras & GRAMMAR);
    free(allowed);
    free(biases);
}

/* In messages of up to three outputs, of which the last two share a mask. Some have none. */
static void sample_masked(rig *device, const sampler_spec *spec, size_t setting_index, int step,
                          float *logits)
{
    const int words = ls_set_words(spec->vocabulary);
    int32_t *sets = LS_NEW(int32_t, 2 * words);
    ls_masked_output named[3];
    ls_masks masks = {.step = device->plan.step, .outputs = named, .masks = sets};
    for (int i = 0, outputs = 0; i < device->plan.row_count; i++) {
        const ls_row *row = &device->plan.rows[i];
        outputs += row->output_count;
        if (row->sample &&
            setting_at(spec, spec->mixed ? (size_t)row->slot : setting_index)->extras & GRAMMAR) {
            int mask = (row->slot + step) % 11 == 0 ? LS_NO_MASK : masks.output_count > 0;
            named[masks.output_count++] = (ls_masked_output){outputs - 1, mask};
        }
        if (masks.output_count == 3 ||
            (masks.output_count > 0 && i == device->plan.row_count - 1)) {
            masks.mask_count = LS_MIN(masks.output_count, 2);
            for (int word = 0; word < 2 * words; word++) {
                uint64_t bits = ls_random(ls_random(step, i), word);
                sets[word] = (int32_t)(word < words ? bits : bits & bits >> 32 & bits >> 16);
            }
            RIG_CALL(device, sample_masked, logits, &masks);
            masks.output_count = 0;
        }
    }
    free(sets);
}

static void sample_step(rig *device, void *logits)
{
    RIG_CALL(device, sample, logits, device->output_count);
}

static void admit(rig *device, const sampler_spec *spec, int slot, size_t setting_index)
{
    ls_sampling sampling = setting_at(spec, setting_index)->sampling;
    sampling.top_p = sampling.top_p ?: 1;
    sampling.repetition_penalty = sampling.repetition_penalty ?: 1;
    sampling.seed = ls_random(setting_index, slot);
    int32_t tokens[PROMPT];
    for (int i = 0; i < PROMPT; i++)
        tokens[i] = favourite(spec, i < PROMPT / 2 ? 2 * i + slot : i % 2);
    /* Every other one comes back from preemption, with output that counts for penalties. */
    rig_admit(device, slot, tokens, PROMPT, slot % 2 ? PROMPT / 2 : PROMPT, sampling);
    if (spec->elaborate)
        add_rules(device, spec, slot, setting_at(spec, setting_index)->extras);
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
        if (spec->replayed && device->plan.bucket > 0)
            rig_replay(device, sample_step, on_device);
        else
            sample_step(device, on_device);
        sample_masked(device, spec, setting_index, step, on_device);
        rig_finish(device);
        add_result(device, outputs, spec->mixed ? "mixed" : setting_at(spec, setting_index)->name,
                   step, out);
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
                                                  .blocks = spec->slots * (int)setting_count(spec),
                                                  .vocabulary = spec->vocabulary,
                                                  .sampled_vocabulary = spec->sampled_vocabulary},
                                     .heads = {1, 1, 64},
                                     .rope = rig_rope(64, 1e4f)});
    float *logits = LS_NEW(float, (size_t)rows * spec->vocabulary);
    for (int row = 0; row < rows; row++)
        make_logits(spec, row, logits + (size_t)row * spec->vocabulary);
    float *on_device = rig_allocate(device, (size_t)rows * spec->vocabulary, LS_F32);
    if (spec->replayed)
        rig_record(device, ls_bucket_for(spec->slots, &device->capacity), sample_step, on_device);
    for (size_t i = 0; i < (spec->mixed ? 1 : setting_count(spec)); i++)
        run_batch(device, spec, i, logits, on_device, out);
    free(logits);
}

void cases_add_sampler(ls_buffer *cases)
{
    for (const sampler_spec *it = specs; it < specs + LS_COUNT(specs); it++)
        cases_add(cases, "sampler", it->name, it->size, script, it);
}
