/* cli/options.h: the command line and the file of --config. One table, in option_table.c, drives
 * parsing, each command's --help and docs/options.md; options/foreign_table.c continues it with the
 * options of other engines. */
#pragma once
#include "common/buffer.h"
#include "common/grid.h"
#include "common/status.h"
#include "coordinator/front/settings.h"
#include "rank/memory_plan.h"

typedef enum ls_command_id {
    LS_CMD_GENERATE,
    LS_CMD_SERVE,
    LS_CMD_BATCH,
    LS_CMD_PROGRESS,
    LS_CMD_MERGE,
    LS_CMD_SUBMIT,
    LS_CMD_STATUS,
    LS_CMD_TOKENIZE,
    LS_CMD_PLAN,
    LS_CMD_DOCTOR,
    LS_CMD_BENCH_STEP,
    LS_CMD_BENCH_THROUGHPUT,
    LS_CMD_BENCH_COORDINATOR,
    LS_CMD_COUNT,
} ls_command_id;

/* An option that may be repeated. */
typedef struct ls_texts {
    int count;
    const char **items;
} ls_texts;

/* The values of options that take one of a few words. */
enum {
    LS_DEVICE_AUTO,
    LS_DEVICE_CPU,
    LS_DEVICE_CUDA
};
enum {
    LS_LOAD_AUTO,
    LS_LOAD_SAFETENSORS,
    LS_LOAD_GGUF,
    LS_LOAD_DUMMY
};
enum {
    LS_CACHE_AUTO,
    LS_CACHE_FP8,
    LS_CACHE_FP8_E4M3,
    LS_CACHE_FP8_E5M2
};

enum {
    LS_PREEMPT_AUTO,
    LS_PREEMPT_RECOMPUTE,
    LS_PREEMPT_SWAP
};

enum {
    LS_TRANSPORT_ZMQ,
    LS_TRANSPORT_HTTP
};

enum {
    LS_METHOD_AUTO,
    LS_METHOD_LOOKUP,
    LS_METHOD_MODEL,
    LS_METHOD_BLIND /* Of bench step --phase verify. */
};

/* See cli/options/speculation.h. */
typedef struct ls_speculation_options {
    int method, tokens;
    const char *model, *revision, *quantization;
    int lookup_min, lookup_max, max_model_len, disable_by_batch_size;
    bool adaptive;
} ls_speculation_options;

#define LS_OPTIONS_MAX 256

/* Every value is within the table's range, and every option that the command requires is there.
 * An option that was left out has the table's default, or else is 0, false or NULL. Texts point
 * into argv or `kept`. A shallow copy may be changed and passed on while the original lives. */
typedef struct ls_options { // NOLINT(clang-analyzer-optin.performance.Padding): grouped by topic
    ls_command_id command;
    int argc;
    char **argv;
    bool help;
    const char *help_topic; /* Of --help=WORD. */
    const char *config;
    ls_buffer config_text;
    ls_texts notes; /* For the log: what was accepted but changes nothing. */
    ls_texts kept;
    int log_level; /* An ls_log_level. */
    bool json;

    /* The model. */
    const char *model, *revision, *tokenizer, *tokenizer_revision, *download_dir;
    const char *chat_template, *hf_overrides, *dtype;
    const char *hf_token, *rope_scaling; /* hf_overrides includes rope_scaling and rope_theta. */
    double rope_theta;
    ls_texts served_model_names;
    bool skip_tokenizer_init, trust_remote_code;
    ls_quantization_options quantization;
    int load_format;

    /* The engine. */
    int device;
    int max_model_len; /* 0: the model's own; -1: as much as fits. */
    int max_num_seqs, max_queued_sequences;
    int max_num_batched_tokens; /* 0: the device's default. */
    double gpu_memory_utilization;
    int64_t kv_cache_memory_bytes; /* 0: what is left. */
    int num_gpu_blocks_override;   /* 0: what fits. */
    int block_size, kv_cache_dtype;
    double swap_space, kv_offloading_size; /* GiB. */
    int preemption_mode;
    bool disable_hybrid_kv_cache_manager;
    bool enable_prefix_caching, enable_chunked_prefill, enforce_eager, general_kernels;
    bool disable_custom_all_reduce;
    bool fp8_activations, deterministic;
    int64_t seed;

    /* Ranks. */
    int tensor_parallel_size; /* 0: as many as were launched. */
    int pipeline_parallel_size, data_parallel_size;
    ls_numbers pipeline_layers, shard_memory;
    int pp_microbatch_min_tokens;
    int threads; /* 0: from the affinity mask, the CPU quota and the ranks on the host. */
    bool share_gpu, numa_bind, enable_expert_parallel;
    double watchdog_timeout, startup_timeout;

    /* Adapters. */
    bool enable_lora; /* Also set by the options that need it. */
    ls_lora_limits lora;
    ls_texts lora_modules;
    const char *lora_folder, *adapter;
    int lora_random;

    ls_speculation_options speculation;

    /* Requests. */
    ls_request_settings requests;

    /* Servers and their clients. */
    const char *bind, *connect, *endpoint_file;
    ls_texts api_keys;
    const char *api_key_file, *admin_key, *admin_key_file;
    bool curve, stream;
    const char *curve_key_file, *curve_server_key;
    double timeout; /* Of a client, in seconds. */
    double drain_timeout, shutdown_timeout;
    bool enable_log_requests;
    int max_log_len;
    int64_t max_reply_backlog;
    int max_in_flight;

    /* HTTP. */
    const char *host, *root_path;
    int port, max_connections, max_length;
    double http_timeout;
    ls_texts allowed_origins, allowed_methods, allowed_headers;
    bool allow_credentials, enable_request_id_headers;
    const char *ssl_certfile, *ssl_keyfile, *ssl_ca_certs;
    int ssl_cert_reqs;

    /* generate; submit takes the same, and tokenize takes chat and text. Sampling settings mean
     * something only if ls_options_given says so. */
    const char *prompt, *system;
    bool chat, text, ignore_eos;
    int max_tokens, top_k;
    double temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
    ls_texts stops;

    /* batch, progress and merge */
    const char *input, *output, *shard;
    bool retry_errors, dry_run;
    ls_texts results;

    /* bench */
    const char *phase, *batch, *length; /* Lists, with commas. */
    int steps, transport;
    int input_len, output_len, num_prompts, max_concurrency;
    double request_rate; /* 0: all at once. */

    /* plan */
    int ranks;
    ls_numbers gpu_memory;

    bool given[LS_OPTIONS_MAX]; /* By row of the table. */
} ls_options;

/* Reads a whole command line, the program's name first. With `help` set, nothing else need be
 * there, and the command is LS_CMD_COUNT if none was named. Free *out even after a failure. */
ls_status ls_options_parse(int argc, char **argv, ls_options *out, ls_error *err);
void ls_options_free(ls_options *self);

/* Whether the command line or its file named this option, as in "top-p". */
bool ls_options_given(const ls_options *self, const char *name);

/* As asked for: tensor_ranks is 0 if it was not. */
ls_grid ls_options_grid(const ls_options *self);

/* The options that size things, for start-up and for `plan` alike. */
ls_limits ls_options_limits(const ls_options *self);
