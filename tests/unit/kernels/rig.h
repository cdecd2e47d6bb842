/* tests/unit/kernels/rig.h: drives any backend through its table, as a rank and a scheduler would.
 * After the first failure, which stays in `err`, every call does nothing and reads give NaN.
 * It uses no cmocka, because tests/gpu builds on it too. */
#pragma once
#include "kernels/backend.h"

#define RIG_MARGIN 128 /* Elements. */

typedef struct rig_slot {
    int32_t *table;
    int32_t blocks, blocks_sent;
    int32_t position; /* Of the next token to run. */
    uint32_t generation;
} rig_slot;

typedef struct rig {
    const ls_backend_ops *ops;
    void *context;
    ls_dtype dtype, activations;
    ls_error err;
    ls_capacity capacity;
    ls_backend_options options;
    ls_buffer allocations, host_allocations;

    rig_slot *slots;
    int32_t *free_blocks, free_count; /* Shuffled. */
    float *spare_logits;
    ls_buffer admissions, releases, rows, tokens, blocks, rules; /* Of the next plan. */
    ls_buffer encoded;
    ls_plan plan;                    /* The last one begun. */
    int32_t row_count, output_count; /* Of its activations and logits, with any padding. */
    ls_result result;
} rig;

extern ls_progress rig_progress;
extern const ls_sampling rig_greedy;

#define RIG_CALL(self, operation, ...)                                                             \
    ((self)->err.status == LS_OK                                                                   \
         ? (void)(self)->ops->operation((self)->context, __VA_ARGS__, &(self)->err)                \
         : (void)0)

/* options.progress is set here. */
void rig_open(rig *self, const ls_backend_ops *ops, ls_backend_options options);
/* Opens the backend anew with an 8-bit KV cache, before anything else. */
void rig_use_cache(rig *self, ls_dtype cache_dtype);
/* Fields of the capacity that are 0 get values that are enough for the others. */
void rig_configure(rig *self, ls_backend_shape shape);
/* Frees everything but err. */
void rig_close(rig *self);

/* Device arrays, which last until rig_close. */
void *rig_allocate(rig *self, size_t count, ls_dtype dtype);
/* All NaN, and followed by a margin that rig_read_output checks. */
void *rig_output(rig *self, size_t count, ls_dtype dtype);
void rig_poison(rig *self, void *memory, size_t count, ls_dtype dtype);
/* Activations that self->dtype holds exactly, and so are the same on every backend. deviation is
 * a power of two. */
void rig_fill(rig *self, void *memory, size_t count, uint64_t seed, float mean, float deviation);
void *rig_random(rig *self, size_t count, uint64_t seed, float mean, float deviation);
/* Keeps the variance of its inputs, within a factor of two. */
ls_weight rig_weight(rig *self, int outputs, int inputs, ls_dtype dtype, uint64_t seed);

/* A random matrix that keeps the variance of its inputs, roughly. */
typedef struct rig_matrix {
    ls_coding coding;
    ls_scaling scaling;
    ls_dtype dtype; /* Of scales. A dense one has the rig's, unless it is wide. */
    int outputs;
    struct {
        int inputs, bits, group; /* A codebook's bits follow from its books. Group 0: the run. */
    } runs[3];
    int map; /* 0: none. Neighbours with the same number share one, which has some -1. */
    int book_count, book_bits, vector;
    bool wide;
} rig_matrix;

/* `stacks` different stacks of these matrices, for activations of this width. */
ls_weight rig_stack(rig *self, const rig_matrix *matrices, int stack_size, int stacks, int inputs,
                    uint64_t seed);

/* The caller frees both. */
float *rig_read(rig *self, const void *memory, size_t count, ls_dtype dtype);
/* Fails if anything was written just past count. */
float *rig_read_output(rig *self, const void *memory, size_t count, ls_dtype dtype);

/* The next plan. Tokens that are NULL are random ones, keyed by the slot. */
void rig_admit(rig *self, int slot, const int32_t *tokens, int count, int prompt_tokens,
               ls_sampling sampling);
/* For the sequence just admitted. */
void rig_add_rules(rig *self, const ls_token_lists *lists, ls_ids stop_ids, bool masked);
void rig_release(rig *self, int slot);
/* A newly admitted slot starts after the first blocks of another. */
void rig_share(rig *self, int slot, int from_slot, int blocks);
/* Runs the slot's next tokens. Rows of one token are moved to the front. */
void rig_row(rig *self, int slot, int token_count, int output_count, bool sample);

void rig_begin(rig *self);
/* Samples from logits, or from zeros if they are NULL, and waits for self->result. */
void rig_end(rig *self, float *logits);
/* The same, for a step that has sampled already. */
void rig_finish(rig *self);

/* A bucket's graph is recorded between steps, from what `body` submits. rig_replay runs that graph
 * in a step of the bucket. A backend without graphs runs body there instead. */
typedef void rig_body(rig *self, void *args);
void rig_record(rig *self, int bucket, rig_body *body, void *args);
void rig_replay(rig *self, rig_body *body, void *args);

/* A whole step of this many rows, in which body runs: as one prompt, or as decodes that replay. */
void rig_run_rows(rig *self, int rows, bool replay, rig_body *body, void *args);

/* Unscaled frequencies, and a quarter of them as the long ones. */
ls_rope rig_rope(int width, float theta);
