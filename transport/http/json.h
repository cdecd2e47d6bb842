/* transport/http/json.h: clients' JSON in, and the coordinator's msgpack out as JSON. */
#pragma once
#include "transport/zmq/protocol.h"

/* Reads a body, within LS_BODY_LIMITS; an empty one is {}. The caller owns *out, an object or an
 * array, which is NULL on failure. */
ls_status ls_json_read(ls_bytes text, json_t **out, ls_refusal *refusal);

/* Scratch memory for one thread. The second takes NULL too. */
struct msgpack_zone *ls_json_zone_create(void);
void ls_json_zone_destroy(struct msgpack_zone *zone);

/* Appends a packed value as JSON on one line. It builds no json_t, since it runs for every token,
 * and trusts the bytes' sizes and UTF-8: they must be the coordinator's. */
ls_status ls_json_write(ls_bytes packed, struct msgpack_zone *zone, ls_buffer *out,
                        ls_refusal *refusal);

typedef struct ls_reply_view {
    int64_t id;
    bool is_chunk, is_error;
    ls_bytes body; /* Points into the message. */
} ls_reply_view;

/* False unless the message begins as ls_pack_reply_head writes it, with an id that is a count. */
bool ls_json_open_reply(ls_bytes message, struct msgpack_zone *zone, ls_reply_view *out);
