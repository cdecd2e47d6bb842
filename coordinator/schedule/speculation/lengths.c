/* A choice is a least chance and a greatest depth, the same for all rows. Each pair is tried. */
#include "coordinator/schedule/speculation/lengths.h"

/* A draft's keys and values are mostly read from the cache that its row's first token has filled.
 */
#define SHARED_CONTEXT 0.5

static const float least_chances[] = {0.9f, 0.8f, 0.7f, 0.6f, 0.5f, 0.4f, 0.3f, 0.22f, 0.15f, 0.1f};

typedef struct choice {
    float least_chance;
    int32_t depth;
    double rate; /* Tokens for the time. */
} choice;

/* Over some drafts. */
typedef struct totals {
    double count, tokens, context;
} totals;

static int32_t length_of(const ls_candidate *it, float least_chance, int32_t depth)
{
    int32_t length = 0;
    while (length < LS_MIN(it->most, depth) && it->chances[length] >= least_chance)
        length++;
    return length;
}

static double rate_of(const ls_speculation *settings, ls_step_load load, totals drafts,
                      double proposing)
{
    const double context = (double)load.context + SHARED_CONTEXT * drafts.context;
    return (load.rows + drafts.tokens) /
           (ls_step_time(&settings->cost, load.rows + drafts.count, context) + proposing);
}

static void try_depths(const ls_speculation *settings, ls_step_load load,
                       const ls_candidate *candidates, int count, float least_chance, choice *best)
{
    totals by_depth[LS_DRAFTS_MAX] = {0}, all = {0};
    double proposing = 0;
    for (const ls_candidate *it = candidates; it < candidates + count; it++) {
        const int32_t length = length_of(it, least_chance, LS_DRAFTS_MAX);
        for (int32_t i = 0; i < length; i++) {
            by_depth[i].count++;
            by_depth[i].tokens += it->chances[i];
            by_depth[i].context += it->context;
        }
        proposing += length > 0 ? it->unfed * settings->draft_cost.token : 0;
    }
    for (int32_t depth = 1; depth <= LS_DRAFTS_MAX; depth++) {
        const totals added = by_depth[depth - 1];
        all = (totals){all.count + added.count, all.tokens + added.tokens,
                       all.context + added.context};
        if (added.count == 0 || all.count > load.room)
            return;
        if (settings->proposer == LS_PROPOSER_MODEL)
            proposing += ls_step_time(&settings->draft_cost, added.count, added.context);
        const double rate = rate_of(settings, load, all, proposing);
        if (rate > best->rate)
            *best = (choice){least_chance, depth, rate};
    }
}

void ls_choose_lengths(const ls_speculation *settings, ls_step_load load, ls_candidate *candidates,
                       int count)
{
    choice best = {.depth = LS_DRAFTS_MAX};
    if (!settings->fixed) {
        best = (choice){.rate = rate_of(settings, load, (totals){0}, 0)};
        for (size_t i = 0; i < LS_COUNT(least_chances); i++)
            try_depths(settings, load, candidates, count, least_chances[i], &best);
    }
    for (ls_candidate *it = candidates; it < candidates + count; it++) {
        it->chosen = length_of(it, best.least_chance, LS_MIN(best.depth, load.room));
        load.room -= it->chosen;
    }
}
