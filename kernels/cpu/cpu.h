/* kernels/cpu/cpu.h: the CPU backend's state, shared by its files.
 * Every operation is done when it returns. Activations are fp32. Threads take whole tasks and no
 * sum is split between tasks, so results do not depend on the thread count. */
#pragma once
#include "kernels/backend.h"
#include "kernels/cpu/isa.h"

typedef struct ls_cpu_slot {
    ls_sampling sampling;
    bool taken, masked, edited;
    float mirostat_mu;
    ls_rules rules;
    uint32_t generation;
    int32_t prompt_tokens, sampled_vocabulary;
    int32_t *tokens;
    int32_t *tables; /* [group][table_blocks] */
    /* After a row that speculates: its newest token's position, and how far that is short of the
     * plan's. */
    int32_t cursor, lag;
} ls_cpu_slot;

/* One row of the step's activations. */
typedef struct ls_cpu_token {
    ls_cpu_slot *slot;
    int32_t position;
    bool samples;
    bool verifies; /* A draft follows it. */
} ls_cpu_token;

/* A row that speculates. */
typedef struct ls_cpu_verdict {
    ls_cpu_slot *slot;
    int32_t output, position; /* Of its first sample. */
    int32_t draft_count, planned_end, proposals;
} ls_cpu_verdict;

typedef struct ls_cpu_result {
    uint64_t step;
    int32_t row_count, output_count, alternative_count;
    int32_t *row_outputs;
    ls_output *outputs;
    ls_alternative *alternatives;
    int32_t proposal_count;
    int32_t *proposals;
} ls_cpu_result;

typedef struct ls_cpu {
    ls_backend_options options;
    const ls_cpu_isa *isa;
    ls_backend_shape shape;
    const struct ls_cpu *target; /* Whose slots these are, if this context only drafts. */

    ls_cpu_slot *slots;
    size_t table_blocks;
    int32_t *slot_tokens, *slot_tables, *slot_rules; /* What the slots point into. */

    /* The current step. */
    bool padded;
    int32_t token_count, output_count, bundle_count;
    ls_cpu_token *tokens;
    int32_t *outputs; /* Indices into tokens. */
    ls_cpu_verdict *verdicts;
    int32_t verdict_count;
    /* For each token, rope.width / 2 cosines and then as many sines. */
    float *rotations, *local_rotations;
    /* Queries that are attended together. With g heads to a KV head, query q is head q % g of
     * token q / g. */
    ls_range *bundles;

    ls_handed_token *handed;
    struct ls_cpu_adapters *adapters;
    float *sampler_scratch; /* Two rows of the vocabulary for each thread. */
    ls_cpu_result results[LS_STEPS_IN_FLIGHT];
    uint64_t finished, collected;
} ls_cpu;

/* Leaves out the padding of a bucket, which nothing reads. */
static inline int ls_cpu_live_rows(const ls_cpu *self, int rows)
{
    return self->padded ? LS_MIN(rows, self->token_count) : rows;
}

static inline int32_t *ls_cpu_table(const ls_cpu *self, const ls_cpu_slot *slot, int group)
{
    return slot->tables + group * self->table_blocks;
}

static inline ls_cpu_result *ls_cpu_current_result(ls_cpu *self)
{
    return &self->results[self->finished % LS_STEPS_IN_FLIGHT];
}

static inline ls_dtype ls_cpu_cache_dtype(const ls_cpu *self)
{
    return ls_dtype_size(self->options.cache_dtype) == 1 ? self->options.cache_dtype
                                                         : self->options.dtype;
}

/* Runs task for each index below count, in any order; `thread` is below options.thread_count.
 * The cost, of all tasks in multiply-adds, decides whether waking threads is worth it. */
typedef void ls_cpu_task(ls_cpu *self, const void *args, int index, int thread);
void ls_cpu_parallel(ls_cpu *self, ls_cpu_task *task, const void *args, int count, double cost);

/* At most LS_CPU_ROWS_MAX rows of a product that use one stack of its weight. */
typedef struct ls_cpu_run {
    int32_t stack;
    ls_range rows;
} ls_cpu_run;

/* How the rows of a product over several stacks are sorted. */
typedef struct ls_cpu_routing {
    int stacks, run_count;
    const ls_cpu_run *runs;
    const int32_t *sources; /* For each row, the one of `in` that it takes; with NULL, its own. */
} ls_cpu_routing;

/* For exactly args->rows rows. routing is NULL for a weight of one stack. */
void ls_cpu_multiply(ls_cpu *self, const ls_linear_args *args, const ls_cpu_routing *routing);

/* Of the host, or of this process's control group if that has less. */
void ls_cpu_memory(size_t *total, size_t *available);

/* Fills rotations and bundles for the step's tokens. */
void ls_cpu_attention_prepare(ls_cpu *self, const ls_plan *plan);

/* Adds them to the current result. */
void ls_cpu_list_proposals(ls_cpu *self);

/* Frees what configure took. */
void ls_cpu_unconfigure(ls_cpu *self);

/* Entries of the table. */
ls_status ls_cpu_configure(void *context, const ls_backend_shape *shape, ls_error *err);
ls_status ls_cpu_swap(void *context, const ls_swap_args *args, ls_error *err);
ls_status ls_cpu_begin(void *context, const ls_plan *plan, ls_error *err);
ls_status ls_cpu_embed(void *context, const ls_embed_args *args, ls_error *err);
ls_status ls_cpu_norm(void *context, const ls_norm_args *args, ls_error *err);
ls_status ls_cpu_linear(void *context, const ls_linear_args *args, ls_error *err);
ls_status ls_cpu_attention(void *context, const ls_attention_args *args, ls_error *err);
ls_status ls_cpu_pick(void *context, const ls_pick_args *args, ls_error *err);
ls_status ls_cpu_experts(void *context, const ls_experts_args *args, ls_error *err);
ls_status ls_cpu_spread(void *context, const ls_spread_args *args, ls_error *err);
ls_status ls_cpu_temper(void *context, const ls_temper_args *args, ls_error *err);
ls_status ls_cpu_sample(void *context, float *logits, int32_t outputs, ls_error *err);
ls_status ls_cpu_sample_masked(void *context, float *logits, const ls_masks *masks, ls_error *err);
ls_status ls_cpu_accept(void *context, ls_error *err);
ls_status ls_cpu_open_drafter(void *context, const ls_backend_shape *shape, void **out,
                              ls_error *err);
ls_status ls_cpu_send(void *context, const void *values, size_t count, ls_error *err);
ls_status ls_cpu_receive(void *context, void *values, size_t count, ls_error *err);
ls_status ls_cpu_hand_back(void *context, int32_t outputs, ls_error *err);
ls_status ls_cpu_take_back(void *context, int32_t outputs, ls_error *err);
ls_status ls_cpu_finish(void *context, ls_error *err);
ls_status ls_cpu_collect(void *context, ls_result *out, bool *ready, ls_error *err);
