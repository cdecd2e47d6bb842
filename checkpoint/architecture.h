/* checkpoint/architecture.h: the model families that the one transformer can run, as data. */
#pragma once
#include "common/base.h"

/* Module paths; a tensor's name adds ".weight" or ".bias". */
typedef struct ls_module_names {
    const char *embedding, *final_norm, *head;
    const char *layers; /* Those below follow this, a dot, the layer's number and a dot. */
    const char *attention_norm, *query, *key, *value, *query_norm, *key_norm, *out;
    const char *mlp_norm, *gate, *up, *down;
} ls_module_names;

typedef enum ls_window_rule {
    LS_WINDOW_NEVER,
    LS_WINDOW_EVERYWHERE,  /* Unless sliding_window is null. */
    LS_WINDOW_LATE_LAYERS, /* With use_sliding_window, from max_window_layers on. */
} ls_window_rule;

typedef struct ls_architecture {
    const char *model_type, *class_name;
    const ls_module_names *names;

    bool qkv_bias;           /* Always. */
    bool attention_bias_key; /* attention_bias gives biases to Q, K, V and the output. */
    bool mlp_bias_key;       /* mlp_bias gives them to the MLP. */
    bool head_norms;         /* Each query and key head is normalised before RoPE. */
    ls_window_rule window_rule;

    /* What transformers assumes for a field that is absent. */
    int32_t positions;
    int32_t kv_heads;  /* 0: as many as query heads. */
    int32_t head_size; /* 0: hidden / heads. */
    int32_t eos;       /* -1: none. */
} ls_architecture;

/* By model_type or by class name, in any case. NULL if it is not supported. */
const ls_architecture *ls_architecture_find(const char *name);

/* "llama, mistral, ...", for messages. The caller frees it. */
char *ls_architecture_list(void);
