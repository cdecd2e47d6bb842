#include "checkpoint/architecture.h"

#include <strings.h>

#include "common/buffer.h"

#define JSON(...) #__VA_ARGS__

// clang-format off
#define BODY(root, output)                                                                         \
    .embedding = root "embed_tokens", .final_norm = root "norm", .head = (output),                 \
    .layers = root "layers", .attention_norm = "input_layernorm", .out = "self_attn.o_proj"
#define HEADS                                                                                      \
    .query = "self_attn.q_proj", .key = "self_attn.k_proj", .value = "self_attn.v_proj",           \
    .query_norm = "self_attn.q_norm", .key_norm = "self_attn.k_norm"
#define MLP(path) {path ".gate_proj", path ".up_proj", path ".down_proj"}
#define FUSED_MLP(path) {path ".gate_up_proj", path ".gate_up_proj", path ".down_proj"}
#define LLAMA_IN(root, output)                                                                     \
    BODY(root, output), HEADS, .mlp_norm = "post_attention_layernorm", .mlp = MLP("mlp")
#define LLAMA LLAMA_IN("model.", "lm_head")
#define MIXTURE                                                                                    \
    LLAMA, .router = "mlp.gate", .shared_gate = "mlp.shared_expert_gate",                          \
    .shared = MLP("mlp.shared_expert")
#define GEMMA(root, output)                                                                        \
    BODY(root, output), HEADS, .attention_output_norm = "post_attention_layernorm",                \
    .mlp_norm = "pre_feedforward_layernorm", .mlp = MLP("mlp"),                                    \
    .mlp_output_norm = "post_feedforward_layernorm"
#define GPT2(root)                                                                                 \
    .embedding = root "wte", .positions = root "wpe", .final_norm = root "ln_f",                   \
    .head = "lm_head", .layers = root "h", .attention_norm = "ln_1", .query = "attn.c_attn",       \
    .key = "attn.c_attn", .value = "attn.c_attn", .out = "attn.c_proj", .mlp_norm = "ln_2",        \
    .mlp = {NULL, "mlp.c_fc", "mlp.c_proj"}

static const ls_module_names llama = {LLAMA};
static const ls_module_names llama_with_vision[] = {
    {LLAMA_IN("language_model.model.", "language_model.lm_head")},
    {LLAMA_IN("model.language_model.", "lm_head")}};
static const ls_module_names mixture = {MIXTURE, .expert = MLP("mlp.experts.*")};
static const ls_module_names fused_mixture = {MIXTURE, .expert = FUSED_MLP("mlp.experts.*")};
static const ls_module_names mixtral = {
    LLAMA, .router = "block_sparse_moe.gate",
    .expert = {"block_sparse_moe.experts.*.w1", "block_sparse_moe.experts.*.w3",
               "block_sparse_moe.experts.*.w2"}};
static const ls_module_names cohere = {BODY("model.", "lm_head"), HEADS, .mlp = MLP("mlp")};
static const ls_module_names gemma = {GEMMA("model.", "lm_head")};
static const ls_module_names gemma_with_vision[] = {
    {GEMMA("language_model.model.", "language_model.lm_head")},
    {GEMMA("model.language_model.", "lm_head")}};
static const ls_module_names phi3 = {
    BODY("model.", "lm_head"), .query = "self_attn.qkv_proj", .key = "self_attn.qkv_proj",
    .value = "self_attn.qkv_proj", .mlp_norm = "post_attention_layernorm", .mlp = FUSED_MLP("mlp")};
static const ls_module_names gpt2[] = {{GPT2("transformer.")}, {GPT2("")}};

#define VISION_TOWER {"*vision_tower.*", "*multi_modal_projector.*"}

#define MISTRAL_DEFAULTS                                                                           \
    JSON({"num_key_value_heads": 8, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,       \
        "hidden_act": "silu", "eos_token_id": 2, "sliding_window": 4096})

/* Beside a vision tower, published configs leave even their sizes to the defaults. */
#define GEMMA3                                                                                     \
    .defaults = JSON({"num_hidden_layers": 26, "hidden_size": 2304, "intermediate_size": 9216,     \
        "vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, \
        "max_position_embeddings": 131072, "rope_theta": 1e6, "rope_local_base_freq": 1e4,         \
        "rms_norm_eps": 1e-6, "hidden_activation": "gelu_pytorch_tanh", "eos_token_id": 1,         \
        "tie_word_embeddings": true, "attention_bias": false, "query_pre_attn_scalar": 256,        \
        "sliding_window": 4096, "sliding_window_pattern": 6, "final_logit_softcapping": null}),    \
    .names = &gemma, .other_names = {&gemma_with_vision[0], &gemma_with_vision[1]},                \
    .ignored = VISION_TOWER, .window_rule = LS_WINDOW_PERIODIC, .head_norms = true,                \
    .scaled_embedding = true, .needs_range = true, .gain_offset = 1

static const ls_architecture architectures[] = {
    {
        .model_type = "llama",
        .class_name = "LlamaForCausalLM",
        .defaults = JSON({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
            "hidden_act": "silu", "eos_token_id": 2, "attention_bias": false, "mlp_bias": false}),
        .names = &llama,
    },
    {
        .model_type = "mistral",
        .class_name = "MistralForCausalLM",
        .defaults = MISTRAL_DEFAULTS,
        .names = &llama,
    },
    {
        .model_type = "mistral3",
        .class_name = "Mistral3ForConditionalGeneration",
        .text_type = "mistral",
        .defaults = MISTRAL_DEFAULTS,
        .names = &llama,
        .other_names = {&llama_with_vision[0], &llama_with_vision[1]},
        .ignored = VISION_TOWER,
    },
    {
        .model_type = "mixtral",
        .class_name = "MixtralForCausalLM",
        .defaults = JSON({"num_key_value_heads": 8, "max_position_embeddings": 131072,
            "rope_theta": 1e6, "rms_norm_eps": 1e-5, "hidden_act": "silu", "eos_token_id": 2,
            "sliding_window": null, "num_experts": 8, "num_experts_per_tok": 2}),
        .names = &mixtral,
        .other_names = {&mixture, &fused_mixture},
    },
    {
        .model_type = "qwen2",
        .class_name = "Qwen2ForCausalLM",
        .defaults = JSON({"num_key_value_heads": 32, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "hidden_act": "silu", "use_sliding_window": false,
            "sliding_window": 4096, "max_window_layers": 28}),
        .names = &llama,
        .qkv_bias = true,
    },
    {
        .model_type = "qwen2_moe",
        .class_name = "Qwen2MoeForCausalLM",
        .defaults = JSON({"num_key_value_heads": 16, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "hidden_act": "silu", "qkv_bias": true,
            "use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28,
            "num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408,
            "shared_expert_intermediate_size": 5632, "norm_topk_prob": false,
            "decoder_sparse_step": 1, "mlp_only_layers": null}),
        .names = &mixture,
        .other_names = {&fused_mixture},
        .window_rule = LS_WINDOW_EARLY_EVEN_LAYERS,
    },
    {
        .model_type = "qwen3",
        .class_name = "Qwen3ForCausalLM",
        .defaults = JSON({"num_key_value_heads": 32, "head_dim": 128,
            "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "hidden_act": "silu",
            "attention_bias": false, "use_sliding_window": false, "sliding_window": 4096,
            "max_window_layers": 28}),
        .names = &llama,
        .head_norms = true,
    },
    {
        .model_type = "qwen3_moe",
        .class_name = "Qwen3MoeForCausalLM",
        .defaults = JSON({"num_key_value_heads": 4, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "hidden_act": "silu", "attention_bias": false,
            "use_sliding_window": false, "sliding_window": 4096, "num_experts": 128,
            "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false,
            "decoder_sparse_step": 1, "mlp_only_layers": null}),
        .names = &mixture,
        .other_names = {&fused_mixture},
        .head_norms = true,
    },
    {
        .model_type = "cohere",
        .class_name = "CohereForCausalLM",
        .defaults = JSON({"max_position_embeddings": 8192, "model_max_length": null,
            "rope_theta": 5e5, "layer_norm_eps": 1e-5, "hidden_act": "silu", "eos_token_id": 255001,
            "tie_word_embeddings": true, "attention_bias": false, "use_qk_norm": false,
            "logit_scale": 0.0625}),
        .names = &cohere,
        .centered = true,
        .gain_per_head = true,
        .paired_heads = true,
    },
    {
        .model_type = "gemma2",
        .class_name = "Gemma2ForCausalLM",
        .defaults = JSON({"num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 8192, "rms_norm_eps": 1e-6,
            "hidden_activation": "gelu_pytorch_tanh", "eos_token_id": 1,
            "tie_word_embeddings": true, "attention_bias": false, "query_pre_attn_scalar": 256,
            "sliding_window": 4096, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}),
        .names = &gemma,
        .window_rule = LS_WINDOW_PERIODIC,
        .scaled_embedding = true,
        .needs_range = true,
        .gain_offset = 1,
    },
    {.model_type = "gemma3_text", .class_name = "Gemma3ForCausalLM", GEMMA3},
    {
        .model_type = "gemma3",
        .class_name = "Gemma3ForConditionalGeneration",
        .text_type = "gemma3_text",
        GEMMA3,
    },
    {
        .model_type = "phi3",
        .class_name = "Phi3ForCausalLM",
        .defaults = JSON({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5, "hidden_act": "silu", "eos_token_id": 32000,
            "sliding_window": null}),
        .names = &phi3,
        .other_names = {&llama}, /* EXL2 parts the fused modules. */
    },
    {
        .model_type = "gpt2",
        .class_name = "GPT2LMHeadModel",
        .defaults = JSON({"n_layer": 12, "n_embd": 768, "n_inner": null, "vocab_size": 50257,
            "n_head": 12, "n_positions": 1024, "layer_norm_epsilon": 1e-5,
            "activation_function": "gelu_new", "eos_token_id": 50256, "tie_word_embeddings": true,
            "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}),
        .names = &gpt2[0],
        .other_names = {&gpt2[1]},
        .ignored = {"*.attn.bias", "*.attn.masked_bias"}, /* Causal masks. */
        .all_biases = true,
        .centered = true,
        .transposed = true,
    },
};
// clang-format on

const ls_architecture *ls_architecture_find(const char *name)
{
    for (size_t i = 0; i < LS_COUNT(architectures); i++) {
        if (strcasecmp(name, architectures[i].model_type) == 0 ||
            strcasecmp(name, architectures[i].class_name) == 0)
            return &architectures[i];
    }
    return NULL;
}

const ls_architecture *ls_architecture_text(const ls_architecture *self)
{
    return self->text_type ? ls_architecture_find(self->text_type) : self;
}

char *ls_architecture_list(void)
{
    ls_buffer list = {0};
    for (size_t i = 0; i < LS_COUNT(architectures); i++)
        ls_buffer_append_format(&list, "%s%s", i > 0 ? ", " : "", architectures[i].model_type);
    return list.data;
}
