#include "transport/http/gateway.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <zmq.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "transport/http/listener.h"
#include "transport/http/private.h"

#define SURPLUS_CONNECTIONS 32 /* Accepted past the limit, to be told so. */
#define HEAD_BYTES_MAX (32 << 10)
#define SWEEP_SECONDS 0.5
#define LINGER_SECONDS 1

/* How long the thread may sleep. */
static double patience(ls_gateway *self, double next_sweep)
{
    MHD_UNSIGNED_LONG_LONG milliseconds;
    double seconds = self->link_count > 0 ? next_sweep - ls_clock_now() : INFINITY;
    if (MHD_get_timeout(self->daemon, &milliseconds) == MHD_YES)
        seconds = fmin(seconds, (double)milliseconds / 1000);
    return self->stirred ? 0 : seconds;
}

static void *serve(void *context)
{
    ls_gateway *self = context;
    int connections = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    zmq_pollitem_t items[] = {
        {.fd = self->hangups, .events = ZMQ_POLLIN},
        {.fd = connections, .events = ZMQ_POLLIN},
        {.fd = ls_queue_descriptor(self->returns), .events = ZMQ_POLLIN},
        {.socket = self->socket.handle, .events = ZMQ_POLLIN},
    };
    for (double next_sweep = 0; !atomic_load(&self->closing);) {
        zmq_poll(items, LS_COUNT(items), ls_socket_milliseconds(patience(self, next_sweep)));
        if (items[0].revents)
            ls_intake_notice_hangups(self);
        ls_forward_advance(self);
        self->stirred = false;
        MHD_run(self->daemon);
        if (ls_clock_now() >= next_sweep) {
            ls_intake_cut_overdue(self);
            next_sweep = ls_clock_now() + SWEEP_SECONDS;
        }
    }
    return NULL;
}

static void limit_connections(ls_gateway_options *options)
{
    int room = LS_MAX(ls_listener_make_room() - SURPLUS_CONNECTIONS, 1);
    if (room >= options->connections_max)
        return;
    ls_log(LS_LOG_WARNING,
           "the limit on open files leaves room for %d HTTP connections, not %d; raise it with "
           "ulimit -n, or lower --max-connections",
           room, options->connections_max);
    options->connections_max = room;
}

static ls_status start_daemon(ls_gateway *self, ls_error *err)
{
    const ls_gateway_options *options = &self->options;
    ls_listener listener;
    LS_TRY(ls_listener_open(options, &listener, err));
    struct MHD_OptionItem tls[LS_TLS_SETTINGS_MAX];
    bool secure = ls_tls_settings(&self->tls, tls);
    self->url = ls_string_format("%s://%s", secure ? "https" : "http", listener.address);
    // clang-format off
    self->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (secure ? MHD_USE_TLS : 0), 0, NULL, NULL,
        ls_intake_request, self,
        MHD_OPTION_LISTEN_SOCKET, listener.descriptor,
        MHD_OPTION_NOTIFY_CONNECTION, ls_intake_connection, self,
        MHD_OPTION_NOTIFY_COMPLETED, ls_intake_completed, self,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)options->connections_max + SURPLUS_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)ceil(options->timeout),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEAD_BYTES_MAX,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    // clang-format on
    if (!self->daemon)
        return ls_fail(err, LS_ERR_IO,
                       "libmicrohttpd did not start at %s; check ulimit -n, and that the library "
                       "was built with epoll and TLS",
                       self->url);
    if (listener.exposed && options->admits(options->context, NULL) &&
        options->tls.client_certificates < 2)
        ls_log(LS_LOG_WARNING,
               "%s is open to other hosts without an API key, so anyone who reaches it can use the "
               "model; set one with --api-key-file",
               self->url);
    return LS_OK;
}

static ls_status assemble(ls_gateway *self, ls_error *err)
{
    limit_connections(&self->options);
    self->hangups = epoll_create1(EPOLL_CLOEXEC);
    if (self->hangups < 0)
        return ls_fail(err, LS_ERR_IO, "cannot make an epoll set: %s; raise ulimit -n",
                       strerror(errno));
    LS_TRY(ls_cors_read(&self->options.cors, &self->cors, err));
    LS_TRY(ls_tls_load(&self->options.tls, &self->tls, err));
    LS_TRY(start_daemon(self, err));
    LS_TRY(ls_forward_open(self, err));
    return ls_thread_start(&self->thread, "ls-http", serve, self, err);
}

ls_status ls_gateway_create(const ls_gateway_options *options, ls_gateway **out, ls_error *err)
{
    *out = LS_NEW(ls_gateway, 1);
    (*out)->options = *options;
    (*out)->logged = json_object();
    ls_status status = assemble(*out, err);
    if (status != LS_OK)
        ls_gateway_destroy(out);
    return status;
}

const char *ls_gateway_url(const ls_gateway *self)
{
    return self->url;
}

void ls_gateway_flush(const ls_gateway *self, double seconds)
{
    double deadline = ls_clock_now() + seconds;
    while (atomic_load(&self->unanswered) > 0 && ls_clock_now() < deadline)
        ls_clock_sleep(0.002);
}

void ls_gateway_destroy(ls_gateway **self)
{
    ls_gateway *gateway = *self;
    if (!gateway)
        return;
    if (gateway->thread.joinable) {
        ls_gateway_flush(gateway, LINGER_SECONDS);
        atomic_store(&gateway->closing, true);
        ls_queue_push(gateway->returns, gateway);
        ls_thread_join(&gateway->thread);
    }
    ls_forward_close(gateway);
    if (gateway->daemon)
        MHD_stop_daemon(gateway->daemon);
    if (gateway->hangups >= 0)
        close(gateway->hangups);
    ls_cors_free(&gateway->cors);
    ls_tls_free(&gateway->tls);
    json_decref(gateway->logged);
    free(gateway->links);
    free(gateway->url);
    free(gateway);
    *self = NULL;
}
