/* cli/batch/dry_run.h: reads a batch's requests as the coordinator would, without weights, cards
 * or MPI. */
#pragma once
#include "cli/options.h"
#include "coordinator/batch/output/output.h"

/* Prints the bad lines and the totals of those requests of the shard that the job would run, given
 * what its output holds. LS_ERR_INPUT if any is bad. */
ls_status ls_batch_dry_run(const ls_options *options, ls_batch_input *input, ls_shard_choice shard,
                           const ls_batch_output *found, ls_error *err);
