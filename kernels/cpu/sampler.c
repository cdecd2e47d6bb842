/* kernels/cpu/sampler.c: the sampler that common/sampling.h defines, a thread to an output.
 * Here are the penalties, and a quick way for top_k, top_p and min_p; kernels/sampling has the
 * rest. A token is known by its gap, (greatest logit - its logit) / temperature, which cannot
 * overflow into NaN, and whose bits sort as its value does. Each filter is a bound on the gap. */
#include <float.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/team.h"
#include "kernels/sampling/edits.h"
#include "kernels/sampling/filters.h"

static void list_alternatives(const float *logits, int count, int wanted, float normalizer,
                              ls_alternative *best)
{
    for (int id = 0, listed = 0; id < count && wanted > 0; id++) {
        if (listed == wanted && logits[id] <= best[wanted - 1].logprob)
            continue;
        int at = listed < wanted ? listed++ : wanted - 1;
        for (; at > 0 && best[at - 1].logprob < logits[id]; at--)
            best[at] = best[at - 1];
        best[at] = (ls_alternative){id, logits[id]};
    }
    for (int i = 0; i < wanted; i++)
        best[i].logprob -= normalizer;
}

static int32_t rank_of(const float *logits, int count, float mine)
{
    int32_t above = 0;
#pragma omp simd reduction(+ : above)
    for (int id = 0; id < count; id++)
        above += logits[id] > mine;
    return 1 + above;
}

static bool has_penalty(const ls_sampling *sampling)
{
    return sampling->repetition_penalty != 1 || sampling->presence_penalty != 0 ||
           sampling->frequency_penalty != 0;
}

/* uses is scratch as long as the vocabulary. */
static void penalize(const ls_cpu_token *token, float *logits, float *uses)
{
    const ls_cpu_slot *slot = token->slot;
    const ls_sampling *sampling = &slot->sampling;
    for (int i = 0; i <= token->position; i++)
        uses[slot->tokens[i]] = 0;
    for (int i = slot->prompt_tokens; i <= token->position; i++)
        uses[slot->tokens[i]]++;
    for (int i = 0; i <= token->position; i++) {
        int id = slot->tokens[i];
        if (uses[id] < 0)
            continue;
        float score = logits[id] > 0 ? logits[id] / sampling->repetition_penalty
                                     : logits[id] * sampling->repetition_penalty;
        if (uses[id] > 0)
            score -= sampling->presence_penalty + sampling->frequency_penalty * uses[id];
        logits[id] = fminf(score, FLT_MAX);
        uses[id] = -1;
    }
}

/* The least gap at which the tokens up to it weigh `target` together. They weigh 1 each if weights
 * is NULL. Finds its bits from the highest down, by three histograms. */
static float gap_reaching(const float *gaps, const float *weights, int count, uint64_t target)
{
    uint32_t prefix = 0;
    for (int shift = 2 * LS_DIGIT_BITS; shift >= 0; shift -= LS_DIGIT_BITS) {
        uint64_t histogram[LS_DIGITS] = {0};
        for (int i = 0; i < count; i++) {
            uint32_t bits;
            memcpy(&bits, &gaps[i], sizeof bits);
            if (bits >> shift >> LS_DIGIT_BITS == prefix)
                histogram[(bits >> shift) % LS_DIGITS] += weights ? (int64_t)weights[i] : 1;
        }
        uint32_t digit = 0;
        for (; histogram[digit] < target; digit++)
            target -= histogram[digit];
        prefix = prefix << LS_DIGIT_BITS | digit;
    }
    float gap;
    memcpy(&gap, &prefix, sizeof gap);
    return gap;
}

/* The greatest gap that top_k, top_p and min_p all keep. weights is scratch. */
static float widest_gap(const ls_sampling *sampling, const float *gaps, int count, float *weights)
{
    float widest = FLT_MAX;
    if (sampling->top_k > 0 && sampling->top_k < count)
        widest = gap_reaching(gaps, NULL, count, sampling->top_k);
    if (sampling->top_p < 1) {
        uint64_t total = 0;
        for (int i = 0; i < count; i++) {
            weights[i] = gaps[i] <= widest ? expf(-gaps[i]) * LS_WEIGHT_UNIT : 0;
            total += (int64_t)weights[i];
        }
        double target = fmax(ceil((double)total * sampling->top_p), 1);
        widest = gap_reaching(gaps, weights, count, (uint64_t)target);
    }
    return sampling->min_p > 0 ? fminf(widest, -logf(sampling->min_p)) : widest;
}

static int draw(const float *gaps, int count, float widest, uint64_t key)
{
    int winner = 0;
    float best = -INFINITY;
    for (int id = 0; id < count; id++) {
        if (gaps[id] > widest)
            continue;
        /* The noise is below -log(its uniform number), which spares nearly every logarithm. */
        uint64_t bits = ls_random(key, id);
        if ((float)(__builtin_clzll(bits | 1) + 1) * 0.7f - gaps[id] < best)
            continue;
        float score = ls_random_gumbel(bits) - gaps[id];
        if (score > best) {
            best = score;
            winner = id;
        }
    }
    return winner;
}

static int choose(const ls_cpu *self, const ls_cpu_token *token, const float *logits,
                  const int32_t *mask, int thread)
{
    ls_cpu_slot *slot = token->slot;
    const ls_sampling *sampling = &slot->sampling;
    const int vocabulary = self->shape.capacity.vocabulary;
    const int count = LS_MIN(token->slot->sampled_vocabulary, vocabulary);
    float *scores = self->sampler_scratch + (size_t)2 * thread * vocabulary;
    float *scratch = scores + vocabulary;
    uint32_t words[LS_TEAM_SCRATCH] = {0};
    const ls_sampled_row row = {.with = sampling,
                                .rules = slot->rules,
                                .mask = mask,
                                .seen = slot->tokens,
                                .seen_count = token->position + 1,
                                .prompt_tokens = slot->prompt_tokens,
                                .logits = scores,
                                .count = count,
                                .scratch = words};
    if (slot->edited || has_penalty(sampling) || ls_needs_filters(sampling))
        logits = memcpy(scores, logits, vocabulary * sizeof *scores);
    if (slot->edited)
        ls_edit_logits(&row);
    if (has_penalty(sampling))
        penalize(token, scores, scratch);
    const float greatest = self->isa->greatest(logits, count);
    if (!isfinite(greatest))
        return slot->edited ? LS_TOKEN_NONE : LS_TOKEN_NAN;
    if (ls_needs_filters(sampling))
        return ls_filter_and_draw(&row, greatest, &slot->mirostat_mu);
    if (sampling->temperature == 0) {
        int id = 0;
        while (logits[id] != greatest)
            id++;
        return id;
    }

    float *gaps = scores;
#pragma omp simd
    for (int id = 0; id < count; id++)
        gaps[id] = fabsf((greatest - logits[id]) / sampling->temperature);
    return draw(gaps, count, widest_gap(sampling, gaps, count, scratch),
                ls_random(sampling->seed, token->position + 1));
}

/* Leaves the output's alternatives in a place of their own, LS_LOGPROBS_MAX long. */
static void yield_output(ls_cpu *self, const float *all_logits, int index, const int32_t *mask,
                         int thread)
{
    const ls_capacity *capacity = &self->shape.capacity;
    const float *logits = all_logits + (size_t)index * capacity->vocabulary;
    const ls_cpu_token *token = &self->tokens[self->outputs[index]];
    int32_t *next = &token->slot->tokens[token->position + 1];
    ls_cpu_result *result = ls_cpu_current_result(self);
    ls_output *output = &result->outputs[index];

    *output = (ls_output){.token = LS_TOKEN_NAN};
    const float greatest = self->isa->greatest(logits, capacity->vocabulary);
    if (isfinite(greatest))
        output->token = token->samples ? choose(self, token, logits, mask, thread) : *next;
    if (token->samples && !token->verifies)
        *next = LS_MAX(output->token, 0);
    if (token->samples && output->token >= 0 && ls_needs_filters(&token->slot->sampling))
        output->mirostat_mu = token->slot->mirostat_mu;
    if (!token->samples && output->token >= 0)
        output->rank = rank_of(logits, capacity->vocabulary, logits[output->token]);

    const int wanted = token->slot->sampling.logprobs;
    if (wanted < 0 || output->token < 0)
        return;
    float normalizer =
        (float)(greatest + log(self->isa->sum_exp(logits, capacity->vocabulary, greatest)));
    output->logprob = logits[output->token] - normalizer;
    const int count = LS_MIN(token->slot->sampled_vocabulary, capacity->vocabulary);
    output->alternative_count = LS_MIN(wanted, count);
    list_alternatives(logits, count, output->alternative_count, normalizer,
                      result->alternatives + (size_t)index * LS_LOGPROBS_MAX);
}

static void yield_unmasked(ls_cpu *self, const void *logits, int index, int thread)
{
    const ls_cpu_token *token = &self->tokens[self->outputs[index]];
    if (!token->samples || !token->slot->masked || self->target)
        yield_output(self, logits, index, NULL, thread);
}

ls_status ls_cpu_sample(void *context, float *logits, int32_t outputs, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    ls_cpu_result *result = ls_cpu_current_result(self);
    result->output_count = LS_MIN(outputs, self->output_count);
    ls_cpu_parallel(self, yield_unmasked, logits, result->output_count,
                    16.0 * result->output_count * self->shape.capacity.vocabulary);
    return LS_OK;
}

typedef struct masked_logits {
    const float *logits;
    const ls_masks *masks;
} masked_logits;

static void yield_masked(ls_cpu *self, const void *args, int index, int thread)
{
    const masked_logits *given = args;
    const ls_masked_output it = given->masks->outputs[index];
    const size_t words = ls_set_words(self->shape.capacity.vocabulary);
    yield_output(self, given->logits, it.output,
                 it.mask == LS_NO_MASK ? NULL : given->masks->masks + it.mask * words, thread);
}

ls_status ls_cpu_sample_masked(void *context, float *logits, const ls_masks *masks, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    ls_cpu_parallel(self, yield_masked, &(masked_logits){logits, masks}, masks->output_count,
                    16.0 * masks->output_count * self->shape.capacity.vocabulary);
    return LS_OK;
}
