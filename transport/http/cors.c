#include "transport/http/cors.h"

#include <string.h>

static ls_status read_list(ls_cors_list list, const char *option, json_t **out, ls_error *err)
{
    *out = list.count > 0 ? json_array() : json_pack("[s]", "*");
    for (int i = 0; i < list.count; i++) {
        const char *item = list.items[i];
        json_t *words = *item == '[' ? json_loads(item, 0, NULL) : json_pack("[s]", item);
        bool fits = words != NULL;
        for (size_t k = 0; k < json_array_size(words); k++)
            fits &= json_is_string(json_array_get(words, k));
        json_array_extend(*out, words);
        json_decref(words);
        if (!fits)
            return ls_fail(
                err, LS_ERR_OPTION,
                "--%s %s is not a JSON list of strings; write it as in '[\"a\", \"b\"]', "
                "or give plain words",
                option, item);
    }
    return LS_OK;
}

ls_status ls_cors_read(const ls_cors_options *options, ls_cors *out, ls_error *err)
{
    *out = (ls_cors){.credentials = options->credentials};
    LS_TRY(read_list(options->origins, "allowed-origins", &out->origins, err));
    LS_TRY(read_list(options->methods, "allowed-methods", &out->methods, err));
    return read_list(options->headers, "allowed-headers", &out->headers, err);
}

void ls_cors_free(ls_cors *self)
{
    json_decref(self->origins);
    json_decref(self->methods);
    json_decref(self->headers);
}

static bool is_word(const char *word, const char *text, size_t size)
{
    return strlen(word) == size && strncasecmp(word, text, size) == 0;
}

static bool allows(const json_t *list, const char *text, size_t size)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *word = json_string_value(json_array_get(list, i));
        if (strcmp(word, "*") == 0 || is_word(word, text, size))
            return true;
    }
    return false;
}

static ls_status deny(ls_call *call, const char *what, const char *text, size_t size)
{
    return ls_refuse(&call->refusal, LS_ERROR_PERMISSION, "cors_denied", NULL,
                     "the %s %.*s is not allowed; add it to the server's --allowed-%ss", what,
                     (int)LS_MIN(size, 200), text, what);
}

static ls_status answer_preflight(const ls_cors *self, ls_call *call, const char *method)
{
    if (!allows(self->methods, method, strlen(method)))
        return deny(call, "method", method, strlen(method));
    const char *headers = ls_call_header(call, "Access-Control-Request-Headers");
    for (const char *at = headers; at && *(at += strspn(at, ", \t"));) {
        size_t size = strcspn(at, ", \t");
        if (!is_word("Content-Type", at, size) && !allows(self->headers, at, size))
            return deny(call, "header", at, size);
        at += size;
    }
    ls_call_add_header(call, "Access-Control-Allow-Methods", method);
    if (headers)
        ls_call_add_header(call, "Access-Control-Allow-Headers", headers);
    ls_call_add_header(call, "Access-Control-Max-Age", "600");
    ls_call_write(call, json_object());
    ls_call_answer(call);
    return LS_OK;
}

ls_status ls_cors_apply(const ls_cors *self, ls_call *call)
{
    const char *origin = ls_call_header(call, "Origin");
    const char *method = ls_call_header(call, "Access-Control-Request-Method");
    /* Browsers do not take "*" with credentials. */
    bool anyone = allows(self->origins, "*", 1) && !self->credentials;
    if (!anyone)
        ls_call_add_header(call, "Vary", "Origin");
    if (!origin)
        return LS_OK;
    /* Refused, not merely hidden from the page: a form's POST has no preflight. */
    if (!allows(self->origins, origin, strlen(origin)))
        return deny(call, "origin", origin, strlen(origin));
    ls_call_add_header(call, "Access-Control-Allow-Origin", anyone ? "*" : origin);
    if (self->credentials)
        ls_call_add_header(call, "Access-Control-Allow-Credentials", "true");
    return method && strcmp(call->method, "OPTIONS") == 0 ? answer_preflight(self, call, method)
                                                          : LS_OK;
}
