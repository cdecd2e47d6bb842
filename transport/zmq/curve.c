#include "transport/zmq/curve.h"

#include <string.h>
#include <zmq.h>

bool ls_curve_key_is_valid(const char *text)
{
    uint8_t key[LS_CURVE_KEY_CHARACTERS / 5 * 4];
    return strlen(text) == LS_CURVE_KEY_CHARACTERS && zmq_z85_decode(key, text);
}

ls_status ls_curve_keys_make(const char *secret_key, ls_curve_keys *out, ls_error *err)
{
    if (secret_key)
        memcpy(out->secret_key, secret_key, sizeof out->secret_key);
    if (secret_key ? zmq_curve_public(out->public_key, secret_key)
                   : zmq_curve_keypair(out->public_key, out->secret_key))
        return ls_fail(err, LS_ERR_OPTION, "this libzmq lacks CURVE; use one built with libsodium");
    return LS_OK;
}
