/* checkpoint/config.h: what config.json and generation_config.json say about a model, with the
 * defaults of transformers filled in. A plain value: copy it freely, free nothing. */
#pragma once
#include "checkpoint/weights/quantization.h"
#include "common/dtype.h"
#include "common/rope.h"
#include "common/status.h"

#define LS_LAYERS_MAX 1024
#define LS_EOS_MAX 64
#define LS_CONTEXT_MAX (1 << 24) /* Positions up to here are exact as floats. */

typedef struct ls_architecture ls_architecture;

/* What the model's makers suggest for requests that do not say; neutral where they are silent. */
typedef struct ls_suggested_sampling {
    float temperature, top_p, min_p, repetition_penalty; /* 1, 1, 0, 1 */
    int32_t top_k, max_new_tokens;                       /* 0: no limit. */
} ls_suggested_sampling;

typedef struct ls_config {
    const ls_architecture *architecture; /* Static. */
    ls_quantization quantization;
    ls_dtype dtype;                      /* As announced; the tensors' own types prevail. */
    int32_t layers, hidden, intermediate, vocabulary;
    int32_t heads, kv_heads, head_size;
    int32_t context_tokens; /* The default --max-model-len, and the most that it may be. */
    float norm_epsilon;
    bool tied; /* The embedding is the output head too. */
    bool qkv_bias, out_bias, mlp_bias;
    ls_rope rope;
    int32_t windows[LS_LAYERS_MAX]; /* Tokens that each layer sees; 0: all. */

    int32_t eos_count;
    int32_t eos[LS_EOS_MAX]; /* Of both files, without repeats, each below the vocabulary. */
    ls_suggested_sampling suggested;
} ls_config;

/* path is a model's folder, or a config file on its own. overrides is NULL, or the text of a JSON
 * object whose fields replace those of config.json (--hf-overrides). */
ls_status ls_config_load(const char *path, const char *overrides, ls_config *out, ls_error *err);

/* The same from the files' texts; generation and overrides may be NULL. */
ls_status ls_config_parse(const char *config, const char *generation, const char *overrides,
                          ls_config *out, ls_error *err);
