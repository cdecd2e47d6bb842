/* A whole gateway, on a loopback port of its own, before a coordinator that agrees to everything.
 * The input is a request without its version and length: "METHOD PATH", lines of headers, an empty
 * line and the body. libmicrohttpd's parser is not ours, so it gets no broken framing. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "transport/http/gateway.h"
#include "transport/zmq/pack.h"
#include "transport/zmq/protocol.h"
#include "transport/zmq/socket.h"

#define COORDINATOR "inproc://fuzz"
#define ANSWER                                                                                     \
    "{\"state\":\"ready\",\"text\":\"\",\"prompt\":\"a\",\"count\":1,\"tokens\":[1],"              \
    "\"data\":[{\"id\":\"m\",\"max_model_len\":9}],\"choices\":[{\"index\":0,\"text\":\"a\"}]}"

static ls_socket router;
static ls_gateway *gateway;
static json_t *answer;

static bool admits(void *context, const char *key)
{
    (void)context;
    return key && strcmp(key, "key") == 0;
}

static void stop(void)
{
    ls_gateway_destroy(&gateway);
    ls_socket_close(&router);
}

static void start(void)
{
    static const char *const pages[] = {"[\"a\"]", "b"}, *const headers[] = {"x-api-key"};
    const ls_gateway_options options = {.coordinator = COORDINATOR,
                                        .admits = admits,
                                        .host = "127.0.0.1",
                                        .root_path = "/root",
                                        .cors = {.origins = {pages, 2}, .headers = {headers, 1}},
                                        .request_ids = true,
                                        .kobold_max_length = 8,
                                        .connections_max = 64,
                                        .timeout = 1,
                                        .backlog_max = 1 << 20};
    ls_error err;
    answer = json_loads(ANSWER, 0, NULL);
    if (ls_socket_open(ZMQ_ROUTER, 0, 0, &router, &err) != LS_OK ||
        zmq_bind(router.handle, COORDINATOR) != 0 ||
        ls_gateway_create(&options, &gateway, &err) != LS_OK)
        abort();
    atexit(stop);
}

static void reply(ls_bytes client, const json_t *id, const char *event)
{
    ls_buffer message = {0};
    ls_pack_reply_head(&message, id, event);
    ls_pack_json(&message, answer);
    zmq_send(router.handle, client.data, client.size, ZMQ_SNDMORE);
    zmq_send(router.handle, message.data, message.size, 0);
    ls_buffer_free(&message);
}

/* An error without an id would leave the HTTP client waiting for ever. */
static void coordinate(void)
{
    char name[256];
    ls_bytes client = {name, (size_t)zmq_recv(router.handle, name, sizeof name, 0)};
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    zmq_msg_recv(&frame, router.handle, 0);
    ls_envelope request;
    ls_status status = ls_envelope_read((ls_bytes){zmq_msg_data(&frame), zmq_msg_size(&frame)},
                                        &request, &(ls_refusal){0});
    if (!request.id)
        abort();
    if (status == LS_OK && memmem(request.body.data, request.body.size, "stream", 6) &&
        strcmp(json_string_value(request.op), "completion") == 0)
        reply(client, request.id, "chunk");
    reply(client, request.id, status == LS_OK ? "done" : "error");
    ls_envelope_free(&request);
    zmq_msg_close(&frame);
}

/* Takes a line off the front of *text. */
static ls_bytes next_line(ls_bytes *text)
{
    const char *end = memchr(text->data, '\n', text->size);
    ls_bytes line = {text->data, end ? (size_t)(end - text->data) : text->size};
    size_t taken = line.size + (end != NULL);
    *text = (ls_bytes){text->data + taken, text->size - taken};
    return line;
}

static void frame_request(ls_bytes input, ls_buffer *out)
{
    ls_bytes line = next_line(&input);
    ls_buffer_append(out, line.data, line.size);
    ls_buffer_append_text(out, " HTTP/1.0\r\n");
    while ((line = next_line(&input)).size > 0) {
        ls_buffer_append(out, line.data, line.size);
        ls_buffer_append_text(out, "\r\n");
    }
    ls_buffer_append_format(out, "Connection: close\r\nContent-Length: %zu\r\n\r\n", input.size);
    ls_buffer_append(out, input.data, input.size);
}

static int connect_to_gateway(void)
{
    long port = strtol(strrchr(ls_gateway_url(gateway), ':') + 1, NULL, 10);
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    if (descriptor < 0 || connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0)
        abort();
    /* Closing then resets the connection, and leaves no port in TIME_WAIT. */
    setsockopt(descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    return descriptor;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!gateway)
        start();
    ls_buffer request = {0}, response = {0};
    frame_request((ls_bytes){(const char *)data, size}, &request);
    int descriptor = connect_to_gateway();
    send(descriptor, request.data, request.size, MSG_NOSIGNAL);
    zmq_pollitem_t items[] = {{.socket = router.handle, .events = ZMQ_POLLIN},
                              {.fd = descriptor, .events = ZMQ_POLLIN}};
    ssize_t got = 1;
    while (got > 0) {
        char bytes[4096];
        if (zmq_poll(items, LS_COUNT(items), -1) < 0)
            continue;
        if (items[0].revents)
            coordinate();
        if (items[1].revents && (got = recv(descriptor, bytes, sizeof bytes, 0)) > 0)
            ls_buffer_append(&response, bytes, got);
    }
    close(descriptor);

    /* Whatever was asked, a response that says it is JSON is that. */
    const char *text = ls_buffer_text(&response), *body = strstr(text, "\r\n\r\n");
    if (got == 0 && body && body[4] && strstr(text, "\r\nContent-Type: application/json\r\n")) {
        json_t *value = json_loads(body + 4, JSON_DISABLE_EOF_CHECK, NULL);
        if (!value)
            abort();
        json_decref(value);
    }
    ls_buffer_free(&request);
    ls_buffer_free(&response);
    return 0;
}
