/* lockstep merge: the results of a batch's shards as one file, in the order of its input. */
#include "coordinator/batch/merge.h"

#include "cli/commands/commands.h"
#include "common/log.h"

ls_status ls_command_merge(const ls_options *options, ls_error *err)
{
    ls_batch_input *input;
    ls_batch_tally tally;
    LS_TRY(ls_batch_input_open(options->input, &input, err));
    ls_status status = ls_batch_merge(input, options->results.items, options->results.count,
                                      options->output, &tally, err);
    if (status == LS_OK)
        ls_log(LS_LOG_INFO,
               "merged: each of %jd requests has its record; %jd succeeded, %jd failed",
               (intmax_t)tally.requests, (intmax_t)tally.succeeded, (intmax_t)tally.failed);
    ls_batch_input_close(&input);
    return status;
}
