/* kernels/sampling/row.h: one row of logits, and the team of threads that samples it.
 *
 * This folder is one source for every backend. All members of a team call each function with the
 * same arguments and get the same result. On the CPU a team is one thread, and on CUDA a block.
 * A backend defines these before it includes the folder's files:
 *   LS_TEAM, LS_TEAM_PASS        what a function is declared with; the second is not inlined
 *   ls_real                      the type that sums are kept in
 *   LS_SHARE(i, count)           a loop head over this member's share of [0, count)
 *   LS_EACH_LOGIT(row, ...)      runs the statements with `logit` and `id`, over a share of the
 * row, in rising order; it may skip banned tokens ls_team_sync()               waits for all
 * members, and shows each the others' stores ls_team_sum(), _least()      over all members, in a
 * fixed order; both sync ls_team_add(), _raise(),     atomic on scratch: adds, takes the maximum,
 * clears. The first and _take()                      the last return what was there ls_team_store()
 * of a float that other members may be storing too ls_times()                   a product that is
 * never fused into a sum ls_leading_zeros()           of 64 bits */
#pragma once
#include <float.h>

#include "common/dtype.h"
#include "common/random.h"
#include "common/rules.h"

#define LS_TEAM_SCRATCH 8192 /* Words. Whoever writes them syncs first. */

typedef struct ls_sampled_row {
    const ls_sampling *with;
    ls_rules rules;
    const int32_t *mask; /* Or NULL. */
    const int32_t *seen;
    int32_t seen_count, prompt_tokens;
    float *logits; /* Of the whole vocabulary, and none is NaN or +inf. */
    int32_t count; /* Of those that may be chosen. */
    uint32_t *scratch;
} ls_sampled_row;
