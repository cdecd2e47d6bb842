#include "rank/layer_groups.h"

/* A sliding group has room for a row of a step's tokens, within these bounds, beside its window.
 * Longer rows use what is free. The least covers the tokens in flight, which hold the window back.
 */
#define ROW_TOKENS_LEAST 80
#define ROW_TOKENS_MOST 512
#define TABLE_COST 0.01 /* Another table a slot is worth this share of the cache. */

static int32_t sliding_among(const ls_config *config, ls_range layers)
{
    int32_t count = 0;
    for (int layer = layers.first; layer < layers.first + layers.count; layer++)
        count += config->windows[layer] > 0;
    return count;
}

int32_t ls_plane_count(const ls_config *config, ls_groups groups, ls_range layers)
{
    if (groups.sliding == 0)
        return layers.count;
    int32_t sliding = sliding_among(config, layers), full = layers.count - sliding;
    return LS_MAX(LS_CEIL_DIV(sliding, groups.sliding), LS_CEIL_DIV(full, LS_MAX(groups.full, 1)));
}

ls_layer_home ls_layer_home_of(const ls_config *config, ls_groups groups, ls_range layers,
                               int layer)
{
    ls_range earlier = {layers.first, layer - layers.first};
    if (groups.sliding == 0)
        return (ls_layer_home){0, earlier.count};
    int32_t sliding = sliding_among(config, earlier), full = earlier.count - sliding;
    return config->windows[layer] > 0
               ? (ls_layer_home){groups.full + sliding % groups.sliding, sliding / groups.sliding}
               : (ls_layer_home){full % groups.full, full / groups.full};
}

/* What a sequence takes of the fullest of some even stages, over what it would without groups. */
static double share_taken(const ls_config *config, ls_groups groups, int stages, int32_t tokens)
{
    int32_t planes = 0;
    for (int stage = 0, first = 0, end; stage < stages; stage++, first = end) {
        end = LS_CEIL_DIV(config->layers * (stage + 1), stages);
        planes = LS_MAX(planes, ls_plane_count(config, groups, (ls_range){first, end - first}));
    }
    int32_t layers = LS_CEIL_DIV(config->layers, stages);
    return (double)planes * ls_blocks_needed(groups, tokens) /
           ((double)layers * ls_blocks_needed((ls_groups){0}, tokens));
}

ls_groups ls_groups_choose(const ls_config *config, const ls_capacity *capacity, int stages)
{
    ls_groups tried = {0}, best = {0};
    for (int layer = 0; layer < config->layers; layer++)
        tried.window = LS_MAX(tried.window, config->windows[layer]);
    if (tried.window == 0 || tried.window >= capacity->context_tokens)
        return best;
    int32_t row = LS_MAX(LS_MIN(capacity->step_tokens, ROW_TOKENS_MOST), ROW_TOKENS_LEAST);
    tried.span =
        LS_CEIL_DIV(tried.window - 1, LS_BLOCK_TOKENS) + LS_CEIL_DIV(row, LS_BLOCK_TOKENS) + 1;

    /* Short sequences lose by padding what long ones gain by windows. The choice is for the model's
     * own context, so that a shorter one never needs more memory than a longer one. */
    bool mixed = sliding_among(config, (ls_range){0, config->layers}) < config->layers;
    double least = 2;
    for (tried.full = mixed; tried.full < (mixed ? LS_GROUPS_MAX : 1); tried.full++) {
        for (tried.sliding = 1; tried.full + tried.sliding <= LS_GROUPS_MAX; tried.sliding++) {
            double cost = share_taken(config, tried, stages, 1) +
                          share_taken(config, tried, stages, config->context_tokens) +
                          TABLE_COST * (ls_group_count(tried) - 1);
            if (cost < least || (cost == least && best.sliding == 0)) {
                least = cost;
                best = tried;
            }
        }
    }
    return share_taken(config, best, stages, capacity->context_tokens) <= 1 ? best : (ls_groups){0};
}
