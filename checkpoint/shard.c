#include "checkpoint/shard.h"

#include <assert.h>

#define TILE 128 /* Matrix kernels are fastest on multiples of this. */

/* Whole granules, as evenly as can be; earlier parts get the spare ones. */
static ls_range split(int32_t total, int32_t granule, int part, int part_count)
{
    assert(granule > 0 && part_count > 0);
    int32_t granules = LS_CEIL_DIV(total, granule);
    int32_t each = granules / part_count, spare = granules % part_count;
    int32_t first = (part * each + LS_MIN(part, spare)) * granule;
    int32_t end = first + (each + (part < spare)) * granule;
    first = LS_MIN(first, total);
    return (ls_range){first, LS_MIN(end, total) - first};
}

/* On tiles, or on smaller powers of two where a rank would get fewer than four. */
static ls_range split_tiled(int32_t total, int rank, int rank_count)
{
    int32_t tile = TILE;
    while (tile > 1 && total / rank_count < 4 * tile)
        tile /= 2;
    return split(total, tile, rank, rank_count);
}

static void split_attention(const ls_config *config, ls_shard *shard)
{
    int32_t group = config->heads / config->kv_heads;
    if (shard->rank_count <= config->kv_heads) {
        shard->kv_heads = split(config->kv_heads, 1, shard->rank, shard->rank_count);
        shard->heads = (ls_range){shard->kv_heads.first * group, shard->kv_heads.count * group};
        return;
    }
    /* Each KV head goes to a team of ranks, which splits its query heads. */
    for (int32_t kv_head = 0; kv_head < config->kv_heads; kv_head++) {
        ls_range team = split(shard->rank_count, 1, kv_head, config->kv_heads);
        if (shard->rank >= team.first + team.count)
            continue;
        shard->heads = split(group, 1, shard->rank - team.first, team.count);
        shard->heads.first += kv_head * group;
        shard->kv_heads = (ls_range){kv_head, shard->heads.count > 0};
        return;
    }
}

ls_shard ls_shard_for(const ls_config *config, bool by_expert, int rank, int rank_count)
{
    const ls_mixture *experts = &config->experts;
    ls_shard shard = {
        .rank = rank,
        .rank_count = rank_count,
        .intermediate = split_tiled(config->intermediate, rank, rank_count),
        .vocabulary = split_tiled(config->vocabulary, rank, rank_count),
        .experts = {0, experts->count},
        .expert_intermediate = {0, experts->intermediate},
        .shared_intermediate = split_tiled(experts->shared_intermediate, rank, rank_count),
    };
    if (by_expert)
        shard.experts = split(experts->count, 1, rank, rank_count);
    else
        shard.expert_intermediate = split_tiled(experts->intermediate, rank, rank_count);
    split_attention(config, &shard);
    return shard;
}
