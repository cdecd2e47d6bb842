/* kernels/adapters.h: adapters as a backend holds them, and the operations that apply them.
 *
 * The model's own operations run on all of a step's rows alike. Those here follow them, and amend
 * the rows that have an adapter. What they make of a row depends on that row and its adapter alone.
 *
 * An adapter is one image without pointers: a header, a delta for every module that the rank holds,
 * and the deltas' arrays. Kernels learn ranks and places from the image, so a recorded graph serves
 * any adapters. */
#pragma once
#include "kernels/backend.h"
#include "kernels/scratch.h"

#define LS_RANK_STEP 16 /* Ranks are padded with zeros to a multiple of this. */
#define LS_ADAPTER_TILE_ROWS 16

typedef struct ls_image_header {
    int64_t bytes;
    int32_t vocabulary; /* Logits from here up are -inf. */
    int32_t reserved;
} ls_image_header;

/* A module becomes (whole * x + scale * b * a * x) * gains + bias, where what is absent is the
 * module's own, or has no effect. Arrays are given by their bytes into the image, a multiple of 16,
 * or 0 if absent. The gains are fp32, and the others have the type of the activations. */
typedef struct ls_delta {
    int32_t rank; /* Padded; 0 without a and b. */
    float scale;
    int64_t a;     /* [rank, inputs]; of a table, [entries, rank]. */
    int64_t b;     /* [outputs, rank] */
    int64_t whole; /* [outputs, inputs]; of a table, [entries, outputs]; a norm's gains. */
    int64_t gains, bias;
} ls_delta;

LS_PORTABLE const ls_delta *ls_deltas_of(const char *image)
{
    return (const ls_delta *)(image + sizeof(ls_image_header));
}

LS_PORTABLE bool ls_delta_acts(const ls_delta *self)
{
    return self->rank > 0 || self->whole || self->bias;
}

/* One value of an adapted table of this width, whose own is `plain`. */
LS_PORTABLE float ls_delta_look_up(const char *image, const ls_delta *self, ls_dtype dtype,
                                   size_t entry, size_t column, size_t width, float plain)
{
    if (self->whole)
        plain = ls_dtype_read(image + self->whole, dtype, entry * width + column);
    float sum = 0;
    for (int i = 0; i < self->rank; i++)
        sum += ls_dtype_read(image + self->a, dtype, entry * self->rank + i) *
               ls_dtype_read(image + self->b, dtype, column * self->rank + i);
    plain += self->scale * sum;
    return self->gains ? plain * ((const float *)(image + self->gains))[column] : plain;
}

/* Rows of a step that share an adapter. */
typedef struct ls_adapter_tile {
    const char *image; /* The backend's memory; NULL for the base model. */
    int32_t first;     /* Counts the rows of earlier tiles. */
    int32_t count;     /* May be 0. */
    int32_t rows[LS_ADAPTER_TILE_ROWS];
} ls_adapter_tile;

/* The most tiles that so many rows can need. */
LS_PORTABLE int32_t ls_adapter_tiles_max(int32_t rows, int32_t adapter_slots)
{
    return LS_MIN(rows, rows / LS_ADAPTER_TILE_ROWS + adapter_slots + 1);
}

/* What a buffer has a row for. */
typedef enum ls_row_kind {
    LS_ROWS_TOKENS,
    LS_ROWS_OUTPUTS, /* After pick. */
    LS_ROW_KINDS,
} ls_row_kind;

/* A bucket has a graph for each reach. */
typedef enum ls_reach {
    LS_REACH_NONE,
    LS_REACH_PROJECTIONS, /* Low-rank deltas on the layers' projections, but for experts. */
    LS_REACH_ALL,
    LS_REACH_COUNT,
} ls_reach;

/* Each list has every row of its kind once, or is empty if no operation will name that kind. With a
 * bucket, it is filled up to ls_adapter_tiles_max(). */
typedef struct ls_assignment {
    ls_reach reach;
    int32_t tile_counts[LS_ROW_KINDS];
    const ls_adapter_tile *tiles[LS_ROW_KINDS];
} ls_assignment;

/* The modules whose outputs a product yields in turn. */
typedef struct ls_target {
    int32_t delta; /* The first one's. The others' follow, and then the next expert's. */
    int32_t count; /* 0: no adapter of the step changes them. */
    int32_t outputs[LS_STACK_MAX], inputs;
    int32_t rank;  /* No delta has more. */
    bool replaced; /* A delta may have a whole matrix. */
} ls_target;

/* Amends sums, which are in * weight^T + bias, and writes their epilogue to out. */
typedef struct ls_amend_args {
    ls_target target;
    ls_row_kind kind;
    int32_t rows;
    const void *in;
    const void *bias; /* Or NULL. */
    ls_epilogue epilogue;
    void *sums; /* Clobbered; fp32 with LS_EPILOGUE_FLOAT. */
    void *out;  /* The same as sums, unless the epilogue has an activation. */
    /* out has the product's own epilogue already, which rows without a delta keep. */
    bool spares;
    void *scratch; /* Of ls_amend_scratch() bytes. */
} ls_amend_args;

/* Up to so many rows, each so many inputs may have a sum of their own. */
#define LS_AMEND_SPLIT_ROWS 1024
#define LS_AMEND_CHUNK 1024

/* Enough for fewer rows too. */
LS_PORTABLE size_t ls_amend_scratch(const ls_target *target, size_t rows)
{
    size_t split = LS_MIN(rows, LS_AMEND_SPLIT_ROWS) * LS_CEIL_DIV(target->inputs, LS_AMEND_CHUNK);
    return ls_scratch_part(LS_MAX(rows, split), (size_t)target->count * target->rank,
                           sizeof(float));
}

/* What amends each product of a mixture, whose rows are then pairs of a row and a choice. */
typedef struct ls_expert_targets {
    ls_target up, down;
    ls_row_kind kind;
    void *sums;    /* [pairs, up.outputs] */
    void *scratch; /* Of ls_amend_scratch() bytes, for either. */
} ls_expert_targets;

/* For either product, which it changes to make the sums that are to be amended, if any are. */
LS_PORTABLE ls_amend_args ls_expert_amendment(const ls_expert_targets *targets,
                                              ls_linear_args *product)
{
    const bool up = product->epilogue != LS_EPILOGUE_NONE;
    const ls_amend_args args = {.target = up ? targets->up : targets->down,
                                .kind = targets->kind,
                                .rows = product->rows,
                                .in = product->in,
                                .epilogue = product->epilogue,
                                .sums = up ? targets->sums : product->out,
                                .out = product->out,
                                .scratch = targets->scratch};
    if (args.target.count > 0) {
        product->epilogue = LS_EPILOGUE_NONE;
        product->out = args.sums;
    }
    return args;
}

/* Amends the result of an embedding. The positions' delta follows the table's. */
typedef struct ls_amend_embed_args {
    ls_embed_args plain;
    int32_t delta;
    int32_t entries; /* Of a delta's table: the rank's own, and any added after them. */
} ls_amend_embed_args;

/* Amends the result of a norm, which has updated its residual. */
typedef struct ls_amend_norm_args {
    ls_norm_args plain;
    int32_t delta;
    ls_row_kind kind;
    void *out; /* Gets every row. May be plain.out or, if that is not, the residual. */
} ls_amend_norm_args;

/* Copies logits [rows, in_width] to [rows, ids.count], with zeros in the added columns, and -inf in
 * those past a row's vocabulary. With equal widths, out may be in. */
typedef struct ls_widen_args {
    const float *in;
    int32_t rows, in_width;
    ls_range ids;
    int32_t vocabulary; /* Of rows without an adapter. */
    bool assigned;      /* If not, no row has one. */
    ls_row_kind kind;
    float *out;
} ls_widen_args;

/* Each takes the backend's context. */
typedef struct ls_adapter_ops {
    /* Once, after the backend's own, if the capacity has adapter slots. */
    ls_status (*configure)(void *context, ls_error *err);
    /* Between steps: copies staging memory in submission order, and may return at once. */
    ls_status (*install)(void *context, void *to, const void *from, size_t size, ls_error *err);
    /* Optional; from any thread. Waits until earlier installs have read their staging memory. */
    ls_status (*await_installs)(void *context, ls_error *err);

    /* Right after begin, in a step that reaches any adapter. Keeps no pointer. */
    ls_status (*assign)(void *context, const ls_assignment *assignment, ls_error *err);
    ls_status (*amend)(void *context, const ls_amend_args *args, ls_error *err);
    ls_status (*amend_embed)(void *context, const ls_amend_embed_args *args, ls_error *err);
    ls_status (*amend_norm)(void *context, const ls_amend_norm_args *args, ls_error *err);
    ls_status (*widen)(void *context, const ls_widen_args *args, ls_error *err);
    /* In place of the backend's own. */
    ls_status (*experts)(void *context, const ls_experts_args *args,
                         const ls_expert_targets *targets, ls_error *err);
} ls_adapter_ops;
