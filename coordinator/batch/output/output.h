/* coordinator/batch/output/output.h: an output as it was found, and how it stands to an input. */
#pragma once
#include "coordinator/batch/output/results.h"
#include "coordinator/batch/output/state.h"

/* Starts as {0}; free it even after a failure. */
typedef struct ls_batch_output {
    const char *path;
    int fd; /* -1 if there is no file. */
    bool owns_fd;
    ls_batch_state state;
    ls_batch_results results;
} ls_batch_output;

/* Counts of one shard's requests. */
typedef struct ls_batch_tally {
    int64_t requests, succeeded, failed;
} ls_batch_tally;

/* Reads the state and the records, and changes nothing. Borrows the path, and the descriptor; for
 * -1 it opens the path, which need not exist. Refuses a file that holds something without a state.
 */
ls_status ls_batch_output_read(const char *path, int fd, ls_batch_output *out, ls_error *err);

/* Sets *record to the item's, or to NULL. Refuses a record that answers another text; with
 * errors_may_change, such an error record only counts as none. */
ls_status ls_batch_output_match(const ls_batch_output *self, const ls_batch_input *input,
                                const ls_batch_item *item, bool errors_may_change,
                                const ls_batch_record **record, ls_error *err);

/* At the input's end: refuses records that no item has matched, being past it or of another shard.
 */
ls_status ls_batch_output_check_rest(const ls_batch_output *self, const ls_batch_input *input,
                                     bool errors_may_change, ls_error *err);

/* Reads the whole input, with both of those checks. Without errors_may_change it also refuses a
 * change to requests that the output's job has seen but not yet answered. */
ls_status ls_batch_output_survey(const ls_batch_output *self, ls_batch_input *input,
                                 ls_shard_choice shard, bool errors_may_change, ls_batch_tally *out,
                                 ls_error *err);

void ls_batch_output_free(ls_batch_output *self);
