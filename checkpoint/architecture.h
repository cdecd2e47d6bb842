/* checkpoint/architecture.h: the model families that the one transformer can run, as data. */
#pragma once
#include "common/base.h"

#define LS_NAMINGS_MAX 3

/* Without a gate, the activation applies to up. */
typedef struct ls_mlp_names {
    const char *gate, *up, *down;
} ls_mlp_names;

/* Module paths; a tensor's name adds ".weight" or ".bias". A module that the family lacks is NULL.
 * Query, key and value with one name, or gate and up, are the outputs of one module in turn. */
typedef struct ls_module_names {
    const char *embedding, *positions, *final_norm, *head;
    const char *layers; /* Those below follow this, a dot, the layer's number and a dot. */
    const char *attention_norm, *query, *key, *value, *query_norm, *key_norm, *out;
    const char *mlp_norm; /* Without it, attention and the MLP read one input, side by side. */
    const char *attention_output_norm, *mlp_output_norm;
    ls_mlp_names mlp;
    const char *router, *shared_gate;
    ls_mlp_names expert; /* A "*" stands for its number. */
    ls_mlp_names shared;
} ls_module_names;

/* Which layers have the sliding window, unless layer_types lists them. */
typedef enum ls_window_rule {
    LS_WINDOW_LATE_LAYERS,       /* From max_window_layers on; all, in a family without it. */
    LS_WINDOW_EARLY_EVEN_LAYERS, /* Below max_window_layers. */
    LS_WINDOW_PERIODIC,          /* All but the last of each sliding_window_pattern. */
} ls_window_rule;

typedef struct ls_architecture {
    const char *model_type, *class_name;
    const char *text_type; /* Of a family with a vision tower: the model_type of its text_config. */
    /* A JSON object: the optional fields of config.json that the family reads, each with the
     * default of transformers. A feature whose field is not here is off, whatever a config says. */
    const char *defaults;
    /* The usual names, and others that checkpoints are known to have. */
    const ls_module_names *names, *other_names[LS_NAMINGS_MAX - 1];
    const char *ignored[2]; /* Shell patterns for tensors that text generation has no use for. */
    ls_window_rule window_rule;

    bool qkv_bias;   /* Always. */
    bool all_biases; /* On every projection and norm of a layer, and on the final norm. */
    bool centered;   /* Norms are LayerNorms. */
    bool head_norms; /* Always. */
    bool gain_per_head;
    bool scaled_embedding; /* By the root of the hidden size. */
    bool needs_range;      /* Its activations overflow float16. */
    /* These three are as in ls_config. */
    bool paired_heads, transposed;
    float gain_offset;
} ls_architecture;

/* By model_type or by class name, in any case. NULL if it is not supported. */
const ls_architecture *ls_architecture_find(const char *name);

/* The family of its text model: itself, unless it has a vision tower. */
const ls_architecture *ls_architecture_text(const ls_architecture *self);

/* "llama, mistral, ...", for messages. The caller frees it. */
char *ls_architecture_list(void);
