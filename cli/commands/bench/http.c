#include "cli/commands/bench/http.h"

#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/memory.h"

#define DATA "data: "
#define END "[DONE]"

typedef struct stream {
    LIST_ENTRY(stream) link;
    ls_http_load *load;
    CURL *handle;
    json_t *id;
    ls_buffer unread;
    bool ended; /* Its [DONE] has come. */
} stream;

/* It is parsed on delivery: thousands of trees at once would make this client the bottleneck. */
typedef struct arrival {
    json_t *id;
    size_t start, size; /* In `texts`. An empty text ends a stream. */
} arrival;

struct ls_http_load {
    char *url;
    CURLM *transfers;
    struct curl_slist *headers;
    int sockets; /* An epoll set: curl's own loop would visit every stream for each token. */
    double alarm;
    LIST_HEAD(, stream) streams;
    ls_buffer arrivals, texts;
    size_t delivered;
    json_t *body; /* Of the last one delivered. */
};

static void arrive(stream *self, const char *text, size_t size)
{
    arrival news = {json_incref(self->id), self->load->texts.size, size};
    ls_buffer_append(&self->load->texts, text, size);
    ls_buffer_append(&self->load->arrivals, &news, sizeof news);
}

static size_t take_bytes(char *bytes, size_t one, size_t size, void *context)
{
    stream *self = context;
    ls_buffer_append(&self->unread, bytes, one * size);
    char *at = self->unread.data;
    for (char *end; strncmp(at, DATA, strlen(DATA)) == 0 && (end = strstr(at, "\n\n"));
         at = end + 2) {
        at += strlen(DATA);
        self->ended = strncmp(at, END, strlen(END)) == 0;
        arrive(self, at, self->ended ? 0 : (size_t)(end - at));
    }
    size_t left = self->unread.data + self->unread.size - at;
    memmove(self->unread.data, at, left);
    ls_buffer_truncate(&self->unread, left);
    return size;
}

static int watch(CURL *handle, curl_socket_t socket, int what, void *context, void *unused)
{
    (void)handle, (void)unused;
    const ls_http_load *self = context;
    struct epoll_event event = {(what & CURL_POLL_IN ? EPOLLIN : 0) |
                                    (what & CURL_POLL_OUT ? EPOLLOUT : 0),
                                {.fd = socket}};
    if (what == CURL_POLL_REMOVE)
        epoll_ctl(self->sockets, EPOLL_CTL_DEL, socket, NULL);
    else if (epoll_ctl(self->sockets, EPOLL_CTL_MOD, socket, &event) != 0)
        epoll_ctl(self->sockets, EPOLL_CTL_ADD, socket, &event);
    return 0;
}

static int set_alarm(CURLM *transfers, long milliseconds, void *context)
{
    (void)transfers;
    ((ls_http_load *)context)->alarm =
        milliseconds < 0 ? INFINITY : ls_clock_now() + (double)milliseconds / 1000;
    return 0;
}

ls_status ls_http_load_create(const char *url, ls_http_load **out, ls_error *err)
{
    ls_http_load *self = *out = LS_NEW(ls_http_load, 1);
    *self = (ls_http_load){.url = ls_string_format("%s/v1/completions", url),
                           .transfers = curl_multi_init(),
                           .headers = curl_slist_append(NULL, "Content-Type: application/json"),
                           .sockets = epoll_create1(EPOLL_CLOEXEC),
                           .alarm = INFINITY};
    if (!self->transfers || self->sockets < 0) {
        ls_http_load_destroy(out);
        return ls_fail(err, LS_ERR_IO, "cannot start an HTTP client; raise ulimit -n");
    }
    curl_multi_setopt(self->transfers, CURLMOPT_SOCKETFUNCTION, watch);
    curl_multi_setopt(self->transfers, CURLMOPT_SOCKETDATA, self);
    curl_multi_setopt(self->transfers, CURLMOPT_TIMERFUNCTION, set_alarm);
    curl_multi_setopt(self->transfers, CURLMOPT_TIMERDATA, self);
    return LS_OK;
}

void ls_http_load_send(ls_http_load *self, const char *id, const json_t *body)
{
    stream *opened = LS_NEW(stream, 1);
    CURL *handle = curl_easy_init();
    *opened = (stream){.load = self, .handle = handle, .id = json_string(id)};
    LIST_INSERT_HEAD(&self->streams, opened, link);
    char *text = json_dumps(body, JSON_COMPACT);
    curl_easy_setopt(handle, CURLOPT_URL, self->url);
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS, text);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, opened);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, opened);
    curl_multi_add_handle(self->transfers, handle);
    free(text);
}

static void close_stream(stream *self)
{
    curl_multi_remove_handle(self->load->transfers, self->handle);
    curl_easy_cleanup(self->handle);
    LIST_REMOVE(self, link);
    json_decref(self->id);
    ls_buffer_free(&self->unread);
    free(self);
}

static ls_status collect_endings(ls_http_load *self, ls_error *err)
{
    for (CURLMsg *ending; (ending = curl_multi_info_read(self->transfers, &(int){0}));) {
        char *owner;
        curl_easy_getinfo(ending->easy_handle, CURLINFO_PRIVATE, &owner);
        stream *each = (stream *)owner;
        if (ending->data.result != CURLE_OK)
            return ls_fail(
                err, LS_ERR_IO,
                "a request to %s failed: %s; raise ulimit -n, or lower --max-concurrency",
                self->url, curl_easy_strerror(ending->data.result));
        if (each->unread.size > 0) /* A refusal is plain JSON. */
            arrive(each, each->unread.data, each->unread.size);
        else if (!each->ended)
            return ls_fail(err, LS_ERR_IO, "a stream from %s broke off; see the log", self->url);
        close_stream(each);
    }
    return LS_OK;
}

static ls_status pump(ls_http_load *self, double seconds, ls_error *err)
{
    struct epoll_event events[256];
    double wait = fmax(fmin(fmin(seconds, 1), self->alarm - ls_clock_now()), 0);
    int count = epoll_wait(self->sockets, events, LS_COUNT(events), (int)ceil(wait * 1000)),
        running;
    for (int i = 0; i < count; i++) {
        int ready = (events[i].events & ~EPOLLOUT ? CURL_CSELECT_IN : 0) |
                    (events[i].events & EPOLLOUT ? CURL_CSELECT_OUT : 0);
        curl_multi_socket_action(self->transfers, events[i].data.fd, ready, &running);
    }
    if (ls_clock_now() >= self->alarm) {
        self->alarm = INFINITY;
        curl_multi_socket_action(self->transfers, CURL_SOCKET_TIMEOUT, 0, &running);
    }
    return collect_endings(self, err);
}

static void drop_arrivals(ls_http_load *self)
{
    const arrival *all = (const arrival *)self->arrivals.data;
    for (size_t i = 0; i < self->arrivals.size / sizeof *all; i++)
        json_decref(all[i].id);
    ls_buffer_truncate(&self->texts, 0);
    ls_buffer_truncate(&self->arrivals, 0);
    self->delivered = 0;
}

ls_status ls_http_load_receive(ls_http_load *self, double seconds, ls_reply *out, ls_error *err)
{
    *out = (ls_reply){0};
    if (self->delivered * sizeof(arrival) == self->arrivals.size) {
        drop_arrivals(self);
        LS_TRY(pump(self, seconds, err));
    }
    if (self->arrivals.size == 0)
        return LS_OK;
    const arrival *next = (const arrival *)self->arrivals.data + self->delivered++;
    *out = (ls_reply){.event = LS_REPLY_DONE, .id = json_string_value(next->id)};
    if (next->size == 0)
        return LS_OK;
    json_decref(self->body);
    out->body = self->body =
        json_loadb(self->texts.data + next->start, next->size, JSON_ALLOW_NUL, NULL);
    if (!self->body)
        return ls_fail(err, LS_ERR_IO, "%s sent what is not JSON; report this", self->url);
    out->event = json_object_get(self->body, "error") ? LS_REPLY_ERROR : LS_REPLY_CHUNK;
    return LS_OK;
}

void ls_http_load_destroy(ls_http_load **self)
{
    ls_http_load *load = *self;
    if (!load)
        return;
    for (stream *each = LIST_FIRST(&load->streams), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        close_stream(each);
    }
    curl_multi_cleanup(load->transfers);
    curl_slist_free_all(load->headers);
    if (load->sockets >= 0)
        close(load->sockets);
    drop_arrivals(load);
    ls_buffer_free(&load->arrivals);
    ls_buffer_free(&load->texts);
    json_decref(load->body);
    free(load->url);
    free(load);
    *self = NULL;
}
