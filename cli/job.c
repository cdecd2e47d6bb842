#include "cli/job.h"

#include <stdlib.h>

#include "checkpoint/hub/hub.h"
#include "cli/job/adapters.h"
#include "cli/job/device.h"
#include "cli/job/ending.h"
#include "cli/job/http.h"
#include "cli/job/model_files.h"
#include "cli/job/older_cards.h"
#include "cli/job/speculation.h"
#include "cli/job/step_loop.h"
#include "cli/options/speculation.h"
#include "common/log.h"
#include "coordinator/coordinator.h"
#include "transport/mpi/relay.h"

#define MICROBATCH_SHARE 8 /* Prompts are not cut finer than a step's tokens over this. */

typedef struct job {
    const ls_options *options;
    const ls_job_command *command;
    ls_session session;
    char *folder;
    ls_config config;
    ls_draft_files draft;
    ls_device device;
    ls_rank *rank;
    ls_relay relay;
    ls_coordinator *coordinator; /* On rank 0 alone. */
    ls_gateway *gateway;
} job;

static ls_status run_command(void *context, ls_error *err)
{
    job *self = context;
    ls_job_view view = {.options = self->options,
                        .capacity = *ls_rank_capacity(self->rank),
                        .grid = self->session.world->grid,
                        .rank_count = self->session.world->size,
                        .device = self->device.info.name,
                        .endpoint = ls_coordinator_endpoint(self->coordinator),
                        .http_url = self->gateway ? ls_gateway_url(self->gateway) : NULL,
                        .curve_key = ls_coordinator_curve_key(self->coordinator),
                        .members = self->session.world->members};
    ls_client_config local = {.endpoint = ls_coordinator_local_endpoint(self->coordinator)};
    ls_status status = ls_coordinator_try_adapters(self->coordinator, err);
    if (status == LS_OK)
        status = ls_client_create(&local, &view.client, err);
    if (status == LS_OK)
        status = self->command->run(self->command->context, &view, err);
    ls_client_destroy(&view.client);
    /* A drain that has begun goes on. */
    if (!ls_job_is_ending())
        ls_coordinator_stop(self->coordinator, 0);
    if (status != LS_OK && status != LS_ERR_INTERRUPTED && status != LS_ERR_OUTPUT &&
        ls_ending_is_signalled())
        return ls_fail(err, LS_ERR_INTERRUPTED, "a signal came with work left; run it again");
    return status;
}

static ls_status create_coordinator(job *self, ls_error *err)
{
    const ls_options *options = self->options;
    const ls_texts *names = &options->served_model_names;
    char *tokenizer;
    LS_TRY(ls_model_files_tokenizer(&self->session, &tokenizer, err));
    ls_coordinator_options settings = {
        .config = &self->config,
        .model_names = names->count ? names->items : &options->model,
        .model_name_count = LS_MAX(names->count, 1),
        .tokenizer_folder = tokenizer,
        .chat_template = options->chat_template,
        .logging = {options->enable_log_requests, options->max_log_len},
        .queue_max = options->max_queued_sequences,
        .backlog_max = options->max_reply_backlog,
        .seeded = ls_options_given(options, "seed"),
        .seed = (uint64_t)options->seed,
        .requests = options->requests,
        .bind = options->command == LS_CMD_SERVE ? options->bind : NULL,
        .bind_may_move = ls_job_port_may_move(options, "bind"),
        .access = {options->api_keys.items, options->api_keys.count, options->api_key_file,
                   options->admin_key, options->admin_key_file},
        .curve = options->curve,
        .curve_key_file = options->curve_key_file,
        .on_shutdown = ls_ending_on_shutdown,
    };
    ls_status status =
        ls_adapter_settings_find(options, self->session.progress, &settings.adapters, err);
    if (status == LS_OK)
        status = ls_coordinator_create(&settings, &self->coordinator, err);
    ls_adapter_settings_free(&settings.adapters);
    if (status == LS_OK)
        status = ls_job_open_gateway(options, self->coordinator, &self->gateway, err);
    ls_ending_attach(self->coordinator, self->gateway);
    free(tokenizer);
    return status;
}

/* The coordinator ends the requests that are still open, and the gateway passes that on. */
static ls_status destroy_coordinator(job *self, ls_error *err)
{
    ls_ending_attach(NULL, NULL);
    if (self->gateway)
        ls_coordinator_stop(self->coordinator, 0);
    ls_gateway_destroy(&self->gateway);
    return ls_coordinator_destroy(&self->coordinator, err);
}

/* All that can be refused without a weight: input, config, port, tokenizer, cards and links. */
static ls_status preflight(job *self, ls_error *err)
{
    const ls_options *options = self->options;
    ls_session *session = &self->session;
    bool first = session->world->rank == 0;
    if (first && self->command->prepare) {
        ls_errand preparing = {.function = self->command->prepare,
                               .context = self->command->context};
        LS_TRY(ls_errand_start(&preparing, err));
        LS_TRY(ls_errand_await(&preparing, session->progress, err));
    }
    if (first && options->trust_remote_code)
        ls_log(LS_LOG_INFO, "--trust-remote-code changes nothing: a model's code is never run");
    LS_TRY(ls_model_files_fetch(session, session->options, LS_HUB_CONFIG, &self->folder, err));
    LS_TRY(ls_config_load(self->folder, options->hf_overrides, &self->config, err));
    LS_TRY(ls_quantization_apply(&self->config.quantization, options->quantization, err));
    LS_TRY(ls_draft_files_fetch(session, LS_HUB_CONFIG, &self->draft, err));
    if (first)
        LS_TRY(create_coordinator(self, err));
    LS_TRY(ls_session_check(session, err));

    ls_dtype dtype;
    LS_TRY(ls_device_choose(&self->device, session, err));
    LS_TRY(ls_dtype_choose(options->dtype, &self->config, self->device.is_gpu, &dtype, err));
    LS_TRY(ls_older_cards_adapt(&self->device, session, &self->config, &dtype, err));
    LS_TRY(ls_device_open(&self->device, session, dtype, err));
    ls_older_cards_note(&self->device, session->world);
    return ls_device_connect(&self->device, session, err);
}

/* Collective. All but the folders, which may yet change. */
static ls_status agree_on_rank(job *self, ls_rank_options *out, ls_error *err)
{
    const ls_options *options = self->options;
    const ls_device *device = &self->device;
    ls_world *world = self->session.world;
    *out = (ls_rank_options){
        .config = &self->config,
        .draft_config = self->draft.folder ? &self->draft.config : NULL,
        .dummy_weights = options->load_format == LS_LOAD_DUMMY,
        .fp8_activations = options->fp8_activations,
        .deterministic = device->options.deterministic,
        .limits = ls_options_limits(options),
        .backend = device->backend,
        .dtype = device->options.dtype,
        .device_sharers = device->sharers,
        .host_sharers = world->local_size,
        .collectives = device->options.collectives,
        .job = &world->collectives,
        .replica = &world->replica,
        .stage = world->place.stage,
        .cards = device->cards,
        .progress = self->session.progress,
    };
    bool *tables = &out->limits.lora.tables;
    if (self->coordinator) {
        out->tokenizer_size = ls_coordinator_sampled_vocabulary(self->coordinator);
        *tables |= ls_coordinator_needs_tables(self->coordinator);
    }
    LS_TRY(world->collectives.broadcast(world, tables, sizeof *tables, err));
    return world->collectives.broadcast(world, &out->tokenizer_size, sizeof out->tokenizer_size,
                                        err);
}

static bool awaits_weights(const job *self)
{
    const ls_options draft = ls_options_for_draft(self->options);
    return ls_model_files_await_weights(self->options, self->folder) ||
           (self->draft.folder && ls_model_files_await_weights(&draft, self->draft.folder));
}

/* Collective. It only warns: the files may be smaller than their config says, and most cures need
 * them too. */
static ls_status warn_before_download(job *self, const ls_rank_options *rank, ls_error *err)
{
    ls_world *world = self->session.world;
    bool downloads = world->rank == 0 && awaits_weights(self);
    LS_TRY(world->collectives.broadcast(world, &downloads, sizeof downloads, err));
    if (!downloads)
        return LS_OK;
    ls_error verdict;
    bool lacks = ls_rank_foresee(rank, &verdict) == LS_ERR_MEMORY;
    int other;
    LS_TRY(ls_session_compare(&self->session, lacks, &other, err));
    if (lacks && (world->rank == 0 || world->rank == other)) /* The first that lacks. */
        ls_log(LS_LOG_WARNING,
               "by the config, start-up will fail after the download, which you may interrupt and "
               "resume: %s",
               verdict.message);
    return LS_OK;
}

static ls_status load(job *self, ls_error *err)
{
    ls_session *session = &self->session;
    ls_rank_options rank;
    LS_TRY(agree_on_rank(self, &rank, err));
    ls_session_set_phase(session, LS_PHASE_DOWNLOADING);
    if (!rank.dummy_weights) {
        LS_TRY(warn_before_download(self, &rank, err));
        LS_TRY(ls_model_files_fetch(session, session->options, LS_HUB_CONFIG | LS_HUB_WEIGHTS,
                                    &self->folder, err));
        LS_TRY(ls_draft_files_fetch(session, LS_HUB_CONFIG | LS_HUB_WEIGHTS, &self->draft, err));
    }
    ls_session_set_phase(session, LS_PHASE_LOADING);
    rank.folder = self->folder;
    rank.draft_folder = self->draft.folder;
    LS_TRY(ls_rank_create(&rank, &self->rank, err));
    LS_TRY(ls_session_check(session, err));
    LS_TRY(ls_rank_load(self->rank, err));
    LS_TRY(ls_session_check(session, err));
    ls_session_set_phase(session, LS_PHASE_WARMING);
    LS_TRY(ls_rank_start(self->rank, err));
    return ls_session_check(session, err);
}

static ls_status start_command(job *self, ls_errand *command, ls_error *err)
{
    const ls_rope *rope = &self->config.rope;
    ls_schedule_options schedule = {
        .capacity = *ls_rank_capacity(self->rank),
        .growth_length = rope->growth == LS_ROPE_FIXED ? 0 : rope->growth_length,
        .prefix_caching = self->options->enable_prefix_caching,
        .chunked_prefill = self->options->enable_chunked_prefill,
        .speculation = ls_job_speculation(self->options, &self->draft, self->rank),
        .stages = self->session.world->grid.stages,
        .microbatch_tokens =
            ls_options_given(self->options, "pp-microbatch-min-tokens")
                ? self->options->pp_microbatch_min_tokens
                : LS_CEIL_DIV(ls_rank_capacity(self->rank)->step_tokens, MICROBATCH_SHARE),
        .recompute = self->options->preemption_mode == LS_PREEMPT_RECOMPUTE,
    };
    LS_TRY(ls_coordinator_start(self->coordinator, &schedule, self->device.info.name,
                                self->session.world->size, self->session.world->grid.replicas,
                                self->relay.plans, self->relay.results, err));
    ls_ending_note_ready();
    return ls_errand_start(command, err);
}

static void on_relay_failure(void *context, const ls_error *failure)
{
    ls_watchdog_fail(((job *)context)->session.watchdog, failure);
}

static ls_status start_relay(job *self, ls_error *err)
{
    ls_relay_options settings = {.world = self->session.world,
                                 /* Later than the watchdog, which knows more. */
                                 .timeout = 1.5 * self->options->watchdog_timeout,
                                 .context = self,
                                 .on_failure = on_relay_failure,
                                 .on_stopped = ls_ending_on_stopped};
    return ls_relay_start(&settings, &self->relay, err);
}

static ls_status serve(job *self, ls_error *err)
{
    ls_session *session = &self->session;
    bool first = session->world->rank == 0;
    ls_errand command = {.function = run_command, .context = self};
    if (start_relay(self, err) != LS_OK || (first && start_command(self, &command, err) != LS_OK) ||
        ls_step_loop_run(session, self->rank, self->relay.plans[0], self->relay.results[0], err) !=
            LS_OK)
        ls_watchdog_fail(session->watchdog, err);

    ls_session_set_phase(session, LS_PHASE_STOPPING);
    if (!first)
        return LS_OK;
    ls_ending_on_shutdown(NULL);
    ls_status status = ls_errand_await(&command, session->progress, err);
    /* If the engine failed, that is why the command did. */
    ls_error engine;
    if (destroy_coordinator(self, &engine) == LS_OK)
        return status;
    *err = engine;
    return engine.status;
}

ls_status ls_job_run(const ls_options *options, const ls_job_command *command, ls_error *err)
{
    job self = {.options = options, .command = command};
    ls_watchdog_options hooks = {.context = (void *)options,
                                 .on_signal = ls_ending_on_signal,
                                 .on_failure = ls_ending_on_failure};
    ls_status status = ls_session_open(options, &hooks, &self.session, err);
    if (status == LS_OK)
        status = preflight(&self, err);
    if (status == LS_OK)
        status = load(&self, err);
    if (status == LS_OK) {
        status = serve(&self, err);
        ls_relay_finish(&self.relay);
    }
    ls_ending_yield_to_watchdog();
    status = ls_session_settle(&self.session, status, err);

    destroy_coordinator(&self, &(ls_error){0});
    ls_relay_free(&self.relay);
    ls_rank_destroy(&self.rank);
    ls_device_close(&self.device);
    free(self.folder);
    free(self.draft.folder);
    return ls_session_close(&self.session, status, err);
}
