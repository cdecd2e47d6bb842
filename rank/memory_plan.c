#include "rank/memory_plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "rank/division.h"
#include "rank/executor.h"
#include "rank/layer_groups.h"
#include "rank/speculation/draft_plan.h"

#define MIB ((size_t)1 << 20)

#define SLOTS_DEFAULT 256
#define SLOTS_MAX 8192
#define STEP_TOKENS_GPU 8192
/* Past this a CPU gains nothing, and decoding sequences wait longer. */
#define STEP_TOKENS_CPU 512
#define STEP_TOKENS_MAX (1 << 20)
#define SCORED_OUTPUTS 256 /* In a step, beyond one a slot; drafts take the same. */
#define UTILIZATION_DEFAULT 0.9
#define CPU_CACHE_DEFAULT (4096 * MIB) /* For a host. */
/* The coordinator keeps a record of each block, and a tiny model would fill a card with them. */
#define BLOCKS_MAX (1 << 20)

/* What the backends take for themselves. */
#define CUDA_CONTEXT (600 * MIB)
#define NCCL_BUFFERS (512 * MIB)
#define NCCL_STAGE_BUFFERS (384 * MIB)
#define CUDA_SCRATCH (48 * MIB)
#define CUDA_GRAPH (2 * MIB)
#define SLOT_BYTES_A_TOKEN 8 /* Tokens, and their staging. */

/* A step takes at least the time to read the weights, in which PCIe moves about this part of them.
 */
#define PCIE_PART 128
#define PCIE_BYTES_LEAST (16 * MIB)

ls_size_text ls_size_format(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; fabs(bytes) >= 1024 && unit + 1 < LS_COUNT(units); unit++)
        bytes /= 1024;
    ls_size_text size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit >= 3 ? 2 : unit > 0, bytes, units[unit]);
    return size;
}

ls_status ls_dtype_choose(const char *option, const ls_config *config, bool on_gpu, ls_dtype *out,
                          ls_error *err)
{
    static const struct {
        const char *name;
        ls_dtype dtype;
    } spellings[] = {{"bfloat16", LS_BF16}, {"bf16", LS_BF16}, {"float16", LS_F16},
                     {"half", LS_F16},      {"fp16", LS_F16},  {"float32", LS_F32},
                     {"float", LS_F32},     {"fp32", LS_F32}};
    if (!option || strcmp(option, "auto") == 0) {
        /* bfloat16 has the range of float32, so nothing overflows in the conversion. */
        *out = !on_gpu ? LS_F32 : config->dtype == LS_F16 ? LS_F16 : LS_BF16;
        return LS_OK;
    }
    for (size_t i = 0; i < LS_COUNT(spellings); i++) {
        if (strcmp(option, spellings[i].name) != 0)
            continue;
        *out = spellings[i].dtype;
        if (on_gpu && *out == LS_F32)
            return ls_fail(err, LS_ERR_OPTION,
                           "--dtype %s is for the CPU only; use bfloat16 or float16, or add "
                           "--device cpu",
                           option);
        return LS_OK;
    }
    return ls_fail(err, LS_ERR_OPTION,
                   "--dtype %.64s is not known; use auto, bfloat16, float16 or float32", option);
}

static ls_status check_limits(const ls_limits *limits, const ls_config *config, ls_error *err)
{
    if (limits->max_model_len > config->context_tokens)
        return ls_fail(err, LS_ERR_OPTION,
                       "--max-model-len %d is more than the %d positions that the model's config "
                       "allows; lower it, or extend the model with --hf-overrides (rope_scaling or "
                       "max_position_embeddings)",
                       limits->max_model_len, config->context_tokens);
    if (limits->max_model_len == 1)
        return ls_fail(err, LS_ERR_OPTION,
                       "--max-model-len 1 leaves no room for a prompt and an answer; raise it");
    if (limits->enable_expert_parallel && config->experts.count == 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--enable-expert-parallel splits experts, and this %s model has none; "
                       "leave it out",
                       config->architecture->model_type);
    const struct {
        const char *option;
        int32_t value, most;
    } bounds[] = {{"--max-num-seqs", limits->max_num_seqs, SLOTS_MAX},
                  {"--max-num-batched-tokens", limits->max_num_batched_tokens, STEP_TOKENS_MAX},
                  {"--num-gpu-blocks-override", limits->num_gpu_blocks_override, BLOCKS_MAX}};
    for (size_t i = 0; i < LS_COUNT(bounds); i++) {
        if (bounds[i].value > bounds[i].most)
            return ls_fail(err, LS_ERR_OPTION, "%s %d is over the limit of %d; lower it",
                           bounds[i].option, bounds[i].value, bounds[i].most);
    }
    if (limits->num_gpu_blocks_override > 0 && limits->kv_cache_memory_bytes > 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--num-gpu-blocks-override and --kv-cache-memory-bytes both size the KV "
                       "cache; give only one");
    return LS_OK;
}

static int32_t given_or(int32_t given, int32_t fallback)
{
    return given > 0 ? given : fallback;
}

ls_status ls_capacity_requested(const ls_setup *setup, ls_capacity *out, ls_error *err)
{
    const ls_config *config = setup->config;
    const ls_limits *limits = &setup->limits;
    LS_TRY(check_limits(limits, config, err));
    *out = (ls_capacity){
        .slots = given_or(limits->max_num_seqs, SLOTS_DEFAULT),
        .context_tokens = given_or(limits->max_model_len, config->context_tokens),
        .vocabulary = config->vocabulary,
        .sampled_vocabulary = given_or(setup->tokenizer_size, config->vocabulary),
    };
    out->step_tokens =
        given_or(limits->max_num_batched_tokens,
                 LS_MAX(out->slots, setup->on_gpu ? STEP_TOKENS_GPU : STEP_TOKENS_CPU));
    out->row_drafts = limits->draft_tokens;
    out->step_drafts = LS_MIN(out->slots * out->row_drafts, SCORED_OUTPUTS);
    out->step_outputs = out->slots + SCORED_OUTPUTS;
    /* A prompt that is mostly cached costs a step few tokens, so leave room to admit many. */
    out->admitted_tokens = LS_MAX(out->context_tokens, 1 << 18) + out->step_tokens;
    out->sampled_vocabulary = LS_MIN(out->sampled_vocabulary, out->vocabulary);
    if (limits->lora.slots > 0) {
        out->adapter_slots = limits->lora.slots;
        out->adapter_places = limits->lora.places;
        out->adapter_rank = limits->lora.rank;
        out->added_vocabulary = limits->lora.extra_vocabulary;
        out->vocabulary += out->added_vocabulary;
    }
    /* A draft model may have to run a sequence from its start, and through any block. */
    if (!limits->disable_hybrid_kv_cache_manager && !setup->draft_config)
        out->groups = ls_groups_choose(config, out, LS_MAX(limits->stages, 1));
    return LS_OK;
}

ls_dtype ls_cache_dtype(const ls_setup *setup)
{
    ls_dtype given = setup->limits.kv_cache_dtype;
    return ls_dtype_size(given) == 1 ? given : setup->dtype;
}

void ls_memory_plan_resize(const ls_setup *setup, const ls_capacity *capacity, ls_memory_plan *plan)
{
    /* A slot's rules, and on a GPU the model's own logits of the tokens that have a bias. */
    size_t rule_words =
        ls_slot_rule_words(capacity->vocabulary) + (setup->on_gpu ? LS_BIASES_MAX : 0);
    size_t entries = (size_t)ls_group_count(capacity->groups) *
                     LS_CEIL_DIV(capacity->context_tokens, LS_BLOCK_TOKENS);
    size_t slot = (size_t)SLOT_BYTES_A_TOKEN * capacity->context_tokens +
                  (rule_words + entries) * sizeof(int32_t);
    plan->backend = capacity->slots * slot + (setup->on_gpu ? CUDA_SCRATCH : 0);
    if (setup->on_gpu && ls_swap_space_wanted(setup) > 0)
        plan->backend += LS_SWAP_SCRATCH;
    if (setup->on_gpu) /* Each draft keeps the model's own logits too. */
        plan->backend += (size_t)capacity->step_drafts *
                             (capacity->context_tokens + LS_BIASES_MAX) * sizeof(float) +
                         (setup->draft_config ? CUDA_SCRATCH : 0);

    ls_transformer model = {
        .config = setup->config, .shard = plan->shard, .groups = capacity->groups};
    plan->block =
        plan->draft_block + ls_transformer_planes(&model) *
                                ls_block_bytes(ls_transformer_heads(&model), ls_cache_dtype(setup));
}

size_t ls_swap_space_wanted(const ls_setup *setup)
{
    const ls_limits *limits = &setup->limits;
    size_t width = setup->rank_count / LS_MAX(limits->stages, 1);
    return LS_MAX(limits->swap_space, limits->kv_offloading_size / width);
}

ls_memory_plan ls_memory_plan_of(const ls_setup *setup, const ls_capacity *capacity,
                                 const ls_transformer *model, size_t weights)
{
    ls_memory_plan plan = {.shard = model->shard, .weights = weights};
    ls_memory_plan_resize(setup, capacity, &plan);

    size_t sizes[LS_WORKSPACE_COUNT];
    ls_transformer_workspace(model, capacity, sizes);
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        *(i < LS_WORKSPACE_LOGITS ? &plan.activations : &plan.logits) += sizes[i];

    if (capacity->adapter_slots > 0) {
        ls_adapter_layout layout =
            ls_adapter_layout_of(setup->config, &model->shard, capacity, model->activations);
        plan.adapter_place = ls_adapter_layout_slot_bytes(&layout, setup->limits.lora.tables);
        plan.adapter_slots = capacity->adapter_slots * plan.adapter_place;
    }

    if (!setup->on_gpu)
        return plan;
    plan.runtime = CUDA_CONTEXT + (model->shard.rank_count > 1 ? NCCL_BUFFERS : 0) +
                   (model->shard.stage_count > 1 ? NCCL_STAGE_BUFFERS : 0);
    for (int bucket = INT32_MAX; (bucket = ls_bucket_below(bucket, capacity)) > 0;)
        plan.graphs += setup->limits.enforce_eager ? 0 : CUDA_GRAPH;
    if (capacity->adapter_slots > 0)
        plan.graphs *=
            1 + 2 * (LS_REACH_COUNT - 1); /* Those with adapters have twice the kernels. */
    return plan;
}

ls_weight_source ls_setup_source(const ls_setup *setup)
{
    return (ls_weight_source){.tensors = setup->inventory->tensors,
                              .quantization = setup->config->quantization,
                              .announced = setup->config->dtype,
                              .activations = setup->on_gpu ? setup->dtype : LS_F32,
                              .any_weight_dtype = !setup->on_gpu};
}

ls_status ls_memory_plan_for(const ls_setup *setup, const ls_capacity *capacity, int rank,
                             ls_memory_plan *out, ls_error *err)
{
    const ls_config *config = setup->config;
    ls_transformer model = {.config = config,
                            .shard = ls_division_shard(setup, rank),
                            .activations = setup->on_gpu ? setup->dtype : LS_F32};
    ls_loader loader = {.source = ls_setup_source(setup)};
    ls_weights *weights;
    ls_status status =
        ls_weights_list(config, setup->inventory, &model.shard, &loader, &weights, err);
    model.weights = weights;
    if (status == LS_OK)
        *out = ls_memory_plan_of(setup, capacity, &model, loader.size);
    free(weights);
    ls_loader_free(&loader);
    return status == LS_OK ? ls_draft_plan_add(setup, capacity, out, err) : status;
}

size_t ls_memory_plan_fixed(const ls_memory_plan *plan)
{
    return plan->backend + plan->weights + plan->activations + plan->logits + plan->graphs +
           plan->adapter_slots;
}

static int32_t blocks_in(double bytes, const ls_memory_plan *plan)
{
    if (bytes < 0)
        return 0;
    return plan->block > 0 ? (int32_t)fmin(bytes / (double)plan->block, BLOCKS_MAX) : BLOCKS_MAX;
}

double ls_utilization(const ls_setup *setup)
{
    double given = setup->limits.gpu_memory_utilization;
    return given > 0 ? given : UTILIZATION_DEFAULT;
}

/* A host has other uses for its memory: take what the slots can fill, up to a modest size, but at
 * least one context. */
static int32_t cpu_blocks(const ls_setup *setup, const ls_capacity *capacity,
                          const ls_memory_plan *plan, double share)
{
    int64_t one_context = ls_blocks_needed(capacity->groups, capacity->context_tokens);
    int64_t all = (int64_t)capacity->slots * ls_group_count(capacity->groups) *
                  LS_CEIL_DIV(capacity->context_tokens, LS_BLOCK_TOKENS);
    int64_t modest =
        blocks_in(fmin((double)CPU_CACHE_DEFAULT / setup->device_sharers, share / 2), plan);
    int64_t useful = LS_MAX(one_context, LS_MIN(modest, all));
    return (int32_t)LS_MIN(useful, blocks_in(share * UTILIZATION_DEFAULT, plan));
}

ls_block_offer ls_blocks_offered(const ls_setup *setup, const ls_capacity *capacity,
                                 const ls_memory_plan *plan, ls_device_memory memory)
{
    const ls_limits *limits = &setup->limits;
    double share = memory.free / setup->device_sharers;
    double spared = memory.total * (1 - ls_utilization(setup)) / setup->device_sharers;
    size_t hidden = LS_MAX(plan->weights / PCIE_PART, PCIE_BYTES_LEAST);
    const ls_memory_plan swapped = {.block = ls_model_block(plan)};
    ls_block_offer offer = {.possible = blocks_in(share, plan),
                            .host = blocks_in((double)ls_swap_space_wanted(setup), &swapped),
                            .hidden_copies = LS_MAX(blocks_in((double)hidden, &swapped), 1),
                            .weights = plan->weights,
                            .working = ls_memory_plan_fixed(plan) - plan->weights,
                            .block = plan->block};
    if (limits->num_gpu_blocks_override > 0)
        offer.wanted =
            LS_MIN(limits->num_gpu_blocks_override * ls_group_count(capacity->groups), BLOCKS_MAX);
    else if (limits->kv_cache_memory_bytes > 0)
        offer.wanted = blocks_in((double)limits->kv_cache_memory_bytes, plan);
    else if (setup->on_gpu)
        offer.wanted = blocks_in(share - spared, plan);
    else
        offer.wanted = cpu_blocks(setup, capacity, plan, share);
    return offer;
}

ls_block_offer ls_blocks_least(ls_block_offer a, ls_block_offer b)
{
    return (ls_block_offer){.wanted = LS_MIN(a.wanted, b.wanted),
                            .possible = LS_MIN(a.possible, b.possible),
                            .host = LS_MIN(a.host, b.host),
                            .hidden_copies = LS_MIN(a.hidden_copies, b.hidden_copies),
                            .weights = LS_MAX(a.weights, b.weights),
                            .working = LS_MAX(a.working, b.working),
                            .block = LS_MAX(a.block, b.block)};
}

ls_block_offer ls_blocks_predicted(const ls_setup *setup, const ls_capacity *capacity,
                                   const ls_memory_plan *plan, size_t total, size_t free)
{
    double taken = (double)ls_memory_plan_fixed(plan) * setup->device_sharers;
    ls_device_memory memory = {(double)total, (double)free - taken};
    return ls_blocks_offered(setup, capacity, plan, memory);
}

/* The option that sizes the KV cache, or NULL where free memory does. */
static const char *sizing_option(const ls_limits *limits)
{
    return limits->num_gpu_blocks_override > 0 ? "--num-gpu-blocks-override"
           : limits->kv_cache_memory_bytes > 0 ? "--kv-cache-memory-bytes"
                                               : NULL;
}

static ls_status refuse_model(const ls_setup *setup, ls_block_offer offer, ls_error *err)
{
    return ls_fail(
        err, LS_ERR_MEMORY,
        "the model does not fit: a rank needs %s for weights and %s to work in, which "
        "leaves no memory for a KV cache; %s, or lower %s--max-model-len, --max-num-seqs "
        "or --max-num-batched-tokens",
        ls_size_format((double)offer.weights).text, ls_size_format((double)offer.working).text,
        setup->on_gpu ? "use more cards (`lockstep plan` tells how many), free those in "
                        "use, raise --gpu-memory-utilization"
                      : "use more hosts or a smaller model",
        setup->limits.lora.slots > 0 ? "--max-loras, --max-lora-rank, " : "");
}

ls_status ls_capacity_settle(const ls_setup *setup, ls_block_offer offer, ls_capacity *capacity,
                             ls_error *err)
{
    const char *option = sizing_option(&setup->limits);
    if (offer.possible == 0 || (offer.wanted < ls_group_count(capacity->groups) && !option))
        return refuse_model(setup, offer, err);
    double block = (double)offer.block;
    if (offer.wanted > offer.possible)
        return ls_fail(err, LS_ERR_MEMORY,
                       "%s asks for %d KV blocks (%s), but only %d (%s) fit; lower it", option,
                       offer.wanted, ls_size_format(offer.wanted * block).text, offer.possible,
                       ls_size_format(offer.possible * block).text);
    int32_t groups = ls_group_count(capacity->groups);
    if (offer.wanted < groups)
        return ls_fail(err, LS_ERR_MEMORY, "%s is less than one KV block (%s); raise it", option,
                       ls_size_format(groups * block).text);

    capacity->blocks = offer.wanted;
    capacity->host_blocks = offer.host;
    capacity->hidden_copies = offer.hidden_copies;
    int32_t held = ls_tokens_possible(capacity->groups, capacity->blocks);
    if (setup->limits.max_model_len == LS_CONTEXT_LONGEST)
        capacity->context_tokens = LS_MIN(capacity->context_tokens, held);
    if (capacity->context_tokens <= held)
        return LS_OK;
    int32_t needed = ls_blocks_needed(capacity->groups, capacity->context_tokens);
    return ls_fail(err, LS_ERR_MEMORY,
                   "a context of %d tokens needs %s of KV cache on a rank, but the cache has %s, "
                   "which holds %d; pass --max-model-len %d (or auto), or raise %s",
                   capacity->context_tokens, ls_size_format(needed * block).text,
                   ls_size_format(capacity->blocks * block).text, held, held,
                   option          ? option
                   : setup->on_gpu ? "--gpu-memory-utilization or the number of cards"
                                   : "the number of hosts");
}
