/* lockstep progress: how far a batch is, from its files alone. It takes no lock. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "coordinator/batch/output/output.h"

static ls_status report(const ls_options *options, ls_batch_input *input,
                        const ls_batch_output *output, ls_error *err)
{
    ls_shard_choice shard = output->state.name ? output->state.shard : (ls_shard_choice){0, 1};
    ls_batch_tally tally;
    LS_TRY(ls_batch_output_survey(output, input, shard, true, &tally, err));
    intmax_t requests = tally.requests, succeeded = tally.succeeded, failed = tally.failed;
    intmax_t left = requests - succeeded - failed;
    if (options->json)
        printf("{\"shard\": \"%d/%d\", \"requests\": %jd, \"succeeded\": %jd, \"failed\": %jd, "
               "\"left\": %jd}\n",
               shard.index, shard.count, requests, succeeded, failed, left);
    else if (shard.count > 1)
        printf("shard %d/%d, ", shard.index, shard.count);
    if (!options->json)
        printf("%jd requests: %jd succeeded, %jd failed, %jd left\n", requests, succeeded, failed,
               left);
    /* Work that is left is an answer, and needs no message. */
    *err = (ls_error){.status = left > 0 ? LS_ERR_INTERRUPTED : LS_OK};
    return err->status;
}

ls_status ls_command_progress(const ls_options *options, ls_error *err)
{
    ls_batch_input *input;
    ls_batch_output output;
    LS_TRY(ls_batch_input_open(options->input, &input, err));
    ls_status status = ls_batch_output_read(options->output, -1, &output, err);
    if (status == LS_OK)
        status = report(options, input, &output, err);
    ls_batch_output_free(&output);
    ls_batch_input_close(&input);
    return status;
}
