#include "checkpoint/config/fields.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/json.h"

ls_status ls_json_parse(const char *text, size_t size, const char *origin, json_t **out,
                        ls_error *err)
{
    static const char byte_order_mark[3] = "\xEF\xBB\xBF";
    size_t skip = size >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    /* Python writes integers of any size, as for "no limit", and 4096.0 for 4096. */
    json_error_t flaw;
    *out = json_loadb(text + skip, size - skip, JSON_DECODE_INT_AS_REAL, &flaw);
    if (json_is_object(*out))
        return LS_OK;
    if (!*out)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "%s is not valid JSON: %s at line %d, column %d; correct it, in UTF-8",
                       origin, flaw.text, flaw.line, flaw.column);
    json_decref(*out);
    *out = NULL;
    return ls_fail(err, LS_ERR_CHECKPOINT, "%s is a list; it must be a JSON object", origin);
}

void ls_fields_fail(const ls_fields *self, const char *format, ...)
{
    if (self->err->status != LS_OK)
        return;
    char message[sizeof self->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ls_error_record(self->err, LS_ERR_CHECKPOINT, "%s: %s", self->origin, message);
}

void ls_fields_reject(const ls_fields *self, const char *key, const char *wanted)
{
    const json_t *value = ls_field(self, key);
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
    ls_fields_fail(self, "%s is %.80s, but must be %s; correct it", key, text ? text : "missing",
                   wanted);
    free(text);
}

const json_t *ls_field(const ls_fields *self, const char *key)
{
    return ls_json_member(self->object, key);
}

static double bounded(const ls_fields *self, const char *key, double fallback, double least,
                      double most, bool whole)
{
    const json_t *value = ls_field(self, key);
    if (!value && fallback != LS_REQUIRED)
        return fallback;
    double number = json_number_value(value);
    if (json_is_number(value) && number >= least && number <= most &&
        (!whole || number == floor(number)))
        return number;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a %snumber from %.10g to %.10g", whole ? "whole " : "", least,
             most);
    ls_fields_reject(self, key, wanted);
    return least;
}

int32_t ls_field_whole(const ls_fields *self, const char *key, int32_t fallback, int32_t least,
                       int32_t most)
{
    return (int32_t)bounded(self, key, fallback, least, most, true);
}

double ls_field_number(const ls_fields *self, const char *key, double fallback, double least,
                       double most)
{
    return bounded(self, key, fallback, least, most, false);
}

bool ls_field_flag(const ls_fields *self, const char *key, bool fallback)
{
    const json_t *value = ls_field(self, key);
    if (value && !json_is_boolean(value))
        ls_fields_reject(self, key, "true or false");
    return value ? json_is_true(value) : fallback;
}

const char *ls_field_text(const ls_fields *self, const char *key, const char *fallback)
{
    const json_t *value = ls_field(self, key);
    if (value && !json_is_string(value))
        ls_fields_reject(self, key, "a string");
    return json_is_string(value) ? json_string_value(value) : fallback;
}
