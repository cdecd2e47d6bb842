#include "coordinator/front/read/fields.h"

#include <math.h>
#include <string.h>

#include "common/plan.h"

typedef enum field_type {
    BOOLEAN,
    INTEGER,
    NUMBER,
    TEXT,
    LIST,
    TEXT_OR_LIST,
    OBJECT,
    TEMPLATE,    /* The chat template checks and reads it. */
    UNSUPPORTED, /* Refused unless it is neutral. */
} field_type;

typedef struct field {
    const char *name;
    unsigned forms;
    field_type type;
    ptrdiff_t offset;    /* In ls_fields; -1 if it is not kept. */
    double least, most;  /* Of a number; `most` also bounds the length of a text or a list. */
    const char *neutral; /* The values that change nothing, as a JSON array. */
} field;

enum {
    COMPLETION = LS_FORM_COMPLETION,
    CHAT = LS_FORM_CHAT,
    GENERATING = COMPLETION | CHAT,
    TOKENIZING = LS_FORM_TOKENIZE | LS_FORM_TOKENIZE_CHAT,
    TEMPLATED = CHAT | LS_FORM_TOKENIZE_CHAT,
    STREAM_OPTIONS = LS_FORM_EMPTY << 1,
};

// clang-format off
#define FIELD(name, forms, type, least, most) \
    {#name, forms, type, offsetof(ls_fields, name), least, most, NULL}
#define FLAG(name, forms) FIELD(name, forms, BOOLEAN, 0, 0)
/* The client's own note on a request, which no server lets change the answer. */
#define LABEL(name, type) {#name, GENERATING, type, -1, 0, INFINITY, NULL}
#define FOR_TEMPLATE(name) {#name, TEMPLATED, TEMPLATE, -1, 0, 0, NULL}
#define ONLY(name, forms, ...) {#name, forms, UNSUPPORTED, -1, 0, 0, "[" #__VA_ARGS__ "]"}
#define NEVER(name, forms) {#name, forms, UNSUPPORTED, -1, 0, 0, "[]"}

static const field table[] = {
    FIELD(model, GENERATING | TOKENIZING | LS_FORM_DETOKENIZE, TEXT, 0, INFINITY),
    FIELD(prompt, COMPLETION, TEXT_OR_LIST, 0, INFINITY),
    FIELD(prompt, LS_FORM_TOKENIZE, TEXT, 0, INFINITY),
    FIELD(messages, TEMPLATED, LIST, 0, INFINITY),
    FIELD(tokens, LS_FORM_DETOKENIZE, LIST, 0, INFINITY),
    FIELD(max_tokens, COMPLETION, INTEGER, 0, INT32_MAX),
    FIELD(max_tokens, CHAT, INTEGER, 1, INT32_MAX),
    FIELD(max_completion_tokens, CHAT, INTEGER, 1, INT32_MAX),
    FIELD(n, GENERATING, INTEGER, 1, 16384),
    FIELD(seed, GENERATING, INTEGER, -INFINITY, INFINITY),
    FIELD(temperature, GENERATING, NUMBER, 0, 1000),
    FIELD(top_k, GENERATING, INTEGER, -1, INT32_MAX),
    FIELD(top_p, GENERATING, NUMBER, 0, 1),
    FIELD(min_p, GENERATING, NUMBER, 0, 1),
    FIELD(repetition_penalty, GENERATING, NUMBER, 0.001, 1000),
    FIELD(presence_penalty, GENERATING, NUMBER, -2, 2),
    FIELD(frequency_penalty, GENERATING, NUMBER, -2, 2),
    FIELD(stop, GENERATING, TEXT_OR_LIST, 0, 1024),
    FIELD(stop_token_ids, GENERATING, LIST, 0, 1024),
    FIELD(cache_salt, GENERATING, TEXT, 0, 1024),
    FIELD(top_logprobs, CHAT, INTEGER, 0, LS_LOGPROBS_MAX),
    {"logprobs", COMPLETION, INTEGER, offsetof(ls_fields, top_logprobs), 0, LS_LOGPROBS_MAX, NULL},
    FLAG(logprobs, CHAT),
    FLAG(echo, COMPLETION),
    FLAG(ignore_eos, GENERATING),
    FLAG(include_stop_str_in_output, GENERATING),
    FLAG(add_special_tokens, GENERATING | TOKENIZING),
    FLAG(skip_special_tokens, GENERATING | LS_FORM_DETOKENIZE),
    FLAG(return_token_ids, GENERATING),
    FLAG(return_tokens_as_token_ids, GENERATING),
    FLAG(return_token_strs, TOKENIZING),
    FLAG(stream, GENERATING),
    FIELD(stream_options, GENERATING, OBJECT, 0, 0),
    FLAG(include_usage, STREAM_OPTIONS),
    FLAG(continuous_usage_stats, STREAM_OPTIONS),

    FOR_TEMPLATE(tools),
    FOR_TEMPLATE(documents),
    FOR_TEMPLATE(add_generation_prompt),
    FOR_TEMPLATE(continue_final_message),
    FOR_TEMPLATE(reasoning_effort),
    FOR_TEMPLATE(chat_template_kwargs),

    LABEL(user, TEXT),
    LABEL(safety_identifier, TEXT),
    LABEL(prompt_cache_key, TEXT),
    LABEL(metadata, OBJECT),

    /* OpenAI's. */
    ONLY(best_of, GENERATING, 1),
    ONLY(suffix, COMPLETION, ""),
    ONLY(logit_bias, GENERATING, {}),
    ONLY(response_format, GENERATING, {"type": "text"}),
    ONLY(tool_choice, CHAT, "auto", "none"),
    ONLY(parallel_tool_calls, CHAT, true),
    ONLY(functions, CHAT, []),
    ONLY(function_call, CHAT, "auto", "none"),
    ONLY(modalities, CHAT, ["text"]),
    ONLY(service_tier, CHAT, "auto", "default"),
    ONLY(store, CHAT, false),
    ONLY(verbosity, CHAT, "medium"),
    ONLY(prompt_cache_retention, CHAT, "in_memory"),
    ONLY(prompt_cache_options, CHAT, {}),
    ONLY(include_obfuscation, STREAM_OPTIONS, false),
    NEVER(audio, CHAT),
    NEVER(moderation, CHAT),
    NEVER(prediction, CHAT),
    NEVER(web_search_options, CHAT),

    /* vLLM's. */
    ONLY(echo, CHAT, false),
    ONLY(min_tokens, GENERATING, 0),
    ONLY(use_beam_search, GENERATING, false),
    ONLY(length_penalty, GENERATING, 1),
    ONLY(early_stopping, GENERATING, false),
    ONLY(spaces_between_special_tokens, GENERATING, true),
    ONLY(bad_words, GENERATING, []),
    ONLY(logits_processors, GENERATING, []),
    ONLY(priority, GENERATING, 0),
    ONLY(include_reasoning, CHAT, true),
    NEVER(allowed_token_ids, GENERATING),
    NEVER(prompt_logprobs, GENERATING),
    NEVER(prompt_embeds, COMPLETION),
    NEVER(truncate_prompt_tokens, GENERATING),
    NEVER(request_id, GENERATING),
    NEVER(chat_template, TEMPLATED),
    NEVER(structured_outputs, GENERATING),
    NEVER(guided_json, GENERATING),
    NEVER(guided_regex, GENERATING),
    NEVER(guided_choice, GENERATING),
    NEVER(guided_grammar, GENERATING),

    /* Aphrodite's. */
    ONLY(top_a, GENERATING, 0),
    ONLY(tfs, GENERATING, 1),
    ONLY(typical_p, GENERATING, 1),
    ONLY(eta_cutoff, GENERATING, 0),
    ONLY(epsilon_cutoff, GENERATING, 0),
    ONLY(smoothing_factor, GENERATING, 0),
    ONLY(mirostat_mode, GENERATING, 0),
    ONLY(xtc_probability, GENERATING, 0),
    ONLY(dry_multiplier, GENERATING, 0),
    ONLY(nsigma, GENERATING, 0),
    ONLY(no_repeat_ngram_size, GENERATING, 0),
    ONLY(temperature_last, GENERATING, false),
};
// clang-format on

#define INVALID(...) ls_refuse(refusal, LS_ERROR_INVALID, "invalid_value", row->name, __VA_ARGS__)

static ls_status check_neutral(const field *row, const json_t *value, ls_refusal *refusal)
{
    json_t *neutrals = json_loads(row->neutral, 0, NULL);
    bool neutral = false, any = json_array_size(neutrals) > 0;
    for (size_t i = 0; i < json_array_size(neutrals); i++) {
        const json_t *each = json_array_get(neutrals, i);
        neutral |= json_is_number(each) && json_is_number(value)
                       ? json_number_value(each) == json_number_value(value)
                       : json_equal(each, value);
    }
    json_decref(neutrals);
    if (neutral)
        return LS_OK;
    return ls_refuse(refusal, LS_ERROR_INVALID, "unsupported_parameter", row->name,
                     "%s is not supported; leave it out%s%.*s", row->name, any ? ", or give " : "",
                     (int)strlen(row->neutral) - 2, row->neutral + 1);
}

static ls_status read_integer(const field *row, const json_t *value, int64_t *out,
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

static ls_status check_shape(const field *row, const json_t *value, ls_refusal *refusal)
{
    static const char *const wanted[] = {[TEXT] = "a string",
                                         [LIST] = "an array",
                                         [TEXT_OR_LIST] = "a string or an array",
                                         [OBJECT] = "an object"};
    bool fits = json_is_string(value)  ? row->type == TEXT || row->type == TEXT_OR_LIST
                : json_is_array(value) ? row->type == LIST || row->type == TEXT_OR_LIST
                                       : row->type == OBJECT && json_is_object(value);
    if (!fits)
        return INVALID("%s must be %s", row->name, wanted[row->type]);
    if ((double)(json_string_length(value) + json_array_size(value)) > row->most)
        return INVALID("%s is past its limit of %.0f %s; shorten it", row->name, row->most,
                       json_is_array(value) ? "items" : "bytes");
    return LS_OK;
}

static ls_status read_field(const field *row, json_t *value, ls_fields *fields, ls_refusal *refusal)
{
    void *place = (char *)fields + LS_MAX(row->offset, 0);
    switch (row->type) {
    case BOOLEAN:
        if (!json_is_boolean(value))
            return INVALID("%s must be true or false", row->name);
        *(bool *)place = json_is_true(value);
        return LS_OK;
    case INTEGER:
        return read_integer(row, value, place, refusal);
    case NUMBER:
        if (!json_is_number(value) || json_number_value(value) < row->least ||
            json_number_value(value) > row->most)
            return INVALID("%s must be a number from %g to %g", row->name, row->least, row->most);
        *(double *)place = json_number_value(value);
        return LS_OK;
    case TEMPLATE:
        return LS_OK;
    case UNSUPPORTED:
        return check_neutral(row, value, refusal);
    default:
        LS_TRY(check_shape(row, value, refusal));
        if (row->offset >= 0)
            *(json_t **)place = value;
        return LS_OK;
    }
}

static const field *find_row(const char *name, unsigned forms)
{
    for (const field *row = table; row < table + LS_COUNT(table); row++) {
        if ((row->forms & forms) && strcmp(row->name, name) == 0)
            return row;
    }
    return NULL;
}

static ls_status read_object(unsigned form, const json_t *object, ls_fields *fields,
                             ls_refusal *refusal)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)object, name, value)
    {
        const field *row = find_row(name, form);
        if (!row)
            return ls_refuse(refusal, LS_ERROR_INVALID, "unknown_parameter", name,
                             "\"%.100s\" is not a field of %s; %s", name,
                             form == STREAM_OPTIONS ? "stream_options" : "this operation",
                             find_row(name, ~0U) ? "it belongs elsewhere, so move or remove it"
                                                 : "check its spelling, or remove it");
        if (!json_is_null(value))
            LS_TRY(read_field(row, value, fields, refusal));
    }
    return LS_OK;
}

ls_status ls_fields_read(ls_form form, const json_t *body, ls_fields *fields, ls_refusal *refusal)
{
    if (!json_is_object(body))
        return ls_refuse(refusal, LS_ERROR_INVALID, "invalid_message", "body",
                         "the body must be a map of fields");
    LS_TRY(read_object(form, body, fields, refusal));
    if (fields->stream_options)
        LS_TRY(read_object(STREAM_OPTIONS, fields->stream_options, fields, refusal));
    return LS_OK;
}
