/* checkpoint/config.h: what config.json and generation_config.json say about a model, with the
 * defaults of transformers filled in. A plain value: copy it freely, free nothing. */
#pragma once
#include "checkpoint/weights/quantization.h"
#include "common/dtype.h"
#include "common/rope.h"
#include "common/status.h"

#define LS_LAYERS_MAX 1024
#define LS_EOS_MAX 64
#define LS_MIXTURE_COUNT_MAX 512
#define LS_MIXTURE_CHOSEN_MAX 16
#define LS_CONTEXT_MAX (1 << 24) /* Positions up to here are exact as floats. */

typedef struct ls_architecture ls_architecture;

/* What the model's makers suggest for requests that do not say; neutral where they are silent. */
typedef struct ls_suggested_sampling {
    float temperature, top_p, min_p, repetition_penalty; /* 1, 1, 0, 1 */
    int32_t top_k, max_new_tokens;                       /* 0: no limit. */
} ls_suggested_sampling;

/* The MLP of a sparse layer: each token goes through `chosen` of `count` experts. */
typedef struct ls_mixture {
    int32_t count, chosen; /* 0 if no layer is sparse. */
    int32_t intermediate;
    int32_t shared_intermediate; /* Of an expert that every token goes through; or 0. */
    bool renormalize;            /* The chosen experts' shares add up to 1. */
} ls_mixture;

typedef struct ls_config {
    const ls_architecture *architecture; /* Static. */
    ls_quantization quantization;
    ls_dtype dtype; /* As announced; the tensors' own types prevail. */
    int32_t layers, hidden, intermediate, vocabulary;
    int32_t heads, kv_heads, head_size;
    int32_t context_tokens; /* The default --max-model-len, and the most that it may be. */
    bool tied;              /* The embedding is the output head too. */
    bool qkv_bias, out_bias, mlp_bias;
    bool gelu;       /* The activation is GELU, approximated by tanh, and not SiLU. */
    bool head_norms; /* Each query and key head is normalised before RoPE. */
    float norm_epsilon;
    float attention_scale;
    bool attention_fades;           /* A layer divides that by its number, counting from 1. */
    float logit_scale;              /* Applies before the cap. */
    float attention_cap, logit_cap; /* x becomes cap * tanh(x / cap). 0: none. */

    /* How the weights are stored, in which kinds of file differ. */
    float gain_offset; /* Is added to every norm's gains. */
    bool paired_heads; /* RoPE turns neighbours in a stored head, and not its halves. */
    bool transposed;   /* The layers' plain matrices are [inputs, outputs]. */

    ls_rope rope;                   /* Of width 0 if positions are learned. */
    ls_rope local_rope;             /* Of width 0 if there is only one. */
    bool local[LS_LAYERS_MAX];      /* The layer turns by local_rope. */
    int32_t windows[LS_LAYERS_MAX]; /* Tokens that each layer sees; 0: all. */
    ls_mixture experts;
    bool sparse[LS_LAYERS_MAX]; /* The layer has experts in place of its MLP. */

    int32_t eos_count;
    int32_t eos[LS_EOS_MAX]; /* Of both files, without repeats, each below the vocabulary. */
    ls_suggested_sampling suggested;
} ls_config;

/* path is a model's folder, a GGUF file or a lone config file. overrides is NULL, or the text of a
 * JSON object whose fields replace those of config.json (--hf-overrides). */
ls_status ls_config_load(const char *path, const char *overrides, ls_config *out, ls_error *err);

/* The same from the files' texts; generation and overrides may be NULL. */
ls_status ls_config_parse(const char *config, const char *generation, const char *overrides,
                          ls_config *out, ls_error *err);
