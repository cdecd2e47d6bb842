/* kernels/sampling/edits.h: steps 1 to 3 of common/sampling.h: bans, biases and DRY, in place. */
#pragma once
#include "kernels/sampling/row.h"

/* Leaves room for a repetition penalty: DRY alone never bans a token. */
#define LS_DRY_PENALTY_MAX 1e30f

/* The set goes through scratch, since a mask is in host memory, where a GPU's loads are slow. */
LS_TEAM void ban_outside(const ls_sampled_row *row, const int32_t *set)
{
    for (int first = 0; first < row->count; first += 32 * LS_TEAM_SCRATCH) {
        const int count = LS_MIN(row->count - first, 32 * LS_TEAM_SCRATCH);
        ls_team_sync();
        LS_SHARE (i, ls_set_words(count))
            row->scratch[i] = (uint32_t)set[first / 32 + i];
        ls_team_sync();
        LS_SHARE (i, count) {
            if (!ls_set_has((const int32_t *)row->scratch, i))
                row->logits[first + i] = -INFINITY;
        }
    }
    ls_team_sync();
}

LS_TEAM void ban_bad_words(const ls_sampled_row *row)
{
    const int32_t *words = row->rules.bad_tokens;
    LS_SHARE (last, row->rules.sizes.bad_tokens) {
        if (words[last] >= 0)
            continue;
        int at = last, seen = row->seen_count;
        while (at > 0 && seen > 0 && words[at - 1] == row->seen[seen - 1]) {
            at--;
            seen--;
        }
        if (at == 0 || words[at - 1] < 0)
            ls_team_store(&row->logits[~words[last]], -INFINITY);
    }
}

/* How many of the tokens before seen[next], up to `most`, are also the last that were seen. */
LS_TEAM int repeated_before(const ls_sampled_row *row, int next, int most, const int32_t *breakers)
{
    int length = 0;
    for (; length < most; length++) {
        const int32_t token = row->seen[next - 1 - length];
        if (token != row->seen[row->seen_count - 1 - length] ||
            (breakers && ls_set_has(breakers, token)))
            break;
    }
    return length;
}

LS_TEAM void ban_repeated_ngrams(const ls_sampled_row *row)
{
    const int before = row->with->no_repeat_ngram_size - 1;
    LS_SHARE (next, row->seen_count) {
        if (next >= before && repeated_before(row, next, before, NULL) == before)
            ls_team_store(&row->logits[row->seen[next]], -INFINITY);
    }
}

LS_TEAM void ban_stop_ids(const ls_sampled_row *row)
{
    const int32_t *ids = row->rules.stop_ids;
    ls_team_sync();
    LS_SHARE (i, row->rules.sizes.stop_ids)
        row->scratch[i] = ls_bits_of_float(row->logits[ids[i]]);
    ls_team_sync();
    LS_SHARE (i, row->rules.sizes.stop_ids)
        ls_team_store(&row->logits[ids[i]], -INFINITY);
    ls_team_sync();
    float least = INFINITY;
    LS_EACH_LOGIT(row, least = fminf(least, -logit));
    if (ls_team_least(least) < INFINITY)
        return;
    LS_SHARE (i, row->rules.sizes.stop_ids)
        ls_team_store(&row->logits[ids[i]], ls_float_of_bits(row->scratch[i]));
}

LS_TEAM void add_biases(const ls_sampled_row *row)
{
    ls_team_sync();
    LS_SHARE (i, row->rules.sizes.biases / 2) {
        const int32_t *bias = row->rules.biases + 2 * i;
        row->logits[bias[0]] += ls_float_of_bits((uint32_t)bias[1]);
    }
}

/* Scratch holds the longest run that each token followed, for a window of ids at a time. */
LS_TEAM void apply_dry(const ls_sampled_row *row)
{
    const ls_sampling *with = row->with;
    const int32_t *breakers = row->rules.sizes.breakers > 0 ? row->rules.breakers : NULL;
    const int range =
        with->dry_range > 0 ? LS_MIN(with->dry_range, row->seen_count) : row->seen_count;
    const int start = row->seen_count - range;
    ls_team_sync();
    LS_SHARE (i, LS_MIN(row->count, LS_TEAM_SCRATCH))
        row->scratch[i] = 0;
    for (int first = 0; first < row->count; first += LS_TEAM_SCRATCH) {
        const uint32_t window = LS_MIN(row->count - first, LS_TEAM_SCRATCH);
        ls_team_sync();
        LS_SHARE (i, range) {
            const int32_t id = row->seen[start + i];
            if ((uint32_t)(id - first) >= window)
                continue;
            int length = repeated_before(row, start + i, LS_MIN(i, with->dry_max_ngram), breakers);
            if (length >= with->dry_allowed_length && !(breakers && ls_set_has(breakers, id)))
                ls_team_raise(&row->scratch[id - first], length);
        }
        ls_team_sync();
        LS_SHARE (i, range) {
            const int32_t id = row->seen[start + i];
            if ((uint32_t)(id - first) >= window)
                continue;
            const uint32_t length = ls_team_take(&row->scratch[id - first]); /* One member's. */
            if (length == 0)
                continue;
            const float growth =
                powf(with->dry_base, (float)length - (float)with->dry_allowed_length);
            row->logits[id] -= fminf(with->dry_multiplier * growth, LS_DRY_PENALTY_MAX);
        }
    }
}

/* Changes only the logits of tokens that are banned, biased or seen. Syncs before and after. */
LS_TEAM_PASS void ls_edit_logits(const ls_sampled_row *row)
{
    const ls_sampling *with = row->with;
    ls_team_sync();
    if (row->mask)
        ban_outside(row, row->mask);
    if (row->rules.sizes.allowed > 0)
        ban_outside(row, row->rules.allowed);
    ban_bad_words(row);
    if (with->no_repeat_ngram_size > 0)
        ban_repeated_ngrams(row);
    if (row->rules.sizes.stop_ids > 0 && row->seen_count - row->prompt_tokens < with->min_tokens)
        ban_stop_ids(row);
    add_biases(row);
    if (with->dry_multiplier > 0)
        apply_dry(row);
    ls_team_sync();
}
