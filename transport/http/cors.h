/* transport/http/cors.h: which web pages may call the server. */
#pragma once
#include "transport/http/call.h"

/* Each list is an array of strings. */
typedef struct ls_cors {
    json_t *origins, *methods, *headers;
    bool credentials;
} ls_cors;

/* Free *out even after a failure. */
ls_status ls_cors_read(const ls_cors_options *options, ls_cors *out, ls_error *err);
void ls_cors_free(ls_cors *self);

/* Adds the headers that a browser looks for, and answers a preflight, which needs no key. Fails,
 * with the call's refusal, for what is not allowed. */
ls_status ls_cors_apply(const ls_cors *self, ls_call *call);
