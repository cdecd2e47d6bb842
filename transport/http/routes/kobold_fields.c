#include "transport/http/routes/kobold_fields.h"

#include <math.h>
#include <string.h>

#include "common/json.h"

#define CHOICES_MAX 128
#define IGNORED_MAX 32
#define NAME_BYTES_MAX 48

static const struct {
    const char *name;
    const char *ours;  /* NULL: it is read below. */
    const char *under; /* The field that turns it on, if another. Clients send both regardless. */
} fields[] = {
    {"prompt", "prompt", NULL},
    {"n", "n", NULL},
    {"temperature", "temperature", NULL},
    {"top_k", "top_k", NULL},
    {"top_p", "top_p", NULL},
    {"min_p", "min_p", NULL},
    {"top_a", "top_a", NULL},
    {"tfs", "tfs", "tfs"}, /* To Kobold, 0 is off as well. */
    {"typical", "typical_p", "typical"},
    {"eta_cutoff", "eta_cutoff", NULL},
    {"eps_cutoff", "epsilon_cutoff", NULL},
    {"nsigma", "nsigma", NULL},
    {"rep_pen", "repetition_penalty", NULL},
    {"presence_penalty", "presence_penalty", NULL},
    {"dynatemp_exponent", "dynatemp_exponent", "dynatemp_range"},
    {"smoothing_factor", "smoothing_factor", NULL},
    {"smoothing_curve", "smoothing_curve", "smoothing_factor"},
    {"mirostat", "mirostat_mode", NULL},
    {"mirostat_tau", "mirostat_tau", "mirostat"},
    {"mirostat_eta", "mirostat_eta", "mirostat"},
    {"xtc_probability", "xtc_probability", NULL},
    {"xtc_threshold", "xtc_threshold", "xtc_probability"},
    {"dry_multiplier", "dry_multiplier", NULL},
    {"dry_base", "dry_base", "dry_multiplier"},
    {"dry_allowed_length", "dry_allowed_length", "dry_multiplier"},
    {"dry_penalty_last_n", "dry_range", "dry_multiplier"},
    {"dry_sequence_breakers", "dry_sequence_breakers", "dry_multiplier"},
    {"logit_bias", "logit_bias", "logit_bias"},
    {"banned_tokens", "bad_words", "banned_tokens"},
    {"grammar", "guided_grammar", "grammar"},
    {"sampler_seed", "seed", NULL},
    {"stop_sequence", "stop", "stop_sequence"},
    {"include_stop_str_in_output", "include_stop_str_in_output", NULL},
    {"use_default_badwordsids", "ignore_eos", "use_default_badwordsids"},
    {"bypass_eos", "ignore_eos", "bypass_eos"},
    {"max_length", NULL, NULL},
    {"max_context_length", NULL, NULL},
    {"dynatemp_range", NULL, NULL},
    {"memory", NULL, NULL},
    {"genkey", NULL, NULL},
    {"quiet", NULL, NULL}, /* Prompts are never logged. */
};

static bool is_on(const json_t *value)
{
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

/* Leaves *out as it is if the field is not there. */
static ls_status read_count(const json_t *request, const char *name, int most, int *out,
                            ls_refusal *refusal)
{
    const json_t *value = ls_json_member(request, name);
    double number = json_number_value(value);
    if (value && (number < 1 || number > most || number != trunc(number)))
        return ls_refuse_value(refusal, name, "%s must be an integer from 1 to %d", name, most);
    *out = value ? (int)number : *out;
    return LS_OK;
}

static ls_status add_lengths(const json_t *request, int length, json_t *body, ls_refusal *refusal)
{
    int context = 0;
    LS_TRY(read_count(request, "n", CHOICES_MAX, &(int){0}, refusal));
    LS_TRY(read_count(request, "max_length", INT32_MAX, &length, refusal));
    LS_TRY(read_count(request, "max_context_length", INT32_MAX, &context, refusal));
    if (context > 0 && length > context)
        return ls_refuse_value(refusal, "max_length",
                               "max_length is %d, past max_context_length of %d; lower it", length,
                               context);
    json_object_set_new(body, "max_tokens", json_integer(length));
    if (context > 0)
        json_object_set_new(body, "truncate_prompt_tokens",
                            json_integer(LS_MAX(context - length, 1)));
    return LS_OK;
}

static ls_status add_temperatures(const json_t *request, json_t *body, ls_refusal *refusal)
{
    const json_t *range = ls_json_member(request, "dynatemp_range"),
                 *given = ls_json_member(request, "temperature");
    if (!is_on(range))
        return LS_OK;
    double middle = given ? json_number_value(given) : 1, reach = json_number_value(range);
    if (reach <= 0 || reach > 1000)
        return ls_refuse_value(refusal, "dynatemp_range",
                               "dynatemp_range must be a number from 0 to 1000");
    json_object_set_new(body, "dynatemp_min", json_real(fmax(middle - reach, 0)));
    json_object_set_new(body, "dynatemp_max", json_real(middle + reach));
    return LS_OK;
}

/* KoboldCpp's clients send the start of the prompt apart, as `memory`. */
static ls_status check_texts(const json_t *request, json_t *body, ls_refusal *refusal)
{
    static const char *const names[] = {"prompt", "memory", "genkey"};
    for (size_t i = 0; i < LS_COUNT(names); i++) {
        if (!json_is_string(ls_json_member(request, names[i])) &&
            (i == 0 || ls_json_member(request, names[i])))
            return ls_refuse_value(refusal, names[i], "%s must be a string", names[i]);
    }
    if (json_string_length(ls_json_member(request, "genkey")) > LS_ID_BYTES_MAX)
        return ls_refuse_value(refusal, "genkey",
                               "genkey is past its limit of %d bytes; shorten it", LS_ID_BYTES_MAX);
    const json_t *memory = ls_json_member(request, "memory"),
                 *prompt = ls_json_member(request, "prompt");
    if (is_on(memory)) {
        ls_buffer whole = {0};
        ls_buffer_append(&whole, json_string_value(memory), json_string_length(memory));
        ls_buffer_append(&whole, json_string_value(prompt), json_string_length(prompt));
        json_object_set_new(body, "prompt", json_stringn_nocheck(whole.data, whole.size));
        ls_buffer_free(&whole);
    }
    return LS_OK;
}

/* Kobold's clients always send settings that only KoboldAI has, so those cannot be refused. */
static void rename_fields(const json_t *request, json_t *body, json_t *ignored)
{
    const char *name;
    json_t *value;
    json_object_foreach((json_t *)request, name, value)
    {
        size_t row = 0;
        while (row < LS_COUNT(fields) && strcmp(fields[row].name, name) != 0)
            row++;
        if (row < LS_COUNT(fields)) {
            if (fields[row].ours &&
                (!fields[row].under || is_on(ls_json_member(request, fields[row].under))))
                json_object_set(body, fields[row].ours, value);
        } else if (is_on(value) && json_array_size(ignored) < IGNORED_MAX) {
            size_t plain = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");
            bool fits = plain > 0 && plain <= NAME_BYTES_MAX && !name[plain];
            json_array_append_new(ignored, json_string(fits ? name : "?"));
        }
    }
}

ls_status ls_kobold_translate(const json_t *request, int max_length, json_t **out, json_t *ignored,
                              ls_refusal *refusal)
{
    json_t *body = json_pack("{s:b}", "stream", true);
    rename_fields(request, body, ignored);
    ls_status status = check_texts(request, body, refusal);
    if (status == LS_OK)
        status = add_lengths(request, max_length, body, refusal);
    if (status == LS_OK)
        status = add_temperatures(request, body, refusal);
    *out = status == LS_OK ? body : NULL;
    if (status != LS_OK)
        json_decref(body);
    return status;
}

const char *ls_kobold_name(const char *ours)
{
    for (size_t row = 0; row < LS_COUNT(fields); row++) {
        if (fields[row].ours && strcmp(fields[row].ours, ours) == 0)
            return fields[row].name;
    }
    return strcmp(ours, "max_tokens") == 0 ? "max_length" : ours;
}
