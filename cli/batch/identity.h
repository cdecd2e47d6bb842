/* cli/batch/identity.h: what a batch's results are made with, in the terms of its state. */
#pragma once
#include "cli/options.h"
#include "coordinator/batch/output/state.h"

/* Fills in the name and the settings. */
ls_status ls_identify_settings(const ls_options *options, ls_batch_state *state, ls_error *err);

/* Fills in the location and the files, which it fetches if they are not there. */
ls_status ls_identify_model(const ls_options *options, ls_batch_state *state, ls_error *err);

/* Finds these LS_HUB_* parts of the model, and its tokenizer, outside a job. The caller frees both
 * even after a failure; *tokenizer is NULL if the job would have none. */
ls_status ls_locate_model(const ls_options *options, unsigned parts, char **model, char **tokenizer,
                          ls_error *err);
