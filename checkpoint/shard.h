/* checkpoint/shard.h: which part of a model each tensor rank holds. Pure. */
#pragma once
#include "checkpoint/config.h"

/* Over the ranks, in order, heads, intermediate, shared_intermediate and vocabulary each cover the
 * model's exactly once. Any may be empty. kv_heads are those that the heads read, so several ranks
 * may hold one. Of experts and expert_intermediate, one is split so and the other is whole. */
typedef struct ls_shard {
    int rank, rank_count;
    ls_range heads, kv_heads, intermediate, vocabulary;
    ls_range experts, expert_intermediate, shared_intermediate;
} ls_shard;

/* by_expert splits the experts, and not each of them. */
ls_shard ls_shard_for(const ls_config *config, bool by_expert, int rank, int rank_count);
