#include "transport/http/routes/routes.h"

#include <stdio.h>
#include <string.h>

static bool matches(const char *pattern, const char *path, size_t size)
{
    size_t fixed = strcspn(pattern, "*");
    return (pattern[fixed] ? size > fixed : size == fixed) && strncmp(pattern, path, fixed) == 0;
}

const ls_route *ls_route_find(const char *method, const char *path,
                              char methods[LS_ROUTE_METHODS_SIZE])
{
    static const char alias[] = "/api/latest/";
    char renamed[64];
    if (strncmp(path, alias, strlen(alias)) == 0) {
        snprintf(renamed, sizeof renamed, "/api/v1/%s", path + strlen(alias));
        path = renamed;
    }
    size_t size = strlen(path);
    size -= size > 0 && path[size - 1] == '/';
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;

    *methods = 0;
    const ls_route *const tables[] = {ls_openai_routes, ls_kobold_routes};
    for (size_t i = 0; i < LS_COUNT(tables); i++) {
        for (const ls_route *route = tables[i]; route->path; route++) {
            if (!matches(route->path, path, size))
                continue;
            if (strcmp(route->method, method) == 0)
                return route;
            size_t used = strlen(methods);
            snprintf(methods + used, LS_ROUTE_METHODS_SIZE - used, "%s%s", used ? ", " : "",
                     route->method);
        }
    }
    return NULL;
}

ls_status ls_route_constant(ls_call *call, json_t **body)
{
    (void)body;
    ls_buffer_append_text(&call->out, call->route->constant);
    return LS_OK;
}

/* Scripts written for vLLM take the first list of models for a sign of readiness. */
ls_status ls_route_check_loaded(ls_call *call, const json_t *models)
{
    const json_t *first = json_array_get(json_object_get(models, "data"), 0);
    if (!json_is_integer(json_object_get(first, "max_model_len")))
        return ls_refuse(&call->refusal, LS_ERROR_UNAVAILABLE, "loading", NULL,
                         "the model is still loading; wait until /health gives 200");
    return LS_OK;
}

ls_status ls_route_count_tokens(ls_call *call, json_t *body)
{
    json_object_set(body, "value", json_object_get(body, "count"));
    json_object_set(body, "ids", json_object_get(body, "tokens"));
    ls_call_write(call, json_incref(body));
    return LS_OK;
}
