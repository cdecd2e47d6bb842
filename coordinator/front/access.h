/* coordinator/front/access.h: who may do what. Only hashes of the keys are kept; they are compared
 * in constant time, and no message repeats a key. */
#pragma once
#include "common/status.h"

typedef struct ls_access ls_access;

/* As on the command line; any may be NULL. */
typedef struct ls_access_options {
    const char *const *api_keys;
    int api_key_count;
    const char *api_key_file, *admin_key, *admin_key_file;
} ls_access_options;

typedef enum ls_role {
    LS_ROLE_NONE,
    LS_ROLE_USER,
    LS_ROLE_ADMIN,
} ls_role;

/* A file holds a key a line. With neither flag nor file, API keys come from LOCKSTEP_API_KEY,
 * VLLM_API_KEY or APHRODITE_API_KEY, and the admin key from LOCKSTEP_ADMIN_KEY or
 * APHRODITE_ADMIN_KEY. Without options there are no keys at all. The caller owns *out, which is
 * NULL on failure. */
ls_status ls_access_load(const ls_access_options *options, ls_access **out, ls_error *err);

/* The one key that a client shows: an admin key if the options name one, else the first API key
 * as above, else LOCKSTEP_ADMIN_KEY. The caller frees *out, which is NULL if there is none. */
ls_status ls_access_client_key(const ls_access_options *options, char **out, ls_error *err);

/* Reads a file of exactly one key. The caller frees *out, which is NULL on failure. */
ls_status ls_access_read_secret(const char *path, char **out, ls_error *err);

/* How many keys grant exactly this role. */
int ls_access_keys_for(const ls_access *self, ls_role role);

/* key may be NULL. Where there are no API keys, everyone is a user. */
ls_role ls_access_role(const ls_access *self, const char *key, size_t size);

/* Keys that the server knows are numbered from 1 up to their count. Any other, or none, is 0. */
uint32_t ls_access_key_number(const ls_access *self, const char *key, size_t size);
uint32_t ls_access_key_count(const ls_access *self);

/* Clears *self, which may be NULL. */
void ls_access_destroy(ls_access **self);
