/* transport/zmq/unpack.h: reads msgpack that anyone may have sent, as JSON values.
 *
 * msgpack-c's own reader is not used: it reserves what a header claims (128 GiB for five bytes),
 * stops at a depth of 32, and passes invalid UTF-8 and trailing bytes. Here memory grows only with
 * what was really sent. Every failure is LS_ERR_INPUT. */
#pragma once
#include <jansson.h>

#include "common/status.h"

#define LS_UNPACK_DEPTH_MAX 128

typedef struct ls_bytes {
    const char *data;
    size_t size;
} ls_bytes;

/* A byte can become a value of 40 bytes or a map of 250, so size alone does not bound memory. */
typedef struct ls_unpack_limits {
    size_t values;     /* Keys count too. */
    size_t containers; /* Maps and arrays. */
    bool nul_in_keys;  /* Off for requests, whose readers take keys as C strings. */
} ls_unpack_limits;

/* For a server's replies, in which any token can be a key. */
#define LS_UNPACK_ANYTHING ((ls_unpack_limits){SIZE_MAX, SIZE_MAX, true})

/* The bytes are exactly one value that JSON can express. An integer key becomes its digits, and an
 * integer past 63 bits a real. The caller owns *out, which is NULL on failure. */
ls_status ls_unpack(ls_bytes bytes, ls_unpack_limits limits, json_t **out, ls_error *err);

typedef struct ls_packed_member {
    ls_bytes key, value; /* Both still packed. */
} ls_packed_member;

/* The bytes are exactly one well-formed map, of at most `capacity` members. Finds them without
 * looking at their contents, and allocates nothing. */
ls_status ls_unpack_members(ls_bytes bytes, ls_packed_member *members, int capacity, int *count,
                            ls_error *err);

/* How many leading bytes are whole, valid UTF-8 characters. */
size_t ls_utf8_prefix(const char *text, size_t size);
