#include "cli/option_table.h"

#include <math.h>

#include "checkpoint/config.h"
#include "common/plan.h"

const ls_command_row ls_command_table[LS_CMD_COUNT] = {
    [LS_CMD_GENERATE] = {"generate", "Stream one answer to standard output"},
    [LS_CMD_SERVE] = {"serve", "Serve requests over ZeroMQ"},
    [LS_CMD_BATCH] = {"batch", "Answer a JSONL file of requests"},
    [LS_CMD_SUBMIT] = {"submit", "Send requests to a server"},
    [LS_CMD_STATUS] = {"status", "Show what a server is doing"},
    [LS_CMD_TOKENIZE] = {"tokenize", "Turn standard input into token ids"},
    [LS_CMD_PLAN] = {"plan", "Say from its config whether a model fits"},
    [LS_CMD_DOCTOR] = {"doctor", "Check this host or, under a launcher, the whole job"},
    [LS_CMD_BENCH_STEP] = {"bench step", "Time one step of a given shape"},
    [LS_CMD_BENCH_THROUGHPUT] = {"bench throughput", "Measure throughput and latency"},
};

enum {
    GENERATE = 1 << LS_CMD_GENERATE,
    SERVE = 1 << LS_CMD_SERVE,
    BATCH = 1 << LS_CMD_BATCH,
    SUBMIT = 1 << LS_CMD_SUBMIT,
    STATUS = 1 << LS_CMD_STATUS,
    TOKENIZE = 1 << LS_CMD_TOKENIZE,
    PLAN = 1 << LS_CMD_PLAN,
    DOCTOR = 1 << LS_CMD_DOCTOR,
    STEP = 1 << LS_CMD_BENCH_STEP,
    THROUGHPUT = 1 << LS_CMD_BENCH_THROUGHPUT,

    ALL = (1 << LS_CMD_COUNT) - 1,
    BENCH = STEP | THROUGHPUT,
    JOBS = GENERATE | SERVE | BATCH | BENCH,
    MODELS = JOBS | PLAN | TOKENIZE,
    CLIENTS = SUBMIT | STATUS,
    PROMPTS = GENERATE | SUBMIT,
};

#define FIELD(kind, field) LS_OPTION_##kind, offsetof(ls_options, field)
#define FLAG(field) FIELD(FLAG, field), NULL, 0, 0
#define INTEGER(field, least, most) FIELD(INTEGER, field), "N", least, most
#define SIZE(field) FIELD(WIDE, field), "SIZE", 1, 0x1p50
#define REAL(field, least, most) FIELD(REAL, field), "X", least, most
#define SECONDS(field, least) FIELD(REAL, field), "SECONDS", least, 1e6
#define CHOICE(field, words) FIELD(CHOICE, field), words, 0, 0
#define TEXT(field, value) FIELD(TEXT, field), value, 0, 0
#define TEXTS(field, value) FIELD(TEXTS, field), value, 0, 0

#define RANKS_MAX 1024
#define MANY (1 << 24)

const ls_option_row ls_option_table[] = {
    {"model", MODELS, TEXT(model, "PATH|ID"),
     .help = "A folder of safetensors, a GGUF file, or an id on the Hugging Face hub, where "
             "ID:Q4_K_M chooses among GGUF files. It may also follow the "
             "command without its name.",
     .required = MODELS & ~TOKENIZE, .heading = "Model"},
    {"revision", MODELS, TEXT(revision, "NAME"), .help = "A branch, tag or commit on the hub."},
    {"tokenizer", JOBS | TOKENIZE, TEXT(tokenizer, "PATH|ID"),
     .help = "Where the tokenizer is, if not with the model."},
    {"tokenizer-revision", JOBS | TOKENIZE, TEXT(tokenizer_revision, "NAME"),
     .help = "The tokenizer's branch, tag or commit."},
    {"download-dir", MODELS, TEXT(download_dir, "FOLDER"),
     .help = "The hub's cache, in place of the one that HF_HOME and HF_HUB_CACHE name."},
    {"hf-token", MODELS, TEXT(hf_token, "TOKEN"),
     .help = "The hub's token. Other users of the host can read a command line: prefer HF_TOKEN. "
             "With no value, the one that is stored.",
     .alone = "true"},
    {"skip-tokenizer-init", SERVE | BATCH | BENCH, FLAG(skip_tokenizer_init),
     .help = "Load no tokenizer: prompts are ids, and replies have no text."},
    {"chat-template", GENERATE | SERVE | BATCH | TOKENIZE, TEXT(chat_template, "FILE"),
     .help = "A Jinja template, in place of the model's."},
    {"served-model-name", SERVE | BATCH, TEXTS(served_model_names, "NAME"),
     .help = "The names that requests may give as their model; replies carry the first."},
    {"hf-overrides", JOBS | PLAN, TEXT(hf_overrides, "JSON"),
     .help = "Fields that replace those of config.json."},
    {"rope-scaling", JOBS | PLAN, TEXT(rope_scaling, "JSON"),
     .help =
         "Short for that field of --hf-overrides, as in {\"rope_type\": \"yarn\", \"factor\": 4}."},
    {"rope-theta", JOBS | PLAN, REAL(rope_theta, 1.001, 1e30), .help = "Likewise."},
    {"trust-remote-code", MODELS, FLAG(trust_remote_code),
     .help = "Accepted for existing launch lines. lockstep never runs a model's code."},
    {"dtype", JOBS | PLAN, TEXT(dtype, "TYPE"),
     .help = "auto, bfloat16, float16 or, on the CPU, float32. On the CPU it is the type of the KV "
             "cache alone.",
     .initial = "auto"},
    {"quantization", JOBS | PLAN, TEXT(quantization.name, "NAME"),
     .help = "fp8 rounds an unquantized model's projections to FP8 at load. Otherwise it must name "
             "the checkpoint's format, which is detected anyway.",
     .letters = "q"},
    {"load-in-4bit", JOBS | PLAN, FLAG(quantization.load_in_4bit),
     .help = "Round an unquantized model's projections to 4 bits, in groups of 128."},
    {"load-in-8bit", JOBS | PLAN, FLAG(quantization.load_in_8bit),
     .help = "Round them to 8 bits, with a scale for each output."},
    {"load-in-smooth", JOBS | PLAN, FLAG(quantization.load_in_smooth),
     .help = "The same as --load-in-8bit, since activations are never rounded."},
    {"load-format", JOBS | PLAN, CHOICE(load_format, "auto|safetensors|gguf|dummy"),
     .help = "dummy makes random weights from config.json alone.", .initial = "auto"},

    {"device", JOBS | DOCTOR, CHOICE(device, "auto|cpu|cuda"),
     .help = "auto takes GPUs if every rank has one, and otherwise says why not.",
     .initial = "auto", .heading = "Engine"},
    {"max-model-len", JOBS | PLAN, FIELD(LENGTH, max_model_len), "N|auto", 2, LS_CONTEXT_MAX,
     .help = "Tokens in a sequence, prompt and answer together; by default the model's own limit. "
             "auto takes as many as fit."},
    {"max-num-seqs", JOBS | PLAN, INTEGER(max_num_seqs, 1, 8192),
     .help = "Sequences that run at once.", .initial = "256"},
    {"max-num-batched-tokens", JOBS | PLAN, INTEGER(max_num_batched_tokens, 1, 1 << 20),
     .help = "Tokens in a step; by default 8192 on a GPU and 512 on the CPU."},
    {"max-queued-sequences", SERVE | BATCH | BENCH, INTEGER(max_queued_sequences, 1, MANY),
     .help = "Unfinished sequences beyond which requests are refused.", .initial = "65536"},
    {"gpu-memory-utilization", JOBS | PLAN, REAL(gpu_memory_utilization, 0.001, 1),
     .help = "The share of a card's memory to take.", .initial = "0.9"},
    {"kv-cache-dtype", JOBS | PLAN, CHOICE(kv_cache_dtype, "auto|fp8|fp8_e4m3|fp8_e5m2"),
     .help =
         "An 8-bit type holds twice the tokens, less exactly. auto is --dtype; fp8 is fp8_e4m3.",
     .initial = "auto"},
    {"kv-cache-memory-bytes", JOBS | PLAN, SIZE(kv_cache_memory_bytes),
     .help = "The KV cache of each rank, in place of what that share leaves."},
    {"num-gpu-blocks-override", JOBS | PLAN, INTEGER(num_gpu_blocks_override, 1, 1 << 20),
     .help = "The KV cache in blocks, on the CPU too."},
    {"block-size", JOBS | PLAN, INTEGER(block_size, LS_BLOCK_TOKENS, LS_BLOCK_TOKENS),
     .help = "Tokens in a KV block. No other size is supported.", .initial = "16"},
    {"enable-prefix-caching", JOBS, FLAG(enable_prefix_caching),
     .help = "Reuse the KV blocks of prompts that begin alike.", .initial = "on"},
    {"enable-chunked-prefill", JOBS, FLAG(enable_chunked_prefill),
     .help = "Split prompts to fill steps. Without it, only those that no step could hold.",
     .initial = "on"},
    {"enforce-eager", JOBS | PLAN, FLAG(enforce_eager), .help = "Record no CUDA graphs."},
    {"general-kernels", JOBS, FLAG(general_kernels),
     .help = "Skip every tuned kernel, to rule them out as a fault's cause."},

    {"tensor-parallel-size", JOBS, INTEGER(tensor_parallel_size, 1, RANKS_MAX),
     .help = "Ranks that share the model; by default all that were launched. Without a launcher, "
             "lockstep starts mpirun itself.",
     .letters = "tp", .heading = "Ranks"},
    {"enable-expert-parallel", JOBS | PLAN, FLAG(enable_expert_parallel),
     .help = "Give each rank some whole experts, in place of a part of every expert."},
    {"pipeline-parallel-size", JOBS, INTEGER(pipeline_parallel_size, 1, 1),
     .help = "More than one stage is not supported.", .initial = "1", .letters = "pp"},
    {"data-parallel-size", JOBS, INTEGER(data_parallel_size, 1, 1),
     .help = "More than one replica is not supported.", .initial = "1", .letters = "dp"},
    {"threads", JOBS, INTEGER(threads, 1, 1024),
     .help = "CPU threads of each rank; by default its share of the affinity mask and the quota."},
    {"share-gpu", JOBS | DOCTOR, FLAG(share_gpu),
     .help = "Let several ranks use one card. For tests: their collectives take milliseconds."},
    {"watchdog-timeout", JOBS | DOCTOR, SECONDS(watchdog_timeout, 1),
     .help = "How long a rank may go without progress.", .initial = "30"},
    {"startup-timeout", JOBS | DOCTOR, SECONDS(startup_timeout, 1),
     .help = "How long ranks may take to start and find each other.", .initial = "60"},

    {"bind", SERVE, TEXT(bind, "ENDPOINT"), .help = "Where to listen. Port 0 picks a free one.",
     .initial = "tcp://127.0.0.1:5555", .heading = "Server and clients"},
    {"connect", CLIENTS, TEXT(connect, "ENDPOINT"), .help = "Where the server listens."},
    {"endpoint-file", SERVE | CLIENTS, TEXT(endpoint_file, "FILE"),
     .help = "A server writes its address here once it is ready; a client reads it."},
    {"api-key", SERVE | CLIENTS, TEXTS(api_keys, "KEY"),
     .help = "Keys that admit requests. Other users of the host can read a command line: prefer "
             "the file, or LOCKSTEP_API_KEY."},
    {"api-key-file", SERVE | CLIENTS, TEXT(api_key_file, "FILE"), .help = "The same, one a line."},
    {"admin-key", SERVE | CLIENTS, TEXT(admin_key, "KEY"),
     .help = "The key for admin operations, which are off without one; or LOCKSTEP_ADMIN_KEY."},
    {"admin-key-file", SERVE | CLIENTS, TEXT(admin_key_file, "FILE"),
     .help = "The same, from a file."},
    {"curve", SERVE, FLAG(curve), .help = "Encrypt with CURVE, under a key made for this run."},
    {"curve-key-file", SERVE, TEXT(curve_key_file, "FILE"),
     .help = "Encrypt with CURVE, under the secret key in this file."},
    {"curve-server-key", CLIENTS, TEXT(curve_server_key, "KEY"),
     .help = "The server's public key, if no endpoint file gives it."},
    {"max-reply-backlog", SERVE, SIZE(max_reply_backlog),
     .help = "Unread replies held for one client, beyond which its requests fail.",
     .initial = "256M"},
    {"drain-timeout", SERVE, SECONDS(drain_timeout, 0),
     .help = "How long open requests may run on after SIGUSR1.", .initial = "30"},
    {"shutdown-timeout", SERVE, SECONDS(shutdown_timeout, 0),
     .help = "The same after SIGTERM or SIGINT, unless a launcher kills the ranks sooner.",
     .initial = "0"},
    {"timeout", CLIENTS, SECONDS(timeout, 0.1),
     .help = "The silence after which a server counts as stopped.", .initial = "10"},
    {"stream", SUBMIT, FLAG(stream), .help = "Ask for replies in chunks."},
    {"max-in-flight", SUBMIT, INTEGER(max_in_flight, 1, MANY),
     .help = "Requests sent and not yet answered.", .initial = "1024"},

    {"prompt", PROMPTS, TEXT(prompt, "TEXT"), .help = "The text to continue or answer.",
     .required = GENERATE, .heading = "Prompt and sampling"},
    {"chat", PROMPTS | TOKENIZE, FLAG(chat),
     .help = "Use the chat template. For tokenize, the input is then a chat request's body."},
    {"system", PROMPTS, TEXT(system, "TEXT"), .help = "The chat's system message."},
    {"text", TOKENIZE, FLAG(text), .help = "Print the rendered prompt, not its ids."},
    {"max-tokens", PROMPTS, INTEGER(max_tokens, 0, MANY), .help = "The longest answer."},
    {"temperature", PROMPTS | BENCH, REAL(temperature, 0, 1e6),
     .help = "0 always takes the likeliest token."},
    {"top-p", PROMPTS | BENCH, REAL(top_p, 0, 1),
     .help = "Keep the likeliest tokens that add up to this probability."},
    {"top-k", PROMPTS | BENCH, INTEGER(top_k, -1, MANY),
     .help = "Keep this many tokens; 0 and -1 keep all."},
    {"min-p", PROMPTS | BENCH, REAL(min_p, 0, 1),
     .help = "Drop tokens below this share of the likeliest one's probability."},
    {"repetition-penalty", PROMPTS | BENCH, REAL(repetition_penalty, 0, 1e6),
     .help = "Above 1, discourages tokens of the prompt and the answer."},
    {"presence-penalty", PROMPTS | BENCH, REAL(presence_penalty, -2, 2),
     .help = "Taken once from the logit of each token of the answer."},
    {"frequency-penalty", PROMPTS | BENCH, REAL(frequency_penalty, -2, 2),
     .help = "Taken from that logit for each use."},
    {"seed", JOBS | SUBMIT, FIELD(WIDE, seed), "N", -0x1p63, 0x1p63,
     .help = "Makes sampling repeatable. In serve and batch, requests without a seed of their own "
             "draw one from it, in their order of arrival."},
    {"stop", PROMPTS, TEXTS(stops, "TEXT"), .help = "Texts that end the answer."},
    {"ignore-eos", PROMPTS, FLAG(ignore_eos), .help = "Go on past the model's end tokens."},

    {"input-file", BATCH, TEXT(input, "FILE"), .help = "Requests, in OpenAI's Batch format.",
     .letters = "i", .required = BATCH, .heading = "Batch"},
    {"output-file", BATCH, TEXT(output, "FILE"), .help = "Where their results go.", .letters = "o",
     .required = BATCH},

    {"phase", STEP, TEXT(phase, "decode|prefill"), .help = "The kind of step.", .initial = "decode",
     .heading = "Bench"},
    {"batch", STEP, TEXT(batch, "N,..."), .help = "Sequences in the step.", .initial = "1"},
    {"length", STEP, TEXT(length, "N,..."), .help = "Tokens of each prompt, or of each context.",
     .initial = "1024"},
    {"steps", STEP, INTEGER(steps, 1, MANY), .help = "How many steps to time."},
    {"input-len", THROUGHPUT, INTEGER(input_len, 1, MANY), .help = "Tokens of each prompt.",
     .initial = "128"},
    {"output-len", THROUGHPUT, INTEGER(output_len, 1, MANY), .help = "Tokens of each answer.",
     .initial = "128"},
    {"num-prompts", THROUGHPUT, INTEGER(num_prompts, 1, MANY), .help = "How many requests.",
     .initial = "1000"},
    {"request-rate", THROUGHPUT, REAL(request_rate, 0.001, INFINITY),
     .help = "Poisson arrivals a second; by default all come at once."},
    {"max-concurrency", THROUGHPUT, INTEGER(max_concurrency, 1, MANY),
     .help = "The most requests open at a time."},

    {"ranks", PLAN, INTEGER(ranks, 1, RANKS_MAX), .help = "How many cards.", .initial = "1",
     .heading = "Plan"},
    {"gpu-memory", PLAN, SIZE(gpu_memory), .help = "The memory of each, as in 24G.",
     .required = PLAN},

    {"json", STATUS | PLAN | DOCTOR | BENCH, FLAG(json), .help = "Print JSON.",
     .heading = "General"},
    {"log-level", ALL, CHOICE(log_level, "debug|info|warning|error"),
     .help = "The least that goes to standard error.", .initial = "info"},
    {"enable-log-requests", SERVE | BATCH, FLAG(enable_log_requests),
     .help = "Log each request's settings and the start of its prompt."},
    {"max-log-len", SERVE | BATCH, INTEGER(max_log_len, 0, INT32_MAX),
     .help = "Characters of a prompt in that line, up to 1,200 bytes. Giving it turns the logging "
             "on, unless --disable-log-requests is there too.",
     .initial = "200"},
    {"config", ALL, TEXT(config, "FILE"),
     .help = "More options, as a YAML map. The command line prevails."},
    {"help", ALL, FLAG(help),
     .help = "Print the command's options; as --help=WORD, those with the word in their names, "
             "other engines' too.",
     .letters = "h"},
    {0},
};

_Static_assert(LS_COUNT(ls_option_table) <= LS_OPTIONS_MAX, "raise LS_OPTIONS_MAX");

const ls_refusal_row ls_refusal_table[] = {
    {"host|port|ssl-keyfile|ssl-certfile|allowed-origins|root-path",
     "there is no HTTP server; listen on ZeroMQ with --bind"},
    {"enable-lora|lora-modules|max-loras|max-cpu-loras|max-lora-rank|lora-extra-vocab-size",
     "adapters cannot be loaded; merge them into the model"},
    {"speculative-config|speculative-model|num-speculative-tokens",
     "there is no speculative decoding; leave it out"},
    {"deterministic", "results may differ in their last bits from batch to batch; leave it out"},
    {"swap-space|cpu-offload-gb",
     "nothing moves to host memory, and preempted sequences are recomputed; leave it out"},
    {"disable-custom-all-reduce", "NCCL does every all-reduce; leave it out"},
    {"distributed-executor-backend|worker-use-ray", "MPI starts the ranks; leave it out"},
    {"enable-auto-tool-choice|tool-call-parser|reasoning-parser",
     "answers are not parsed for tool calls or reasoning; parse them in the client"},
    {"shard|retry-errors|dry-run", "batch answers its whole input in one run; split the file"},
    {"config", "options are not read from a file; give them on the command line"},
    {0},
};
