#include "cli/job/http.h"

static bool admits(void *coordinator, const char *key)
{
    return ls_coordinator_admits(coordinator, key);
}

static ls_cors_list list_of(ls_texts texts)
{
    return (ls_cors_list){texts.items, texts.count};
}

bool ls_job_port_may_move(const ls_options *options, const char *option)
{
    return options->command == LS_CMD_SERVE && !ls_options_given(options, option) &&
           (ls_options_given(options, "port") || ls_options_given(options, "bind"));
}

ls_status ls_job_open_gateway(const ls_options *options, ls_coordinator *coordinator,
                              ls_gateway **out, ls_error *err)
{
    *out = NULL;
    bool serves = options->command == LS_CMD_SERVE;
    if (!serves && options->transport != LS_TRANSPORT_HTTP)
        return LS_OK;
    ls_gateway_options settings = {
        .coordinator = ls_coordinator_local_endpoint(coordinator),
        .admits = admits,
        .context = coordinator,
        .host = options->host,
        .port = serves ? options->port : 0,
        .port_may_move = ls_job_port_may_move(options, "port"),
        .root_path = options->root_path,
        .cors = {list_of(options->allowed_origins), list_of(options->allowed_methods),
                 list_of(options->allowed_headers), options->allow_credentials},
        .tls = {options->ssl_certfile, options->ssl_keyfile, options->ssl_ca_certs,
                options->ssl_cert_reqs},
        .request_ids = options->enable_request_id_headers,
        .kobold_max_length = options->max_length,
        .connections_max = options->max_connections,
        .timeout = options->http_timeout,
        .backlog_max = (size_t)options->max_reply_backlog,
    };
    return ls_gateway_create(&settings, out, err);
}
