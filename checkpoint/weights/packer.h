/* checkpoint/weights/packer.h: makes a part's bytes, from the files or at random. One a thread. */
#pragma once
#include "checkpoint/weights/excerpt.h"

#define LS_DUMMY_DEVIATION 0.02f

/* Start with only the first two set. */
typedef struct ls_packer {
    const ls_tensors *tensors; /* NULL: random weights, which must not be plain. */
    uint64_t seed;             /* For those; the caller may change it at any time. */
    const ls_part *part;
    ls_excerpt excerpt;
    ls_buffer sides[LS_SIDES_MAX], scratch, codes, factors;
} ls_packer;

/* How many outputs to open at a time: whole grains, and enough that reading them is efficient. */
int32_t ls_packer_batch(const ls_part *part);

/* Prepares for some of a part's outputs, of which there is at least one. */
ls_status ls_packer_open(ls_packer *self, const ls_part *part, ls_range outputs, ls_error *err);

/* Writes the grains of some of the open outputs, which start on a grain. */
ls_status ls_packer_pack(ls_packer *self, ls_range outputs, void *to, ls_error *err);

/* Writes the open part's ls_part_books_bytes(). */
ls_status ls_packer_books(ls_packer *self, void *to, ls_error *err);

void ls_packer_free(ls_packer *self);
