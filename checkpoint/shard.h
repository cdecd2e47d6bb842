/* checkpoint/shard.h: which part of a model each tensor rank holds. Pure. */
#pragma once
#include "checkpoint/config.h"

/* A format lets a matrix be cut only at multiples of these. */
typedef struct ls_cuts {
    int32_t outputs, inputs;
} ls_cuts;

/* Over the ranks, in order, heads, intermediate and vocabulary each cover the model's exactly once.
 * Any may be empty. kv_heads are those that the heads read, so several ranks may hold one. */
typedef struct ls_shard {
    int rank, rank_count;
    ls_range heads, kv_heads, intermediate, vocabulary;
} ls_shard;

ls_shard ls_shard_for(const ls_config *config, ls_cuts cuts, int rank, int rank_count);
