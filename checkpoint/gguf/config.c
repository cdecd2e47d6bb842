/* The metadata is respelled as a config.json, so that one reader decides what a model is, and
 * --hf-overrides works alike for both kinds of file. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/architecture.h"
#include "checkpoint/gguf/model.h"
#include "checkpoint/gguf/types.h"
#include "common/memory.h"

#define NUMBER_MAX 1e30
#define TOKEN_CONTROL 3

typedef struct family {
    const char *name, *model_type;
    bool paired_heads;
    /* With this many layers, scores are scaled by hidden / heads and not by the head's size. */
    int32_t odd_scale_layers;
} family;

static const family families[] = {
    {"llama", "llama", .paired_heads = true},
    {"qwen2", .model_type = "qwen2"},
    {"qwen2moe", .model_type = "qwen2_moe"},
    {"qwen3", .model_type = "qwen3"},
    {"qwen3moe", .model_type = "qwen3_moe"},
    {"command-r", "cohere", .paired_heads = true},
    {"gemma2", "gemma2", .odd_scale_layers = 46},
    {"gemma3", "gemma3_text", .odd_scale_layers = 62},
    {"phi3", .model_type = "phi3"},
    {"gpt2", .model_type = "gpt2"},
};

typedef struct synonym {
    const char *key, *field; /* The key follows the architecture's name and a dot. */
} synonym;

typedef struct translator {
    const ls_gguf *gguf;
    ls_fields metadata;
    const family *family;
    json_t *config;
    int32_t head_size;
    char key[96];
} translator;

/* Borrowed until the next call. */
static const char *own(translator *self, const char *key)
{
    snprintf(self->key, sizeof self->key, "%s.%s", self->family->name, key);
    return self->key;
}

/* 0 if it is absent. */
static double number(translator *self, const char *key)
{
    return ls_field_number(&self->metadata, own(self, key), 0, 0, NUMBER_MAX);
}

static bool has_tensor(const translator *self, const char *name)
{
    return ls_gguf_tensor(self->gguf, name) != NULL;
}

static void set_number(json_t *object, const char *field, double value)
{
    json_object_set_new(object, field, json_real(value));
}

/* Converters write 0 for a feature that is off, so that counts as absent. */
static void copy_numbers(translator *self, const synonym *synonyms, size_t count, json_t *to)
{
    for (size_t i = 0; i < count; i++) {
        double value = number(self, synonyms[i].key);
        if (value > 0)
            set_number(to, synonyms[i].field, value);
    }
}

static ls_status find_family(translator *self)
{
    const char *name = ls_field_text(&self->metadata, "general.architecture", "");
    const char *kind = ls_field_text(&self->metadata, "general.type", "model");
    if (strcmp(kind, "model") != 0)
        ls_fields_fail(&self->metadata, "its type is \"%.64s\"; use the file of a whole model",
                       kind);
    ls_buffer names = {0};
    for (const family *it = families; it < families + LS_COUNT(families); it++) {
        ls_buffer_append_format(&names, "%s%s", it > families ? ", " : "", it->name);
        if (strcmp(name, it->name) == 0)
            self->family = it;
    }
    if (!self->family)
        ls_fields_fail(&self->metadata,
                       "the architecture \"%.64s\" is not supported; use one of %s", name,
                       names.data);
    ls_buffer_free(&names);
    return self->family ? self->metadata.err->status : LS_ERR_CHECKPOINT;
}

static void check_types(const translator *self)
{
    const ls_tensor_list *list = &self->gguf->tensors;
    for (size_t i = 0; i < list->count && self->metadata.err->status == LS_OK; i++) {
        if (list->items[i].size > 0)
            continue;
        char *supported = ls_gguf_type_list();
        ls_fields_fail(&self->metadata,
                       "the tensor %.80s has the type %s, which is not supported; use a file "
                       "such as the model's Q4_K_M, whose tensors are all of %s",
                       list->items[i].name, list->items[i].type, supported);
        free(supported);
    }
}

/* Mistral and Mixtral are llama too. */
static const char *model_type(translator *self)
{
    if (strcmp(self->family->name, "llama") != 0)
        return self->family->model_type;
    return number(self, "expert_count") > 0               ? "mixtral"
           : number(self, "attention.sliding_window") > 0 ? "mistral"
                                                          : "llama";
}

static ls_status identify(translator *self, const ls_architecture **out)
{
    LS_TRY(find_family(self));
    check_types(self);
    *out = ls_architecture_find(model_type(self));
    return self->metadata.err->status;
}

ls_status ls_gguf_architecture(const ls_gguf *gguf, const ls_architecture **out, ls_error *err)
{
    return identify(&(translator){.gguf = gguf, .metadata = ls_gguf_fields(gguf, err)}, out);
}

/* From the tensor's shape, if there is one: the keys for these sizes came later than the files. */
static void set_outputs(translator *self, const char *field, const char *name)
{
    const ls_tensor *tensor = ls_gguf_tensor(self->gguf, name);
    if (tensor && tensor->dimensions >= 2)
        set_number(self->config, field, (double)tensor->shape[tensor->dimensions - 2]);
}

static int32_t copy_size(translator *self, const char *key, const char *field, int32_t fallback)
{
    int32_t size = ls_field_whole(&self->metadata, own(self, key), fallback, 1, INT32_MAX);
    set_number(self->config, field, size);
    return size;
}

static void translate_sizes(translator *self)
{
    int32_t layers = copy_size(self, "block_count", "num_hidden_layers", LS_REQUIRED);
    int32_t hidden = copy_size(self, "embedding_length", "hidden_size", LS_REQUIRED);
    int32_t heads = copy_size(self, "attention.head_count", "num_attention_heads", LS_REQUIRED);
    int32_t share = hidden / heads;
    copy_size(self, "attention.head_count_kv", "num_key_value_heads", heads);
    copy_size(self, "context_length", "max_position_embeddings", LS_REQUIRED);
    copy_size(self, "feed_forward_length", "intermediate_size", LS_REQUIRED);
    copy_size(self, "feed_forward_length", "n_inner", LS_REQUIRED);
    self->head_size = copy_size(self, "attention.key_length", "head_dim", LS_MAX(share, 1));
    set_number(self->config, "query_pre_attn_scalar",
               layers == self->family->odd_scale_layers ? share : self->head_size);

    const ls_gguf_list *tokens = ls_gguf_strings(self->gguf, "tokenizer.ggml.tokens");
    set_number(self->config, "vocab_size",
               tokens ? (double)tokens->count : number(self, "vocab_size"));
    set_outputs(self, "vocab_size", "token_embd.weight");
    set_outputs(self, "moe_intermediate_size", "blk.0.ffn_up_exps.weight");
    set_outputs(self, "shared_expert_intermediate_size", "blk.0.ffn_up_shexp.weight");
}

static void translate_features(translator *self)
{
    static const synonym synonyms[] = {
        {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"attention.layer_norm_epsilon", "layer_norm_eps"},
        {"attention.layer_norm_epsilon", "layer_norm_epsilon"},
        {"attention.sliding_window", "sliding_window"},
        {"attention.sliding_window_pattern", "sliding_window_pattern"},
        {"attn_logit_softcapping", "attn_logit_softcapping"},
        {"final_logit_softcapping", "final_logit_softcapping"},
        {"logit_scale", "logit_scale"},
        {"expert_count", "num_experts"},
        {"expert_used_count", "num_experts_per_tok"},
        {"expert_feed_forward_length", "moe_intermediate_size"},
        {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
        {"rope.freq_base", "rope_theta"},
        {"rope.freq_base_swa", "rope_local_base_freq"},
        {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    };
    static const char *const refused[] = {"attention.scale", "attention.max_alibi_bias",
                                          "attention.clamp_kqv", "rope.scaling.yarn_log_multiplier",
                                          "rope.scaling.yarn_ext_factor"};
    json_t *config = self->config;
    set_number(config, "rope_theta", 10000);
    copy_numbers(self, synonyms, LS_COUNT(synonyms), config);
    for (size_t i = 0; i < LS_COUNT(refused); i++) {
        if (number(self, refused[i]) > 0)
            ls_fields_fail(&self->metadata, "%s is not supported; use another model", self->key);
    }
    if (!ls_field_flag(&self->metadata, own(self, "attention.causal"), true))
        ls_fields_fail(&self->metadata, "%s is false; use a model that generates text", self->key);

    const char *name = self->family->name;
    if (strcmp(name, "gemma3") == 0 && !json_object_get(config, "sliding_window"))
        set_number(config, "sliding_window_pattern", 1);
    const struct {
        const char *field;
        bool value;
    } flags[] = {
        {"norm_topk_prob", strcmp(name, "qwen3moe") == 0},
        {"tie_word_embeddings", !has_tensor(self, "output.weight")},
        {"attention_bias", has_tensor(self, "blk.0.attn_output.bias")},
        {"qkv_bias", has_tensor(self, "blk.0.attn_q.bias")},
        {"mlp_bias", has_tensor(self, "blk.0.ffn_up.bias")},
        {"use_qk_norm", has_tensor(self, "blk.0.attn_q_norm.weight")},
    };
    for (size_t i = 0; i < LS_COUNT(flags); i++)
        json_object_set_new(config, flags[i].field, json_boolean(flags[i].value));
}

/* A tensor that divides RoPE's frequencies, as a list; NULL if there is none, and on failure. */
static json_t *read_divisors(const translator *self, const char *name)
{
    const ls_tensor *tensor = ls_gguf_tensor(self->gguf, name);
    float values[LS_HEAD_SIZE_MAX / 2];
    if (!tensor || self->metadata.err->status != LS_OK)
        return NULL;
    if (!ls_tensor_is(tensor, "F32") || tensor->size > (int64_t)sizeof values) {
        ls_fields_fail(&self->metadata,
                       "%s is not up to %zu values of F32; convert the model again", name,
                       LS_COUNT(values));
        return NULL;
    }
    int descriptor = open(self->gguf->paths[tensor->file], O_RDONLY | O_CLOEXEC);
    bool whole =
        descriptor >= 0 && pread(descriptor, values, tensor->size, tensor->offset) == tensor->size;
    if (!whole)
        ls_fields_fail(&self->metadata, "cannot read %s: %s; check its disk or mount", name,
                       strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    json_t *list = whole ? json_array() : NULL;
    for (size_t i = 0; list && i < tensor->size / sizeof *values; i++)
        json_array_append_new(list, json_real(isfinite(values[i]) ? values[i] : 0));
    return list;
}

/* Phi-3 has two lists of divisors. Llama 3's scaling is one, which is longrope with both alike. */
static bool translate_divisors(translator *self, json_t *scaling)
{
    bool single = has_tensor(self, "rope_freqs.weight");
    if (!single && !has_tensor(self, "rope_factors_long.weight"))
        return false;
    json_object_set_new(
        scaling, "short_factor",
        read_divisors(self, single ? "rope_freqs.weight" : "rope_factors_short.weight"));
    json_object_set_new(
        scaling, "long_factor",
        read_divisors(self, single ? "rope_freqs.weight" : "rope_factors_long.weight"));
    double scale = number(self, "rope.scaling.attn_factor");
    set_number(scaling, "attention_factor", scale > 0 ? scale : 1);
    return true;
}

static void translate_rope(translator *self)
{
    static const synonym synonyms[] = {
        {"rope.scale_linear", "factor"},
        {"rope.scaling.factor", "factor"},
        {"rope.scaling.yarn_attn_factor", "attention_factor"},
        {"rope.scaling.yarn_beta_fast", "beta_fast"},
        {"rope.scaling.yarn_beta_slow", "beta_slow"},
    };
    double width = number(self, "rope.dimension_count");
    if (width > 0 && width != self->head_size) {
        if (self->family->paired_heads || width > self->head_size)
            ls_fields_reject(&self->metadata, self->key, "the size of a head");
        /* The half keeps the product from being rounded down. */
        set_number(self->config, "partial_rotary_factor", (width + 0.5) / self->head_size);
    }

    json_t *scaling = json_object();
    copy_numbers(self, synonyms, LS_COUNT(synonyms), scaling);
    const char *kind = ls_field_text(&self->metadata, own(self, "rope.scaling.type"), "linear");
    bool scaled = json_object_get(scaling, "factor") && strcmp(kind, "none") != 0;
    bool divided = translate_divisors(self, scaling);
    if (scaled && (divided ? strcmp(kind, "longrope") != 0
                           : strcmp(kind, "linear") != 0 && strcmp(kind, "yarn") != 0))
        ls_fields_fail(&self->metadata,
                       "the RoPE scaling \"%.64s\" is not supported%s; use another model", kind,
                       divided ? " beside a tensor of factors" : "");
    json_object_set_new(scaling, "rope_type", json_string(divided ? "longrope" : kind));
    if (scaled || divided)
        json_object_set(self->config, "rope_scaling", scaling);
    json_decref(scaling);
}

/* A file has room for few ids, so the tokens that end a turn are also known by their text. */
static json_t *list_end_tokens(const translator *self)
{
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id"};
    static const char *const texts[] = {"<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>",
                                        "<|im_end|>",    "<|end|>",    "<|endoftext|>",
                                        "<end_of_turn>", "<eos>",      "<|END_OF_TURN_TOKEN|>"};
    json_t *ids = json_array();
    for (size_t i = 0; i < LS_COUNT(keys); i++) {
        if (ls_field(&self->metadata, keys[i]))
            json_array_append_new(
                ids, json_real(ls_field_number(&self->metadata, keys[i], 0, -1, NUMBER_MAX)));
    }
    const ls_gguf_list *tokens = ls_gguf_strings(self->gguf, "tokenizer.ggml.tokens");
    const ls_gguf_list *kinds = ls_gguf_numbers(self->gguf, "tokenizer.ggml.token_type");
    size_t count = tokens && kinds ? LS_MIN(tokens->count, kinds->count) : 0;
    for (size_t id = 0, at = 0, size; id < count; id++) {
        const char *text = ls_gguf_next_string(tokens, &at, &size);
        bool marker = ls_gguf_number(kinds, id) == TOKEN_CONTROL || (size > 7 && text[0] == '<');
        for (size_t i = 0; marker && i < LS_COUNT(texts); i++) {
            if (size == strlen(texts[i]) && memcmp(text, texts[i], size) == 0)
                json_array_append_new(ids, json_real((double)id));
        }
    }
    return ids;
}

static json_t *translate_generation(const translator *self)
{
    static const synonym synonyms[] = {{"general.sampling.temp", "temperature"},
                                       {"general.sampling.top_k", "top_k"},
                                       {"general.sampling.top_p", "top_p"},
                                       {"general.sampling.min_p", "min_p"},
                                       {"general.sampling.penalty_repeat", "repetition_penalty"}};
    json_t *generation = json_object();
    json_object_set_new(generation, "eos_token_id", list_end_tokens(self));
    for (size_t i = 0; i < LS_COUNT(synonyms); i++) {
        if (ls_field(&self->metadata, synonyms[i].key))
            set_number(generation, synonyms[i].field,
                       ls_field_number(&self->metadata, synonyms[i].key, 0, -1, NUMBER_MAX));
    }
    return generation;
}

/* The type that holds the most bytes of the layers. */
static int32_t commonest_type(const ls_gguf *gguf)
{
    int64_t sizes[LS_GGUF_TYPE_IDS] = {0};
    int32_t most = ls_gguf_type_id("F16");
    for (size_t i = 0; i < gguf->tensors.count; i++) {
        const ls_tensor *tensor = &gguf->tensors.items[i];
        int32_t id = ls_gguf_type_id(tensor->type);
        sizes[id] += strncmp(tensor->name, "blk.", 4) == 0 ? tensor->size : 0;
        most = sizes[id] > sizes[most] ? id : most;
    }
    return most;
}

static ls_quantization find_quantization(const ls_gguf *gguf)
{
    const ls_tensor *head = ls_gguf_tensor(gguf, "output.weight");
    int32_t id = commonest_type(gguf);
    return (ls_quantization){
        .format = &ls_format_gguf,
        .variant = id,
        .bits = ls_gguf_type_of(id)->bits,
        .head_bits = head ? ls_gguf_type_of(ls_gguf_type_id(head->type))->bits : 0,
    };
}

/* Quantized weights do not tell what they were, and most were bfloat16. */
static const char *dtype_name(const translator *self, const ls_architecture *architecture)
{
    const char *type = ls_gguf_type_of(commonest_type(self->gguf))->name;
    bool half = strcmp(type, "F16") == 0 && !architecture->needs_range;
    return ls_dtype_name(strcmp(type, "F32") == 0 ? LS_F32 : half ? LS_F16 : LS_BF16);
}

static ls_status parse(const translator *self, const json_t *generation, const char *overrides,
                       ls_config *out, ls_error *err)
{
    char *config_text = json_dumps(self->config, 0), *generation_text = json_dumps(generation, 0);
    ls_status status = ls_config_parse(config_text, generation_text, overrides, out, err);
    free(config_text);
    free(generation_text);
    if (status != LS_OK)
        return ls_fail(err, status, "%s, read as transformers' files: %s", self->metadata.origin,
                       err->message);
    return LS_OK;
}

ls_status ls_gguf_config(const ls_gguf *gguf, const char *overrides, ls_config *out, ls_error *err)
{
    translator self = {.gguf = gguf, .metadata = ls_gguf_fields(gguf, err)};
    const ls_architecture *architecture;
    LS_TRY(identify(&self, &architecture));
    self.config = json_pack("{ss ss}", "model_type", architecture->model_type, "dtype",
                            dtype_name(&self, architecture));
    translate_features(&self);
    translate_sizes(&self);
    translate_rope(&self);
    json_t *generation = translate_generation(&self);
    ls_status status = err->status;
    if (status == LS_OK)
        status = parse(&self, generation, overrides, out, err);
    json_decref(generation);
    json_decref(self.config);
    LS_TRY(status);

    out->quantization = find_quantization(gguf);
    out->paired_heads = self.family->paired_heads;
    out->transposed = false;
    out->gain_offset = 0;
    ls_rope *rope = &out->rope;
    if (rope->growth == LS_ROPE_LONG &&
        memcmp(rope->frequencies, rope->long_frequencies, rope->width / 2 * sizeof(float)) == 0)
        rope->growth = LS_ROPE_FIXED;
    return LS_OK;
}

ls_status ls_gguf_config_load(const char *path, const char *overrides, ls_config *out,
                              ls_error *err)
{
    ls_gguf gguf;
    ls_status status = ls_gguf_open(path, &gguf, err);
    if (status == LS_OK)
        status = ls_gguf_config(&gguf, overrides, out, err);
    ls_gguf_free(&gguf);
    return status;
}
