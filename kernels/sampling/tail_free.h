/* kernels/sampling/tail_free.h: step 9 of common/sampling.h, the only one that has to sort.
 * The likeliest token's gap is still 0 here, so the bits of gaps sort as their values do. */
#pragma once
#include "kernels/sampling/sieve.h"

enum {
    LS_TAIL_RUN = 64, /* Curvatures that one member adds up. */
    LS_TAIL_RUNS = LS_TAIL_SORTED / LS_TAIL_RUN + 1
};

/* Leaves the least `count` gaps at the start of scratch, in order, by a bitonic sort. */
LS_TEAM void sort_likeliest(const ls_sampled_row *row, const ls_sieve *sieve, int count)
{
    uint32_t *gaps = row->scratch, *filled = gaps + LS_TAIL_SORTED;
    const float edge = radius_holding(row, sieve, 0, count, 0);
    int size = 1;
    while (size < count)
        size *= 2;
    ls_team_sync();
    LS_SHARE (i, size)
        gaps[i] = ls_bits_of_float(edge);
    LS_SHARE (i, 1)
        *filled = 0;
    ls_team_sync();
    LS_EACH_LOGIT(row, {
        const float gap = gap_of(sieve, logit);
        if (gap < edge) /* Fewer than count are. */
            gaps[ls_team_add(filled, 1)] = ls_bits_of_float(gap);
    });
    for (int merged = 2; merged <= size; merged *= 2) {
        for (int stride = merged / 2; stride > 0; stride /= 2) {
            ls_team_sync();
            LS_SHARE (pair, size / 2) {
                const int low = 2 * pair - (pair & (stride - 1));
                const uint32_t a = gaps[low], b = gaps[low + stride];
                if ((a > b) == ((low & merged) == 0)) {
                    gaps[low] = b;
                    gaps[low + stride] = a;
                }
            }
        }
    }
    ls_team_sync();
}

LS_TEAM float sorted_weight(const uint32_t *gaps, int count, int i)
{
    return i < count ? expf(-ls_float_of_bits(gaps[i])) : 0;
}

LS_TEAM float curvature_at(const uint32_t *gaps, int count, int i)
{
    const float here = sorted_weight(gaps, count, i);
    return fabsf((sorted_weight(gaps, count, i - 1) - here) -
                 (here - sorted_weight(gaps, count, i + 1)));
}

LS_TEAM_PASS void keep_tail_free(const ls_sampled_row *row, ls_sieve *sieve)
{
    const int left = take_census(row, sieve).count, count = LS_MIN(left, LS_TAIL_SORTED);
    if (count < 2)
        return;
    /* Curvatures are known for tokens [1, end). The step down to dropped tokens bends twice. */
    const int dropped = LS_MIN(row->count - left, 2);
    const int end = left > count ? count - 1 : count - 1 + dropped;
    const float least = left > count ? expf(-span_around(row, sieve, 0, FLT_MAX).far) : 0;
    sort_likeliest(row, sieve, count);

    const uint32_t *gaps = row->scratch;
    uint32_t *sums = row->scratch + LS_TAIL_SORTED;
    LS_SHARE (run, LS_TAIL_RUNS) {
        float sum = 0;
        for (int i = 1 + run * LS_TAIL_RUN; i < end && i <= (run + 1) * LS_TAIL_RUN; i++)
            sum += curvature_at(gaps, count, i);
        sums[run] = ls_bits_of_float(sum);
    }
    ls_team_sync();
    const float edge = sorted_weight(gaps, count, count - 1);
    float total = left > count ? edge + least * (float)(dropped - 1) : 0;
    for (int run = 0; run < LS_TAIL_RUNS; run++)
        total += ls_float_of_bits(sums[run]);

    float budget = row->with->tfs * total;
    int run = 0;
    for (; run < LS_TAIL_RUNS && ls_float_of_bits(sums[run]) <= budget; run++)
        budget -= ls_float_of_bits(sums[run]);
    for (int i = 1 + run * LS_TAIL_RUN; i < end; i++) {
        budget -= curvature_at(gaps, count, i);
        if (budget < 0) {
            keep_within(sieve, ls_float_of_bits(gaps[i - 1]));
            return;
        }
    }
    if (left > count && edge > budget)
        keep_within(sieve, -logf(edge - budget));
}
