#include "checkpoint/shard.h"

#include <assert.h>
#include <stdlib.h>

#include "common/memory.h"

#define TILE 128 /* Matrix kernels are fastest on multiples of this. */

/* Those among whom something is split. */
typedef struct parts {
    int count;
    const double *shares; /* Or NULL. */
} parts;

static double share_of(parts all, int part)
{
    return all.shares ? all.shares[part] : 1;
}

/* So that the part with the most for its share has as little as can be; earlier parts get the spare
 * ones among equals. The caller frees the counts. */
static int32_t *deal(int32_t granules, parts all)
{
    int32_t *counts = LS_NEW(int32_t, all.count), left = granules;
    double sum = 0;
    for (int i = 0; i < all.count; i++)
        sum += share_of(all, i);
    for (int i = 0; i < all.count; i++)
        left -= counts[i] = (int32_t)(granules * share_of(all, i) / sum);
    for (; left > 0; left--) {
        int best = 0;
        for (int i = 1; i < all.count; i++) {
            if ((counts[i] + 1) / share_of(all, i) < (counts[best] + 1) / share_of(all, best))
                best = i;
        }
        counts[best]++;
    }
    return counts;
}

/* In whole granules. Sets *widest, unless that is NULL, to the most that any part gets. */
static ls_range split(int32_t total, int32_t granule, int part, parts all, int32_t *widest)
{
    assert(granule > 0 && all.count > 0);
    int32_t *counts = deal(LS_CEIL_DIV(total, granule), all);
    ls_range mine = {0};
    for (int32_t i = 0, first = 0; i < all.count; i++) {
        int32_t count = LS_MIN(counts[i] * granule, total - first);
        if (i == part)
            mine = (ls_range){first, count};
        if (widest)
            *widest = LS_MAX(*widest, count);
        first += count;
    }
    free(counts);
    return mine;
}

/* On tiles, or on smaller powers of two where a rank would get fewer than four. */
static ls_range split_tiled(int32_t total, int rank, parts all, int32_t *widest)
{
    int32_t tile = TILE;
    while (tile > 1 && total / all.count < 4 * tile)
        tile /= 2;
    return split(total, tile, rank, all, widest);
}

static void split_attention(const ls_config *config, parts all, ls_shard *shard)
{
    int32_t group = config->heads / config->kv_heads;
    if (all.count <= config->kv_heads) {
        shard->kv_heads = split(config->kv_heads, 1, shard->rank, all, NULL);
        shard->heads = (ls_range){shard->kv_heads.first * group, shard->kv_heads.count * group};
        return;
    }
    /* Each KV head goes to a team of ranks, which splits its query heads. */
    int32_t each = all.count / config->kv_heads, spare = all.count % config->kv_heads;
    for (int32_t kv_head = 0, first = 0;; kv_head++) {
        parts team = {each + (kv_head < spare), all.shares ? all.shares + first : NULL};
        if (shard->rank < first + team.count) {
            shard->heads = split(group, 1, shard->rank - first, team, NULL);
            shard->heads.first += kv_head * group;
            shard->kv_heads = (ls_range){kv_head, shard->heads.count > 0};
            return;
        }
        first += team.count;
    }
}

ls_shard ls_shard_by_shares(const ls_config *config, bool by_expert, int rank, int rank_count,
                            const double *shares)
{
    const ls_mixture *experts = &config->experts;
    const parts all = {rank_count, shares};
    ls_shard shard = {
        .rank = rank,
        .rank_count = rank_count,
        .intermediate = split_tiled(config->intermediate, rank, all, NULL),
        .experts = {0, experts->count},
        .expert_intermediate = {0, experts->intermediate},
        .shared_intermediate = split_tiled(experts->shared_intermediate, rank, all, NULL),
        .stage_count = 1,
        .layers = {0, config->layers},
    };
    shard.vocabulary = split_tiled(config->vocabulary, rank, all, &shard.widest_vocabulary);
    if (by_expert)
        shard.experts = split(experts->count, 1, rank, all, NULL);
    else
        shard.expert_intermediate = split_tiled(experts->intermediate, rank, all, NULL);
    split_attention(config, all, &shard);
    return shard;
}
