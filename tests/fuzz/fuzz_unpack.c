/* Any bytes as msgpack and as an envelope. What is accepted must be JSON, and survive packing. */
#include <stdlib.h>

#include "transport/zmq/pack.h"
#include "transport/zmq/protocol.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const ls_bytes bytes = {(const char *)data, size};
    ls_envelope envelope;
    ls_refusal refusal;
    if (ls_envelope_read(bytes, &envelope, &refusal) != LS_OK) {
        json_t *body =
            ls_error_body(refusal.kind, refusal.code, refusal.param, refusal.error.message);
        if (!body)
            abort();
        json_decref(body);
    }
    ls_envelope_free(&envelope);

    json_t *value, *again;
    if (ls_unpack(bytes, LS_BODY_LIMITS, &value, &refusal.error) != LS_OK)
        return 0;
    ls_buffer packed = {0};
    ls_pack_json(&packed, value);
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    if (!text ||
        ls_unpack((ls_bytes){packed.data, packed.size}, LS_BODY_LIMITS, &again, &refusal.error) !=
            LS_OK ||
        !json_equal(value, again))
        abort();
    free(text);
    ls_buffer_free(&packed);
    json_decref(again);
    json_decref(value);
    return 0;
}
