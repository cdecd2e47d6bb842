/* cli/job/fault_hook.h: faults on request, for tests of the watchdog and the preflight.
 * Rank 0 reads LOCKSTEP_TEST_FAULT=KIND:RANK:PHASE[:N]; docs/failures.md lists the kinds. Without
 * it, nothing is wrapped and a point costs one comparison. */
#pragma once
#include "kernels/backend.h"
#include "transport/mpi/world.h"

/* A plain value. {0} is no fault. */
typedef struct ls_injection {
    int32_t kind, rank, phase;
    int32_t count; /* Chances to let pass first; for "slow", milliseconds. */
} ls_injection;

/* On every rank; the second is collective. */
ls_status ls_fault_hook_read(const ls_world *world, ls_error *err);
ls_status ls_fault_hook_arm(ls_world *world, const ls_progress *progress, ls_error *err);

/* Whether the job's fault is one of peer-to-peer access, which is then probed on the CPU too. */
bool ls_fault_hook_wants_probe(void);

/* What the probe's process inherits from this rank, and how. */
ls_injection ls_fault_hook_for_probe(void);
void ls_fault_hook_arm_probe(ls_injection injection, const ls_progress *progress);

/* A chance to stop, kill or stall the rank. */
void ls_fault_hook_point(void);

/* Each returns its argument or, on the rank that is to fail, a static table that wraps it. */
const ls_backend_ops *ls_fault_hook_backend(const ls_backend_ops *ops);
const ls_collectives *ls_fault_hook_collectives(const ls_collectives *collectives);
