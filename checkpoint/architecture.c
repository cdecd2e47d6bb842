#include "checkpoint/architecture.h"

#include <strings.h>

#include "common/buffer.h"

static const ls_module_names llama_names = {
    .embedding = "model.embed_tokens",
    .final_norm = "model.norm",
    .head = "lm_head",
    .layers = "model.layers",
    .attention_norm = "input_layernorm",
    .query = "self_attn.q_proj",
    .key = "self_attn.k_proj",
    .value = "self_attn.v_proj",
    .query_norm = "self_attn.q_norm",
    .key_norm = "self_attn.k_norm",
    .out = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
};

static const ls_architecture architectures[] = {
    {
        .model_type = "llama",
        .class_name = "LlamaForCausalLM",
        .names = &llama_names,
        .attention_bias_key = true,
        .mlp_bias_key = true,
        .positions = 2048,
        .eos = 2,
    },
    {
        .model_type = "mistral",
        .class_name = "MistralForCausalLM",
        .names = &llama_names,
        .window_rule = LS_WINDOW_EVERYWHERE,
        .positions = 131072,
        .kv_heads = 8,
        .eos = 2,
    },
    {
        .model_type = "qwen2",
        .class_name = "Qwen2ForCausalLM",
        .names = &llama_names,
        .qkv_bias = true,
        .window_rule = LS_WINDOW_LATE_LAYERS,
        .positions = 32768,
        .kv_heads = 32,
        .eos = -1,
    },
    {
        .model_type = "qwen3",
        .class_name = "Qwen3ForCausalLM",
        .names = &llama_names,
        .attention_bias_key = true,
        .head_norms = true,
        .window_rule = LS_WINDOW_LATE_LAYERS,
        .positions = 32768,
        .kv_heads = 32,
        .head_size = 128,
        .eos = -1,
    },
};

const ls_architecture *ls_architecture_find(const char *name)
{
    for (size_t i = 0; i < LS_COUNT(architectures); i++) {
        if (strcasecmp(name, architectures[i].model_type) == 0 ||
            strcasecmp(name, architectures[i].class_name) == 0)
            return &architectures[i];
    }
    return NULL;
}

char *ls_architecture_list(void)
{
    ls_buffer list = {0};
    for (size_t i = 0; i < LS_COUNT(architectures); i++)
        ls_buffer_append_format(&list, "%s%s", i > 0 ? ", " : "", architectures[i].model_type);
    return list.data;
}
