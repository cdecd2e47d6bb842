/* lockstep plan: whether a model fits on some cards, and how. Its config is enough. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "checkpoint/hub/hub.h"
#include "checkpoint/inventory.h"
#include "cli/commands/commands.h"
#include "cli/commands/plan_report.h"
#include "cli/job/adapters.h"
#include "cli/options/speculation.h"
#include "common/log.h"
#include "common/memory.h"
#include "rank/kv_pool.h"
#include "rank/speculation/draft_plan.h"

/* The caller frees *out. A config file on its own will do. */
static ls_status find_model(const ls_options *options, char **out, ls_error *err)
{
    struct stat info;
    if (stat(options->model, &info) == 0 && !S_ISDIR(info.st_mode) && !options->revision) {
        *out = ls_string_copy(options->model);
        return LS_OK;
    }
    ls_hub_request request = {.model = options->model,
                              .revision = options->revision,
                              .download_dir = options->download_dir,
                              .parts = LS_HUB_CONFIG};
    return ls_hub_resolve(&request, out, err);
}

static ls_status choose_grid(const ls_options *options, ls_grid *out, ls_error *err)
{
    *out = ls_options_grid(options);
    int listed = options->gpu_memory.count, groups = out->replicas * out->stages;
    if (options->ranks && out->tensor_ranks && groups == 1 && options->ranks != out->tensor_ranks)
        return ls_fail(err, LS_ERR_OPTION,
                       "--ranks %d and --tensor-parallel-size %d differ; give only one of them",
                       options->ranks, out->tensor_ranks);
    if (options->ranks)
        LS_TRY(ls_grid_settle(out, options->ranks, "--ranks is", err));
    if (out->tensor_ranks == 0)
        out->tensor_ranks = LS_MAX(listed / out->stages, 1);
    int ranks = out->stages * out->tensor_ranks;
    if (listed > 1 && listed != ranks)
        return ls_fail(err, LS_ERR_OPTION,
                       "--gpu-memory lists %d cards, but a replica has %d ranks; give one size for "
                       "each, stage by stage, or one for all",
                       listed, ranks);
    return LS_OK;
}

/* A model's files, as far as they are there. */
typedef struct model_files {
    ls_config config;
    ls_tensors *tensors;
    ls_inventory inventory;
} model_files;

static ls_status report_on(const ls_options *options, const model_files *model,
                           const model_files *draft, ls_error *err)
{
    ls_grid grid;
    LS_TRY(choose_grid(options, &grid, err));
    const ls_config *config = &model->config;
    ls_plan_report self = {
        .setup = {.config = config,
                  .inventory = &model->inventory,
                  .draft_config = draft ? &draft->config : NULL,
                  .draft_inventory = draft ? &draft->inventory : NULL,
                  .limits = ls_options_limits(options),
                  .rank_count = grid.stages * grid.tensor_ranks,
                  .cards = options->gpu_memory.count > 1 ? options->gpu_memory.items : NULL,
                  .device_sharers = 1,
                  .on_gpu = true},
        .grid = grid,
        .card = options->gpu_memory.items[0],
    };
    LS_TRY(ls_adapters_size(options, config, &self.setup.limits.lora, err));
    LS_TRY(ls_dtype_choose(options->dtype, config, true, &self.setup.dtype, err));
    LS_TRY(ls_forecast_make(&self.setup, self.card, &self.forecast, err));
    const bool fits = self.forecast.verdict.status == LS_OK;
    if (!fits)
        self.remedy_count = ls_forecast_remedies(&self.setup, self.card,
                                                 options->ranks ? grid.replicas : 0, self.remedies);
    (options->json ? ls_plan_report_print_json : ls_plan_report_print_text)(&self);
    free(self.forecast.plans);
    if (fits)
        return LS_OK;
    fflush(stdout); /* So that the error follows the report. */
    /* Start-up's own advice would be a second and rougher one, unless it is about a given size. */
    if (self.remedy_count > 0 && !ls_cache_sizing_option(&self.setup.limits))
        return ls_fail(err, LS_ERR_MEMORY,
                       "the model does not fit; make one of the changes listed");
    *err = self.forecast.verdict;
    return err->status;
}

static ls_status read_files(const ls_options *options, const char *path, model_files *out,
                            ls_error *err)
{
    LS_TRY(ls_config_load(path, options->hf_overrides, &out->config, err));
    LS_TRY(ls_quantization_apply(&out->config.quantization, options->quantization, err));
    if (options->load_format != LS_LOAD_DUMMY && ls_tensors_open(path, &out->tensors, err) != LS_OK)
        ls_log(LS_LOG_DEBUG, "planning from the config alone: %s", err->message);
    return ls_inventory_take(&out->config, out->tensors, NULL, &out->inventory, err);
}

/* The caller closes the tensors, even after a failure. */
static ls_status open_model(const ls_options *options, model_files *out, ls_error *err)
{
    char *path;
    LS_TRY(find_model(options, &path, err));
    ls_status status = read_files(options, path, out, err);
    free(path);
    return status;
}

ls_status ls_command_plan(const ls_options *options, ls_error *err)
{
    const ls_options of_draft = ls_options_for_draft(options);
    model_files model = {0}, draft = {0};
    ls_status status = open_model(options, &model, err);
    if (status == LS_OK && of_draft.model && open_model(&of_draft, &draft, err) != LS_OK)
        status = ls_draft_blame(err);
    if (status == LS_OK)
        status = report_on(options, &model, of_draft.model ? &draft : NULL, err);
    ls_tensors_close(&model.tensors);
    ls_tensors_close(&draft.tensors);
    return status;
}
