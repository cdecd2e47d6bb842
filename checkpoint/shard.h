/* checkpoint/shard.h: which part of a model each rank holds. Pure. */
#pragma once
#include "checkpoint/config.h"

/* Over a stage's ranks, in order, heads, intermediate, shared_intermediate and vocabulary each
 * cover the model's exactly once. Any may be empty. kv_heads are those that the heads read, so
 * several ranks may hold one. Of experts and expert_intermediate, one is split so and the other is
 * whole. Over the stages, layers cover the model's, and none is empty. */
typedef struct ls_shard {
    int rank, rank_count; /* Within its stage. */
    ls_range heads, kv_heads, intermediate, vocabulary;
    ls_range experts, expert_intermediate, shared_intermediate;
    int32_t widest_vocabulary; /* Among the stage's ranks. */
    int stage, stage_count;
    ls_range layers;
} ls_shard;

/* The first stage embeds. */
static inline bool ls_shard_is_first(const ls_shard *shard)
{
    return shard->stage == 0;
}

/* The last has the output head, and samples. */
static inline bool ls_shard_is_last(const ls_shard *shard)
{
    return shard->stage + 1 >= shard->stage_count;
}

/* A rank of a stage that has every layer. by_expert splits the experts, and not each of them.
 * Ranges are in proportion to the ranks' shares, which are positive; NULL makes them even. */
ls_shard ls_shard_by_shares(const ls_config *config, bool by_expert, int rank, int rank_count,
                            const double *shares);

static inline ls_shard ls_shard_for(const ls_config *config, bool by_expert, int rank,
                                    int rank_count)
{
    return ls_shard_by_shares(config, by_expert, rank, rank_count, NULL);
}
