/* cli/job/step_loop.h: what every rank's main thread does while the job serves. */
#pragma once
#include "cli/job/session.h"
#include "common/queue.h"
#include "rank/rank.h"

/* Runs plans until one says to stop, and the steps in flight are done. A replica's leader takes
 * them, and their masks, from `plans`, sends them on and returns `results`; other ranks pass NULL
 * for both. After a failure, other ranks may be waiting for this one. */
ls_status ls_step_loop_run(ls_session *session, ls_rank *rank, ls_queue *plans, ls_queue *results,
                           ls_error *err);
