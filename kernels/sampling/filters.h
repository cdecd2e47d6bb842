/* kernels/sampling/filters.h: steps 5 to 16 of common/sampling.h. Each takes a few passes over the
 * row. A backend has a quicker way for the rows that ls_needs_filters does not name. */
#pragma once
#include "kernels/sampling/tail_free.h"

#define LS_LN_2 0.693147181f

LS_TEAM void apply_temperature(const ls_sampled_row *row, ls_sieve *sieve)
{
    const ls_sampling *with = row->with;
    float temperature = with->temperature;
    if (with->dynatemp_max > 0) {
        const ls_census it = take_census(row, sieve);
        const float spread =
            it.count > 1 ? (it.expected + it.log_total) / logf((float)it.count) : 0;
        temperature = with->dynatemp_min + (with->dynatemp_max - with->dynatemp_min) *
                                               powf(fminf(spread, 1), with->dynatemp_exponent);
    }
    start_stage(sieve, fminf(1 / temperature, FLT_MAX), 0, 0);
}

LS_TEAM void keep_nsigma(const ls_sampled_row *row, ls_sieve *sieve)
{
    const ls_census it = take_census(row, sieve);
    ls_real squares = 0;
    LS_EACH_LOGIT(row, {
        const float gap = gap_of(sieve, logit);
        if (gap < INFINITY)
            squares += (ls_real)(gap - it.mean) * (gap - it.mean);
    });
    keep_within(sieve, row->with->nsigma * sqrtf((float)(ls_team_sum(squares) / it.count)));
}

LS_TEAM void keep_typical(const ls_sampled_row *row, ls_sieve *sieve)
{
    const float center = take_census(row, sieve).expected;
    const float radius = radius_holding(row, sieve, center, 0, row->with->typical_p);
    const ls_span kept = span_around(row, sieve, center, radius);
    sieve->last.near = kept.near;
    sieve->last.far = kept.far;
}

LS_TEAM void apply_smoothing(const ls_sampled_row *row, ls_sieve *sieve)
{
    const float half = row->with->smoothing_factor / 2, curve = row->with->smoothing_curve;
    start_stage(sieve, 0, half * (3 - curve), half * (curve - 1));
    if (curve > 3) { /* Then other tokens overtake the likeliest. */
        sieve->last.near = -FLT_MAX;
        sieve->last.near = span_around(row, sieve, 0, FLT_MAX).near;
    }
}

LS_TEAM void exclude_top_choices(const ls_sampled_row *row, ls_sieve *sieve)
{
    const float reach = -logf(row->with->xtc_threshold) - take_census(row, sieve).log_total;
    const ls_span top = span_around(row, sieve, sieve->last.near, fminf(reach, FLT_MAX));
    sieve->last.near = fmaxf(sieve->last.near, top.far);
}

/* Steps 6 to 11. Until the last of them the likeliest token's gap is 0. */
LS_TEAM void truncate_row(const ls_sampled_row *row, ls_sieve *sieve)
{
    const ls_sampling *with = row->with;
    if (with->nsigma > 0)
        keep_nsigma(row, sieve);
    if (with->top_k > 0 && with->top_k < row->count)
        keep_within(sieve, radius_holding(row, sieve, 0, with->top_k, 0));
    if (with->top_p < 1)
        keep_within(sieve, radius_holding(row, sieve, 0, 0, with->top_p));
    if (with->top_a > 0)
        keep_within(sieve, take_census(row, sieve).log_total - logf(with->top_a));
    if (with->min_p > 0)
        keep_within(sieve, -logf(with->min_p));
    if (ls_is_fraction(with->tfs))
        keep_tail_free(row, sieve);
    if (with->eta_cutoff > 0) {
        const ls_census it = take_census(row, sieve);
        const float surprise = -logf(with->eta_cutoff);
        keep_within(sieve, fmaxf(surprise - it.log_total, surprise / 2 + it.expected));
    }
    if (with->epsilon_cutoff > 0)
        keep_within(sieve, -logf(with->epsilon_cutoff) - take_census(row, sieve).log_total);
    if (ls_is_fraction(with->typical_p))
        keep_typical(row, sieve);
}

/* Steps 5 to 14. `greatest`, the greatest logit, is finite. */
LS_TEAM ls_sieve ls_sift(const ls_sampled_row *row, float greatest)
{
    const ls_sampling *with = row->with;
    const uint64_t coin = ls_random(ls_random(with->seed, row->seen_count), LS_XTC_COUNTER);
    ls_sieve sieve = sieve_from(greatest);
    if (!with->temperature_last)
        apply_temperature(row, &sieve);
    truncate_row(row, &sieve);
    if (with->smoothing_factor > 0)
        apply_smoothing(row, &sieve);
    if (ls_random_unit(coin) <= with->xtc_probability)
        exclude_top_choices(row, &sieve);
    if (with->temperature_last)
        apply_temperature(row, &sieve);
    return sieve;
}

LS_TEAM int draw_from(const ls_sampled_row *row, const ls_sieve *sieve)
{
    const uint64_t key = ls_random(row->with->seed, row->seen_count);
    float best = -INFINITY;
    int winner = 0;
    LS_EACH_LOGIT(row, {
        const float d = gap_of(sieve, logit) - sieve->last.near;
        const uint64_t bits = d < INFINITY ? ls_random(key, id) : 0;
        /* The noise is below -log(its uniform number), which spares most logarithms. */
        if ((float)(ls_leading_zeros(bits | 1) + 1) * 0.7f - d > best) {
            const float score = ls_random_gumbel(bits) - d;
            winner = score > best ? id : winner;
            best = fmaxf(best, score);
        }
    });
    const float best_of_all = -ls_team_least(-best);
    return (int)ls_team_least(best == best_of_all ? (float)winner : INFINITY);
}

/* Returns the token, and moves Mirostat's *mu on, which is each member's own. */
LS_TEAM_PASS int ls_filter_and_draw(const ls_sampled_row *row, float greatest, float *mu)
{
    const ls_sampling *with = row->with;
    ls_sieve sieve = ls_sift(row, greatest);
    float log_total = 0;
    if (with->mirostat_mode) {
        log_total = take_census(row, &sieve).log_total;
        keep_within(&sieve, *mu * LS_LN_2 - log_total);
    }
    const int token = draw_from(row, &sieve);
    if (with->mirostat_mode) {
        const float surprise = gap_of(&sieve, row->logits[token]) - sieve.last.near + log_total;
        *mu -= with->mirostat_eta * (surprise / LS_LN_2 - with->mirostat_tau);
    }
    return token;
}
