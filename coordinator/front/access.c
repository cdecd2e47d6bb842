#include "coordinator/front/access.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/memory.h"
#include "transport/zmq/protocol.h"

#define KEY_FILE_BYTES_MAX (1 << 20)

typedef struct grant {
    unsigned char hash[crypto_generichash_BYTES];
    ls_role role;
} grant;

struct ls_access {
    ls_buffer grants;
};

/* Keys in clear are gathered in a buffer, each with a NUL after it. */
static ls_status add_key(ls_buffer *keys, const char *key, size_t size, const char *source,
                         ls_error *err)
{
    if (size == 0)
        return ls_fail(err, LS_ERR_OPTION, "%s is empty; give a key, or leave it out", source);
    if (size > LS_KEY_BYTES_MAX)
        return ls_fail(err, LS_ERR_OPTION, "%s has a key past %d bytes; use a shorter one", source,
                       LS_KEY_BYTES_MAX);
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)key[i] <= ' ' || (unsigned char)key[i] > '~')
            return ls_fail(err, LS_ERR_OPTION,
                           "%s has a key with a space or a character outside ASCII; give each key "
                           "alone, and in a file one a line, saved as UTF-8",
                           source);
    }
    ls_buffer_append(keys, key, size);
    ls_buffer_append(keys, "", 1);
    return LS_OK;
}

static void wipe(ls_buffer *secret)
{
    if (secret->data)
        sodium_memzero(secret->data, secret->capacity);
    ls_buffer_free(secret);
}

static ls_status add_lines(ls_buffer *keys, const ls_buffer *file, const char *path,
                           bool comments_refused, ls_error *err)
{
    const char *at = ls_buffer_text(file), *end = at + file->size;
    if (strncmp(at, "\xEF\xBB\xBF", 3) == 0)
        at += 3;
    size_t size_before = keys->size;
    while ((at += strspn(at, " \t\r\n")) < end) {
        const char *line = at;
        while (at < end && *at != '\r' && *at != '\n')
            at++;
        if (*line == '#' &&
            comments_refused) /* Taken as a key, it would admit whoever guessed it. */
            return ls_fail(err, LS_ERR_OPTION,
                           "%s has a comment, which a key file cannot; delete the line", path);
        size_t size = at - line;
        while (line[size - 1] == ' ' || line[size - 1] == '\t')
            size--;
        LS_TRY(add_key(keys, line, size, path, err));
    }
    if (keys->size == size_before)
        return ls_fail(err, LS_ERR_OPTION, "%s holds no key; write one on each line", path);
    return LS_OK;
}

static ls_status add_file(ls_buffer *keys, const char *path, bool comments_refused, ls_error *err)
{
    ls_buffer file = {0};
    ls_status status = ls_file_read(path, KEY_FILE_BYTES_MAX, &file, err);
    if (status == LS_OK)
        status = add_lines(keys, &file, path, comments_refused, err);
    wipe(&file);
    return status;
}

/* An empty variable is refused, like an empty flag: a secret that failed to arrive must not open
 * the server to everyone. */
static ls_status add_variable_if_none(ls_buffer *keys, const char *name, ls_error *err)
{
    const char *key = getenv(name);
    return key && keys->size == 0 ? add_key(keys, key, strlen(key), name, err) : LS_OK;
}

static ls_status add_api_keys(ls_buffer *keys, const ls_access_options *options, ls_error *err)
{
    for (int i = 0; i < options->api_key_count; i++)
        LS_TRY(add_key(keys, options->api_keys[i], strlen(options->api_keys[i]), "--api-key", err));
    if (options->api_key_file)
        LS_TRY(add_file(keys, options->api_key_file, true, err));
    LS_TRY(add_variable_if_none(keys, "LOCKSTEP_API_KEY", err));
    LS_TRY(add_variable_if_none(keys, "VLLM_API_KEY", err));
    return add_variable_if_none(keys, "APHRODITE_API_KEY", err);
}

static ls_status add_admin_keys(ls_buffer *keys, const ls_access_options *options, ls_error *err)
{
    if (options->admin_key)
        LS_TRY(add_key(keys, options->admin_key, strlen(options->admin_key), "--admin-key", err));
    if (options->admin_key_file)
        LS_TRY(add_file(keys, options->admin_key_file, true, err));
    LS_TRY(add_variable_if_none(keys, "LOCKSTEP_ADMIN_KEY", err));
    return add_variable_if_none(keys, "APHRODITE_ADMIN_KEY", err);
}

static grant grant_for(const char *key, size_t size, ls_role role)
{
    grant made = {.role = role};
    crypto_generichash(made.hash, sizeof made.hash, (const unsigned char *)key, size, NULL, 0);
    return made;
}

/* Looks at every grant, whichever matches. */
static ls_role granted(const ls_access *self, const char *key, size_t size)
{
    const grant shown = grant_for(key, size, LS_ROLE_NONE), *grants = (grant *)self->grants.data;
    ls_role role = LS_ROLE_NONE;
    for (size_t i = 0; i < self->grants.size / sizeof *grants; i++) {
        unsigned differs = (unsigned)sodium_memcmp(shown.hash, grants[i].hash, sizeof shown.hash);
        role |= grants[i].role & ~differs;
    }
    return role;
}

static ls_status load_role(ls_access *self, const ls_access_options *options, ls_role role,
                           ls_error *err)
{
    ls_buffer keys = {0};
    ls_status status = role == LS_ROLE_ADMIN ? add_admin_keys(&keys, options, err)
                                             : add_api_keys(&keys, options, err);
    for (size_t at = 0, size; status == LS_OK && at < keys.size; at += size + 1) {
        size = strlen(keys.data + at);
        if (role == LS_ROLE_ADMIN && granted(self, keys.data + at, size) == LS_ROLE_USER)
            status = ls_fail(err, LS_ERR_OPTION,
                             "the admin key is also an API key; choose a different one");
        grant made = grant_for(keys.data + at, size, role);
        ls_buffer_append(&self->grants, &made, sizeof made);
    }
    wipe(&keys);
    return status;
}

ls_status ls_access_load(const ls_access_options *options, ls_access **out, ls_error *err)
{
    *out = NULL;
    if (sodium_init() < 0)
        return ls_fail(err, LS_ERR_IO, "libsodium did not start; check that /dev/urandom exists");
    *out = LS_NEW(ls_access, 1);
    ls_status status = options ? load_role(*out, options, LS_ROLE_USER, err) : LS_OK;
    if (options && status == LS_OK)
        status = load_role(*out, options, LS_ROLE_ADMIN, err);
    if (status != LS_OK)
        ls_access_destroy(out);
    return status;
}

ls_status ls_access_client_key(const ls_access_options *options, char **out, ls_error *err)
{
    ls_buffer keys = {0};
    ls_status status = LS_OK;
    if (!options->admin_key && !options->admin_key_file)
        status = add_api_keys(&keys, options, err);
    if (status == LS_OK && keys.size == 0)
        status = add_admin_keys(&keys, options, err);
    *out = status == LS_OK && keys.size > 0 ? ls_string_copy(keys.data) : NULL;
    wipe(&keys);
    return status;
}

ls_status ls_access_read_secret(const char *path, char **out, ls_error *err)
{
    ls_buffer keys = {0};
    ls_status status = add_file(&keys, path, false, err); /* Z85 has # among its digits. */
    if (status == LS_OK && strlen(ls_buffer_text(&keys)) + 1 != keys.size)
        status =
            ls_fail(err, LS_ERR_OPTION, "%s holds several keys; keep only the secret one", path);
    *out = status == LS_OK ? ls_string_copy(ls_buffer_text(&keys)) : NULL;
    wipe(&keys);
    return status;
}

int ls_access_keys_for(const ls_access *self, ls_role role)
{
    const grant *grants = (grant *)self->grants.data;
    int count = 0;
    for (size_t i = 0; i < self->grants.size / sizeof *grants; i++)
        count += grants[i].role == role;
    return count;
}

ls_role ls_access_role(const ls_access *self, const char *key, size_t size)
{
    ls_role role = key ? granted(self, key, size) : LS_ROLE_NONE;
    return role == LS_ROLE_NONE && ls_access_keys_for(self, LS_ROLE_USER) == 0 ? LS_ROLE_USER
                                                                               : role;
}

uint32_t ls_access_key_count(const ls_access *self)
{
    return (uint32_t)(self->grants.size / sizeof(grant));
}

uint32_t ls_access_key_number(const ls_access *self, const char *key, size_t size)
{
    if (!key || self->grants.size == 0)
        return 0;
    const grant shown = grant_for(key, size, LS_ROLE_NONE), *grants = (grant *)self->grants.data;
    uint32_t number = 0;
    for (uint32_t i = 0; i < ls_access_key_count(self); i++) {
        uint32_t differs = (uint32_t)sodium_memcmp(shown.hash, grants[i].hash, sizeof shown.hash);
        number = (number & differs) | ((i + 1) & ~differs);
    }
    return number;
}

void ls_access_destroy(ls_access **self)
{
    if (!*self)
        return;
    wipe(&(*self)->grants);
    free(*self);
    *self = NULL;
}
