#include "coordinator/front/read/defaults.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/memory.h"

#define FILE_BYTES_MAX (16 << 20)

static const ls_body_fields neutral = {
    .n = 1,
    .best_of = LS_UNSET,
    .max_tokens = LS_UNSET,
    .max_completion_tokens = LS_UNSET,
    .seed = LS_UNSET,
    .top_logprobs = LS_UNSET,
    .prompt_logprobs = LS_UNSET,
    .include_reasoning = true,
    .sampling = {.temperature = 1,
                 .top_p = 1,
                 .repetition_penalty = 1,
                 .tfs = 1,
                 .typical_p = 1,
                 .dynatemp_exponent = 1,
                 .smoothing_curve = 1,
                 .xtc_threshold = 0.1F,
                 .mirostat_tau = 5,
                 .mirostat_eta = 0.1F,
                 .dry_base = 1.75F,
                 .dry_allowed_length = 2,
                 .dry_max_ngram = 50},
};

static ls_status parse_object(const char *text, const char *origin, json_t **out, ls_error *err)
{
    json_error_t fault;
    *out = json_loads(text, JSON_DECODE_ANY, &fault);
    if (!*out)
        return ls_fail(err, LS_ERR_OPTION,
                       "%s is not a JSON object: line %d: %s; write it as {\"a\": 1}", origin,
                       fault.line, fault.text);
    if (!json_is_object(*out))
        return ls_fail(err, LS_ERR_OPTION, "%s is not a JSON object; write it as {\"a\": 1}",
                       origin);
    return LS_OK;
}

static ls_status apply(ls_defaults *self, const json_t *values, const char *origin, ls_error *err)
{
    ls_refusal refusal;
    if (ls_body_fields_read(LS_FORM_DEFAULTS, values, false, &self->fields, &refusal) != LS_OK)
        return ls_fail(err, LS_ERR_OPTION, "%s: %s", origin, refusal.error.message);
    if (json_is_number(json_object_get(values, "max_new_tokens")))
        self->tokens_max = (int32_t)self->fields.max_new_tokens;
    return LS_OK;
}

/* Such a file is written for transformers, so only what vLLM takes from it counts. */
static ls_status apply_file(ls_defaults *self, const char *given, ls_error *err)
{
    static const char *const taken[] = {"temperature", "top_k",          "top_p",
                                        "min_p",       "max_new_tokens", "repetition_penalty"};
    struct stat info;
    bool folder = stat(given, &info) == 0 && S_ISDIR(info.st_mode);
    char *path = ls_string_format("%s%s", given, folder ? "/generation_config.json" : "");
    ls_buffer text = {0};
    json_t *file = NULL, *values = json_object();
    ls_status status = ls_file_read(path, FILE_BYTES_MAX, &text, err);
    if (status != LS_OK)
        status = ls_fail(err, LS_ERR_OPTION,
                         "--generation-config takes auto, vllm, or a folder with a "
                         "generation_config.json, but %s",
                         err->message);
    if (status == LS_OK)
        status = parse_object(ls_buffer_text(&text), path, &file, err);
    for (size_t i = 0; i < LS_COUNT(taken); i++)
        (void)json_object_set(values, taken[i], json_object_get(file, taken[i]));
    if (status == LS_OK)
        status = apply(self, values, path, err);
    self->eos = json_incref(json_object_get(file, "eos_token_id"));
    json_decref(values);
    json_decref(file);
    ls_buffer_free(&text);
    free(path);
    return status;
}

static ls_status apply_overrides(ls_defaults *self, const char *text, ls_error *err)
{
    const char *origin = "--override-generation-config";
    json_t *values;
    ls_status status = parse_object(text, origin, &values, err);
    if (status == LS_OK)
        status = apply(self, values, origin, err);
    json_decref(values);
    return status;
}

ls_status ls_defaults_load(const ls_suggested_sampling *model, const ls_request_settings *settings,
                           ls_defaults *out, ls_error *err)
{
    *out = (ls_defaults){.fields = neutral};
    ls_body_fields *fields = &out->fields;
    fields->return_tokens_as_token_ids = settings->return_tokens_as_token_ids;
    fields->disable_any_whitespace = settings->disable_any_whitespace;

    const char *source = settings->generation_config;
    if (!source || strcmp(source, "auto") == 0) {
        fields->sampling.temperature = model->temperature;
        fields->sampling.top_k = model->top_k;
        fields->sampling.top_p = model->top_p;
        fields->sampling.min_p = model->min_p;
        fields->sampling.repetition_penalty = model->repetition_penalty;
        fields->max_new_tokens = model->max_new_tokens;
    } else if (strcmp(source, "vllm") != 0 && strcmp(source, "aphrodite") != 0) {
        LS_TRY(apply_file(out, source, err));
    }
    if (settings->override_generation_config)
        LS_TRY(apply_overrides(out, settings->override_generation_config, err));
    if (settings->default_chat_template_kwargs)
        LS_TRY(parse_object(settings->default_chat_template_kwargs,
                            "--default-chat-template-kwargs", &out->template_variables, err));
    return LS_OK;
}

void ls_defaults_free(ls_defaults *self)
{
    json_decref(self->eos);
    json_decref(self->template_variables);
    *self = (ls_defaults){0};
}
