#include "checkpoint/adapter/settings.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>
#include <stdlib.h>
#include <strings.h>

#include "common/json.h"
#include "common/memory.h"
#include "common/words.h"

#define RANK_MAX (1 << 16)
#define ALPHA_MAX 1e9
#define MATCH_STEPS_MAX 100000
#define MERGE "merge the adapter into the model with peft's merge_and_unload"

/* One of peft's regular expressions, or a list of them, each with the number that it stands for. */
typedef struct patterns {
    const char *key;
    int count;
    pcre2_code **codes;
    double *values;
} patterns;

struct ls_lora_rules {
    json_t *object;
    int32_t rank;
    double alpha;
    bool rslora;
    patterns ranks, alphas, targets, exclusions, saved;
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

static const char *const understood =
    "peft_type|task_type|r|lora_alpha|use_rslora|use_dora|rank_pattern|alpha_pattern|"
    "target_modules|target_parameters|exclude_modules|layers_to_transform|modules_to_save|"
    "ensure_weight_tying|init_lora_weights|bias|base_model_name_or_path|auto_mapping";

/* They describe the training, or where the layers are. peft corrects fan_in_fan_out by itself. The
 * last ones are those of its early releases, and of ms-swift. */
static const char *const harmless =
    "revision|peft_version|inference_mode|lora_dropout|fan_in_fan_out|layers_pattern|megatron_core|"
    "qalora_group_size|runtime_config|eva_config|corda_config|astra_config|lora_ga_config|"
    "loftq_config|merge_weights|lora_dtype|lorap_lr_ratio|lorap_emb_lr";

/* Ways to start that leave the base's weights as they are. */
static const char *const plain_starts = "gaussian|eva|orthogonal|mica|nora";

static const struct {
    const char *key, *reason;
} refusals[] = {
    {"lora_bias", "adds a bias to each update; " MERGE},
    {"trainable_token_indices", "trains single rows of the embedding; put the embedding in "
                                "modules_to_save, or " MERGE},
    {"layer_replication", "adds layers to the model; " MERGE},
    {"alora_invocation_tokens", "turns the adapter on within a prompt; use a plain LoRA adapter"},
    {"arrow_config", "routes each token among adapters; serve those one by one"},
};

static bool is_set(const json_t *value)
{
    return json_is_true(value) || json_is_number(value) || json_string_length(value) > 0 ||
           json_array_size(value) > 0 || json_object_size(value) > 0;
}

static void refuse_others(const ls_fields *fields)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)fields->object, key, value)
    {
        if (!is_set(value) || ls_word_find(understood, key) >= 0 ||
            ls_word_find(harmless, key) >= 0)
            continue;
        const char *reason = "may change the result; remove it if it does not, or " MERGE;
        for (size_t i = 0; i < LS_COUNT(refusals); i++)
            reason = strcmp(key, refusals[i].key) == 0 ? refusals[i].reason : reason;
        ls_fields_fail(fields, "%.80s is not supported: it %s", key, reason);
    }
}

static void check_kind(const ls_fields *fields)
{
    const char *kind = ls_field_text(fields, "peft_type", "LORA");
    if (strcasecmp(kind, "LORA") != 0)
        ls_fields_fail(fields, "peft_type is %.40s, and only LORA is supported; " MERGE, kind);
    const char *task = ls_field_text(fields, "task_type", "CAUSAL_LM");
    if (strcasecmp(task, "CAUSAL_LM") != 0)
        ls_fields_fail(fields,
                       "task_type is %.40s, so it was not made to generate text; use an adapter "
                       "for CAUSAL_LM",
                       task);
    const json_t *start = ls_field(fields, "init_lora_weights");
    if (json_is_string(start) && ls_word_find(plain_starts, json_string_value(start)) < 0)
        ls_fields_fail(fields,
                       "init_lora_weights is %.40s, for which peft changes the model's own "
                       "weights; save the adapter with path_initial_model_for_weight_conversion, "
                       "or " MERGE,
                       json_string_value(start));
    else if (start && !json_is_string(start) && !json_is_boolean(start))
        ls_fields_reject(fields, "init_lora_weights", "true, false or a string");
    if (ls_word_find("none|all|lora_only", ls_field_text(fields, "bias", "none")) < 0)
        ls_fields_reject(fields, "bias", "\"none\", \"all\" or \"lora_only\"");
}

static void add_pattern(const ls_fields *fields, patterns *to, const char *before, const char *text,
                        const char *after, double value)
{
    char *whole = ls_string_format("%s%s%s", before, text, after);
    int failure;
    PCRE2_SIZE at;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)whole, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                     &failure, &at, NULL);
    free(whole);
    if (!code) {
        ls_fields_fail(fields, "%s has \"%.120s\", which is not a regular expression; correct it",
                       to->key, text);
        return;
    }
    to->codes = ls_resize(to->codes, to->count + 1, sizeof(pcre2_code *));
    to->values = ls_resize(to->values, to->count + 1, sizeof *to->values);
    to->codes[to->count] = code;
    to->values[to->count++] = value;
}

/* A key matches a path, or its end after a dot. The first that does counts. */
static patterns read_overrides(const ls_fields *fields, const char *key, bool ranks)
{
    patterns out = {.key = key};
    const ls_fields inner = {ls_field(fields, key), fields->origin, fields->err};
    if (inner.object && !json_is_object(inner.object))
        ls_fields_reject(fields, key, "an object");
    const char *text;
    json_t *value;
    json_object_foreach((json_t *)inner.object, text, value)
    {
        double number = ranks ? ls_field_whole(&inner, text, LS_REQUIRED, 1, RANK_MAX)
                              : ls_field_number(&inner, text, LS_REQUIRED, -ALPHA_MAX, ALPHA_MAX);
        add_pattern(fields, &out, "(.*\\.)?(", text, ")$", number);
    }
    return out;
}

static void check_list(const ls_fields *fields, const char *key, json_type type, bool may_be_one)
{
    const json_t *list = ls_field(fields, key);
    bool good = !list || json_is_array(list) || (may_be_one && json_typeof(list) == type);
    for (size_t i = 0; i < json_array_size(list); i++)
        good &= json_typeof(json_array_get(list, i)) == type;
    if (!good)
        ls_fields_reject(fields, key, type == JSON_STRING ? "a list of names" : "a list of layers");
}

/* A lone string is an expression for the whole path. */
static patterns read_selection(const ls_fields *fields, const char *key)
{
    patterns out = {.key = key};
    check_list(fields, key, JSON_STRING, true);
    const char *text = json_string_value(ls_field(fields, key));
    if (text && strcasecmp(text, "all-linear") != 0)
        add_pattern(fields, &out, "(?:", text, ")\\z", 0);
    return out;
}

static patterns read_saved(const ls_fields *fields)
{
    patterns out = {.key = "modules_to_save"};
    check_list(fields, out.key, JSON_STRING, false);
    const json_t *list = ls_field(fields, out.key);
    for (size_t i = 0; fields->err->status == LS_OK && i < json_array_size(list); i++)
        add_pattern(fields, &out, "(^|.*\\.)", json_string_value(json_array_get(list, i)),
                    "($|\\..*)", 0);
    return out;
}

ls_status ls_lora_settings_parse(const char *text, const char *origin, ls_lora_settings *out,
                                 ls_error *err)
{
    ls_lora_rules *rules = LS_NEW(ls_lora_rules, 1);
    *out = (ls_lora_settings){.rules = rules};
    LS_TRY(ls_json_parse(text, strlen(text), origin, &rules->object, err));
    err->status = LS_OK;
    out->fields = (ls_fields){rules->object, origin, err};
    const ls_fields *fields = &out->fields;
    check_kind(fields);
    refuse_others(fields);
    out->dora = ls_field_flag(fields, "use_dora", false);
    out->keeps_tying = ls_field_flag(fields, "ensure_weight_tying", false);
    out->base_model = ls_field_text(fields, "base_model_name_or_path", NULL);
    out->model_class =
        json_string_value(json_object_get(ls_field(fields, "auto_mapping"), "base_model_class"));

    rules->rank = ls_field_whole(fields, "r", 8, 1, RANK_MAX);
    rules->alpha = ls_field_number(fields, "lora_alpha", 8, -ALPHA_MAX, ALPHA_MAX);
    rules->rslora = ls_field_flag(fields, "use_rslora", false);
    rules->ranks = read_overrides(fields, "rank_pattern", true);
    rules->alphas = read_overrides(fields, "alpha_pattern", false);
    rules->targets = read_selection(fields, "target_modules");
    rules->exclusions = read_selection(fields, "exclude_modules");
    rules->saved = read_saved(fields);
    check_list(fields, "target_parameters", JSON_STRING, false);
    check_list(fields, "layers_to_transform", JSON_REAL, true);
    rules->match = pcre2_match_data_create(1, NULL);
    rules->limits = pcre2_match_context_create(NULL);
    pcre2_set_match_limit(rules->limits, MATCH_STEPS_MAX);
    return err->status;
}

void ls_lora_settings_free(ls_lora_settings *self)
{
    ls_lora_rules *rules = self->rules;
    patterns all[] = {rules->ranks, rules->alphas, rules->targets, rules->exclusions, rules->saved};
    for (size_t i = 0; i < LS_COUNT(all); i++) {
        for (int j = 0; j < all[i].count; j++)
            pcre2_code_free(all[i].codes[j]);
        free(all[i].codes);
        free(all[i].values);
    }
    pcre2_match_data_free(rules->match);
    pcre2_match_context_free(rules->limits);
    json_decref(rules->object);
    free(rules);
}

/* The number of the first pattern that matches, or NULL. */
static const double *find(const ls_lora_settings *self, const patterns *list,
                          const ls_spellings *module)
{
    const int spellings = strcmp(module->paths[0], module->paths[1]) == 0 ? 1 : 2;
    for (int i = 0; i < list->count * spellings && self->fields.err->status == LS_OK; i++) {
        int found =
            pcre2_match(list->codes[i / spellings], (PCRE2_SPTR)module->paths[i % spellings],
                        PCRE2_ZERO_TERMINATED, 0, 0, self->rules->match, self->rules->limits);
        if (found >= 0)
            return &list->values[i / spellings];
        if (found != PCRE2_ERROR_NOMATCH)
            ls_fields_fail(&self->fields, "%s takes too long to match; list the modules by name",
                           list->key);
    }
    return NULL;
}

/* Whether the list has the whole path or, if that will do, its end after a dot. */
static bool is_listed(const json_t *list, const ls_spellings *module, bool ends)
{
    for (size_t i = 0; i < 2 * json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i / 2));
        const char *path = module->paths[i % 2];
        ptrdiff_t extra = (ptrdiff_t)strlen(path) - (ptrdiff_t)strlen(name);
        if ((extra == 0 || (ends && extra > 0 && path[extra - 1] == '.')) &&
            strcmp(path + extra, name) == 0)
            return true;
    }
    return false;
}

static bool transforms(const json_t *layers, int layer)
{
    if (json_is_number(layers))
        return layer >= 0 && json_number_value(layers) == layer;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        if (transforms(json_array_get(layers, i), layer))
            return true;
    }
    return json_array_size(layers) == 0;
}

bool ls_lora_targets_module(const ls_lora_settings *self, const ls_spellings *module, int layer)
{
    const ls_fields *fields = &self->fields;
    const json_t *targets = ls_field(fields, "target_modules");
    if (find(self, &self->rules->exclusions, module) ||
        is_listed(ls_field(fields, "exclude_modules"), module, true) || ls_lora_saves(self, module))
        return false;
    if (self->rules->targets.count > 0)
        return find(self, &self->rules->targets, module);
    /* Unless they are listed, peft chose them: the tensors tell which. */
    bool listed = json_is_array(targets) ? is_listed(targets, module, true)
                                         : targets || !ls_field(fields, "target_parameters");
    return is_listed(targets, module, false) ||
           (listed && transforms(ls_field(fields, "layers_to_transform"), layer));
}

bool ls_lora_targets_parameter(const ls_lora_settings *self, const ls_spellings *parameter)
{
    return is_listed(ls_field(&self->fields, "target_parameters"), parameter, true);
}

bool ls_lora_saves(const ls_lora_settings *self, const ls_spellings *module)
{
    return find(self, &self->rules->saved, module);
}

int32_t ls_lora_rank(const ls_lora_settings *self, const ls_spellings *target)
{
    const double *rank = find(self, &self->rules->ranks, target);
    return rank ? (int32_t)*rank : self->rules->rank;
}

float ls_lora_scale(const ls_lora_settings *self, const ls_spellings *target)
{
    const double *alpha = find(self, &self->rules->alphas, target);
    double rank = ls_lora_rank(self, target);
    return (float)((alpha ? *alpha : self->rules->alpha) /
                   (self->rules->rslora ? sqrt(rank) : rank));
}
