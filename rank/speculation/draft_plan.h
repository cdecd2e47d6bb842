/* rank/speculation/draft_plan.h: a draft model's place and memory. The ranks of the last stage
 * share it evenly. It has the model's slots and block ids, and a KV cache of its own. Needs no
 * device. */
#pragma once
#include "rank/memory_plan.h"

/* Of the draft model alone, as of a job of those ranks. */
ls_limits ls_draft_limits(const ls_limits *limits);
ls_capacity ls_draft_capacity(const ls_capacity *capacity, const ls_config *draft);

/* Adds the setup's draft model, if it has one, to the plan of a rank that holds some of it. Fails
 * on any rank if it does not suit the model. */
ls_status ls_draft_plan_add(const ls_setup *setup, const ls_capacity *capacity,
                            ls_memory_plan *plan, ls_error *err);

/* Has a failure say that it is about the draft model, and returns its status. */
ls_status ls_draft_blame(ls_error *err);
