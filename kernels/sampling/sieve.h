/* kernels/sampling/sieve.h: which tokens of a row are left, and how likely each is.
 * Nothing is written to the row or sorted. A token is known by its gap, which grows as its logit
 * falls, and every filter keeps an interval of gaps. A temperature or smoothing starts a stage,
 * which maps the gaps of the stage before to new ones. */
#pragma once
#include "kernels/sampling/row.h"

/* With d = the former gap - origin, the gap is d * (linear + d * (square + d * cube)). */
typedef struct ls_stage {
    float origin, linear, square, cube;
    float near, far; /* What is kept. Of the last stage, near is the gap of the likeliest. */
} ls_stage;

typedef struct ls_sieve {
    ls_stage first, second, last;
} ls_sieve;

/* Every pass must get the same bits, whatever the compiler would fuse there. */
LS_TEAM float gap_after(const ls_stage *stage, float former)
{
    const float d = former - stage->origin;
    const float gap =
        ls_times(d, stage->linear + ls_times(d, stage->square + ls_times(d, stage->cube)));
    return gap >= stage->near && gap <= stage->far ? gap : INFINITY;
}

/* Infinite if the token was dropped. */
LS_TEAM float gap_of(const ls_sieve *sieve, float logit)
{
    return gap_after(&sieve->last, gap_after(&sieve->second, gap_after(&sieve->first, -logit)));
}

LS_TEAM ls_sieve sieve_from(float greatest)
{
    const ls_stage same = {0, 1, 0, 0, -FLT_MAX, FLT_MAX};
    const ls_sieve sieve = {same, same, {-greatest, 1, 0, 0, 0, FLT_MAX}};
    return sieve;
}

/* At most twice for a sieve. */
LS_TEAM void start_stage(ls_sieve *sieve, float linear, float square, float cube)
{
    const ls_stage next = {sieve->last.near, linear, square, cube, 0, FLT_MAX};
    sieve->first = sieve->second;
    sieve->second = sieve->last;
    sieve->last = next;
}

/* Keeps the tokens that are at most so far from the likeliest, which always stays. */
LS_TEAM void keep_within(ls_sieve *sieve, float distance)
{
    sieve->last.far = fminf(sieve->last.far, sieve->last.near + fmaxf(distance, 0));
}

/* Over the tokens that are left, where d is a token's distance from the likeliest. */
typedef struct ls_census {
    int count;
    float log_total; /* ln p = -d - log_total */
    float expected;  /* Of d, under p. The entropy is this + log_total. */
    float mean;      /* Of d. */
} ls_census;

LS_TEAM_PASS ls_census take_census(const ls_sampled_row *row, const ls_sieve *sieve)
{
    ls_real count = 0, total = 0, weighted = 0, sum = 0;
    LS_EACH_LOGIT(row, {
        const float d = gap_of(sieve, logit) - sieve->last.near;
        if (d < INFINITY) {
            const float weight = expf(-d);
            count += 1;
            total += weight;
            weighted += weight * d;
            sum += d;
        }
    });
    count = ls_team_sum(count);
    total = ls_team_sum(total);
    weighted = ls_team_sum(weighted);
    sum = ls_team_sum(sum);
    const ls_census census = {(int)count, logf((float)total), (float)(weighted / total),
                              (float)(sum / count)};
    return census;
}

typedef struct ls_span {
    float near, far; /* near > far if it is empty. */
} ls_span;

/* The least and the greatest of the gaps that are within `radius` of `center`. */
LS_TEAM_PASS ls_span span_around(const ls_sampled_row *row, const ls_sieve *sieve, float center,
                                 float radius)
{
    float near = INFINITY, negated_far = INFINITY;
    LS_EACH_LOGIT(row, {
        const float gap = gap_of(sieve, logit);
        if (fabsf(gap - center) <= radius) {
            near = fminf(near, gap);
            negated_far = fminf(negated_far, -gap);
        }
    });
    near = ls_team_least(near);
    const ls_span span = {near, -ls_team_least(negated_far)};
    return span;
}

/* Weights are summed as integers, which is exact in any order. The likeliest weighs this. */
#define LS_WEIGHT_UNIT 0x1p36f

/* A histogram has 64-bit bins, for digits and then for groups of digits. Their halves are apart,
 * because shared memory has only a slow 64-bit atomic sum. */
enum {
    LS_DIGIT_BITS = 11,
    LS_DIGITS = 1 << LS_DIGIT_BITS,
    LS_GROUP_DIGITS = 32,
    LS_GROUPS = LS_DIGITS / LS_GROUP_DIGITS,
    LS_BINS = LS_DIGITS + LS_GROUPS
};

LS_TEAM uint64_t bin_at(const uint32_t *bins, int index)
{
    return (uint64_t)bins[LS_BINS + index] << 32 | bins[index];
}

LS_TEAM void add_to_bin(uint32_t *bins, int index, uint64_t weight)
{
    const uint32_t low = (uint32_t)weight;
    const bool carry = low > 0 && ls_team_add(&bins[index], low) > ~low;
    const uint32_t high = (uint32_t)(weight >> 32) + carry;
    if (high > 0)
        ls_team_add(&bins[LS_BINS + index], high);
}

/* Returns the weight of all. */
LS_TEAM uint64_t sum_groups(uint32_t *bins)
{
    ls_team_sync();
    LS_SHARE (group, LS_GROUPS) {
        uint64_t sum = 0;
        for (int i = 0; i < LS_GROUP_DIGITS; i++) /* Each member starts in another bank. */
            sum += bin_at(bins, group * LS_GROUP_DIGITS + (i + group) % LS_GROUP_DIGITS);
        bins[LS_DIGITS + group] = (uint32_t)sum;
        bins[LS_BINS + LS_DIGITS + group] = (uint32_t)(sum >> 32);
    }
    ls_team_sync();
    uint64_t total = 0;
    for (int group = 0; group < LS_GROUPS; group++)
        total += bin_at(bins, LS_DIGITS + group);
    return total;
}

/* Which of `count` bins reaches *target, from which it takes those before. */
LS_TEAM int bin_reaching(const uint32_t *bins, int first, int count, uint64_t *target)
{
    int i = 0;
    for (; i < count - 1 && bin_at(bins, first + i) < *target; i++)
        *target -= bin_at(bins, first + i);
    return i;
}

/* The least radius around `center` that holds `count` tokens (all, if there are fewer) or, if count
 * is 0, a `share` of the probability. Finds its bits from the highest down. */
LS_TEAM_PASS float radius_holding(const ls_sampled_row *row, const ls_sieve *given, float center,
                                  int count, float share)
{
    const ls_sieve copy = *given, *sieve = &copy; /* So that no atomic makes it load again. */
    uint32_t *bins = row->scratch, prefix = 0;
    uint64_t target = 0;
    for (int shift = 2 * LS_DIGIT_BITS; shift >= 0; shift -= LS_DIGIT_BITS) {
        ls_team_sync();
        LS_SHARE (i, 2 * LS_BINS)
            bins[i] = 0;
        ls_team_sync();
        LS_EACH_LOGIT(row, {
            const float gap = gap_of(sieve, logit);
            const uint32_t bits = ls_bits_of_float(fabsf(gap - center)) >> shift;
            if (gap < INFINITY && bits >> LS_DIGIT_BITS == prefix)
                add_to_bin(bins, bits % LS_DIGITS,
                           count > 0 ? 1
                                     : (uint64_t)(expf(sieve->last.near - gap) * LS_WEIGHT_UNIT));
        });
        const uint64_t total = sum_groups(bins);
        if (shift == 2 * LS_DIGIT_BITS) {
            const double wanted = count > 0 ? (double)count : ceil((double)total * share);
            target = (uint64_t)fmin(fmax(wanted, 1.0), (double)total);
            target = LS_MIN(target, total);
        }
        const int first = bin_reaching(bins, LS_DIGITS, LS_GROUPS, &target) * LS_GROUP_DIGITS;
        const int digit = first + bin_reaching(bins, first, LS_GROUP_DIGITS, &target);
        prefix = prefix << LS_DIGIT_BITS | digit;
    }
    return ls_float_of_bits(prefix);
}
