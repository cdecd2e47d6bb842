#include "transport/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/log.h"
#include "transport/zmq/endpoint.h"

#define FILES_MAX (1 << 20)
#define FILES_KEPT 512 /* For MPI, NCCL, CUDA, weights and ZeroMQ's clients. */

static void set(int descriptor, int level, int option, int value)
{
    setsockopt(descriptor, level, option, &value, sizeof value);
}

/* -1 on failure, with errno set. */
static int listen_at(const char *numeric_host, int port)
{
    char service[8];
    snprintf(service, sizeof service, "%d", port);
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
    errno = EADDRNOTAVAIL;
    if (getaddrinfo(numeric_host, service, &hints, &found) != 0)
        return -1;
    int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (descriptor >= 0) {
        set(descriptor, SOL_SOCKET, SO_REUSEADDR, 1);
        /* Connections inherit these, so a host that vanishes is found in 30 s. */
        set(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
        set(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, 15);
        set(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 5);
        set(descriptor, IPPROTO_TCP, TCP_KEEPCNT, 3);
        if (bind(descriptor, found->ai_addr, found->ai_addrlen) != 0 ||
            listen(descriptor, UINT16_MAX) != 0) {
            int cause = errno;
            close(descriptor);
            descriptor = -1;
            errno = cause;
        }
    }
    freeaddrinfo(found);
    return descriptor;
}

/* Names resolve as they do for ZeroMQ. `numeric` gets the address, in brackets if it is IPv6. */
static ls_status resolve(const char *host, ls_endpoint *out, char numeric[NI_MAXHOST],
                         ls_error *err)
{
    char text[sizeof out->text + 1];
    snprintf(text, sizeof text, "tcp://%s:1", host);
    LS_TRY(ls_endpoint_parse(text, false, out, err));
    const char *address = out->text + strlen("tcp://");
    snprintf(numeric, NI_MAXHOST, "%.*s", (int)(strrchr(address, ':') - address), address);
    return LS_OK;
}

static void describe(ls_listener *self, const char *numeric, bool wildcard)
{
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;
    char port[8] = "", name[256] = "", unused[NI_MAXHOST];
    getsockname(self->descriptor, (struct sockaddr *)&bound, &size);
    getnameinfo((struct sockaddr *)&bound, size, NULL, 0, port, sizeof port, NI_NUMERICSERV);
    bool named = wildcard && gethostname(name, sizeof name - 1) == 0 &&
                 resolve(name, &(ls_endpoint){0}, unused, &(ls_error){0}) == LS_OK;
    snprintf(self->address, sizeof self->address, "%.255s:%s", named ? name : numeric, port);
}

ls_status ls_listener_open(const ls_gateway_options *options, ls_listener *out, ls_error *err)
{
    ls_endpoint endpoint;
    char numeric[NI_MAXHOST], bare[NI_MAXHOST];
    if (resolve(options->host, &endpoint, numeric, err) != LS_OK)
        return ls_fail(err, LS_ERR_OPTION,
                       "cannot resolve --host %.255s; give a name or an address of this host, or "
                       "0.0.0.0 for all of them",
                       options->host);
    snprintf(bare, sizeof bare, "%.*s", (int)strcspn(numeric, "]") - endpoint.ipv6,
             numeric + endpoint.ipv6);

    out->descriptor = listen_at(bare, options->port);
    if (out->descriptor < 0 && errno == EADDRINUSE && options->port_may_move) {
        ls_log(LS_LOG_WARNING, "port %d is taken, so HTTP gets a free one; choose one with --port",
               options->port);
        out->descriptor = listen_at(bare, 0);
    }
    if (out->descriptor < 0)
        return ls_fail(err, LS_ERR_OPTION, "cannot listen for HTTP at %s:%d: %s; %s", numeric,
                       options->port, strerror(errno),
                       errno == EADDRINUSE ? "choose another --port, or 0 for a free one"
                       : errno == EACCES   ? "choose a --port above 1023"
                                           : "give --host an address of this host");
    out->exposed = !endpoint.local;
    describe(out, numeric, endpoint.wildcard);
    return LS_OK;
}

int ls_listener_make_room(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {LS_MIN(limit.rlim_max, FILES_MAX), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    int files = (int)LS_MIN(limit.rlim_cur, FILES_MAX);
    return files - LS_MIN(FILES_KEPT, files / 2);
}
