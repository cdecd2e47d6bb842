/* checkpoint/config/fields.h: typed reads from a JSON object. A field that is null counts as
 * absent. The first failure stays in *err, whose status starts as LS_OK, and a read that fails
 * returns a value within its bounds. So a caller reads a run of fields and checks once. */
#pragma once
#include <jansson.h>

#include "common/status.h"

#define LS_REQUIRED (-1) /* As a fallback. */

typedef struct ls_fields {
    const json_t *object; /* NULL reads as empty. */
    const char *origin;   /* For messages: "config.json". */
    ls_error *err;
} ls_fields;

/* Parses an object, in which every number is a real. The caller owns *out. */
ls_status ls_json_parse(const char *text, size_t size, const char *origin, json_t **out,
                        ls_error *err);

/* Records "ORIGIN: message", unless an earlier failure is there. */
void ls_fields_fail(const ls_fields *self, const char *format, ...) LS_PRINTF(2, 3);

/* Fails with "KEY is VALUE, but must be WANTED". */
void ls_fields_reject(const ls_fields *self, const char *key, const char *wanted);

const json_t *ls_field(const ls_fields *self, const char *key);

int32_t ls_field_whole(const ls_fields *self, const char *key, int32_t fallback, int32_t least,
                       int32_t most);
double ls_field_number(const ls_fields *self, const char *key, double fallback, double least,
                       double most);
bool ls_field_flag(const ls_fields *self, const char *key, bool fallback);
const char *ls_field_text(const ls_fields *self, const char *key, const char *fallback);
