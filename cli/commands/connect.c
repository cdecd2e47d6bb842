#include "cli/commands/connect.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "coordinator/front/access.h"

#define DEFAULT_ENDPOINT "tcp://127.0.0.1:5555"
#define ENDPOINT_FILE_BYTES_MAX (16 << 20)

static ls_status read_endpoint_file(const char *path, json_t **out, ls_error *err)
{
    if (!ls_file_exists(path))
        return ls_fail(err, LS_ERR_IO,
                       "%s is not there; a server writes it once it is ready and removes it at "
                       "exit, so wait, or see the server's log",
                       path);
    ls_buffer text = {0};
    ls_status status = ls_file_read(path, ENDPOINT_FILE_BYTES_MAX, &text, err);
    *out = json_loadb(ls_buffer_text(&text), text.size, 0, NULL);
    ls_buffer_free(&text);
    if (status == LS_OK && !json_is_string(json_object_get(*out, "zmq")))
        return ls_fail(err, LS_ERR_INPUT,
                       "%s is not JSON with a \"zmq\" endpoint; give the file that `lockstep serve "
                       "--endpoint-file` writes",
                       path);
    return status;
}

ls_status ls_connect(const ls_options *options, ls_client **out, ls_error *err)
{
    *out = NULL;
    if (options->connect && options->endpoint_file)
        return ls_fail(err, LS_ERR_OPTION,
                       "--connect and --endpoint-file both name the server; give one");
    if (options->api_keys.count + !!options->api_key_file + !!options->admin_key +
            !!options->admin_key_file >
        1)
        return ls_fail(err, LS_ERR_OPTION,
                       "a client shows one key; give only one, as the admin key admits all");
    const ls_access_options access = {.api_keys = options->api_keys.items,
                                      .api_key_count = options->api_keys.count,
                                      .api_key_file = options->api_key_file,
                                      .admin_key = options->admin_key,
                                      .admin_key_file = options->admin_key_file};
    char *key;
    LS_TRY(ls_access_client_key(&access, &key, err));

    json_t *file = NULL;
    ls_status status =
        options->endpoint_file ? read_endpoint_file(options->endpoint_file, &file, err) : LS_OK;
    ls_client_config config = {
        .endpoint = file               ? json_string_value(json_object_get(file, "zmq"))
                    : options->connect ? options->connect
                                       : DEFAULT_ENDPOINT,
        .key = key,
        .curve_server_key = options->curve_server_key
                                ? options->curve_server_key
                                : json_string_value(json_object_get(file, "curve_server_key")),
        .timeout = options->timeout,
    };
    if (status == LS_OK)
        status = ls_client_create(&config, out, err);
    json_decref(file);
    free(key);
    return status;
}

ls_status ls_flush_replies(ls_error *err)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return ls_fail(err, LS_ERR_OUTPUT,
                       "cannot write to standard output: %s; check what it is redirected to",
                       strerror(errno));
    return LS_OK;
}
