/* rank/memory_plan.h: what a rank will take, worked out before any of it is taken.
 * It needs no device, and no files. Start-up and `lockstep plan` share it. */
#pragma once
#include "checkpoint/shard.h"
#include "common/plan.h"
#include "common/size.h"

#define LS_CONTEXT_LONGEST (-1)
#define LS_UTILIZATION_DEFAULT 0.9
/* The coordinator keeps a record of each block, and a tiny model would fill a card with them. */
#define LS_BLOCKS_MAX (1 << 20)

typedef struct ls_inventory ls_inventory;
typedef struct ls_transformer ls_transformer;
typedef struct ls_weight_source ls_weight_source;

/* An option's list. */
typedef struct ls_numbers {
    int count;
    const int64_t *items;
} ls_numbers;

/* Without slots there are no adapters. None has a default. */
typedef struct ls_lora_limits {
    int32_t slots, places;    /* --max-loras, --max-cpu-loras */
    int32_t rank;             /* --max-lora-rank */
    int32_t extra_vocabulary; /* --lora-extra-vocab-size */
    bool tables;              /* A slot has room for a whole embedding and head, however large. */
} ls_lora_limits;

/* The options that size things, under vLLM's names. 0 is the default for each. */
typedef struct ls_limits {
    int32_t max_model_len; /* LS_CONTEXT_LONGEST: as much as fits. */
    int32_t max_num_seqs;
    int32_t max_num_batched_tokens;
    int32_t num_gpu_blocks_override;
    size_t kv_cache_memory_bytes;  /* On each rank; replaces the utilization, on the CPU too. */
    double gpu_memory_utilization; /* In (0, 1]; the default is 0.9. */
    ls_dtype kv_cache_dtype;       /* If it has 8 bits, the KV cache's in place of --dtype. */
    bool enforce_eager, enable_expert_parallel;
    bool disable_hybrid_kv_cache_manager; /* Sliding layers keep every block. */
    size_t swap_space;                    /* On each rank. */
    size_t kv_offloading_size;            /* The same over a stage's ranks, if that is more. */
    ls_lora_limits lora;
    int32_t draft_tokens; /* --num-speculative-tokens */
    int32_t stages;
    ls_numbers pipeline_layers; /* Of each stage. */
    ls_numbers shard_memory;    /* In place of the cards' when dividing: for all, or for each. */
} ls_limits;

/* The backend's type for --dtype, which is NULL, "auto" or any of vLLM's spellings. */
ls_status ls_dtype_choose(const char *option, const ls_config *config, bool on_gpu, ls_dtype *out,
                          ls_error *err);

/* Everything that sizes depend on. */
typedef struct ls_setup {
    const ls_config *config;
    const ls_inventory *inventory;
    ls_limits limits;
    int rank_count;       /* Of a replica. */
    const int64_t *cards; /* Each one's memory, stage by stage; NULL if they have the same. */
    int32_t stage_layers[LS_LAYERS_MAX]; /* From ls_divide. */
    int device_sharers;                  /* Ranks on one card or, on the CPU, on one host. */
    bool on_gpu;
    ls_dtype dtype;                /* From ls_dtype_choose. */
    int32_t tokenizer_size;        /* 0: unknown. */
    const ls_config *draft_config; /* Of a draft model; or NULL, as is its inventory. */
    const ls_inventory *draft_inventory;
    bool draft_runs; /* It is not merely planned. */
} ls_setup;

/* One rank's needs, in bytes. */
typedef struct ls_memory_plan {
    ls_shard shard;
    size_t runtime; /* CUDA's context and NCCL's buffers, which are taken before start-up looks. */
    size_t backend; /* Slots, and kernels' scratch. */
    size_t weights, activations, logits, graphs;
    size_t adapter_slots;
    size_t adapter_place; /* The most that one takes of the host's memory, once it is filled. */
    size_t block;         /* One KV block, in every plane; 0 on a rank without heads. */
    size_t draft_weights, draft_block; /* The draft model's part of `weights` and `block`. */
} ls_memory_plan;

/* The part of a block that is the model's. Only that is swapped. */
static inline size_t ls_model_block(const ls_memory_plan *plan)
{
    return plan->block - plan->draft_block;
}

/* The capacity that the options ask for, but for its blocks. */
ls_status ls_capacity_requested(const ls_setup *setup, ls_capacity *out, ls_error *err);

ls_dtype ls_cache_dtype(const ls_setup *setup);

/* The share of a card to take. */
double ls_utilization(const ls_setup *setup);

/* For listing weights without a device. */
ls_weight_source ls_setup_source(const ls_setup *setup);

/* For a model whose weights are listed, and take this many bytes. */
ls_memory_plan ls_memory_plan_of(const ls_setup *setup, const ls_capacity *capacity,
                                 const ls_transformer *model, size_t weights);

/* Lists a rank's weights as start-up would, and so fails only if the inventory has tensors. */
ls_status ls_memory_plan_for(const ls_setup *setup, const ls_capacity *capacity, int rank,
                             ls_memory_plan *out, ls_error *err);

/* Sets all of a plan that depends on the context. */
void ls_memory_plan_resize(const ls_setup *setup, const ls_capacity *capacity,
                           ls_memory_plan *plan);

/* The bytes that the options ask for on each rank. */
size_t ls_swap_space_wanted(const ls_setup *setup);

/* What so many blocks hold of sequences whose windows have passed nothing. */
static inline int32_t ls_cache_tokens(const ls_capacity *capacity, int32_t blocks)
{
    return blocks / ls_group_count(capacity->groups) * LS_BLOCK_TOKENS;
}

/* All but the runtime and the KV cache. */
size_t ls_memory_plan_fixed(const ls_memory_plan *plan);
