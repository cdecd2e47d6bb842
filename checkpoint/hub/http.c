#include "checkpoint/hub/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"

#define HURRY_SECONDS 1.5
#define CONNECT_SECONDS 10.0
#define FIRST_PAUSE_SECONDS 0.25
#define TRIES 4
#define REDIRECTS_MAX 10
#define LISTING_BYTES_MAX (64 << 20)
#define RECEIVE_BYTES (512L * 1024)

struct ls_hub_http {
    const ls_hub_settings *settings;
    const char *repository;
    ls_progress *progress;
    CURL *curl;
    struct curl_slist *authorization;
};

/* One request, with its redirects. */
typedef struct exchange {
    ls_hub_http *http;
    const char *revision, *name;
    bool lists;              /* Then the name is only for messages. */
    const ls_hub_sink *sink; /* NULL for a HEAD. */
    int64_t offset;          /* Of the next byte. */
    double timeout;          /* Seconds of silence. */
    ls_error *err;

    double heard_at;
    ls_status sink_status;
    CURLcode result;
    char reason[CURL_ERROR_SIZE];
    /* From the last response. */
    long code;
    bool started; /* Its body has begun. */
    char etag[128], length[32], error_code[64], error_message[256];
    /* From any response. The hub describes a large file as it redirects to where that is stored. */
    char commit[64], linked_etag[128], linked_size[32];
} exchange;

static void keep_header(const char *line, size_t size, const char *name, char *value, size_t room)
{
    size_t start = strlen(name);
    if (size <= start || strncasecmp(line, name, start) != 0 || line[start++] != ':')
        return;
    while (start < size && isspace((unsigned char)line[start]))
        start++;
    while (size > start && isspace((unsigned char)line[size - 1]))
        size--;
    size = LS_MIN(size - start, room - 1);
    memcpy(value, line + start, size);
    value[size] = '\0';
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    exchange *self = context;
    self->heard_at = ls_clock_now();
    if (size > 5 && memcmp(line, "HTTP/", 5) == 0) {
        curl_easy_getinfo(self->http->curl, CURLINFO_RESPONSE_CODE, &self->code);
        *self->etag = *self->length = *self->error_code = *self->error_message = '\0';
    }
#define KEEP(name, field) keep_header(line, size, name, self->field, sizeof self->field)
    KEEP("ETag", etag);
    KEEP("Content-Length", length);
    KEEP("X-Error-Code", error_code);
    KEEP("X-Error-Message", error_message);
    KEEP("X-Repo-Commit", commit);
    KEEP("X-Linked-Etag", linked_etag);
    KEEP("X-Linked-Size", linked_size);
#undef KEEP
    return one * size;
}

static bool deliver(exchange *self, const void *bytes, size_t size)
{
    if (self->sink && self->sink_status == LS_OK)
        self->sink_status =
            self->sink->write(self->sink->context, self->offset, bytes, size, self->err);
    self->offset += (int64_t)size;
    return self->sink_status == LS_OK;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    exchange *self = context;
    if (self->code != 200 && self->code != 206)
        return one * size; /* The page of a redirect or an error. */
    if (self->code == 200 && !self->started)
        self->offset = 0; /* The server ignored the range. */
    self->started = true;
    bool delivered = deliver(self, bytes, size);
    self->heard_at = ls_clock_now();
    return delivered ? one * size : 0;
}

/* libcurl calls this about once a second at the least; a true result ends the transfer. */
static int on_tick(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                   curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    exchange *self = context;
    if (self->http->progress)
        ls_progress_add(&self->http->progress->work, 1);
    return !deliver(self, "", 0) || ls_clock_now() - self->heard_at > self->timeout;
}

static void append_escaped(ls_buffer *url, const char *text, const char *kept)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        ls_buffer_append_format(url, isalnum(*at) || strchr(kept, *at) ? "%c" : "%%%02X", *at);
}

static char *address_of(const exchange *self)
{
    ls_buffer url = {0};
    ls_buffer_append_format(&url, self->lists ? "%s/api/models/%s/revision/" : "%s/%s/resolve/",
                            self->http->settings->endpoint, self->http->repository);
    append_escaped(&url, self->revision, "-._");
    if (self->lists)
        return url.data;
    ls_buffer_append_text(&url, "/");
    append_escaped(&url, self->name, "-._/");
    return url.data;
}

/* The same scheme, host and port. */
static bool is_on_hub(const ls_hub_http *self, const char *url)
{
    const char *endpoint = self->settings->endpoint;
    const char *path = strchrnul(strstr(endpoint, "://") + 3, '/');
    return strncasecmp(url, endpoint, path - endpoint) == 0 && url[path - endpoint] == '/';
}

static bool is_described(const exchange *self)
{
    return !self->sink && self->code < 400 && *self->linked_etag && *self->linked_size;
}

/* Redirects are followed here, and not by libcurl, to decide who sees the token. */
static void perform(exchange *self)
{
    CURL *curl = self->http->curl;
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", self->offset);
    curl_easy_setopt(curl, CURLOPT_RANGE, self->offset > 0 ? range : NULL);
    curl_easy_setopt(curl, self->sink ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, self->sink ? 0L : (long)(1000 * self->timeout));
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, self->reason);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, self);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);

    char *url = address_of(self);
    for (int redirects = 0; url; redirects++) {
        curl_easy_setopt(curl, CURLOPT_URL, url);
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER,
                         is_on_hub(self->http, url) ? self->http->authorization : NULL);
        free(url);
        self->started = false;
        self->heard_at = ls_clock_now();
        self->result =
            redirects > REDIRECTS_MAX ? CURLE_TOO_MANY_REDIRECTS : curl_easy_perform(curl);
        const char *next = NULL;
        if (self->result == CURLE_OK && !is_described(self))
            curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
        url = next ? ls_string_copy(next) : NULL;
    }
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
}

static ls_status explain_transport(const exchange *self)
{
    const char *cure = "check the network, https_proxy and HF_ENDPOINT, or download the model on "
                       "another host and pass its folder";
    char reason[CURL_ERROR_SIZE];
    snprintf(reason, sizeof reason, "%s",
             *self->reason ? self->reason : curl_easy_strerror(self->result));
    if (self->result == CURLE_ABORTED_BY_CALLBACK)
        snprintf(reason, sizeof reason, "nothing came for %g s", self->timeout);
    if (self->result == CURLE_PEER_FAILED_VERIFICATION || self->result == CURLE_SSL_CACERT_BADFILE)
        cure = "point CURL_CA_BUNDLE at a file with the certificates that your site trusts";
    else if (self->offset > 0)
        cure = "run again to resume; HF_HUB_DOWNLOAD_TIMEOUT allows for a slow network";
    return ls_fail(self->err, LS_ERR_IO, "cannot get %s of %s from %s: %s; %s", self->name,
                   self->http->repository, self->http->settings->endpoint, reason, cure);
}

static ls_status explain_refusal(const exchange *self)
{
    const ls_hub_settings *settings = self->http->settings;
    const char *repository = self->http->repository;
    char token[512] = "set HF_TOKEN";
    if (settings->token)
        snprintf(token, sizeof token, "check that the token in %s may read it",
                 settings->token_origin);

    if (strcmp(self->error_code, "GatedRepo") == 0)
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "%s is gated; accept its terms at %s/%s, and %s", repository,
                       settings->endpoint, repository, token);
    if (strcmp(self->error_code, "RevisionNotFound") == 0)
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "%s has no revision \"%s\"; give one of its branches, tags or commits",
                       repository, self->revision);
    bool denied = self->code == 401 || self->code == 403;
    if (!self->sink && (denied || strcmp(self->error_code, "RepoNotFound") == 0))
        return ls_fail(self->err, LS_ERR_CHECKPOINT,
                       "%s is neither a folder here nor a model that %s offers (HTTP %ld); check "
                       "the spelling, and if the model is private, %s",
                       repository, settings->endpoint, self->code, token);
    return ls_fail(self->err, LS_ERR_IO, "%s answered HTTP %ld%s%s for %s of %s; %s",
                   settings->endpoint, self->code, *self->error_message ? ", " : "",
                   self->error_message, self->name, repository,
                   self->code == 429 && !settings->token
                       ? "try again later, or set HF_TOKEN for a higher rate limit"
                       : "try again later");
}

static ls_status judge(const exchange *self)
{
    if (self->sink_status != LS_OK)
        return self->sink_status;
    if (self->result != CURLE_OK)
        return explain_transport(self);
    bool lacks_file =
        self->code == 404 && (!*self->error_code || strcmp(self->error_code, "EntryNotFound") == 0);
    if (self->code == 200 || (self->sink ? self->code == 206 : lacks_file || is_described(self)))
        return LS_OK;
    return explain_refusal(self);
}

/* A host that never had a route to the hub fails at once; one that lost it tries again. */
static bool is_transient(const exchange *self)
{
    switch (self->result) {
    case CURLE_OK:
        return self->code == 408 || self->code == 429 || self->code >= 500;
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_ABORTED_BY_CALLBACK:
        return self->sink && self->sink_status == LS_OK;
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
        return true;
    default:
        return false;
    }
}

/* Makes up to `tries` attempts in a row that get no further into the file. */
static ls_status persevere(exchange *self, int tries)
{
    const exchange request = *self;
    int64_t furthest = self->offset;
    for (int failures = 1;; failures++) {
        perform(self);
        ls_status status = judge(self);
        int64_t offset = self->offset;
        if (offset > furthest) {
            furthest = offset;
            failures = 1;
        }
        if (status == LS_OK || failures >= tries || !is_transient(self))
            return status;
        ls_log(LS_LOG_DEBUG, "trying again after: %s", self->err->message);
        ls_clock_sleep(FIRST_PAUSE_SECONDS * (1 << (failures - 1)));
        *self = request;
        self->offset = offset;
    }
}

ls_status ls_hub_http_describe(ls_hub_http *self, const char *revision, const char *name,
                               bool hurry, ls_hub_entry *out, ls_error *err)
{
    exchange head = {.http = self, .revision = revision, .name = name, .err = err};
    head.timeout = hurry ? HURRY_SECONDS : self->settings->answer_timeout;
    LS_TRY(persevere(&head, hurry ? 1 : TRIES));

    const char *etag = *head.linked_etag ? head.linked_etag : head.etag;
    const char *size = *head.linked_size ? head.linked_size : head.length;
    etag += strncmp(etag, "W/", 2) == 0 ? 2 : 0;
    etag += *etag == '"';
    *out = (ls_hub_entry){
        .exists = head.code != 404,
        .size = isdigit((unsigned char)*size) ? strtoll(size, NULL, 10) : -1,
    };
    snprintf(out->etag, sizeof out->etag, "%.*s", (int)strcspn(etag, "\""), etag);
    snprintf(out->commit, sizeof out->commit, "%s", head.commit);
    return LS_OK;
}

ls_status ls_hub_http_get(ls_hub_http *self, const char *revision, const char *name, int64_t offset,
                          const ls_hub_sink *sink, ls_error *err)
{
    exchange get = {.http = self, .revision = revision, .name = name, .err = err};
    get.sink = sink;
    get.offset = offset;
    get.timeout = self->settings->stall_timeout;
    return persevere(&get, TRIES);
}

static ls_status collect(void *context, int64_t offset, const void *bytes, size_t size,
                         ls_error *err)
{
    if (offset + size > LISTING_BYTES_MAX)
        return ls_fail(err, LS_ERR_IO, "the hub's list of files is over %d MiB; check HF_ENDPOINT",
                       LISTING_BYTES_MAX >> 20);
    ls_buffer_truncate(context, offset);
    ls_buffer_append(context, bytes, size);
    return LS_OK;
}

ls_status ls_hub_http_list(ls_hub_http *self, const char *revision, bool hurry, ls_buffer *out,
                           ls_error *err)
{
    exchange get = {.http = self,
                    .revision = revision,
                    .name = "the list of files",
                    .lists = true,
                    .sink = &(ls_hub_sink){out, collect},
                    .timeout = hurry ? HURRY_SECONDS : self->settings->answer_timeout,
                    .err = err};
    return persevere(&get, hurry ? 1 : TRIES);
}

ls_status ls_hub_http_create(const ls_hub_settings *settings, const char *repository,
                             ls_progress *progress, ls_hub_http **out, ls_error *err)
{
    *out = NULL;
    CURL *curl = curl_easy_init();
    if (!curl)
        return ls_fail(err, LS_ERR_IO, "libcurl does not start; check its installation");
    ls_hub_http *self = *out = LS_NEW(ls_hub_http, 1);
    *self = (ls_hub_http){
        .settings = settings, .repository = repository, .progress = progress, .curl = curl};
    if (settings->token) {
        char *header = ls_string_format("Authorization: Bearer %s", settings->token);
        self->authorization = curl_slist_append(NULL, header);
        free(header);
    }

    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LS_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, RECEIVE_BYTES);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)(1000 * CONNECT_SECONDS));
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (settings->certificates)
        curl_easy_setopt(curl, CURLOPT_CAINFO, settings->certificates);
    if (settings->certificate_folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, settings->certificate_folder);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    /* Otherwise a timeout still waits for a name server that never answers. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    return LS_OK;
}

void ls_hub_http_destroy(ls_hub_http **self)
{
    if (!*self)
        return;
    /* Closing a connection may still call back, and the last exchange is gone. */
    curl_easy_setopt((*self)->curl, CURLOPT_NOPROGRESS, 1L);
    curl_easy_cleanup((*self)->curl);
    curl_slist_free_all((*self)->authorization);
    free(*self);
    *self = NULL;
}
