/* rank/division.h: how a replica's ranks divide a model: its layers among the stages, and each
 * layer among a stage's ranks, both in proportion to their memory. It needs no device. Start-up and
 * `lockstep plan` share it. */
#pragma once
#include "rank/memory_plan.h"

/* Fills setup->stage_layers. Without setup->cards every rank has `card` bytes; 0 if that is not
 * known. Fails on options that do not suit the model, or on bad tensors. */
ls_status ls_divide(ls_setup *setup, size_t card, ls_error *err);

/* Ranks go stage by stage. With one stage the setup need not have been divided. */
ls_shard ls_division_shard(const ls_setup *setup, int rank);
