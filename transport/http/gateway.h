/* transport/http/gateway.h: the HTTP server. It is a ZeroMQ client of the coordinator, and only
 * translates. One thread runs all connections, and another reads and writes large JSON.
 * docs/http.md has the routes and the limits. */
#pragma once
#include "common/status.h"

typedef struct ls_gateway ls_gateway;

/* Each item is a word, or a JSON array of words as in vLLM. With no items, anything is allowed. */
typedef struct ls_cors_list {
    const char *const *items;
    int count;
} ls_cors_list;

typedef struct ls_cors_options {
    ls_cors_list origins, methods, headers;
    bool credentials;
} ls_cors_options;

/* Paths of PEM files; without any, there is no TLS. */
typedef struct ls_tls_options {
    const char *certificate_file, *key_file, *authority_file;
    int client_certificates; /* 0: not asked for; 1: checked if shown; 2: required. */
} ls_tls_options;

/* What is pointed to outlives the gateway. */
typedef struct ls_gateway_options {
    const char *coordinator; /* Its inproc endpoint. */
    /* Whether a key, which may be NULL, gets in. Called on the gateway's thread. */
    bool (*admits)(void *context, const char *key);
    void *context;

    const char *host;
    int port;              /* 0: a free one. */
    bool port_may_move;    /* If it is taken, a free one will do. */
    const char *root_path; /* A prefix that paths may have, or NULL. */
    ls_cors_options cors;
    ls_tls_options tls;
    bool request_ids; /* Responses get an X-Request-Id. */
    int kobold_max_length;

    int connections_max; /* Lowered, with a warning, if the limit on open files is too low. */
    double timeout;      /* Seconds for which a client may keep the server waiting. */
    size_t backlog_max;  /* Unsent bytes of one response. */
} ls_gateway_options;

/* Listens, and serves from then on. Block signals first, so that its threads take none. It raises
 * the process's limit on open files. The caller owns *out, which is NULL on failure. */
ls_status ls_gateway_create(const ls_gateway_options *options, ls_gateway **out, ls_error *err);

/* Borrowed, as in "http://127.0.0.1:8000": the real port, and the host's name for a wildcard. */
const char *ls_gateway_url(const ls_gateway *self);

/* Waits until every request that has arrived is answered, but at most `seconds`. From any thread.
 */
void ls_gateway_flush(const ls_gateway *self, double seconds);

/* Gives responses a second to leave, then closes all connections. Call it once the coordinator has
 * been stopped, and before that is destroyed. Clears *self, which may be NULL. */
void ls_gateway_destroy(ls_gateway **self);
