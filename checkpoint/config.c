#include "checkpoint/config.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/architecture.h"
#include "checkpoint/config/fields.h"
#include "checkpoint/config/model.h"
#include "checkpoint/gguf/model.h"
#include "common/file.h"
#include "common/memory.h"

#define FILE_SIZE_MAX (16 << 20)

/* model_type decides, as in transformers; the class only has to be one that generates text. */
static const ls_architecture *read_architecture(const ls_fields *config)
{
    const char *class_name =
        json_string_value(json_array_get(ls_field(config, "architectures"), 0));
    const char *type = ls_field_text(config, "model_type", class_name);
    const ls_architecture *found = type ? ls_architecture_find(type) : NULL;
    if (found && (!class_name || ls_architecture_find(class_name)))
        return found;

    char *supported = ls_architecture_list();
    if (!type)
        ls_fields_fail(config, "there is no model_type; it must be one of %s", supported);
    else if (!found)
        ls_fields_fail(config, "the model type \"%.64s\" is not supported; use one of %s", type,
                       supported);
    else
        ls_fields_fail(config, "the architecture \"%.64s\" is not supported; use a %s model",
                       class_name, found->class_name);
    free(supported);
    return NULL;
}

/* transformers lets any text model stand behind a vision tower, and another would run wrongly. */
static void check_text_model(const ls_fields *config, const ls_architecture *architecture)
{
    const char *wanted = architecture->text_type;
    const char *type =
        json_string_value(json_object_get(ls_field(config, "text_config"), "model_type"));
    const ls_architecture *found = type ? ls_architecture_find(type) : NULL;
    if (wanted && type && (!found || ls_architecture_text(found) != ls_architecture_find(wanted)))
        ls_fields_fail(config,
                       "the text model type \"%.64s\" is not supported; use a %s model whose "
                       "text_config is of the type %s",
                       type, architecture->model_type, wanted);
}

static void read_storage(const ls_fields *config, ls_config *out)
{
    ls_quantization_read(config, &out->quantization);
    const char *key = ls_field(config, "dtype") ? "dtype" : "torch_dtype";
    const char *name = ls_field_text(config, key, "float32");
    name += strncmp(name, "torch.", 6) == 0 ? 6 : 0;
    for (out->dtype = LS_BF16; strcmp(name, ls_dtype_name(out->dtype)) != 0; out->dtype--) {
        if (out->dtype == LS_F32) {
            ls_fields_reject(config, key, "bfloat16, float16 or float32");
            break;
        }
    }
}

/* An id outside the vocabulary, such as -1 for "none", can never come up. */
static void add_eos(const ls_fields *file, double id, ls_config *out)
{
    bool needless = id < 0 || id >= out->vocabulary;
    for (int i = 0; i < out->eos_count; i++)
        needless |= out->eos[i] == id;
    if (needless)
        return;
    if (out->eos_count < LS_EOS_MAX)
        out->eos[out->eos_count++] = (int32_t)id;
    else
        ls_fields_fail(file, "there are more than %d EOS ids; remove some", LS_EOS_MAX);
}

static void read_eos(const ls_fields *file, ls_config *out)
{
    const json_t *ids = ls_field(file, "eos_token_id");
    size_t count = json_is_array(ids) ? json_array_size(ids) : ids != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;
        double number = json_number_value(id);
        if (json_is_number(id) && number == floor(number))
            add_eos(file, number, out);
        else
            ls_fields_reject(file, "eos_token_id", "a token id or a list of them");
    }
}

static ls_suggested_sampling read_suggested(const ls_fields *generation)
{
    int32_t top_k = ls_field_whole(generation, "top_k", 0, -1, INT32_MAX);
    return (ls_suggested_sampling){
        .temperature = (float)ls_field_number(generation, "temperature", 1, 0, 1e6),
        .top_p = (float)ls_field_number(generation, "top_p", 1, 0, 1),
        .min_p = (float)ls_field_number(generation, "min_p", 0, 0, 1),
        .repetition_penalty =
            (float)ls_field_number(generation, "repetition_penalty", 1, 1e-6, 1e6),
        .top_k = LS_MAX(top_k, 0),
        .max_new_tokens = ls_field_whole(generation, "max_new_tokens", 0, 0, INT32_MAX),
    };
}

static ls_status read_config(const ls_fields *config, const ls_fields *generation, ls_config *out)
{
    out->architecture = read_architecture(config);
    if (!out->architecture)
        return LS_ERR_CHECKPOINT;
    check_text_model(config, out->architecture);
    read_storage(config, out);
    json_t *defaults;
    const char *text = out->architecture->defaults;
    LS_TRY(config->err->status);
    LS_TRY(ls_json_parse(text, strlen(text), "the table of architectures", &defaults, config->err));
    ls_model_read(config, defaults, out);
    read_eos(config, out);
    read_eos(generation, out);
    if (out->eos_count == 0 && !json_object_get(config->object, "eos_token_id"))
        read_eos(&(ls_fields){defaults, config->origin, config->err}, out);
    json_decref(defaults);
    out->suggested = read_suggested(generation);
    return config->err->status;
}

static ls_status parse_if_given(const char *text, const char *origin, json_t **out, ls_error *err)
{
    return text ? ls_json_parse(text, strlen(text), origin, out, err) : LS_OK;
}

/* A multimodal config describes its text model in text_config. Moves that to the top level. */
static void lift_text_config(json_t *config)
{
    static const char *const outer[] = {
        "model_type",          "architectures",      "dtype", "torch_dtype", "eos_token_id",
        "quantization_config", "tie_word_embeddings"};
    json_t *text = json_copy(json_object_get(config, "text_config"));
    for (size_t i = 0; i < LS_COUNT(outer); i++) {
        if (ls_field(&(ls_fields){.object = config}, outer[i]))
            json_object_del(text, outer[i]);
    }
    json_object_update(config, text);
    json_decref(text);
}

static void apply_overrides(json_t *config, json_t *changes)
{
    lift_text_config(changes);
    /* New rope_parameters replace the scaling under either name, but need not repeat theta. */
    if (json_object_get(changes, "rope_parameters")) {
        json_t *theta = json_object_get(json_object_get(config, "rope_parameters"), "rope_theta");
        if (theta)
            json_object_set(config, "rope_theta", theta);
        json_object_del(config, "rope_scaling");
    }
    /* Changes under the older names hold in a config that has the newer ones too. */
    json_t *newer = json_object_get(config, "rope_parameters");
    if (json_object_get(newer, "full_attention"))
        newer = json_object_get(newer, "full_attention");
    if (json_is_number(json_object_get(changes, "rope_theta"))) {
        json_object_del(newer, "rope_theta");
        json_object_del(json_object_get(config, "rope_scaling"), "rope_theta");
    }
    if (json_is_null(json_object_get(changes, "rope_scaling")))
        json_object_set_new(newer, "rope_type", json_string("default"));
    json_object_update(config, changes);
}

ls_status ls_config_parse(const char *config, const char *generation, const char *overrides,
                          ls_config *out, ls_error *err)
{
    memset(out, 0, sizeof *out);
    err->status = LS_OK;
    json_t *model = NULL, *suggestions = NULL, *changes = NULL;
    ls_status status = parse_if_given(config, "config.json", &model, err);
    if (status == LS_OK)
        status = parse_if_given(generation, "generation_config.json", &suggestions, err);
    if (status == LS_OK)
        status = parse_if_given(overrides, "--hf-overrides", &changes, err);
    if (status == LS_OK) {
        lift_text_config(model);
        if (changes)
            apply_overrides(model, changes);
        status = read_config(&(ls_fields){model, "config.json", err},
                             &(ls_fields){suggestions, "generation_config.json", err}, out);
        if (status != LS_OK && changes)
            ls_error_record(err, status, "with --hf-overrides or --rope-scaling applied, %s",
                            err->message);
    }
    json_decref(model);
    json_decref(suggestions);
    json_decref(changes);
    return status;
}

static ls_status read_text(const char *path, ls_buffer *out, ls_error *err)
{
    LS_TRY(ls_file_read(path, FILE_SIZE_MAX, out, err));
    if (strlen(ls_buffer_text(out)) == out->size)
        return LS_OK;
    return ls_fail(err, LS_ERR_CHECKPOINT, "%s holds NUL bytes; it must be JSON in UTF-8", path);
}

static ls_status refuse_folder(const char *path, ls_error *err)
{
    char *adapter_path = ls_string_format("%s/adapter_config.json", path);
    bool adapter = ls_file_exists(adapter_path);
    free(adapter_path);
    return ls_fail(err, LS_ERR_CHECKPOINT, "%s has no config.json; %s", path,
                   adapter ? "it is an adapter, so give its base as the model, and this folder as "
                             "--lora-modules NAME=FOLDER"
                           : "give the folder of a transformers model");
}

ls_status ls_config_load(const char *path, const char *overrides, ls_config *out, ls_error *err)
{
    if (ls_gguf_is_file(path))
        return ls_gguf_config_load(path, overrides, out, err);
    struct stat info;
    bool folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    char *config_path = ls_string_format("%s%s", path, folder ? "/config.json" : "");
    char *generation_path = ls_string_format("%s/generation_config.json", path);
    /* A broken link must be reported: without the file, the model may never stop. */
    bool suggests = lstat(generation_path, &info) == 0;

    ls_buffer config = {0}, generation = {0};
    ls_status status = folder && lstat(config_path, &info) != 0 && access(path, X_OK) == 0
                           ? refuse_folder(path, err)
                           : read_text(config_path, &config, err);
    if (status == LS_OK && suggests)
        status = read_text(generation_path, &generation, err);
    if (status == LS_OK)
        status =
            ls_config_parse(ls_buffer_text(&config), suggests ? ls_buffer_text(&generation) : NULL,
                            overrides, out, err);
    if (status == LS_OK && folder)
        status = ls_quantization_read_beside(path, &out->quantization, err);
    ls_buffer_free(&config);
    ls_buffer_free(&generation);
    free(config_path);
    free(generation_path);
    return status;
}
