/* Any bytes as a body. What is accepted must come back the same from a reply, as jansson reads it,
 * and must pass for a KoboldAI request or be refused. */
#include <stdlib.h>
#include <string.h>

#include "transport/http/json.h"
#include "transport/http/routes/kobold_fields.h"
#include "transport/zmq/pack.h"

static void check_round_trip(const json_t *body, int64_t number)
{
    struct msgpack_zone *zone = ls_json_zone_create();
    ls_buffer message = {0}, text = {0};
    json_t *id = json_integer(number);
    ls_pack_reply_head(&message, id, "chunk");
    ls_pack_json(&message, body);

    ls_reply_view reply;
    if (!ls_json_open_reply((ls_bytes){message.data, message.size}, zone, &reply) ||
        reply.id != number || !reply.is_chunk || reply.is_error)
        abort();
    /* msgpack-c reads 32 levels, which no reply of the coordinator has. */
    if (ls_json_write(reply.body, zone, &text, &(ls_refusal){0}) == LS_OK) {
        json_t *again = json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL);
        if (!json_equal(body, again) || strpbrk(text.data, "\r\n"))
            abort();
        json_decref(again);
    }
    json_decref(id);
    ls_buffer_free(&message);
    ls_buffer_free(&text);
    ls_json_zone_destroy(zone);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_t *body, *completion;
    ls_refusal refusal;
    if (ls_json_read((ls_bytes){(const char *)data, size}, &body, &refusal) != LS_OK)
        return 0;
    check_round_trip(body, (int64_t)(size * size * size));

    json_t *ignored = json_array();
    if (ls_kobold_translate(body, 256, &completion, ignored, &refusal) == LS_OK)
        check_round_trip(completion, 0);
    for (size_t i = 0; i < json_array_size(ignored); i++) {
        if (strpbrk(json_string_value(json_array_get(ignored, i)), "\r\n,")) /* It is a header. */
            abort();
    }
    json_decref(ignored);
    json_decref(completion);
    json_decref(body);
    return 0;
}
