/* transport/http/listener.h: the socket that clients connect to, and how many of them can. */
#pragma once
#include "transport/http/gateway.h"

typedef struct ls_listener {
    int descriptor;
    char address[320]; /* HOST:PORT, with the real port, and the host's name for a wildcard. */
    bool exposed;      /* Other hosts can connect. */
} ls_listener;

/* The caller closes the descriptor, unless this fails. */
ls_status ls_listener_open(const ls_gateway_options *options, ls_listener *out, ls_error *err);

/* Raises the limit on open files as far as it may go, and returns how many connections fit beside
 * the files that the rest of the process needs. */
int ls_listener_make_room(void);
