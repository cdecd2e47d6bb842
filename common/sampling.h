/* common/sampling.h: how a token is chosen from the model's logits. This is the definition, and
 * the one place that states the order.
 *
 * Tokens are "seen" if they are in the prompt or the output so far. First the logits are edited:
 *  1. Tokens are banned: those outside the grammar's mask or the allowed ids; the last token of a
 *     bad word whose other tokens end what was seen; a token that would repeat a seen n-gram of
 *     no_repeat_ngram_size. While the output is shorter than min_tokens the stop ids are banned
 *     too, unless nothing else is left.
 *  2. Biases are added.
 *  3. DRY. Where the end of what was seen repeats an earlier run of n >= dry_allowed_length tokens,
 *     dry_multiplier * dry_base^(n - dry_allowed_length) is taken from the token that followed the
 *     run, for its greatest n. Neither the run nor that token is or holds a breaker.
 *  4. repetition_penalty divides the positive logit, or multiplies the negative one, of each seen
 *     token. Then presence_penalty once, and frequency_penalty for each use, is taken from output
 *     tokens.
 * At temperature 0 the greatest logit then wins, and the lowest id among equals. Otherwise each of
 * the following works on the distribution p, of entropy H, over the n tokens that are left before
 * it. None drops every token, and those that tie with one that is kept are kept too.
 *  5. Logits are divided by the temperature, unless temperature_last. If dynatemp_max > 0 that is
 *     dynatemp_min + (dynatemp_max - dynatemp_min) * (H / ln n)^dynatemp_exponent.
 *  6. nsigma keeps logits within so many of their standard deviations of the greatest.
 *  7. top_k keeps so many of the likeliest, and top_p the fewest that add up to it.
 *  8. top_a keeps p >= top_a * max(p)^2, and min_p keeps p >= min_p * max(p).
 *  9. tfs, tail-free: with p sorted, and 0 for dropped tokens, token i has the curvature
 *     |p[i - 1] - 2 p[i] + p[i + 1]|. Tokens are kept while the curvatures so far add up to at most
 *     tfs of them all. Past the LS_TAIL_SORTED likeliest, a run of curvatures is taken to add up to
 *     the fall of p over it, which is what it does on average.
 * 10. eta_cutoff keeps p >= min(eta, sqrt(eta) * exp(-H)), and epsilon_cutoff keeps p >= epsilon.
 * 11. typical_p keeps the fewest tokens, of those whose -ln p is nearest to H, that add up to it.
 * 12. Smoothing puts a logit that is d below the greatest at
 *     smoothing_factor * ((3 - smoothing_curve) * d^2 + (smoothing_curve - 1) * d^3) / 2 below it.
 * 13. XTC, at a share xtc_probability of the positions, drops all tokens with p >= xtc_threshold
 *     but the least likely of them.
 * 14. The temperature, if temperature_last.
 * 15. Mirostat 2 keeps -log2 p <= mu. It starts at 2 * mirostat_tau, and each token that is drawn
 *     takes mirostat_eta * (its -log2 p - mirostat_tau) from it.
 * 16. The token with the greatest logit + ls_random_gumbel(ls_random(key, id)) wins, where key is
 *     ls_random(seed, the position that it will take). XTC acts there if
 *     ls_random_unit(ls_random(key, LS_XTC_COUNTER)) <= xtc_probability. */
#pragma once
#include "common/base.h"

#define LS_LOGPROBS_MAX 20     /* Alternatives reported for one position. */
#define LS_BIASES_MAX 4096     /* Of one sequence, as are the next two. */
#define LS_BAD_TOKENS_MAX 4096 /* Over all bad words. */
#define LS_STOP_IDS_MAX 2048
#define LS_MATCH_MAX 128 /* For no_repeat_ngram_size and dry_max_ngram. */
#define LS_TAIL_SORTED 4096
#define LS_XTC_COUNTER ((uint64_t)1 << 32)

/* Floats are finite. From top_a on they are in [0, 1e6], and all zeros is off. */
typedef struct ls_sampling {
    uint64_t seed; /* Already mixed with the choice's index. */
    float temperature;
    float top_p;              /* 1: off. */
    float min_p;              /* 0: off. */
    float repetition_penalty; /* 1: off. */
    float presence_penalty, frequency_penalty;
    int32_t top_k;    /* 0: off. */
    int32_t logprobs; /* Alternatives to report, up to LS_LOGPROBS_MAX; -1: not even the token's. */

    float top_a;
    float tfs, typical_p;             /* Off at 0 and at 1. */
    float eta_cutoff, epsilon_cutoff; /* Probabilities, not Aphrodite's units of 1e-4. */
    float nsigma;
    float dynatemp_min, dynatemp_max, dynatemp_exponent; /* Off if the max is 0; min <= max. */
    float smoothing_factor, smoothing_curve;             /* Off if the factor is 0; curve >= 1. */
    float xtc_threshold, xtc_probability;
    float mirostat_tau, mirostat_eta;
    int32_t mirostat_mode; /* 0 or 2. */
    int32_t temperature_last;

    float dry_multiplier, dry_base; /* Off if the multiplier is 0; base >= 1. */
    int32_t dry_allowed_length;     /* At least 1. */
    int32_t dry_max_ngram;          /* A longer run counts as one of this length; at least 1. */
    int32_t dry_range;              /* DRY sees only so many of the last tokens. 0: all. */
    int32_t no_repeat_ngram_size;
    int32_t min_tokens;
} ls_sampling;

LS_PORTABLE bool ls_is_fraction(float value)
{
    return value > 0 && value < 1;
}

/* Whether steps 5 to 15 come to more than a fixed temperature, top_k, top_p and min_p. */
LS_PORTABLE bool ls_needs_filters(const ls_sampling *it)
{
    return it->temperature != 0 &&
           (it->top_a > 0 || ls_is_fraction(it->tfs) || ls_is_fraction(it->typical_p) ||
            it->eta_cutoff > 0 || it->epsilon_cutoff > 0 || it->nsigma > 0 ||
            it->dynatemp_max > 0 || it->smoothing_factor > 0 || it->xtc_probability > 0 ||
            it->mirostat_mode || it->temperature_last);
}

typedef struct ls_ids {
    const int32_t *ids;
    int32_t count;
} ls_ids;

typedef struct ls_bias {
    int32_t token;
    float bias; /* Within 1e6 of 0. */
} ls_bias;

/* The settings that are lists: a view. Every id is below the vocabulary. */
typedef struct ls_token_lists {
    ls_ids allowed;  /* None: all are. Any number, with repeats or not, as for the breakers. */
    ls_ids breakers; /* DRY's. */
    const ls_bias *biases; /* No token has two. */
    int32_t bias_count;
    const ls_ids *bad_words; /* None is empty. */
    int32_t bad_word_count;
} ls_token_lists;
