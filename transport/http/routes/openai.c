/* OpenAI's routes, and those that vLLM and Aphrodite put beside them. */
#include <inttypes.h>
#include <string.h>

#include "transport/http/private.h"
#include "transport/http/routes/routes.h"

#define MODEL_PATH "/v1/models/"

static ls_status list_models(ls_call *call, json_t *body)
{
    LS_TRY(ls_route_check_loaded(call, body));
    ls_call_write(call, json_incref(body));
    return LS_OK;
}

static ls_status show_model(ls_call *call, json_t *body)
{
    LS_TRY(ls_route_check_loaded(call, body));
    const char *name = call->path + strlen(MODEL_PATH);
    const json_t *models = json_object_get(body, "data");
    for (size_t i = 0; i < json_array_size(models); i++) {
        json_t *model = json_array_get(models, i);
        if (strcmp(json_string_value(json_object_get(model, "id")), name) == 0) {
            ls_call_write(call, json_incref(model));
            return LS_OK;
        }
    }
    return ls_refuse(&call->refusal, LS_ERROR_NOT_FOUND, "model_not_found", "model",
                     "the model \"%.200s\" is not served here; see /v1/models", name);
}

static ls_status show_health(ls_call *call, json_t *body)
{
    if (strcmp(json_string_value(json_object_get(body, "state")), "ready") != 0)
        call->status = MHD_HTTP_SERVICE_UNAVAILABLE;
    ls_call_write(call, json_incref(body));
    return LS_OK;
}

static ls_status show_metrics(ls_call *call, json_t *body)
{
    const ls_gateway *gateway = call->gateway;
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    ls_buffer_append_text(&call->out, json_string_value(json_object_get(body, "text")));
    ls_buffer_append_format(&call->out,
                            "# HELP lockstep:http_connections Open connections.\n"
                            "# TYPE lockstep:http_connections gauge\n"
                            "lockstep:http_connections %d\n"
                            "# HELP lockstep:http_responses_total Responses, by status.\n"
                            "# TYPE lockstep:http_responses_total counter\n",
                            gateway->link_count);
    for (int status = 0; status < LS_HTTP_STATUSES; status++) {
        if (gateway->responses[status] > 0)
            ls_buffer_append_format(&call->out,
                                    "lockstep:http_responses_total{status=\"%d\"} %" PRIu64 "\n",
                                    status, gateway->responses[status]);
    }
    return LS_OK;
}

/* Aphrodite 0.5 takes a prompt alone, and adds no BOS. Later versions want a model too, and do. */
static ls_status read_prompt(ls_call *call, json_t **body)
{
    (void)call;
    if (json_object_size(*body) == 1 && json_object_get(*body, "prompt"))
        json_object_set_new(*body, "add_special_tokens", json_false());
    return LS_OK;
}

/* Aphrodite 0.5 takes a bare array, and answers under "value". */
static ls_status read_ids(ls_call *call, json_t **body)
{
    (void)call;
    if (json_is_array(*body))
        *body = json_pack("{s:o}", "tokens", *body);
    return LS_OK;
}

static ls_status show_text(ls_call *call, json_t *body)
{
    json_object_set(body, "value", json_object_get(body, "prompt"));
    ls_call_write(call, json_incref(body));
    return LS_OK;
}

/* Aphrodite's names become vLLM's. */
static ls_status read_adapter(ls_call *call, json_t **body)
{
    static const char *const names[][2] = {
        {"name", "lora_name"}, {"local_path", "lora_path"}, {"path", "lora_path"}};
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        json_t *value = json_object_get(*body, names[i][0]);
        if (value && !json_object_get(*body, names[i][1])) {
            json_object_set(*body, names[i][1], value);
            json_object_del(*body, names[i][0]);
        }
    }
    const char *name =
        MHD_lookup_connection_value(call->connection, MHD_GET_ARGUMENT_KIND, "lora_name");
    if (name)
        json_object_set_new(*body, "lora_name", json_string(name));
    return LS_OK;
}

const ls_route ls_openai_routes[] = {
    {"POST", "/v1/chat/completions", .op = "chat", .large = true},
    {"POST", "/v1/completions", .op = "completion", .large = true},
    {"GET", "/v1/models", .op = "models", .reply = list_models},
    {"GET", MODEL_PATH "*", .op = "models", .reply = show_model},

    {"GET", "/health", .op = "health", .reply = show_health, .open = true},
    {"GET", "/ping", .op = "health", .reply = show_health, .open = true},
    {"POST", "/ping", .op = "health", .reply = show_health, .open = true},
    {"GET", "/metrics", .op = "metrics", .reply = show_metrics},
    {"GET", "/version", .request = ls_route_constant,
     .constant = "{\"version\":\"" LS_VERSION "\"}"},
    {"POST", "/tokenize", .op = "tokenize", .large = true},
    {"POST", "/detokenize", .op = "detokenize", .large = true},
    {"POST", "/v1/load_lora_adapter", .op = "load_adapter"},
    {"POST", "/v1/unload_lora_adapter", .op = "unload_adapter"},

    {"POST", "/v1/tokenize", "tokenize", read_prompt, ls_route_count_tokens, .large = true},
    {"POST", "/v1/token/encode", "tokenize", read_prompt, ls_route_count_tokens, .large = true},
    {"POST", "/v1/detokenize", "detokenize", read_ids, show_text, .large = true},
    {"POST", "/v1/token/decode", "detokenize", read_ids, show_text, .large = true},
    {"POST", "/v1/lora/load", .op = "load_adapter", .request = read_adapter},
    {"DELETE", "/v1/lora/unload", .op = "unload_adapter", .request = read_adapter},
    {0},
};
