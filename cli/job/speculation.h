/* cli/job/speculation.h: finds a job's draft model, and tells the scheduler how to speculate. */
#pragma once
#include "cli/job/session.h"
#include "coordinator/schedule/speculation/settings.h"
#include "rank/rank.h"

/* {0} is none. */
typedef struct ls_draft_files {
    char *folder; /* The caller frees it, even after a failure. */
    ls_config config;
} ls_draft_files;

/* Collective, if the options name a draft model: fetches these LS_HUB_* parts, and reads its
 * config. */
ls_status ls_draft_files_fetch(ls_session *session, unsigned parts, ls_draft_files *out,
                               ls_error *err);

/* Outside a job: whether that would find a config, and accept it. */
ls_status ls_draft_files_check(const ls_options *options, ls_error *err);

/* For a rank that has started. */
ls_speculation ls_job_speculation(const ls_options *options, const ls_draft_files *draft,
                                  const ls_rank *rank);
