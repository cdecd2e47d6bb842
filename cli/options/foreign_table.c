/* From the launch options of vLLM 0.4.0 to 0.4.3, 0.10.0 and 0.35.0, and Aphrodite 0.5.0 to 0.5.3.
 * A refused option lists its default there, so that a file which spells out every default loads. */
#include "cli/options/foreign_table.h"

const ls_foreign_row ls_foreign_table[] = {
    /* Processes and ranks. */
    {LS_NOTED,
     "worker-use-ray engine-use-ray ray-workers-use-nsight distributed-executor-backend= "
     "master-addr= master-port= headless-client-handshake-address=",
     "MPI starts the ranks"},
    {LS_REFUSED, "nnodes=1 node-rank=0 headless",
     "one launcher starts the ranks of every host; run a single command under mpirun or srun"},
    {LS_REFUSED, "device-ids=", "cards are chosen by the environment; set CUDA_VISIBLE_DEVICES"},
    {LS_NOTED, "numa-bind-nodes... numa-bind-cpus...",
     "each rank is bound near its card; to choose its CPUs yourself, use the launcher's binding"},
    {LS_NOTED, "distributed-timeout-seconds= cpu-distributed-timeout-seconds= watchdog-config=",
     "--startup-timeout and --watchdog-timeout set the deadlines"},
    {LS_NOTED, "all2all-backend= enable-batch-sharded-sampling",
     "lockstep chooses its collectives itself"},
    {LS_REFUSED,
     "data-parallel-rank=0 data-parallel-start-rank=0 data-parallel-hybrid-lb "
     "data-parallel-external-lb data-parallel-multi-port-external-lb",
     "one job holds every replica and routes among them; run a single command under mpirun or "
     "srun, or for a load balancer of your own, a server for each replica"},
    {LS_REFUSED,
     "enable-elastic-ep enable-fault-tolerance elastic-ep-max-dp-size= "
     "fault-tolerance-config=",
     "a job keeps its ranks, and ends when one fails; have the scheduler start it again"},
    {LS_NOTED,
     "data-parallel-size-local= data-parallel-address= data-parallel-rpc-port= "
     "data-parallel-backend= data-parallel-coordinator-startup-timeout-seconds= "
     "data-parallel-supervisor-port= dp-supervisor-probe-interval-s= "
     "dp-supervisor-probe-timeout-s= dp-supervisor-probe-failure-threshold= dp-sync-interval= "
     "disable-nccl-for-dp-synchronization aggregate-engine-logging",
     "MPI starts and links the replicas, which step apart and share one log"},
    {LS_REFUSED, "decode-context-parallel-size=1 prefill-context-parallel-size=1",
     "a context is not split over ranks; give them to --tensor-parallel-size"},
    {LS_NOTED,
     "dcp-comm-backend= dcp-q-replicate dcp-kv-cache-interleave-size= "
     "cp-kv-cache-interleave-size= enable-hc-sp",
     "a context is not split over ranks"},
    {LS_NOTED,
     "enable-eplb eplb-config= eplb-window-size= eplb-step-interval= eplb-log-balancedness "
     "num-redundant-experts= expert-placement-strategy= enable-ep-weight-filter",
     "a rank loads its own experts alone, and keeps them"},

    /* Loading. */
    {LS_NOTED, "code-revision= model-impl=", "a model's code is never run"},
    {LS_REFUSED,
     "worker-cls=auto worker-extension-cls= scheduler-cls=vllm.core.scheduler.Scheduler "
     "model-class-overrides= "
     "logits-processors... logits-processor-pattern= io-processor-plugin= tool-parser-plugin= "
     "reasoning-parser-plugin= middleware=",
     "lockstep loads no Python; leave it out, and do that work in the client or a proxy"},
    {LS_NOTED, "tokenizer-mode= config-format=",
     "the config and the tokenizer come from the files of transformers, or from the GGUF file"},
    {LS_REFUSED, "hf-config-path=",
     "the config comes from the model's folder; change its fields with --hf-overrides"},
    {LS_NOTED,
     "max-parallel-loading-workers= safetensors-load-strategy= safetensors-prefetch-num-threads= "
     "safetensors-prefetch-block-size= shuffle-safetensors-files model-loader-extra-config= "
     "ignore-patterns... use-tqdm-on-load pt-load-map-location= allow-deprecated-quantization",
     "only the files that are needed are fetched, and each rank reads its own part of them"},
    {LS_REFUSED, "quantization-config=",
     "the checkpoint says how it is quantized; leave it out, or round at load with --quantization "
     "fp8, --load-in-8bit or --load-in-4bit"},
    {LS_REFUSED,
     "task=auto|generate runner=auto|generate convert=auto|none pooler-config= "
     "override-pooler-config= diffusion-config= engram-config=",
     "lockstep only generates text, token by token; serve this model with another engine"},
    {LS_NOTED,
     "mamba-backend= mamba-ssu-algorithm= mamba-prefill-backend= mamba-cache-dtype= "
     "mamba-ssm-cache-dtype= mamba-block-size= mamba-cache-mode= mamba-cache-philox-rounds= "
     "enable-mamba-cache-stochastic-rounding enable-mamba-shared-prefix-checkpoint "
     "replayssm-buffer-len= use-replayssm gdn-prefill-backend= kda-prefill-backend= "
     "kda-decode-backend= sparse-indexer-topk-backend= kv-sharing-fast-prefill swa-bounded-replay "
     "enable-flash-late-interaction cohere-is-reasoning-model cohere-format= "
     "override-neuron-config= additional-config=",
     "it tunes models or hardware that lockstep does not run"},

    /* Images, sound and video. */
    {LS_REFUSED,
     "image-input-type= image-token-id= image-input-shape= image-feature-size= "
     "allowed-local-media-path= enable-mm-embeds enable-prompt-embeds mm-encoder-only "
     "default-mm-loras= mm-tensor-refs-config= ec-transfer-config= ec-events-config=",
     "prompts are text or token ids, never images, sound or embeddings; leave it out"},
    {LS_NOTED,
     "language-model-only limit-mm-per-prompt= allowed-media-domains... media-io-kwargs= "
     "mm-processor-kwargs= mm-processor-cache-gb= mm-processor-cache-type= mm-processor-device= "
     "mm-hasher-algorithm= mm-shm-cache-max-object-size-mb= mm-shm-cache-buffer-name= "
     "mm-encoder-tp-mode= mm-encoder-attn-backend= mm-encoder-attn-dtype= "
     "mm-encoder-fp8-scale-path= mm-encoder-fp8-scale-save-path= mm-encoder-fp8-scale-save-margin= "
     "interleave-mm-strings skip-mm-profiling video-pruning-rate= video-pruning-method= "
     "mm-tensor-ipc= mm-ipc-gpu-memory-gb= mm-device-do-normalize disable-mm-preprocessor-cache "
     "disable-chunked-mm-input encoder-cache-size= ec-manager-config= trust-request-mm-kwargs "
     "enable-multimodal-encoder-data-parallel enable-shm-tensor-arena",
     "only a model's text part runs, and requests with media are refused"},

    /* Kernels. */
    {LS_NOTED,
     "compilation-config= optimization-level= performance-mode= kernel-config= ir-op-priority= "
     "attention-backend= attention-config= override-attention-dtype= disable-cascade-attn "
     "moe-backend= linear-backend= enable-flashinfer-autotune monokernel use-fp64-gumbel "
     "jit-monitor-mode= jit-monitor-verbose enable-dbo ubatch-size= dbo-schedule= "
     "dbo-decode-token-threshold= dbo-prefill-token-threshold=",
     "the kernels are built in, and chosen by shape"},
    {LS_NOTED,
     "max-context-len-to-capture= max-seq-len-to-capture= cuda-graph-sizes... "
     "cudagraph-capture-sizes... max-cudagraph-capture-size=",
     "lockstep chooses its CUDA graphs itself, and --enforce-eager turns them off"},

    /* The KV cache and memory. */
    {LS_NOTED,
     "use-v2-block-manager prefix-caching-hash-algo= prefix-cache-retention-interval= "
     "prefix-match-unit= enable-extensible-kv-cache "
     "enable-cumem-allocator",
     "there is one kind of KV cache, which is taken at the start"},
    {LS_NOTED, "disable-sliding-window",
     "a model's windows always apply, and --max-model-len shortens the context"},
    {LS_REFUSED,
     "quantization-param-path= kv-quant-params-path= calculate-kv-scales "
     "kv-cache-dtype-skip-layers...",
     "an 8-bit KV cache holds every layer, and takes its scales from the checkpoint alone; leave "
     "it "
     "out"},
    {LS_REFUSED, "kv-transfer-config=",
     "KV blocks never leave their host; to keep them in its memory, use --swap-space"},
    {LS_NOTED, "kv-offloading-backend= max-num-inflight-kv-loads= max-async-kv-loads-per-step=",
     "the swap space is built in, and paces its own copies"},
    {LS_REFUSED, "cpu-offload-gb=0 offload-group-size=0",
     "weights never move to host memory; use more cards or a quantized checkpoint"},
    {LS_REFUSED, "enable-sleep-mode checkpoint-prepare-on-startup weight-transfer-config=",
     "a server keeps its weights until it ends; stop it, and start it again"},
    {LS_NOTED,
     "offload-backend= cpu-offload-params... offload-num-in-group= offload-prefetch-step= "
     "offload-params... sleep-mode-backend= sleep-mode-offload-cudagraph "
     "sleep-preserve-parameter-names... enable-nccl-comm-suspend",
     "weights stay on their cards"},

    /* Scheduling. */
    {LS_NOTED,
     "max-paddings= scheduler-delay-factor= num-scheduler-steps= multi-step-stream-outputs "
     "max-num-partial-prefills= max-long-partial-prefills= long-prefill-token-threshold= "
     "long-prefill-token-threshold-adaptive max-num-scheduled-tokens= max-num-active-seqs= "
     "scheduler-reserve-full-isl watermark= prefill-schedule-interval= "
     "cache-aware-admission-window= cache-aware-admission-threshold=",
     "--max-num-seqs and --max-num-batched-tokens alone shape a step"},
    {LS_NOTED,
     "async-scheduling async-scheduling-depth= disable-async-output-proc stream-interval= "
     "tokenizer-pool-size= tokenizer-pool-type= tokenizer-pool-extra-config= renderer-num-workers= "
     "disable-frontend-multiprocessing api-server-count=",
     "scheduling, tokenizing and replying always run on threads beside the model"},
    {LS_REFUSED, "scheduling-policy=fcfs",
     "requests have no priority; leave it out, and give each client a key of its own"},
    {LS_REFUSED,
     "max-num-queued-tokens=", "the queue is bounded in sequences; use --max-queued-sequences"},

    /* Adapters and drafts. */
    {LS_NOTED, "fully-sharded-loras lora-split-k-reduction= specialize-active-lora",
     "lockstep chooses how adapters are cut and multiplied"},
    {LS_NOTED, "lora-dtype=", "adapters are kept in the type that the model runs in"},
    {LS_NOTED, "max-expert-lora-rank=", "--max-lora-rank holds for experts too"},
    {LS_NOTED, "enable-lora-embedding-modules enable-mixed-moe-lora-format",
     "any module may be adapted, in any layout that peft writes"},
    {LS_REFUSED, "lora-target-modules...",
     "an adapter applies to every module that it has tensors for; leave it out"},
    {LS_REFUSED,
     "enable-prompt-adapter long-lora-scaling-factors= enable-lora-bias enable-moe-shared-loras "
     "enable-tower-connector-lora max-lora-cls-labels=",
     "adapters of that kind cannot be loaded; merge them into the model"},
    {LS_NOTED, "num-lookahead-slots=", "each plan reserves the blocks that its drafts need"},
    {LS_NOTED, "speculative-draft-tensor-parallel-size=",
     "the draft model is shared out among the tensor ranks, like the model"},
    {LS_NOTED,
     "speculative-disable-mqa-scorer speculative-disable-padded-drafter-batch "
     "speculative-use-local-argmax-reduction speculative-enforce-eager speculative-moe-backend= "
     "speculative-attention-backend= speculative-code-revision= speculative-draft-sample-method=",
     "the draft model runs and samples as the model does"},
    {LS_NOTED, "disable-logprobs-during-spec-decoding",
     "drafts never change the log-probabilities that a request gets"},
    {LS_REFUSED,
     "spec-decoding-acceptance-method=rejection_sampler "
     "speculative-rejection-sample-method=standard|strict|probabilistic "
     "typical-acceptance-sampler-posterior-threshold= typical-acceptance-sampler-posterior-alpha=",
     "a draft is accepted only if the model samples it; leave it out"},
    {LS_REFUSED, "speculative-parallel-drafting", "drafts come one after another; leave it out"},
    {LS_REFUSED, "per-request-spec-decode-metrics=",
     "acceptance is counted over all requests; read it in /metrics"},

    /* Requests and replies. */
    {LS_NOTED,
     "guided-decoding-backend= guided-decoding-disable-fallback "
     "guided-decoding-disable-additional-properties",
     "structured output has one engine, which follows the schema"},
    {LS_REFUSED, "response-role=assistant", "an answer's role is always assistant; leave it out"},
    {LS_REFUSED, "max-logprobs=0:20", "a request may ask for 20 alternatives; give 20 or less"},
    {LS_REFUSED, "logprobs-mode=raw_logprobs",
     "log-probabilities are the model's own, before any sampler; leave it out"},
    {LS_REFUSED,
     "enable-return-routed-experts return-sampling-mask aux-output-config= enable-trace-replay "
     "watermark-config= enable-per-request-metrics",
     "requests and replies have no such fields; leave it out"},
    {LS_REFUSED, "masked-token-ids...", "that is set for each request; send logit_bias"},
    {LS_NOTED, "enable-prompt-tokens-details", "usage always counts the cached tokens"},
    {LS_NOTED, "chat-template-content-format=", "the template gets content in the form it reads"},
    {LS_REFUSED, "trust-request-chat-template reasoning-effort-map=",
     "the server's template renders every chat as it comes; pass yours with --chat-template"},
    {LS_REFUSED, "tool-server= tool-strict-level= reasoning-config=",
     "tools are the client's to run, and --tool-call-parser and --reasoning-parser alone say how "
     "answers are read; leave it out"},
    {LS_NOTED, "fingerprint-mode= fingerprint-value=", "replies have no system_fingerprint"},
    {LS_REFUSED,
     "max-tokenize-tokens=", "the limit of tokenize is fixed, at 8,388,608 tokens; leave it out"},

    /* The web server. */
    {LS_REFUSED,
     "grpc grpc-port= tokens-only enable-scale-out enable-tokenizer-info-endpoint "
     "enable-server-load-tracking",
     "those routes are not served; use OpenAI's routes, /metrics or ZeroMQ"},
    {LS_NOTED, "launch-kobold-api", "KoboldAI's routes are always served"},
    {LS_REFUSED,
     "uds=", "HTTP is served on TCP alone; use --port, or ZeroMQ with --bind ipc://PATH"},
    {LS_REFUSED, "enable-ssl-refresh ssl-ciphers=",
     "certificates are read at the start, and the ciphers are the system's; leave it out, or end "
     "TLS in a proxy"},
    {LS_NOTED, "sse-keep-alive-interval=", "streams carry no comments"},
    {LS_NOTED,
     "uvicorn-log-level= disable-uvicorn-access-log disable-access-log-for-endpoints= "
     "disable-fastapi-docs enable-offline-docs h11-max-incomplete-event-size= "
     "h11-max-header-count= anthropic-disabled-thinking-effort=",
     "the web server has fixed limits, no pages of its own and no Anthropic routes, and logs "
     "requests at --log-level debug"},

    /* Logs, traces and metrics. */
    {LS_NOTED,
     "disable-log-stats logging-config= log-config-file= log-error-stack enable-log-deltas "
     "enable-logging-iteration-details fail-on-environ-validation",
     "the log is standard error, without periodic figures; --log-level sets how much it says"},
    {LS_REFUSED, "enable-log-outputs", "answers are never logged; log them in the client"},
    {LS_REFUSED,
     "otlp-traces-endpoint= collect-detailed-traces... kv-events-config= profiler-config=",
     "no traces or events are sent; read /metrics, or profile with nsys"},
    {LS_NOTED,
     "show-hidden-metrics-for-version= kv-cache-metrics kv-cache-metrics-sample= "
     "custom-histogram-buckets= cudagraph-metrics enable-mfu-metrics "
     "enable-layerwise-nvtx-tracing",
     "the set of metrics is fixed"},

    /* Batches. */
    {LS_REFUSED, "enable-metrics", "a batch opens no port; read its progress in the log"},
    {LS_NOTED, "url= output-tmp-dir=", "a batch opens no port, and writes straight to its output"},
    {LS_NOTED, "max-inflight=", "a batch reads ahead as far as keeps the engine full"},
    {0},
};

const ls_alias_row ls_command_alias_table[] = {
    {"run", "serve"},
    {"run-batch", "batch"},
    {0},
};

const ls_alias_row ls_alias_table[] = {
    {"api-keys", "api-key"},
    {"context-shift", "enable-prefix-caching"},
    {"device-memory-utilization", "gpu-memory-utilization"},
    {"forced-num-gpu-blocks", "num-gpu-blocks-override"},
    {"gmu", "gpu-memory-utilization"},
    {"ep", "enable-expert-parallel"},
    {"kv-cache-memory", "kv-cache-memory-bytes"},
    {"max-num-queued-reqs", "max-queued-sequences"},
    {"max-log-probs", "max-logprobs"},
    {"O", "optimization-level"},
    {"ac", "attention-config"},
    {"asc", "api-server-count"},
    {"cc", "compilation-config"},
    {"dc", "diffusion-config"},
    {"dcp", "decode-context-parallel-size"},
    {"dpa", "data-parallel-address"},
    {"dpb", "data-parallel-backend"},
    {"dpe", "data-parallel-external-lb"},
    {"dph", "data-parallel-hybrid-lb"},
    {"dpl", "data-parallel-size-local"},
    {"dpm", "data-parallel-multi-port-external-lb"},
    {"dpn", "data-parallel-rank"},
    {"dpp", "data-parallel-rpc-port"},
    {"dpr", "data-parallel-start-rank"},
    {"n", "nnodes"},
    {"pcp", "prefill-context-parallel-size"},
    {"r", "node-rank"},
    {"sc", "speculative-config"},
    {"sdf", "scheduler-delay-factor"},
    {"spec-draft-tp", "speculative-draft-tensor-parallel-size"},
    {"spec-method", "speculative-method"},
    {"spec-model", "speculative-model"},
    {"spec-tokens", "num-speculative-tokens"},
    {"speculative-acceptance-method", "spec-decoding-acceptance-method"},
    {"speculative-disable-logprobs", "disable-logprobs-during-spec-decoding"},
    {"speculative-prompt-lookup-max", "ngram-prompt-lookup-max"},
    {"speculative-prompt-lookup-min", "ngram-prompt-lookup-min"},
    {"speculative-quantization", "speculative-model-quantization"},
    {0},
};

const ls_foreign_value_row ls_foreign_value_table[] = {
    {"revision|tokenizer|tokenizer-revision|download-dir|quantization|chat-template|max-model-len|"
     "max-num-batched-tokens|num-gpu-blocks-override|kv-cache-memory-bytes|block-size|max-log-len|"
     "rope-scaling|rope-theta|seed|reasoning-parser|tool-call-parser|root-path|ssl-keyfile|"
     "ssl-certfile|ssl-ca-certs",
     "None|", "", "there is no value, so the default applies"},
    {"speculative-method|speculative-model|speculative-model-quantization|num-speculative-tokens|"
     "ngram-prompt-lookup-min|ngram-prompt-lookup-max|speculative-max-model-len|"
     "speculative-disable-by-batch-size",
     "None|null|", "", "there is no value, so the default applies"},
    {"swap-space|kv-offloading-size|preemption-mode", "None|null|", "",
     "there is no value, so the default applies"},
    {"speculative-method", "ngram_gpu|[ngram]", "ngram", NULL},
    {"speculative-method",
     "eagle|eagle3|medusa|mlp_speculator|mtp|deepseek_mtp|qwen3_next_mtp|dflash|suffix|"
     "custom_class|extract_hidden_states",
     NULL, "drafts come from n-grams or from a whole model; use ngram or draft_model"},
    {"block-size", "1:15|17:1024", "16", "a KV block always holds 16 tokens"},
    {"load-format",
     "hf|bitsandbytes|mistral|fastsafetensors|instanttensor|runai_streamer|modelexpress|ipc_cache",
     "auto", "there is one loader, for the safetensors of transformers and for GGUF"},
    {"load-format", "pt|npcache|tensorizer|sharded_state|runai_streamer_sharded", NULL,
     "only safetensors and GGUF are read; leave it out if the model has those too, or save it with "
     "the save_pretrained of transformers"},
    {"kv-cache-dtype", "float16|bfloat16", "auto", "a 16-bit cache has the type of --dtype"},
    {"kv-cache-dtype", "int8|int8_per_token_head|fp8_per_token_head|fp8_inc|fp8_ds_mla", NULL,
     "the cache has no such layout; fp8 takes as little memory"},
    {"quantization", "moe_wna16|gptq_bitblas", "",
     "it names a kernel, and the checkpoint's format is detected"},
    {"log-level", "critical", "error", NULL},
    {"log-level", "warn", "warning", NULL},
    {"log-level", "trace", "debug", NULL},
    {0},
};

const ls_bundle_row ls_bundle_table[] = {
    {"structured-outputs-config", "reasoning-parser|reasoning-parser-plugin", "guided-decoding-"},
    {"speculative-config", "num-speculative-tokens", "speculative-"},
    {0},
};
