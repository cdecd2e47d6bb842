/* checkpoint/weights/part.h: a rank's part of a module, as a matrix that kernels take. Pure.
 *
 * A part may start and end anywhere. It is widened to whole units, whose spare inputs a map turns
 * off, and if it starts inside a group, the rest of that group becomes a run of its own. Groups of
 * a size that kernels lack are padded to a multiple of 16, and repeat their record for each 16. */
#pragma once
#include "checkpoint/weights/format.h"

/* Where a run of the part lies in the module. */
typedef struct ls_origin {
    int32_t first_input, first_group; /* Those of the module's run, which has */
    int32_t inputs, group;            /* these sizes */
    int32_t stride;                   /* and, once padded, a group every so many positions. */
    int32_t position;                 /* At which the part's run starts. */
} ls_origin;

typedef struct ls_part {
    ls_module module; /* Its order is borrowed. */
    ls_range outputs; /* Counted from output_base. */
    ls_range inputs;  /* In the order of storage. */
    int32_t output_base, paired_head;
    const int32_t *output_order; /* If not NULL, output i stands for output_order[i]. */
    const int32_t *input_order;  /* If not NULL, the activations' column for each stored input. */

    ls_matrix matrix; /* Laid out, but without pointers. */
    int32_t width;    /* Of the activations that it reads. */
    bool mapped;
    ls_origin origins[LS_RUNS_MAX];
} ls_part;

/* With `presorted`, the activations come in the order of storage. A part that is plain, or empty,
 * gets the type `plain`. */
ls_part ls_part_cut(const ls_module *module, const ls_segment *segment, bool presorted,
                    ls_dtype plain);

/* The module's output that this one of the part holds. */
int32_t ls_part_output(const ls_part *self, int32_t output);

/* The module's stored input at this position of its run, or -1 for padding. */
int32_t ls_origin_input(const ls_origin *self, int32_t position);

/* Fills matrix.inputs entries. */
void ls_part_map(const ls_part *self, int32_t *map);

/* Whether both are mapped, and alike. */
bool ls_part_shares_map(const ls_part *self, const ls_part *other);

size_t ls_part_books_bytes(const ls_part *self);

/* A part is packed in grains: tiles or, if it is plain, rows. */
int32_t ls_part_grain_outputs(const ls_part *self);
size_t ls_part_grain_bytes(const ls_part *self);
