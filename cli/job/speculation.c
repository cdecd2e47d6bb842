#include "cli/job/speculation.h"

#include <stdlib.h>

#include "checkpoint/hub/hub.h"
#include "cli/job/model_files.h"
#include "cli/options/speculation.h"
#include "common/log.h"
#include "rank/speculation/draft_plan.h"

static ls_status read_config(const ls_options *draft, ls_draft_files *files, ls_error *err)
{
    if (ls_config_load(files->folder, NULL, &files->config, err) != LS_OK ||
        ls_quantization_apply(&files->config.quantization, draft->quantization, err) != LS_OK)
        return ls_draft_blame(err);
    return LS_OK;
}

ls_status ls_draft_files_fetch(ls_session *session, unsigned parts, ls_draft_files *out,
                               ls_error *err)
{
    if (!session->options->speculation.model)
        return LS_OK;
    const ls_options draft = ls_options_for_draft(session->options);
    LS_TRY(ls_model_files_fetch(session, &draft, parts, &out->folder, err));
    return read_config(&draft, out, err);
}

ls_status ls_draft_files_check(const ls_options *options, ls_error *err)
{
    if (!options->speculation.model)
        return LS_OK;
    const ls_options draft = ls_options_for_draft(options);
    const ls_hub_request request = {.model = draft.model,
                                    .revision = draft.revision,
                                    .download_dir = draft.download_dir,
                                    .parts = LS_HUB_CONFIG};
    ls_draft_files files = {0};
    ls_status status = ls_hub_resolve(&request, &files.folder, err) == LS_OK
                           ? read_config(&draft, &files, err)
                           : ls_draft_blame(err);
    free(files.folder);
    return status;
}

ls_speculation ls_job_speculation(const ls_options *options, const ls_draft_files *draft,
                                  const ls_rank *rank)
{
    static const ls_proposer proposers[] = {[LS_METHOD_AUTO] = LS_PROPOSER_NONE,
                                            [LS_METHOD_LOOKUP] = LS_PROPOSER_LOOKUP,
                                            [LS_METHOD_MODEL] = LS_PROPOSER_MODEL,
                                            [LS_METHOD_BLIND] = LS_PROPOSER_BLIND};
    const ls_speculation_options *given = &options->speculation;
    ls_speculation it = {.proposer = proposers[given->method],
                         .fixed = !given->adaptive,
                         .staged = options->pipeline_parallel_size > 1,
                         .untrained = options->load_format == LS_LOAD_DUMMY,
                         .lookup_min = given->lookup_min,
                         .lookup_max = given->lookup_max,
                         .rows_max = given->disable_by_batch_size,
                         .tokens_max = given->max_model_len};
    if (it.proposer == LS_PROPOSER_NONE)
        return (ls_speculation){0};
    it.patient = !ls_rank_is_on_gpu(rank) && !it.staged && !it.fixed;
    ls_rank_step_costs(rank, &it.cost, &it.draft_cost);
    if (it.proposer == LS_PROPOSER_MODEL) {
        it.draft_vocabulary = draft->config.vocabulary;
        it.tokens_max = LS_MIN(it.tokens_max ?: INT32_MAX, draft->config.context_tokens);
    }
    ls_log(LS_LOG_INFO, "speculating %s%d tokens from %s", it.fixed ? "" : "up to ", given->tokens,
           given->model                        ? given->model
           : it.proposer == LS_PROPOSER_LOOKUP ? "each sequence's own n-grams"
                                               : "random numbers");
    return it;
}
