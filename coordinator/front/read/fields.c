#include "coordinator/front/read/fields.h"

#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "common/log.h"
#include "common/random.h"
#include "common/words.h"
#include "coordinator/front/read/field_table.h"

#define INVALID(...) ls_refuse_value(refusal, row->name, __VA_ARGS__)

/* The values read so far, by their row's offset: some fields have several spellings. */
typedef const json_t *values_seen[sizeof(ls_body_fields)];

static bool are_equal(const json_t *a, const json_t *b)
{
    return json_is_number(a) && json_is_number(b) ? json_number_value(a) == json_number_value(b)
                                                  : json_equal(a, b);
}

static ls_status check_neutral(const ls_field_row *row, const json_t *value, ls_refusal *refusal)
{
    json_t *neutrals = json_loads(row->neutral, 0, NULL);
    bool neutral = false, any = json_array_size(neutrals) > 0;
    for (size_t i = 0; i < json_array_size(neutrals); i++)
        neutral |= are_equal(json_array_get(neutrals, i), value);
    json_decref(neutrals);
    if (neutral)
        return LS_OK;
    return ls_refuse(refusal, LS_ERROR_INVALID, "unsupported_parameter", row->name,
                     "%s is not supported: %s; leave it out%s%.*s", row->name, row->reason,
                     any ? ", or give " : "", (int)strlen(row->neutral) - 2, row->neutral + 1);
}

static ls_status read_integer(const ls_field_row *row, const json_t *value, int64_t *out,
                              ls_refusal *refusal)
{
    /* Some clients write every number as a real. */
    double number = json_number_value(value);
    bool whole = json_is_integer(value) ||
                 (json_is_real(value) && number == trunc(number) && fabs(number) <= 0x1p53);
    if (!whole && isinf(row->most))
        return INVALID("%s must be an integer that fits 64 bits, with its sign", row->name);
    if (!whole || number < row->least || number > row->most)
        return INVALID("%s must be an integer from %.0f to %.0f", row->name, row->least, row->most);
    *out = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return LS_OK;
}

static ls_status check_shape(const ls_field_row *row, const json_t *value, ls_refusal *refusal)
{
    static const char *const wanted[] = {[LS_FIELD_TEXT] = "a string",
                                         [LS_FIELD_LIST] = "an array",
                                         [LS_FIELD_TEXT_OR_LIST] = "a string or an array",
                                         [LS_FIELD_OBJECT] = "an object"};
    ls_field_type type = row->type;
    bool fits = json_is_string(value)  ? type == LS_FIELD_TEXT || type == LS_FIELD_TEXT_OR_LIST
                : json_is_array(value) ? type == LS_FIELD_LIST || type == LS_FIELD_TEXT_OR_LIST
                                       : type == LS_FIELD_OBJECT && json_is_object(value);
    if (!fits && type != LS_FIELD_ANY)
        return INVALID("%s must be %s", row->name, wanted[type]);
    size_t size = json_string_length(value) + json_array_size(value) + json_object_size(value);
    if ((double)size > row->most)
        return INVALID("%s is past its limit of %.0f %s; shorten it", row->name, row->most,
                       json_is_string(value) ? "bytes" : "items");
    return LS_OK;
}

static ls_status read_field(const ls_field_row *row, json_t *value, ls_body_fields *fields,
                            ls_refusal *refusal)
{
    union {
        bool flag;
        int64_t wide;
        int32_t narrow;
        float real;
        json_t *value;
    } unkept = {.value = NULL};
    void *place = row->offset < 0 ? (char *)&unkept : (char *)fields + row->offset;
    int64_t integer;
    switch (row->type) {
    case LS_FIELD_BOOLEAN:
        if (!json_is_boolean(value))
            return INVALID("%s must be true or false", row->name);
        *(bool *)place = json_is_true(value);
        return LS_OK;
    case LS_FIELD_INT64:
        return read_integer(row, value, place, refusal);
    case LS_FIELD_INT32:
        LS_TRY(read_integer(row, value, &integer, refusal));
        *(int32_t *)place = (int32_t)integer;
        return LS_OK;
    case LS_FIELD_FLOAT:
        if (!json_is_number(value) || json_number_value(value) < row->least ||
            json_number_value(value) > row->most)
            return INVALID("%s must be a number from %g to %g", row->name, row->least, row->most);
        *(float *)place = row->offset < 0 ? 0 : (float)json_number_value(value);
        return LS_OK;
    case LS_FIELD_UNSUPPORTED:
        return check_neutral(row, value, refusal);
    default:
        LS_TRY(check_shape(row, value, refusal));
        *(json_t **)place = value;
        return LS_OK;
    }
}

static const ls_field_row *find_row(const char *name, unsigned forms)
{
    for (const ls_field_row *row = ls_field_table; row->name; row++) {
        if ((row->forms & forms) && strcmp(row->name, name) == 0)
            return row;
    }
    return NULL;
}

/* Names that share a hash share a warning, so that clients cannot fill the log. */
static void warn_once(const char *name)
{
    static atomic_bool warned[1024];
    uint64_t hash = 0;
    for (const char *byte = name; *byte; byte++)
        hash = ls_random(hash, (unsigned char)*byte);
    if (atomic_exchange(&warned[hash % LS_COUNT(warned)], true))
        return;
    int size =
        (int)strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    ls_log(LS_LOG_WARNING, "requests have the unknown field \"%.*s\", which is ignored",
           LS_MIN(size, 64), name);
}

/* The first of these forms, as its sender would call it. */
static const char *form_name(unsigned forms)
{
    return forms & LS_FORM_COMPLETION           ? "a completion"
           : forms & LS_FORM_CHAT               ? "a chat"
           : forms & LS_FORM_TOKENIZE           ? "a text to tokenize"
           : forms & LS_FORM_TOKENIZE_CHAT      ? "a chat to tokenize"
           : forms & LS_FORM_DETOKENIZE         ? "a request to detokenize"
           : forms & LS_FORM_STREAM_OPTIONS     ? "stream_options"
           : forms & LS_FORM_STRUCTURED_OUTPUTS ? "structured_outputs"
           : forms & LS_FORM_DEFAULTS           ? "--override-generation-config"
                                                : "this operation";
}

static ls_status refuse_unknown(unsigned form, const char *name, ls_refusal *refusal)
{
    ls_suggestion meant = {0};
    for (const ls_field_row *row = ls_field_table; row->name && strlen(name) < LS_NAME_SIZE;
         row++) {
        if (row->forms & form)
            ls_suggestion_consider(&meant, name, row->name);
    }
    if (*meant.name && !find_row(name, ~0U))
        return ls_refuse(refusal, LS_ERROR_INVALID, "unknown_parameter", name,
                         "\"%s\" is not a field; did you mean %s?", name, meant.name);
    if (form == LS_FORM_DEFAULTS)
        return ls_refuse(refusal, LS_ERROR_INVALID, "unknown_parameter", name,
                         "\"%.100s\" cannot have a default; give max_new_tokens, or a sampler's "
                         "number such as temperature",
                         name);
    const ls_field_row *elsewhere = form == LS_FORM_EMPTY ? NULL : find_row(name, ~0U);
    if (elsewhere)
        return ls_refuse(refusal, LS_ERROR_INVALID, "unknown_parameter", name,
                         "\"%s\" is not a field of %s, but of %s; move or remove it", name,
                         form_name(form), form_name(elsewhere->forms));
    return ls_refuse(
        refusal, LS_ERROR_INVALID, "unknown_parameter", name, "\"%.100s\" is not a field of %s; %s",
        name, form_name(form),
        form == LS_FORM_EMPTY
            ? "remove it"
            : "check its spelling, remove it, or give lockstep --ignore-unknown-fields");
}

static ls_status read_object(unsigned form, const json_t *object, bool lenient, values_seen seen,
                             ls_body_fields *fields, ls_refusal *refusal)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value)
    {
        const ls_field_row *row = find_row(name, form);
        if (!row && !lenient)
            return refuse_unknown(form, name, refusal);
        if (!row)
            warn_once(name);
        if (!row || json_is_null(value))
            continue;
        LS_TRY(read_field(row, value, fields, refusal));
        if (row->offset < 0)
            continue;
        if (seen[row->offset] && !are_equal(seen[row->offset], value))
            return INVALID("%s is also given in another spelling, with another value; keep one",
                           row->name);
        seen[row->offset] = value;
    }
    return LS_OK;
}

ls_status ls_body_fields_read(ls_form form, const json_t *body, bool lenient,
                              ls_body_fields *fields, ls_refusal *refusal)
{
    if (!json_is_object(body))
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "body",
                         "the body must be a map of fields");
    values_seen seen = {0};
    LS_TRY(read_object(form, body, lenient, seen, fields, refusal));
    const ls_field_values *given = &fields->given;
    LS_TRY(
        read_object(LS_FORM_STREAM_OPTIONS, given->stream_options, lenient, seen, fields, refusal));
    return read_object(LS_FORM_STRUCTURED_OUTPUTS, given->structured_outputs, lenient, seen, fields,
                       refusal);
}
