/* transport/http/private.h: what the gateway's files share. */
#pragma once
#include <stdatomic.h>

#include "common/queue.h"
#include "common/thread.h"
#include "transport/http/call.h"
#include "transport/http/cors.h"
#include "transport/http/tls.h"
#include "transport/zmq/socket.h"

#define LS_HTTP_HELD_BYTES_MAX ((size_t)1 << 30) /* Of all bodies, and again of all responses. */
#define LS_HTTP_DESCRIPTORS_MAX (1 << 21)        /* A call's id is its descriptor, modulo this. */
#define LS_HTTP_STATUSES 600

/* A connection. */
typedef struct ls_http_link {
    bool open, hung_up;
    bool surplus;    /* It came when there were too many. */
    double deadline; /* For the request that is awaited; INFINITY once that has arrived. */
    ls_call *call;   /* Or NULL. */
} ls_http_link;

struct ls_gateway {
    ls_gateway_options options;
    char *url;
    ls_cors cors;
    ls_tls tls;
    struct MHD_Daemon *daemon;
    bool stirred; /* The daemon has work that no descriptor will announce. */
    int hangups;  /* An epoll set, since the daemon does not watch suspended connections. */

    ls_http_link *links; /* By descriptor. */
    int link_capacity, link_count, surplus_count;
    int64_t call_count;
    size_t in_bytes, out_bytes;
    uint64_t responses[LS_HTTP_STATUSES]; /* By status. */
    json_t *logged;                       /* Names that a warning has been given for. */

    ls_socket socket;
    struct msgpack_zone *zone; /* For reading replies. */
    ls_queue *errands, *returns;

    ls_thread thread, helper;
    atomic_bool closing;
    atomic_int unanswered; /* Calls that have arrived. */
};

/* ---- intake.c: libmicrohttpd's callbacks, whose context is the gateway ---- */

void ls_intake_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event);
enum MHD_Result ls_intake_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *bytes, size_t *size, void **state);
void ls_intake_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how);

/* The call with this id, or NULL if it is over. */
ls_call *ls_intake_find(const ls_gateway *gateway, int64_t id);

/* Abandons the calls whose clients have hung up; cuts the connections that are overdue. */
void ls_intake_notice_hangups(ls_gateway *gateway);
void ls_intake_cut_overdue(ls_gateway *gateway);

/* ---- forward.c: to the coordinator and back ---- */

/* Close it even after a failure. */
ls_status ls_forward_open(ls_gateway *gateway, ls_error *err);
void ls_forward_close(ls_gateway *gateway);

/* Takes a call whose body is whole. */
void ls_forward_begin(ls_call *call);

/* Does nothing unless the call is `forwarded`. Later replies to it are dropped. */
void ls_forward_cancel(ls_call *call);

/* Handles a bounded batch of replies, and what the helper thread has finished. */
void ls_forward_advance(ls_gateway *gateway);
