/* rank/swap_space.h: a rank's part of the swap space, in host memory that its device reaches
 * fastest, and the copies that plans order. */
#pragma once
#include "rank/model/transformer.h"

typedef struct ls_swap_space ls_swap_space;

/* Of the host's memory or its control group's, what is free now. */
size_t ls_host_memory_free(void);

/* The bytes that each of the ranks on a host may have, if it takes so many for other things. */
double ls_swap_space_room(size_t free, int ranks, double taken);

/* Takes what copies need of the device. It listens to the model, which outlives it. The caller owns
 * *out, even on failure. */
ls_status ls_swap_space_create(ls_transformer *model, bool on_gpu, ls_swap_space **out,
                               ls_error *err);

/* Once the model has its KV cache: takes so many blocks or, if the host refuses, fewer. */
ls_status ls_swap_space_fill(ls_swap_space *self, int32_t blocks, ls_progress *progress,
                             ls_error *err);

int32_t ls_swap_space_blocks(const ls_swap_space *self);

/* For every plan, before its rows. */
ls_status ls_swap_space_obey(ls_swap_space *self, const ls_plan *plan, ls_error *err);

/* Frees and clears *self, which may already be NULL. */
void ls_swap_space_destroy(ls_swap_space **self);
