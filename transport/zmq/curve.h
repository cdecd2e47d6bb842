/* transport/zmq/curve.h: keys for ZeroMQ's CURVE encryption, as Z85 text. */
#pragma once
#include "common/status.h"

#define LS_CURVE_KEY_CHARACTERS 40

typedef struct ls_curve_keys {
    char public_key[LS_CURVE_KEY_CHARACTERS + 1], secret_key[LS_CURVE_KEY_CHARACTERS + 1];
} ls_curve_keys;

bool ls_curve_key_is_valid(const char *text);

/* The pair that has this valid secret key, or with NULL a new one. */
ls_status ls_curve_keys_make(const char *secret_key, ls_curve_keys *out, ls_error *err);
