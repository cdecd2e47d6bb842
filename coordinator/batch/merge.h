/* coordinator/batch/merge.h: joins the outputs of a batch's shards, in the order of its input. */
#pragma once
#include "coordinator/batch/output/output.h"

/* Writes nothing unless the parts are all the shards of one job, and have one record for each
 * request, made from its very text. LS_ERR_INTERRUPTED if only some are missing. The output may be
 * "-"; a file gets a state too, and is never overwritten. */
ls_status ls_batch_merge(ls_batch_input *input, const char *const *parts, int part_count,
                         const char *output, ls_batch_tally *out, ls_error *err);
