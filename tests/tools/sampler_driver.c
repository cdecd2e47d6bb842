/* Samples on the CPU backend as each line of JSON on standard input says, and answers with a line:
 *   in:  logits (a file of floats), settings, seen, prompt_tokens, steps, stop_ids, allowed,
 *        breakers, bad_words, biased, biases, mask (ids, optional)
 *   out: tokens and mus, one of each a step, all from the same logits; and for the first step the
 *        ids that are kept and their gaps, were there no penalties and no Mirostat. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/file.h"
#include "common/memory.h"
#include "kernels/cpu/team.h"
#include "kernels/sampling/edits.h"
#include "kernels/sampling/filters.h"
#include "tests/unit/kernels/rig.h"

static ls_buffer to_free;

static void *scoped(size_t count, size_t size)
{
    void **noted = ls_buffer_extend(&to_free, sizeof *noted);
    return *noted = ls_alloc(count, size);
}

static double number(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static ls_sampling sampling_of(const json_t *given)
{
#define READ(name) .name = number(given, #name)
    return (ls_sampling){READ(seed),
                         READ(temperature),
                         READ(top_p),
                         READ(min_p),
                         READ(repetition_penalty),
                         READ(presence_penalty),
                         READ(frequency_penalty),
                         READ(top_k),
                         READ(top_a),
                         READ(tfs),
                         READ(typical_p),
                         READ(eta_cutoff),
                         READ(epsilon_cutoff),
                         READ(nsigma),
                         READ(dynatemp_min),
                         READ(dynatemp_max),
                         READ(dynatemp_exponent),
                         READ(smoothing_factor),
                         READ(smoothing_curve),
                         READ(xtc_threshold),
                         READ(xtc_probability),
                         READ(mirostat_tau),
                         READ(mirostat_eta),
                         READ(mirostat_mode),
                         READ(temperature_last),
                         READ(dry_multiplier),
                         READ(dry_base),
                         READ(dry_allowed_length),
                         READ(dry_max_ngram),
                         READ(dry_range),
                         READ(no_repeat_ngram_size),
                         READ(min_tokens)};
}

static ls_ids ids_of(const json_t *array)
{
    int32_t *ids = scoped(json_array_size(array), sizeof *ids);
    for (size_t i = 0; i < json_array_size(array); i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(array, i));
    return (ls_ids){ids, (int32_t)json_array_size(array)};
}

static ls_token_lists lists_of(const json_t *task)
{
    const json_t *words = json_object_get(task, "bad_words");
    ls_ids *bad_words = scoped(json_array_size(words), sizeof *bad_words);
    for (size_t i = 0; i < json_array_size(words); i++)
        bad_words[i] = ids_of(json_array_get(words, i));
    ls_ids biased = ids_of(json_object_get(task, "biased"));
    ls_bias *biases = scoped(biased.count, sizeof *biases);
    for (int i = 0; i < biased.count; i++)
        biases[i] =
            (ls_bias){biased.ids[i],
                      (float)json_number_value(json_array_get(json_object_get(task, "biases"), i))};
    return (ls_token_lists){.allowed = ids_of(json_object_get(task, "allowed")),
                            .breakers = ids_of(json_object_get(task, "breakers")),
                            .biases = biases,
                            .bias_count = biased.count,
                            .bad_words = bad_words,
                            .bad_word_count = (int32_t)json_array_size(words)};
}

static const int32_t *mask_of(const json_t *task, int vocabulary)
{
    ls_ids ids = ids_of(json_object_get(task, "mask"));
    uint32_t *mask = scoped(ls_set_words(vocabulary), sizeof *mask);
    for (int i = 0; i < ids.count; i++)
        mask[ids.ids[i] / 32] |= 1u << ids.ids[i] % 32;
    return ids.count > 0 ? (const int32_t *)mask : NULL;
}

static void list_gaps(const ls_plan *plan, const float *logits, int vocabulary, const int32_t *mask,
                      json_t *answer)
{
    const ls_admission *it = plan->admissions;
    const ls_sampled_row row = {
        .with = &it->sampling,
        .rules = ls_rules_in(plan->rules, it->rules),
        .mask = mask,
        .seen = plan->tokens,
        .seen_count = it->tokens.count,
        .prompt_tokens = it->prompt_tokens,
        .logits = memcpy(scoped(vocabulary, sizeof *logits), logits, vocabulary * sizeof *logits),
        .count = vocabulary,
        .scratch = scoped(LS_TEAM_SCRATCH, sizeof(uint32_t))};
    ls_edit_logits(&row);
    float greatest = -INFINITY;
    for (int id = 0; id < vocabulary; id++)
        greatest = fmaxf(greatest, row.logits[id]);
    if (greatest == -INFINITY || it->sampling.temperature == 0)
        return;
    const ls_sieve sieve = ls_sift(&row, greatest);
    for (int id = 0; id < vocabulary; id++) {
        float gap = gap_of(&sieve, row.logits[id]) - sieve.last.near;
        if (gap < INFINITY) {
            json_array_append_new(json_object_get(answer, "kept"), json_integer(id));
            json_array_append_new(json_object_get(answer, "gaps"), json_real(gap));
        }
    }
}

static void run(rig *device, const json_t *task, const ls_buffer *file, json_t *answer)
{
    float *logits = (float *)file->data;
    const int vocabulary = (int)(file->size / sizeof *logits), steps = (int)number(task, "steps");
    const ls_ids seen = ids_of(json_object_get(task, "seen"));
    const ls_token_lists lists = lists_of(task);
    const int32_t *mask = mask_of(task, vocabulary);
    rig_configure(device, (ls_backend_shape){.capacity = {.context_tokens = seen.count + steps,
                                                          .vocabulary = vocabulary}});
    rig_admit(device, 0, seen.ids, seen.count, (int)number(task, "prompt_tokens"),
              sampling_of(json_object_get(task, "settings")));
    rig_add_rules(device, &lists, ids_of(json_object_get(task, "stop_ids")), mask != NULL);
    for (int step = 0; step < steps; step++) {
        rig_row(device, 0, step == 0 ? seen.count : 1, 1, true);
        rig_begin(device);
        if (device->err.status != LS_OK)
            return;
        if (step == 0)
            list_gaps(&device->plan, logits, vocabulary, mask, answer);
        RIG_CALL(device, sample, logits, 1);
        ls_masks masks = {0, 1, 1, &(ls_masked_output){0, 0}, mask};
        if (mask)
            RIG_CALL(device, sample_masked, logits, &masks);
        rig_finish(device);
        const ls_output *output = device->result.outputs;
        json_array_append_new(json_object_get(answer, "tokens"), json_integer(output->token));
        json_array_append_new(json_object_get(answer, "mus"), json_real(output->mirostat_mu));
    }
}

static bool answer_task(const json_t *task)
{
    rig device;
    rig_open(&device, &ls_backend_cpu, (ls_backend_options){.thread_count = 1});
    ls_buffer file = {0};
    json_t *answer = json_pack("{s[]s[]s[]s[]}", "kept", "gaps", "tokens", "mus");
    const char *path = json_string_value(json_object_get(task, "logits"));
    if (ls_file_read(path, 1 << 24, &file, &device.err) == LS_OK)
        run(&device, task, &file, answer);
    json_dumpf(answer, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
    putchar('\n');

    json_decref(answer);
    ls_buffer_free(&file);
    for (size_t i = 0; i < to_free.size / sizeof(void *); i++)
        free(((void **)to_free.data)[i]);
    ls_buffer_free(&to_free);
    rig_close(&device);
    if (device.err.status != LS_OK)
        fprintf(stderr, "%s\n", device.err.message);
    return device.err.status == LS_OK;
}

int main(void)
{
    bool sound = true;
    for (json_t *task; sound && (task = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL));) {
        sound = answer_task(task);
        json_decref(task);
    }
    return !sound;
}
