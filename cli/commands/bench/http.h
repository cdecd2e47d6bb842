/* cli/commands/bench/http.h: streamed completions through the HTTP gateway, on a connection each,
 * as ls_client would deliver them. For `bench throughput`. */
#pragma once
#include "transport/zmq/client.h"

typedef struct ls_http_load ls_http_load;

/* `url` is the gateway's. The caller owns *out, which is NULL on failure. */
ls_status ls_http_load_create(const char *url, ls_http_load **out, ls_error *err);

/* As ls_client_send and ls_client_receive. A `done` has no body, and a reply no message. */
void ls_http_load_send(ls_http_load *self, const char *id, const json_t *body);
ls_status ls_http_load_receive(ls_http_load *self, double seconds, ls_reply *out, ls_error *err);

/* Closes the connections. Clears *self, which may be NULL. */
void ls_http_load_destroy(ls_http_load **self);
