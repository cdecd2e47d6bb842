/* transport/zmq/endpoint.h: checks an endpoint before ZeroMQ sees it, since ZeroMQ binds port 70000
 * as 4464, cannot bind a host's name, and retries a name that does not resolve for ever. */
#pragma once
#include "common/status.h"

typedef enum ls_scheme {
    LS_SCHEME_TCP,
    LS_SCHEME_IPC,
    LS_SCHEME_INPROC,
} ls_scheme;

typedef struct ls_endpoint {
    ls_scheme scheme;
    char text[320]; /* For ZeroMQ: a host's name has become its address. */
    bool ipv6;
    bool wildcard; /* Every address of this host. */
    bool local;    /* Out of other hosts' reach. */
} ls_endpoint;

/* Takes tcp://HOST:PORT, ipc://PATH and inproc://NAME. To bind, HOST may also be * or an interface,
 * and PORT may be 0 or *. Fails with LS_ERR_OPTION. */
ls_status ls_endpoint_parse(const char *text, bool to_bind, ls_endpoint *out, ls_error *err);
