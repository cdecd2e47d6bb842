/* kernels/backend.h: what a device can do, as a table.
 *
 * One thread drives a backend, and operations run in submission order. A step is begin, the
 * model's operations, sample, sample_masked if a slot has a grammar, accept if a row speculates,
 * finish, and later collect. The backend keeps the slots (tokens, block tables, sampling settings)
 * and the current step's rows, so operations take only sizes and buffers, and a recorded graph can
 * be replayed for any plan of its bucket.
 *
 * Buffers are the backend's memory. Activations are [rows, width] without padding, and like gains
 * and biases have the type ls_device_info.activations. Sums are fp32. Any size may be 0. */
#pragma once
#include "common/collectives.h"
#include "common/plan.h"
#include "common/progress.h"
#include "common/rope.h"
#include "kernels/products.h"

/* The plugin and the program must agree on this; raise it when what they share changes. */
#define LS_BACKEND_VERSION 9

typedef struct ls_backend_options {
    /* CUDA: of weights, activations and the KV cache; 16 bits. CPU: of the KV cache alone. */
    ls_dtype dtype;
    int device;                        /* CUDA: the index among visible cards. */
    int thread_count;                  /* CPU. */
    bool general_only;                 /* Skips every tuned kernel. */
    const ls_collectives *collectives; /* Outlives the backend. NULL on a single rank. */
    ls_progress *progress;             /* Outlives the backend. */
    ls_dtype cache_dtype;              /* If it has 8 bits, the KV cache's in place of dtype. */
    bool integer_products; /* CPU: activations are rounded to 16 bits to meet integer codes. */
    bool deterministic;    /* A row's bits depend on nothing else in its step. */
    bool direct_sums;      /* CUDA: connect may find a faster all-reduce than NCCL's. */
    /* One rank of each pipeline stage, this one among them; outlives the backend. NULL with one. */
    const ls_collectives *stages;
} ls_backend_options;

/* What connect found of the all-reduce in which cards write to each other's memory. */
#define LS_DIRECT_TIMED_BYTES (8 << 10)
typedef struct ls_direct_sums {
    size_t bytes;                 /* It takes sums of up to this size. */
    char obstacle[128];           /* Why it takes none, if it was tried. */
    double seconds, nccl_seconds; /* For LS_DIRECT_TIMED_BYTES; 0 if it was not timed. */
} ls_direct_sums;

typedef struct ls_device_info {
    char name[128]; /* "NVIDIA H100 80GB HBM3", "CPU (AVX-512, 8 threads)" */
    char id[48];    /* A card's UUID; empty for the CPU. */
    ls_dtype activations;
    bool any_weight_dtype; /* If not, dense weights must have the type of the activations. */
    bool fp8_products;     /* Norms and products may be asked to round. */
    size_t memory_total, memory_free; /* At the time of the call. */
    ls_direct_sums direct_sums;
    int capability, code_capability; /* A card's, and that for which its kernels were written. */
} ls_device_info;

/* This rank's share of attention. Query head h reads KV head h / (heads / kv_heads). */
typedef struct ls_heads {
    int32_t heads, kv_heads, size;
} ls_heads;

/* One layer's KV cache is this times the block count. Its inner layout is the backend's own, and
 * it need not be initialised. */
LS_PORTABLE size_t ls_block_bytes(ls_heads heads, ls_dtype dtype)
{
    return (size_t)2 * LS_BLOCK_TOKENS * heads.kv_heads * heads.size * ls_dtype_size(dtype);
}

typedef struct ls_backend_shape {
    ls_capacity capacity; /* blocks is not known yet, and not read. */
    ls_heads heads;
    ls_rope rope;       /* Of width 0 if positions are learned. */
    ls_rope local_rope; /* For layers that ask for it: of the same width, or 0 if none does. */
} ls_backend_shape;

/* out[t] = table[token t - vocabulary_first] * scale + positions[position of t]. A token of another
 * rank's shard has zeros in the table. A stacked table has one matrix, without a map. */
typedef struct ls_embed_args {
    ls_weight table;
    int32_t vocabulary_first;
    int32_t rows;
    void *out;
    float scale;           /* 0: none. */
    const void *positions; /* [context_tokens, width] activations, or NULL. */
} ls_embed_args;

/* residual += addend, unless that is NULL. Then, unless out is NULL, with x the residual,
 * out = (gain + gain_offset) * x / sqrt(mean(x^2) + epsilon) + bias. out may be the addend or,
 * without one, the residual. Records `layer`, unless negative, as the rank's progress. */
typedef struct ls_norm_args {
    void *residual;
    const void *addend;
    const void *gain;
    float epsilon;
    int32_t rows, width;
    int32_t layer;
    void *out;
    bool centered; /* x is the residual less its mean: a LayerNorm. */
    float gain_offset;
    const void *bias; /* Or NULL. */
    bool rounds;      /* out is only for a product with LS_ROUNDING_DONE. */
    bool reduces;     /* A collective: the addend is this rank's term of it, and is clobbered. */
} ls_norm_args;
#define LS_ROUNDING_NORM_WIDTH_MAX 16384

/* For the step's rows: normalises each query and key head if there are gains, rotates both, stores
 * keys and values in the cache, and attends causally. */
typedef struct ls_attention_args {
    void *qkv; /* [rows, (heads + 2 * kv_heads) * size]: queries, keys, values. Clobbered. */
    const void *query_gain, *key_gain; /* [size], or both NULL. */
    float epsilon;
    float scale;    /* Multiplies scores. */
    int32_t window; /* Tokens seen, the current one included; 0: all. */
    void *cache;
    int32_t rows;
    void *out;          /* [rows, heads * size] */
    bool centered;      /* The heads' norms are LayerNorms, without a bias. */
    bool gain_per_head; /* The gains are [heads, size] and [kv_heads, size]. */
    float gain_offset;
    bool local_rope;
    float cap; /* A scaled score s becomes cap * tanh(s / cap). 0: none. */
    /* An 8-bit cache holds keys and values divided by these. 0: 1. */
    float key_scale, value_scale;
    int32_t group; /* Whose block tables lead into the cache. */
} ls_attention_args;

/* Copies the tokens that yield outputs, in order, from in to out, which is another buffer. */
typedef struct ls_pick_args {
    const void *in;
    int32_t outputs, width;
    void *out;
} ls_pick_args;

/* Copies in [rows, columns.count] to those columns of out [rows, width], and zeroes the others. An
 * all-reduce of out then gives every rank all columns. */
typedef struct ls_spread_args {
    const void *in;
    ls_range columns;
    int32_t rows, width;
    void *out;
} ls_spread_args;

/* Each logit x becomes x * scale and then, unless cap is 0, cap * tanh(x / cap). */
typedef struct ls_temper_args {
    float *logits;
    size_t count;
    float scale, cap;
} ls_temper_args;

/* Joins every rank's fp32 columns [rows, shards[rank].count] into whole [rows, vocabulary]. */
typedef struct ls_gather_args {
    const float *part;      /* Has room for rows times the widest shard. */
    const ls_range *shards; /* Host memory; one for each rank, in order, covering the vocabulary. */
    int32_t rows;
    float *scratch; /* Rank count times the room of part. */
    float *whole;
} ls_gather_args;

/* A KV block's pieces, one for each layer: `stride` apart on the device, adjacent on the host. */
typedef struct ls_block_copy {
    char *device;
    char *host;
    const void *slab; /* What allocate_staging gave, and `host` lies in. */
    size_t size, stride;
    int32_t count;
    bool to_host;
} ls_block_copy;

/* Copies follow all earlier steps and copies, and take effect in order. One to the host touches
 * nothing that an earlier one of the list from the host does, so the directions may overlap. */
typedef struct ls_swap_args {
    const ls_block_copy *copies;
    int32_t count;
    int32_t awaited; /* The next step waits for the first so many, and runs beside the others. */
    /* The call is within a step: it follows the operations so far, and those to come wait for none.
     */
    bool within_step;
    char *scratch; /* On a GPU, LS_SWAP_SCRATCH bytes that only copies use. */
} ls_swap_args;
#define LS_SWAP_SCRATCH ((size_t)64 << 20)

/* What the last pipeline stage tells the first of one output. */
typedef struct ls_handed_token {
    int32_t slot;
    uint32_t generation;
    int32_t position, token;
} ls_handed_token;

/* In a step with a bucket, every count of rows or outputs above is the bucket. Rows beyond the
 * plan's are padding: they touch no slot, and hold anything. */
typedef struct ls_backend_ops {
    int version;
    const char *name;

    /* How many devices open could use. Fails, with the cause, rather than counting none. */
    ls_status (*count_devices)(int *count, ls_error *err);
    /* Optional. A device's compute capability, without opening it. */
    ls_status (*read_capability)(int device, int *capability, ls_error *err);
    ls_status (*open)(const ls_backend_options *options, void **context, ls_error *err);
    /* Optional. Sets up collectives between devices; all ranks call it, if there are several. */
    ls_status (*connect)(void *context, ls_error *err);
    /* Once, before the first step. Takes the memory for slots and for kernels' own scratch. */
    ls_status (*configure)(void *context, const ls_backend_shape *shape, ls_error *err);
    void (*describe)(void *context, ls_device_info *out);
    void (*close)(void *context);

    /* Aligned to 256 bytes and not initialised. LS_ERR_MEMORY if it does not fit. */
    ls_status (*allocate)(void *context, size_t size, void **out, ls_error *err);
    void (*release)(void *context, void *memory);
    /* Host memory that uploads fastest. */
    ls_status (*allocate_staging)(void *context, size_t size, void **out, ls_error *err);
    void (*release_staging)(void *context, void *memory);
    /* Done on return. Several threads may upload at once, while no step is in flight. */
    ls_status (*upload)(void *context, void *to, const void *from, size_t size, ls_error *err);
    /* Waits for all submitted work first. */
    ls_status (*download)(void *context, void *to, const void *from, size_t size, ls_error *err);
    /* to[i] = mean + deviation * ls_random_bell(ls_random(seed, i)) */
    ls_status (*fill_random)(void *context, void *to, ls_dtype dtype, size_t count, uint64_t seed,
                             float mean, float deviation, ls_error *err);

    /* With a swap space, before every step: what follows waits for all earlier calls' copies. Keeps
     * no pointer into the arguments. */
    ls_status (*swap)(void *context, const ls_swap_args *args, ls_error *err);

    /* Applies the admissions and new blocks of a decoded plan, and makes its rows current. Keeps
     * no pointer into it. The plan has rows, unless it is a blank step: one with only a bucket, all
     * padding, which is run like any other to warm up or to record. */
    ls_status (*begin)(void *context, const ls_plan *plan, ls_error *err);
    ls_status (*embed)(void *context, const ls_embed_args *args, ls_error *err);
    ls_status (*norm)(void *context, const ls_norm_args *args, ls_error *err);
    ls_status (*linear)(void *context, const ls_linear_args *args, ls_error *err);
    ls_status (*attention)(void *context, const ls_attention_args *args, ls_error *err);
    ls_status (*pick)(void *context, const ls_pick_args *args, ls_error *err);
    ls_status (*experts)(void *context, const ls_experts_args *args, ls_error *err);
    ls_status (*spread)(void *context, const ls_spread_args *args, ls_error *err);
    ls_status (*temper)(void *context, const ls_temper_args *args, ls_error *err);
    /* Collectives, only with several ranks. all_reduce sums activations in place. */
    ls_status (*all_reduce)(void *context, void *values, size_t count, ls_error *err);
    ls_status (*gather)(void *context, const ls_gather_args *args, ls_error *err);
    /* Only with several stages, and never recorded. Activations go to the next stage, whose receive
     * a send may wait for. */
    ls_status (*send)(void *context, const void *values, size_t count, ls_error *err);
    ls_status (*receive)(void *context, void *values, size_t count, ls_error *err);
    /* On the last stage, just before finish: sends the first the tokens that the step's outputs are
     * about. Nothing waits for that, while at most ls_plans_in_flight() have not been taken. */
    ls_status (*hand_back)(void *context, int32_t outputs, ls_error *err);
    /* On the first, between steps: puts the oldest of those in their slots, unless they have new
     * tenants. This stage does not sample, and its results have no outputs. */
    ls_status (*take_back)(void *context, int32_t outputs, ls_error *err);
    /* Yields the step's outputs from logits [outputs, vocabulary], which it clobbers, and appends
     * the sampled tokens to their slots. Every rank samples, and gets the same tokens. It
     * leaves out those that masked slots sample. */
    ls_status (*sample)(void *context, float *logits, int32_t outputs, ls_error *err);
    /* Does the same for some of those, from the same logits, once their masks have come. Never
     * recorded: a graph would have to wait for the host. Keeps no pointer into the masks. */
    ls_status (*sample_masked)(void *context, float *logits, const ls_masks *masks, ls_error *err);
    /* Verifies the drafts of a step whose outputs have all been sampled. */
    ls_status (*accept)(void *context, ls_error *err);
    /* A second context, for a model of another shape that proposes drafts. It shares the slots of
     * this one, which is configured, and its order of operations. Its steps, at most row_drafts of
     * them, come between this one's accept and finish, and are only begun and run: they have no
     * admissions, blocks, masks or results. A row with slack moves back by as much as the slot's
     * true end is short of the planned one. Close it first, even after a failure. */
    ls_status (*open_drafter)(void *context, const ls_backend_shape *shape, void **out,
                              ls_error *err);
    ls_status (*finish)(void *context, ls_error *err);
    /* Never waits. If the oldest step not yet collected is done, sets *ready and fills *out, whose
     * arrays last until the next collect or begin. At most LS_STEPS_IN_FLIGHT steps are begun and
     * not collected. Errors that the device met on its own surface here. */
    ls_status (*collect)(void *context, ls_result *out, bool *ready, ls_error *err);

    /* Optional, all three. Within a step that has a bucket, operations between record_begin and
     * record_end are not run but kept as that bucket's graph, which replay runs. The same
     * operations must have been run once before, so that the backend has tuned them. */
    ls_status (*record_begin)(void *context, ls_error *err);
    ls_status (*record_end)(void *context, ls_error *err);
    ls_status (*replay)(void *context, ls_error *err);

    const struct ls_adapter_ops *adapters; /* See kernels/adapters.h. */

    /* Optional, for tests of the watchdog: queues a kernel that never ends. */
    ls_status (*stall)(void *context, ls_error *err);
} ls_backend_ops;

typedef struct ls_backend {
    const ls_backend_ops *ops;
    void *context;
} ls_backend;

/* CUDA's, `ls_backend_cuda`, comes from kernels/plugin.h. */
extern const ls_backend_ops ls_backend_cpu;
