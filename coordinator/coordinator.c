#include "coordinator/coordinator.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "coordinator/adapters/trials.h"
#include "coordinator/front/front.h"
#include "transport/zmq/curve.h"

#define QUEUE_MAX_DEFAULT 65536
#define BACKLOG_MAX_DEFAULT ((size_t)256 << 20)
#define HELD_BYTES_MAX ((size_t)1 << 30)

struct ls_coordinator {
    ls_served served;
    ls_access *access;
    ls_server *server;
    ls_workers *workers;
    ls_front *front;
    ls_replicas *replicas;
    ls_front_backing backing;
    bool awaits_trials;
    atomic_bool stopping;
    char curve_key[LS_CURVE_KEY_CHARACTERS + 1];
};

static ls_status make_curve_keys(const char *path, ls_curve_keys *keys, ls_error *err)
{
    char *secret = NULL;
    if (path)
        LS_TRY(ls_access_read_secret(path, &secret, err));
    ls_status status = secret && !ls_curve_key_is_valid(secret)
                           ? ls_fail(err, LS_ERR_OPTION,
                                     "%s does not hold a CURVE key; write the secret key's 40 "
                                     "characters of Z85 there, or use --curve for a new pair",
                                     path)
                           : ls_curve_keys_make(secret, keys, err);
    free(secret);
    return status;
}

static ls_status listen_for_clients(ls_coordinator *self, const ls_coordinator_options *options,
                                    ls_error *err)
{
    LS_TRY(ls_access_load(options->bind ? &options->access : NULL, &self->access, err));
    ls_curve_keys keys = {0};
    bool curve = options->bind && (options->curve || options->curve_key_file);
    if (curve)
        LS_TRY(make_curve_keys(options->curve_key_file, &keys, err));
    const char *secret = curve ? keys.secret_key : NULL;
    ls_status status = ls_server_create(options->bind, secret, &self->server, err);
    if (status == LS_ERR_OPTION && options->bind_may_move) {
        ls_log(LS_LOG_WARNING, "%s is taken, so ZeroMQ gets a free port; choose one with --bind",
               options->bind);
        status = ls_server_create("tcp://127.0.0.1:0", secret, &self->server, err);
    }
    snprintf(self->curve_key, sizeof self->curve_key, "%s", keys.public_key);
    sodium_memzero(&keys, sizeof keys);
    LS_TRY(status);

    if (curve)
        ls_log(LS_LOG_INFO, "clients must encrypt, with --curve-server-key '%s'", self->curve_key);
    int api_keys = ls_access_keys_for(self->access, LS_ROLE_USER);
    int admin_keys = ls_access_keys_for(self->access, LS_ROLE_ADMIN);
    if (api_keys + admin_keys > 0)
        ls_log(LS_LOG_INFO, "keys: %d for the API, %d for admin operations", api_keys, admin_keys);
    if (ls_server_is_exposed(self->server) && api_keys == 0)
        ls_log(LS_LOG_WARNING,
               "%s is open to other hosts without an API key, so anyone who reaches it can use the "
               "model; set one with --api-key-file",
               options->bind);
    return LS_OK;
}

static ls_status assemble(ls_coordinator *self, const ls_coordinator_options *options,
                          ls_error *err)
{
    LS_TRY(listen_for_clients(self, options, err));
    LS_TRY(ls_served_load(options->config, options->model_names, options->model_name_count,
                          options->tokenizer_folder, options->chat_template, &options->requests,
                          &self->served, err));
    LS_TRY(ls_catalog_create(options->config, &self->served, &options->adapters,
                             &self->served.catalog, err));
    self->awaits_trials = options->adapters.module_count > 0;
    self->served.logging = options->logging;
    if (options->bind && self->served.tool_style)
        ls_log(LS_LOG_INFO, "tool calls are read in the %s style", self->served.tool_style->name);
    LS_TRY(ls_workers_create(&self->workers, err));

    size_t backlog = options->backlog_max > 0 ? (size_t)options->backlog_max : BACKLOG_MAX_DEFAULT;
    ls_front_options front = {
        .server = self->server,
        .workers = self->workers,
        .served = &self->served,
        .access = self->access,
        .limits = {.sequences = options->queue_max > 0 ? options->queue_max : QUEUE_MAX_DEFAULT,
                   .held_bytes = HELD_BYTES_MAX,
                   .keys = ls_access_key_count(self->access),
                   .peer_backlog = backlog,
                   .all_backlog = 4 * LS_MAX(backlog, BACKLOG_MAX_DEFAULT)},
        .seed = options->seed,
        .on_shutdown = options->on_shutdown,
        .context = options->context,
    };
    if (!options->seeded)
        randombytes_buf(&front.seed, sizeof front.seed);
    return ls_front_create(&front, &self->front, err);
}

ls_status ls_coordinator_create(const ls_coordinator_options *options, ls_coordinator **out,
                                ls_error *err)
{
    *out = LS_NEW(ls_coordinator, 1);
    ls_status status = assemble(*out, options, err);
    if (status != LS_OK)
        (void)ls_coordinator_destroy(out, err);
    return status;
}

int32_t ls_coordinator_sampled_vocabulary(const ls_coordinator *self)
{
    const ls_served *served = &self->served;
    return served->tokenizer ? LS_MIN(served->vocabulary, ls_tokenizer_count(served->tokenizer))
                             : served->vocabulary;
}

bool ls_coordinator_needs_tables(const ls_coordinator *self)
{
    return ls_catalog_has_tables(self->served.catalog);
}

const char *ls_coordinator_endpoint(const ls_coordinator *self)
{
    return ls_server_endpoint(self->server);
}

const char *ls_coordinator_local_endpoint(const ls_coordinator *self)
{
    return ls_server_local_endpoint(self->server);
}

const char *ls_coordinator_curve_key(const ls_coordinator *self)
{
    return *self->curve_key ? self->curve_key : NULL;
}

bool ls_coordinator_admits(const ls_coordinator *self, const char *key)
{
    return ls_access_role(self->access, key, key ? strlen(key) : 0) != LS_ROLE_NONE;
}

ls_status ls_coordinator_start(ls_coordinator *self, const ls_schedule_options *schedule,
                               const char *device, int rank_count, int replica_count,
                               ls_queue *const *plans, ls_queue *const *results, ls_error *err)
{
    self->served.context_tokens = schedule->capacity.context_tokens;
    LS_TRY(ls_workers_start(self->workers, &self->served, replica_count, err));
    LS_TRY(ls_replicas_create(schedule, replica_count, plans, results, &self->replicas, err));
    self->backing = (ls_front_backing){
        .replicas = self->replicas, .capacity = schedule->capacity, .rank_count = rank_count};
    snprintf(self->backing.device, sizeof self->backing.device, "%s", device);
    if (!self->awaits_trials)
        ls_front_start(self->front, &self->backing);
    return LS_OK;
}

ls_status ls_coordinator_try_adapters(ls_coordinator *self, ls_error *err)
{
    if (!self->awaits_trials)
        return LS_OK;
    ls_status status =
        ls_adapters_try_all(self->served.catalog, self->replicas, &self->stopping, err);
    if (status != LS_OK)
        ls_coordinator_stop(self, 0);
    ls_front_start(self->front, &self->backing); /* It is the front that stops the engines. */
    return status;
}

void ls_coordinator_stop(ls_coordinator *self, double drain_seconds)
{
    atomic_store(&self->stopping, true);
    ls_front_stop(self->front, drain_seconds);
}

void ls_coordinator_fail(ls_coordinator *self, const char *message, double seconds)
{
    const double pause = 0.005;
    double deadline = ls_clock_now() + seconds;
    ls_front_fail(self->front, message);
    for (bool sent = false; !sent && ls_clock_now() < deadline;) {
        sent = ls_front_has_failed(self->front) && ls_server_backlog(self->server) == 0;
        /* Even then: ZeroMQ lets go of a message just before it writes it. */
        ls_clock_sleep(sent ? 4 * pause : pause);
    }
}

ls_status ls_coordinator_destroy(ls_coordinator **self, ls_error *err)
{
    ls_coordinator *coordinator = *self;
    if (!coordinator)
        return LS_OK;
    ls_front_destroy(&coordinator->front);
    ls_status status = coordinator->replicas ? ls_replicas_stop(coordinator->replicas, err) : LS_OK;
    ls_replicas_destroy(&coordinator->replicas);
    ls_server_destroy(&coordinator->server);
    ls_workers_destroy(&coordinator->workers);
    ls_access_destroy(&coordinator->access);
    ls_served_free(&coordinator->served);
    free(coordinator);
    *self = NULL;
    return status;
}
