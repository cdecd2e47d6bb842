/* cli/job/model_files.h: puts a model's files where every rank can read them. */
#pragma once
#include "cli/job/session.h"

/* Collective. Rank 0 fetches these LS_HUB_* parts of the options' model; where a host does not see
 * them, one rank there fetches them too. Fails unless all ranks then have the same files. Frees and
 * replaces *folder, which the caller frees even after a failure. */
ls_status ls_model_files_fetch(ls_session *session, const ls_options *options, unsigned parts,
                               char **folder, ls_error *err);

/* Whether the options' model is on the hub, and its folder here still lacks weights. */
bool ls_model_files_await_weights(const ls_options *options, const char *folder);

/* On rank 0. The caller frees *folder, which is NULL if the job runs without a tokenizer. */
ls_status ls_model_files_tokenizer(ls_session *session, char **folder, ls_error *err);
