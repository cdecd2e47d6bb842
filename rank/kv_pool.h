/* rank/kv_pool.h: how many KV blocks each rank offers beside its plan, and what the least offer
 * means for the job. Start-up and `lockstep plan` share it. */
#pragma once
#include "rank/memory_plan.h"

/* A card or a host, in bytes. */
typedef struct ls_device_memory {
    double total;
    double free; /* With every sharer's needs met but its KV cache; negative if they cannot be. */
} ls_device_memory;

typedef struct ls_block_offer {
    /* Counts of KV blocks. Over ranks, the least of each holds. */
    int32_t wanted;              /* As the options have it. */
    int32_t possible;            /* In all the free memory. */
    int32_t host, hidden_copies; /* As in ls_capacity. */
    /* Bytes, for messages. Over ranks, the greatest of each. */
    size_t weights, working, block;
    size_t lacking; /* For the least KV cache, a block in each layer group. */
} ls_block_offer;

ls_block_offer ls_blocks_offered(const ls_setup *setup, const ls_capacity *capacity,
                                 const ls_memory_plan *plan, ls_device_memory memory);

ls_block_offer ls_blocks_least(ls_block_offer a, ls_block_offer b);

/* The offer to come on a device where `free` is what is left beside the runtime, before anything
 * else is taken. */
ls_block_offer ls_blocks_predicted(const ls_setup *setup, const ls_capacity *capacity,
                                   const ls_memory_plan *plan, size_t total, size_t free);

/* The option that sizes the KV cache, or NULL where free memory does. */
const char *ls_cache_sizing_option(const ls_limits *limits);

/* Sets the blocks, and the context if the longest that fits was asked for. Fails with
 * LS_ERR_MEMORY, and says what would fit, unless the blocks hold one whole context. */
ls_status ls_capacity_settle(const ls_setup *setup, ls_block_offer offer, ls_capacity *capacity,
                             ls_error *err);
