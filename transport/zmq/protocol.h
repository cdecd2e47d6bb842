/* transport/zmq/protocol.h: the envelope around requests and replies, and the body of an error.
 * docs/protocol.md describes both. */
#pragma once
#include "common/buffer.h"
#include "transport/zmq/unpack.h"

#define LS_PROTOCOL_VERSION 1
#define LS_MESSAGE_BYTES_MAX (32 << 20) /* Of a request. */
#define LS_ID_BYTES_MAX 1024
#define LS_KEY_BYTES_MAX 4096
#define LS_BODY_LIMITS ((ls_unpack_limits){.values = 1 << 23, .containers = 1 << 18})

typedef enum ls_error_kind {
    LS_ERROR_INVALID,
    LS_ERROR_AUTHENTICATION,
    LS_ERROR_PERMISSION,
    LS_ERROR_NOT_FOUND,
    LS_ERROR_BUSY,
    LS_ERROR_CANCELLED,
    LS_ERROR_SERVER,
    LS_ERROR_UNAVAILABLE,
} ls_error_kind;

/* Why a request ends in an error. */
typedef struct ls_refusal {
    ls_error_kind kind;
    const char *code; /* Static. */
    char param[64];   /* The field at fault, or "". */
    ls_error error;
} ls_refusal;

/* Records all four and returns LS_ERR_INPUT. The param may be NULL, and refusal->error.message may
 * be among the arguments. */
#define ls_refuse(refusal, kind, code, param, ...)                                                 \
    (ls_refusal_label(refusal, kind, code, param),                                                 \
     ls_fail(&(refusal)->error, LS_ERR_INPUT, __VA_ARGS__))
#define ls_refuse_value(refusal, param, ...)                                                       \
    ls_refuse(refusal, LS_ERROR_INVALID, "invalid_value", param, __VA_ARGS__)
void ls_refusal_label(ls_refusal *self, ls_error_kind kind, const char *code, const char *param);

/* {"error": {"message", "type", "param", "code"}}, owned by the caller. The param may be NULL.
 * Bytes that are not UTF-8 become '?'. */
json_t *ls_error_body(ls_error_kind kind, const char *code, const char *param, const char *message);

/* What an error's type means, in HTTP and as a status. A type not known here is a server's fault.
 */
int ls_error_body_http_status(const json_t *body);
ls_status ls_error_body_status(const json_t *body);

/* A request, with its body still packed so that another thread can read it. */
typedef struct ls_envelope {
    json_t *id;    /* A string or an integer; NULL if there is none that can be used. */
    json_t *op;    /* A string. */
    json_t *key;   /* A string, or NULL. */
    ls_bytes body; /* Points into the message; an empty map if there was none. */
} ls_envelope;

/* Free *out even after a failure, when it may still have the id to answer to. */
ls_status ls_envelope_read(ls_bytes message, ls_envelope *out, ls_refusal *refusal);
void ls_envelope_free(ls_envelope *self);

/* The key and the body may be NULL. */
void ls_pack_request(ls_buffer *out, const char *id, const char *op, const char *key,
                     const json_t *body);

/* All of a reply but its body, which must follow. The id may be NULL. */
void ls_pack_reply_head(ls_buffer *out, const json_t *id, const char *event);
