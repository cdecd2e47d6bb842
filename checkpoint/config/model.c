#include "checkpoint/config/model.h"

#include "checkpoint/architecture.h"
#include "checkpoint/config/rope.h"

#define WIDTH_MAX (1 << 20)
#define HEADS_MAX 2048
#define VOCABULARY_MAX (1 << 24)
#define SCALE_MIN 1e-6
#define SCALE_MAX 1e6

static bool has(const ls_fields *fields, const char *key)
{
    return json_object_get(fields->object, key) != NULL;
}

/* For a field with two names: the second if only that is there. */
static const char *either(const ls_fields *fields, const char *usual, const char *other)
{
    return has(fields, other) && !has(fields, usual) ? other : usual;
}

static int32_t read_size(const ls_fields *all, const char *usual, const char *other, int32_t most)
{
    return ls_field_whole(all, either(all, usual, other), LS_REQUIRED, 1, most);
}

static void read_sizes(const ls_fields *all, const ls_fields *own, ls_config *out)
{
    out->layers = read_size(all, "num_hidden_layers", "n_layer", LS_LAYERS_MAX);
    out->hidden = read_size(all, "hidden_size", "n_embd", WIDTH_MAX);
    out->intermediate = has(own, "n_inner")
                            ? ls_field_whole(own, "n_inner", 4 * out->hidden, 1, WIDTH_MAX)
                            : ls_field_whole(all, "intermediate_size", LS_REQUIRED, 1, WIDTH_MAX);
    out->vocabulary = ls_field_whole(all, "vocab_size", LS_REQUIRED, 1, VOCABULARY_MAX);
    out->heads = read_size(all, "num_attention_heads", "n_head", HEADS_MAX);
    out->kv_heads = ls_field_whole(all, "num_key_value_heads", out->heads, 1, HEADS_MAX);
    out->head_size = ls_field_whole(all, "head_dim", out->hidden / out->heads, 1, LS_HEAD_SIZE_MAX);
    if (out->heads % out->kv_heads != 0)
        ls_fields_fail(all,
                       "num_attention_heads (%d) is no multiple of num_key_value_heads (%d); "
                       "correct them",
                       out->heads, out->kv_heads);
    if (out->head_size < 1 || out->head_size > LS_HEAD_SIZE_MAX)
        ls_fields_fail(all,
                       "hidden_size / num_attention_heads gives heads of %d elements, outside 1 "
                       "to %d; correct them or give head_dim",
                       out->head_size, LS_HEAD_SIZE_MAX);
}

static void read_activation(const ls_fields *own, ls_config *out)
{
    const char *key =
        either(own, "hidden_act", either(own, "hidden_activation", "activation_function"));
    bool gated = out->architecture->names->mlp.gate != NULL;
    const char *name = ls_field_text(own, key, strcmp(key, "hidden_act") ? "gelu_new" : "silu");
    out->gelu = strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0 ||
                strcmp(name, "gelu_fast") == 0;
    if (!out->gelu && !(gated && (strcmp(name, "silu") == 0 || strcmp(name, "swish") == 0)))
        ls_fields_fail(own,
                       "the activation \"%.64s\" is not supported; use a model with %sgelu_new or "
                       "gelu_pytorch_tanh",
                       name, gated ? "silu, " : "");
}

static void read_features(const ls_fields *all, const ls_fields *own, ls_config *out)
{
    const ls_architecture *architecture = out->architecture;
    static const char *const other_kinds[] = {"use_bidirectional_attention", "add_cross_attention"};
    for (size_t i = 0; i < LS_COUNT(other_kinds); i++) {
        if (ls_field_flag(all, other_kinds[i], false))
            ls_fields_fail(all, "%s is true; use a model that generates text", other_kinds[i]);
    }
    if (!ls_field_flag(all, "is_causal", true))
        ls_fields_fail(all, "is_causal is false; use a model that generates text");

    const char *epsilon =
        either(own, "rms_norm_eps", either(own, "layer_norm_eps", "layer_norm_epsilon"));
    out->norm_epsilon = (float)ls_field_number(own, epsilon, 1e-6, 0, 1);
    out->tied = ls_field_flag(all, "tie_word_embeddings", false);
    out->out_bias = ls_field_flag(own, "attention_bias", architecture->all_biases);
    out->qkv_bias = ls_field_flag(own, "qkv_bias", architecture->qkv_bias || out->out_bias);
    out->mlp_bias = ls_field_flag(own, "mlp_bias", architecture->all_biases);
    out->head_norms = ls_field_flag(own, "use_qk_norm", architecture->head_norms);
    out->gain_offset = architecture->gain_offset;
    out->paired_heads = architecture->paired_heads;
    out->transposed = architecture->transposed;
}

static void read_scales(const ls_fields *own, ls_config *out)
{
    double spread = ls_field_flag(own, "scale_attn_weights", true) ? out->head_size : 1;
    spread = ls_field_number(own, "query_pre_attn_scalar", spread, SCALE_MIN, SCALE_MAX);
    out->attention_scale = (float)(1 / sqrt(spread));
    out->attention_fades = ls_field_flag(own, "scale_attn_by_inverse_layer_idx", false);
    out->logit_scale = (float)ls_field_number(own, "logit_scale", 1, SCALE_MIN, SCALE_MAX);
    out->attention_cap =
        (float)ls_field_number(own, "attn_logit_softcapping", 0, SCALE_MIN, SCALE_MAX);
    out->logit_cap =
        (float)ls_field_number(own, "final_logit_softcapping", 0, SCALE_MIN, SCALE_MAX);
}

static void read_positions(const ls_fields *all, const ls_fields *own, ls_config *out)
{
    int32_t positions = ls_field_whole(all, either(all, "max_position_embeddings", "n_positions"),
                                       LS_REQUIRED, 2, INT32_MAX);
    double context = positions;
    /* With two RoPEs, the positions are already those after scaling. */
    if (has(own, "rope_local_base_freq"))
        ls_rope_read_two(all, out->head_size, positions, &out->rope, &out->local_rope);
    else if (!out->architecture->names->positions)
        context = ls_rope_read(all, out->head_size, positions, &out->rope);
    context = fmax(context, ls_field_number(own, "model_max_length", 2, 2, INFINITY));
    out->context_tokens = (int32_t)fmin(context, LS_CONTEXT_MAX);
    if (out->paired_heads && out->rope.width != out->head_size)
        ls_fields_fail(all, "a %s model turns its whole heads; remove partial_rotary_factor",
                       out->architecture->model_type);
}

static bool slides_by_rule(const ls_fields *own, ls_window_rule rule, int layer)
{
    if (rule == LS_WINDOW_PERIODIC)
        return (layer + 1) % ls_field_whole(own, "sliding_window_pattern", 2, 1, INT32_MAX) != 0;
    bool late = layer >= ls_field_whole(own, "max_window_layers", 0, 0, INT32_MAX);
    return rule == LS_WINDOW_LATE_LAYERS ? late : !late && layer % 2 == 0;
}

static bool slides_by_type(const ls_fields *all, const json_t *types, int layer)
{
    const char *type = json_string_value(json_array_get(types, layer));
    bool slides = type && strcmp(type, "sliding_attention") == 0;
    if (!slides && (!type || strcmp(type, "full_attention") != 0))
        ls_fields_fail(all,
                       "layer_types[%d] is \"%.64s\", which is not supported; use full_attention "
                       "or sliding_attention",
                       layer, type ? type : "");
    return slides;
}

static void read_windows(const ls_fields *all, const ls_fields *own, ls_config *out)
{
    if (!has(own, "sliding_window"))
        return;
    bool used = ls_field_flag(own, "use_sliding_window", !has(own, "use_sliding_window"));
    int32_t window = used ? ls_field_whole(own, "sliding_window", 0, 1, INT32_MAX) : 0;
    const json_t *types = ls_field(all, "layer_types");
    if (types && json_array_size(types) != (size_t)out->layers)
        ls_fields_fail(all, "layer_types must list all %d layers; correct or remove it",
                       out->layers);
    for (int layer = 0; layer < out->layers; layer++) {
        bool slides = types ? slides_by_type(all, types, layer)
                            : slides_by_rule(own, out->architecture->window_rule, layer);
        /* No sequence outgrows a window as long as the context. */
        out->windows[layer] = slides && window < out->context_tokens ? window : 0;
        out->local[layer] = slides && out->local_rope.width > 0;
    }
}

/* Returns whether there is any. */
static bool read_sparse_layers(const ls_fields *own, ls_config *out)
{
    int32_t step = ls_field_whole(own, "decoder_sparse_step", 1, 1, INT32_MAX);
    const json_t *dense = ls_field(own, "mlp_only_layers");
    bool any = false, valid = !dense || json_is_array(dense);
    for (int layer = 0; layer < out->layers; layer++)
        out->sparse[layer] = (layer + 1) % step == 0;
    for (size_t i = 0; i < json_array_size(dense); i++) {
        double layer = json_number_value(json_array_get(dense, i));
        valid &= json_is_number(json_array_get(dense, i)) && layer == floor(layer);
        if (layer >= 0 && layer < out->layers)
            out->sparse[(int)layer] = false;
    }
    if (!valid)
        ls_fields_reject(own, "mlp_only_layers", "a list of layer numbers");
    for (int layer = 0; layer < out->layers; layer++)
        any |= out->sparse[layer];
    return any;
}

static void read_experts(const ls_fields *all, const ls_fields *own, ls_config *out)
{
    if (!has(own, "num_experts"))
        return;
    const char *key = either(all, "num_local_experts", "num_experts");
    int32_t count = ls_field_whole(all, key, LS_REQUIRED, 0, LS_MIXTURE_COUNT_MAX);
    if (count == 0 || !read_sparse_layers(own, out))
        return;
    out->experts = (ls_mixture){
        .count = count,
        .chosen = ls_field_whole(own, "num_experts_per_tok", LS_REQUIRED, 1,
                                 LS_MIN(count, LS_MIXTURE_CHOSEN_MAX)),
        .intermediate =
            ls_field_whole(own, "moe_intermediate_size", out->intermediate, 1, WIDTH_MAX),
        .shared_intermediate =
            ls_field_whole(own, "shared_expert_intermediate_size", 0, 0, WIDTH_MAX),
        .renormalize = ls_field_flag(own, "norm_topk_prob", !has(own, "norm_topk_prob")),
    };
}

void ls_model_read(const ls_fields *config, json_t *defaults, ls_config *out)
{
    /* `all` is the config over the defaults; `own` is the part of it that this family reads. */
    json_t *merged = json_copy(defaults), *known = json_copy(defaults);
    json_object_update(merged, (json_t *)config->object);
    json_object_update_existing(known, merged);
    const ls_fields all = {merged, config->origin, config->err};
    const ls_fields own = {known, config->origin, config->err};
    read_sizes(&all, &own, out);
    if (config->err->status == LS_OK) {
        read_activation(&own, out);
        read_features(&all, &own, out);
        read_scales(&own, out);
        read_positions(&all, &own, out);
        read_windows(&all, &own, out);
        read_experts(&all, &own, out);
    }
    json_decref(merged);
    json_decref(known);
}
