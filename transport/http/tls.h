/* transport/http/tls.h: the server's certificate, and those of its clients. */
#pragma once
#include <microhttpd.h>

#include "common/buffer.h"
#include "transport/http/gateway.h"

#define LS_TLS_SETTINGS_MAX 5

/* PEM; all empty without TLS. */
typedef struct ls_tls {
    ls_buffer certificate, key, authorities;
    int client_certificates;
} ls_tls;

/* Reads the files, and checks that they belong together. Free *out even after a failure. */
ls_status ls_tls_load(const ls_tls_options *options, ls_tls *out, ls_error *err);
void ls_tls_free(ls_tls *self);

/* Writes libmicrohttpd's options, which borrow from self, and their end. False without TLS. */
bool ls_tls_settings(const ls_tls *self, struct MHD_OptionItem out[LS_TLS_SETTINGS_MAX]);

/* For a new connection: its handshake is to fail unless the client's certificate is in order. */
void ls_tls_guard(const ls_tls *self, struct MHD_Connection *connection);
