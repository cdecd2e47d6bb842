/* Connections, and requests until they are whole: who may ask what, how much and how slowly. */
#include <math.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "common/clock.h"
#include "common/memory.h"
#include "transport/http/private.h"
#include "transport/http/routes/routes.h"

#define SMALL_BODY_BYTES_MAX (64 << 10)
/* The body of a refused request is read and dropped: closing a socket with unread bytes resets the
 * connection, and the client would lose the reason. */
#define DROPPED_BYTES_MAX (4 * (size_t)LS_MESSAGE_BYTES_MAX)
#define BYTES_A_SECOND 16384.0 /* A body that comes at this rate is never overdue. */

static int descriptor_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

void ls_intake_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event)
{
    (void)state;
    ls_gateway *self = context;
    int descriptor = descriptor_of(connection), capacity = self->link_capacity;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        epoll_ctl(self->hangups, EPOLL_CTL_DEL, descriptor, NULL);
        self->link_count--;
        self->surplus_count -= self->links[descriptor].surplus;
        self->links[descriptor] = (ls_http_link){0};
        self->stirred = true; /* It may accept again. */
        return;
    }
    if (descriptor >= capacity) {
        self->link_capacity = 2 * descriptor + 1;
        self->links = ls_resize(self->links, self->link_capacity, sizeof *self->links);
        memset(self->links + capacity, 0, (self->link_capacity - capacity) * sizeof *self->links);
    }
    bool surplus = self->link_count - self->surplus_count >= self->options.connections_max;
    /* Surplus ones are few, and /health needs one. */
    double patience = surplus ? fmin(self->options.timeout, 2) : self->options.timeout;
    self->links[descriptor] =
        (ls_http_link){.open = true, .surplus = surplus, .deadline = ls_clock_now() + patience};
    self->link_count++;
    self->surplus_count += surplus;
    epoll_ctl(self->hangups, EPOLL_CTL_ADD, descriptor,
              &(struct epoll_event){EPOLLRDHUP | EPOLLONESHOT, {.fd = descriptor}});
    ls_tls_guard(&self->tls, connection);
}

ls_call *ls_intake_find(const ls_gateway *gateway, int64_t id)
{
    int64_t descriptor = id % LS_HTTP_DESCRIPTORS_MAX;
    ls_call *call = descriptor < gateway->link_capacity ? gateway->links[descriptor].call : NULL;
    return call && call->id == id ? call : NULL;
}

void ls_intake_notice_hangups(ls_gateway *gateway)
{
    struct epoll_event events[256];
    int count = epoll_wait(gateway->hangups, events, LS_COUNT(events), 0);
    for (int i = 0; i < count; i++) {
        /* This wakes libmicrohttpd, which misses an end that comes together with data. */
        shutdown(events[i].data.fd, SHUT_RDWR);
        ls_http_link *link = &gateway->links[events[i].data.fd];
        link->hung_up = true;
        if (link->call)
            ls_call_abandon(link->call);
    }
}

/* libmicrohttpd's own timeout is for silence, and a byte now and then would get round it. */
void ls_intake_cut_overdue(ls_gateway *gateway)
{
    double now = ls_clock_now();
    for (int descriptor = 0; descriptor < gateway->link_capacity; descriptor++) {
        if (gateway->links[descriptor].open && now > gateway->links[descriptor].deadline)
            shutdown(descriptor, SHUT_RDWR);
    }
}

/* NULL for what no key can be. */
static const char *as_key(const char *text)
{
    size_t size = 0;
    while (text && text[size] > ' ' && text[size] <= '~')
        size++;
    return size > 0 && size <= LS_KEY_BYTES_MAX && !text[size] ? text : NULL;
}

/* OpenAI's header, or Aphrodite's, which is also where its clients put the admin key. */
static ls_status check_key(ls_call *call)
{
    const ls_gateway_options *options = &call->gateway->options;
    const char *bearer = ls_call_header(call, "Authorization");
    const char *plain = ls_call_header(call, "X-API-Key");
    call->key = as_key(plain);
    if (call->key && options->admits(options->context, call->key))
        return LS_OK;
    bool fits = bearer && strncasecmp(bearer, "Bearer ", 7) == 0;
    call->key = fits ? as_key(bearer + 7 + strspn(bearer + 7, " ")) : NULL;
    if (options->admits(options->context, call->key))
        return LS_OK;
    return ls_refuse(
        &call->refusal, LS_ERROR_AUTHENTICATION, "invalid_api_key", NULL,
        "the request has %s; send one of the server's as \"Authorization: Bearer KEY\"",
        bearer || plain ? "a wrong API key" : "no API key");
}

static ls_status check_size(ls_call *call, size_t size)
{
    size_t most = call->route->large ? LS_MESSAGE_BYTES_MAX : SMALL_BODY_BYTES_MAX;
    if (size <= most)
        return LS_OK;
    call->status = 413;
    return ls_refuse(&call->refusal, LS_ERROR_INVALID, "message_too_large", NULL,
                     "the body is past this route's limit of %zu bytes; split the request", most);
}

static const char *without_root(const char *path, const char *root)
{
    size_t size = root ? strlen(root) : 0;
    while (size > 0 && root[size - 1] == '/')
        size--;
    return size > 0 && strncmp(path, root, size) == 0 && path[size] == '/' ? path + size : path;
}

static ls_status admit(ls_call *call, size_t announced)
{
    ls_gateway *self = call->gateway;
    char methods[LS_ROUTE_METHODS_SIZE];
    call->route = ls_route_find(call->method, call->path, methods);
    if (!call->route && !*methods) {
        call->path = without_root(call->path, self->options.root_path);
        call->route = ls_route_find(call->method, call->path, methods);
    }
    if (call->route && call->route->open)
        return check_size(call, announced);

    LS_TRY(check_key(call));
    if (self->links[call->descriptor].surplus)
        return ls_refuse(&call->refusal, LS_ERROR_BUSY, "too_many_connections", NULL,
                         "the server has its limit of %d connections; try again later, or raise "
                         "--max-connections and ulimit -n",
                         self->options.connections_max);
    if (call->route)
        return check_size(call, announced);
    if (!*methods)
        return ls_refuse(&call->refusal, LS_ERROR_NOT_FOUND, "unknown_url", NULL,
                         "there is nothing at %.200s; use /v1/chat/completions, /v1/completions, "
                         "/v1/models, or another route in docs/http.md",
                         call->path);
    call->status = MHD_HTTP_METHOD_NOT_ALLOWED;
    ls_call_add_header(call, "Allow", methods);
    return ls_refuse(&call->refusal, LS_ERROR_INVALID, "method_not_allowed", NULL,
                     "%.200s does not take %.16s; use %s", call->path, call->method, methods);
}

static void add_request_id(ls_call *call)
{
    unsigned char unique[16];
    char digits[2 * sizeof unique + 1];
    randombytes_buf(unique, sizeof unique);
    sodium_bin2hex(digits, sizeof digits, unique, sizeof unique);
    const char *given = as_key(ls_call_header(call, "X-Request-Id"));
    ls_call_add_header(call, "X-Request-Id", given ? given : digits);
}

static enum MHD_Result take_head(ls_call *call)
{
    ls_gateway *self = call->gateway;
    const char *length = ls_call_header(call, "Content-Length");
    size_t announced = length ? strtoull(length, NULL, 10) : 0;
    if (self->links[call->descriptor].surplus)
        ls_call_add_header(call, "Connection", "close");
    if (self->options.request_ids)
        add_request_id(call);

    ls_status status = ls_cors_apply(&self->cors, call);
    if (status == LS_OK && !call->status)
        status = admit(call, announced);
    if (status != LS_OK)
        ls_call_refuse(call);
    bool awaits_consent = ls_call_header(call, "Expect") != NULL;
    return call->status && (awaits_consent || announced > DROPPED_BYTES_MAX) ? ls_call_respond(call)
                                                                             : MHD_YES;
}

static enum MHD_Result take_body(ls_call *call, const char *bytes, size_t size)
{
    ls_gateway *self = call->gateway;
    call->received += size;
    self->links[call->descriptor].deadline += (double)size / BYTES_A_SECOND;
    if (call->status)
        return call->received <= DROPPED_BYTES_MAX ? MHD_YES : MHD_NO;

    ls_status status = check_size(call, call->received);
    if (status == LS_OK && self->in_bytes + size > LS_HTTP_HELD_BYTES_MAX)
        status = ls_refuse(&call->refusal, LS_ERROR_BUSY, "queue_full", NULL,
                           "the server is receiving %zu bytes of requests; try again later",
                           self->in_bytes);
    if (status == LS_OK)
        ls_buffer_append(&call->in, bytes, size);
    else
        ls_call_refuse(call);
    ls_call_account(call);
    return MHD_YES;
}

static void take_whole(ls_call *call)
{
    ls_gateway *self = call->gateway;
    call->arrived = true;
    atomic_fetch_add(&self->unanswered, 1);
    self->links[call->descriptor].deadline = INFINITY;
    call->left |= self->links[call->descriptor].hung_up;
    if (!call->status && !call->left)
        ls_forward_begin(call);
}

/* Called for the headers, for each piece of the body, and then until there is a response. */
enum MHD_Result ls_intake_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *bytes, size_t *size, void **state)
{
    (void)version;
    ls_gateway *self = context;
    ls_call *call = *state;
    if (!call) {
        int descriptor = descriptor_of(connection);
        call = *state = self->links[descriptor].call = LS_NEW(ls_call, 1);
        *call = (ls_call){.gateway = self,
                          .connection = connection,
                          .descriptor = descriptor,
                          .id = ++self->call_count * LS_HTTP_DESCRIPTORS_MAX + descriptor,
                          .method = method,
                          .path = path,
                          .notes = json_object()};
        return take_head(call);
    }
    if (*size > 0) {
        size_t taken = *size;
        *size = 0;
        return take_body(call, bytes, taken);
    }
    if (!call->arrived)
        take_whole(call);
    return ls_call_respond(call);
}

void ls_intake_completed(void *context, struct MHD_Connection *connection, void **state,
                         enum MHD_RequestTerminationCode how)
{
    (void)connection, (void)how;
    ls_gateway *self = context;
    ls_call *call = *state;
    if (!call)
        return;
    *state = self->links[call->descriptor].call = NULL;
    /* It may idle for one timeout, and then take another over its next request. */
    self->links[call->descriptor].deadline = ls_clock_now() + 2 * self->options.timeout;
    atomic_fetch_sub(&self->unanswered, call->arrived);
    ls_call_destroy(call);
}
