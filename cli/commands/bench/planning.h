/* cli/commands/bench/planning.h: a scheduler's own time for a step, with every slot in use. */
#pragma once
#include "cli/commands/bench/bench.h"
#include "coordinator/schedule/terms.h"

typedef struct ls_planning_costs {
    ls_timings plan;                       /* To choose the rows and encode them. */
    ls_timings commit;                     /* To take the result, and make its events. */
    double rows, plan_bytes, result_bytes; /* Means. */
} ls_planning_costs;

/* Sequences of input_len + output_len tokens end at an even pace, and new ones take their place.
 * Free both timings even after a failure. */
ls_status ls_time_planning(const ls_schedule_options *schedule, int input_len, int output_len,
                           ls_planning_costs *out, ls_error *err);
