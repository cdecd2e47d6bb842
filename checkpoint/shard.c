#include "checkpoint/shard.h"

#include <assert.h>

#define TILE 128 /* Matrix kernels are fastest on multiples of this. */

/* The least one. Cuts are small, so counting up is quick. */
static int32_t common_multiple(int32_t a, int32_t cut)
{
    assert(a > 0 && cut > 0);
    int32_t multiple = a;
    while (multiple % cut != 0)
        multiple += a;
    return multiple;
}

/* The fewest items of this width that make a multiple of the cut. */
static int32_t items_for_cut(int32_t width, int32_t cut)
{
    return common_multiple(width, cut) / width;
}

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
static ls_range split_tiled(int32_t total, int32_t cut, int rank, int rank_count)
{
    int32_t tile = TILE;
    while (tile > 1 && total / rank_count < 4 * tile)
        tile /= 2;
    return split(total, common_multiple(tile, cut), rank, rank_count);
}

static void split_attention(const ls_config *config, ls_cuts cuts, ls_shard *shard)
{
    int32_t group = config->heads / config->kv_heads, size = config->head_size;
    int32_t kv_granule = common_multiple(items_for_cut(size, cuts.outputs),
                                         items_for_cut(group * size, cuts.inputs));
    if (shard->rank_count <= config->kv_heads || kv_granule > 1) {
        shard->kv_heads = split(config->kv_heads, kv_granule, shard->rank, shard->rank_count);
        shard->heads = (ls_range){shard->kv_heads.first * group, shard->kv_heads.count * group};
        return;
    }
    /* Each KV head goes to a team of ranks, which splits its query heads. */
    for (int32_t kv_head = 0; kv_head < config->kv_heads; kv_head++) {
        ls_range team = split(shard->rank_count, 1, kv_head, config->kv_heads);
        if (shard->rank >= team.first + team.count)
            continue;
        shard->heads =
            split(group, items_for_cut(size, cuts.inputs), shard->rank - team.first, team.count);
        shard->heads.first += kv_head * group;
        shard->kv_heads = (ls_range){kv_head, shard->heads.count > 0};
        return;
    }
}

ls_shard ls_shard_for(const ls_config *config, ls_cuts cuts, int rank, int rank_count)
{
    ls_shard shard = {
        .rank = rank,
        .rank_count = rank_count,
        .intermediate = split_tiled(config->intermediate,
                                    common_multiple(cuts.outputs, cuts.inputs), rank, rank_count),
        .vocabulary = split_tiled(config->vocabulary, cuts.outputs, rank, rank_count),
    };
    split_attention(config, cuts, &shard);
    return shard;
}
