/* rank/rank.h: one rank's share of a model on a backend, and the steps that it runs.
 * For the one thread that drives the backend. Call create, load and start, in that order. The
 * first two talk to no other rank, so the job can settle a failure after each of them. */
#pragma once
#include "checkpoint/config.h"
#include "common/step_cost.h"
#include "kernels/backend.h"
#include "rank/memory_plan.h"

typedef struct ls_rank ls_rank;

/* Copied; what it points to outlives the rank. */
typedef struct ls_rank_options {
    const char *folder;
    const ls_config *config;
    const char *draft_folder; /* Of a draft model; or NULL, as is its config. */
    const ls_config *draft_config;
    bool dummy_weights; /* --load-format dummy: the folder is not read. */
    bool silent;        /* It is only a trial, and the real one will speak. */
    bool fp8_activations, deterministic;
    ls_limits limits;
    int32_t tokenizer_size; /* Its greatest id plus one, the same on all ranks; 0 without one. */

    ls_backend backend; /* Open and connected, but not configured. The caller closes it. */
    ls_dtype dtype;     /* The one that it was opened with, as is limits.kv_cache_dtype. */
    int device_sharers; /* Ranks that use this card or, on the CPU, this host; this one included. */
    int host_sharers;   /* Ranks on this host, likewise. */
    const ls_collectives *collectives; /* The tensor group's; NULL if that is one rank. */
    const ls_collectives *job;         /* Among all ranks, which share one capacity; or NULL. */
    const ls_collectives *replica;     /* Among those that get the same plans; or NULL. */
    int stage;                         /* Of limits.stages. */
    const int64_t *cards;  /* The memory of the replica's ranks, stage by stage; NULL on the CPU. */
    ls_progress *progress; /* Its phase is the caller's to set; work grows here. */
} ls_rank_options;

/* Checks every tensor against the config and plans memory, before loading, so that a model that
 * is wrong or cannot fit is refused at once. The caller owns *out, which is NULL on failure. */
ls_status ls_rank_create(const ls_rank_options *options, ls_rank **out, ls_error *err);

/* How create would fare if the weights were as the configs announce. Reads no file. */
ls_status ls_rank_foresee(const ls_rank_options *options, ls_error *err);

/* Configures the backend and reads this rank's shard. */
ls_status ls_rank_load(ls_rank *self, ls_error *err);

/* All ranks call it together. Agrees on the least capacity among them, takes the KV cache, warms
 * up and records graphs. If the context does not fit, all fail with the same message. */
ls_status ls_rank_start(ls_rank *self, ls_error *err);

/* Once started. The same on all ranks. */
const ls_capacity *ls_rank_capacity(const ls_rank *self);

/* Leaves *draft as it is without a draft model. */
void ls_rank_step_costs(const ls_rank *self, ls_step_cost *model, ls_step_cost *draft);

/* Runs a plan that ls_plan_decode accepted, and keeps no pointer into it; a command to stop is the
 * caller's to obey. A GPU returns before the step is done. At most LS_STEPS_IN_FLIGHT plans with
 * rows may be submitted and not yet polled; a plan without rows has a result only if it awaits an
 * adapter. */
ls_status ls_rank_submit(ls_rank *self, const ls_plan *plan, ls_error *err);

/* While the last step awaits masks, only they may be submitted, as ls_masks_decode accepted them.
 */
bool ls_rank_awaits_masks(const ls_rank *self);
ls_status ls_rank_submit_masks(ls_rank *self, const ls_masks *masks, ls_error *err);

/* Steps whose results have not been polled, less one that awaits masks. */
int ls_rank_in_flight(const ls_rank *self);

/* Never waits. Sets *ready, and if so fills *out with the oldest result, whose arrays last until
 * the next poll or submit. Every rank must poll every result. Those of the last stage all get the
 * same one, and those of the others one without outputs. */
ls_status ls_rank_poll(ls_rank *self, ls_result *out, bool *ready, ls_error *err);

/* Once every result is polled and no plan will come: waits for what other stages still send. */
ls_status ls_rank_drain(ls_rank *self, ls_error *err);

bool ls_rank_is_on_gpu(const ls_rank *self);

/* Frees and clears *self, which may already be NULL. Before the backend is closed. */
void ls_rank_destroy(ls_rank **self);
