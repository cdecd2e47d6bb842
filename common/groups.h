/* common/groups.h: how the layers of a model with sliding windows share the KV cache.
 *
 * Layers are dealt into groups of equal size, each of which is all full or all sliding. A block
 * holds LS_BLOCK_TOKENS tokens of one group, and a sequence has a block table for each group. So
 * one pool serves all groups, and a sliding group can give back the blocks that it has passed. */
#pragma once
#include "common/base.h"
#include "common/block.h"

#define LS_GROUPS_MAX 16

/* The full groups come first. All zeros is one group, which keeps every block. */
typedef struct ls_groups {
    int32_t full, sliding;
    int32_t window; /* Tokens that a sliding layer sees, the current one included. */
    int32_t span;   /* Blocks that a sliding group needs to run: the window, and a row beyond it. */
} ls_groups;

LS_PORTABLE int32_t ls_group_count(ls_groups groups)
{
    return LS_MAX(groups.full + groups.sliding, 1);
}

LS_PORTABLE int32_t ls_full_group_count(ls_groups groups)
{
    return ls_group_count(groups) - groups.sliding;
}

/* The entry of a sliding group's table that has the oldest token seen from `position`. */
LS_PORTABLE int32_t ls_window_start(ls_groups groups, int32_t position)
{
    return groups.sliding > 0 ? LS_MAX(position + 1 - groups.window, 0) / LS_BLOCK_TOKENS : 0;
}

/* The blocks that a sequence must be able to hold at once to grow to so many tokens. */
LS_PORTABLE int32_t ls_blocks_needed(ls_groups groups, int32_t tokens)
{
    int32_t entries = LS_CEIL_DIV(tokens, LS_BLOCK_TOKENS);
    return ls_full_group_count(groups) * entries + groups.sliding * LS_MIN(entries, groups.span);
}

/* The most tokens that a sequence can grow to in so many blocks; INT32_MAX if there is no limit. */
LS_PORTABLE int32_t ls_tokens_possible(ls_groups groups, int32_t blocks)
{
    int32_t entries = blocks / ls_group_count(groups), full = ls_full_group_count(groups);
    if (groups.sliding == 0 || entries < groups.span)
        return entries * LS_BLOCK_TOKENS;
    return full > 0 ? (blocks - groups.sliding * groups.span) / full * LS_BLOCK_TOKENS : INT32_MAX;
}
