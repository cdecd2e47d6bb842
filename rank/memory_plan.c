#include "rank/memory_plan.h"

#include <stdio.h>
#include <stdlib.h>

#include "rank/division.h"
#include "rank/layer_groups.h"
#include "rank/speculation/draft_plan.h"
#include "rank/step.h"

#define SLOTS_DEFAULT 256
#define SLOTS_MAX 8192
#define STEP_TOKENS_GPU 8192
/* Past this a CPU gains nothing, and decoding sequences wait longer. */
#define STEP_TOKENS_CPU 512
#define STEP_TOKENS_MAX (1 << 20)
#define SCORED_OUTPUTS 256 /* In a step, beyond one a slot; drafts take the same. */

/* What the backends take for themselves. */
#define CUDA_CONTEXT (600 * LS_MIB)
#define NCCL_BUFFERS (512 * LS_MIB)
#define NCCL_STAGE_BUFFERS (384 * LS_MIB)
#define CUDA_SCRATCH (48 * LS_MIB)
#define CUDA_GRAPH (2 * LS_MIB)
#define SLOT_BYTES_A_TOKEN 8 /* Tokens, and their staging. */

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
                  {"--num-gpu-blocks-override", limits->num_gpu_blocks_override, LS_BLOCKS_MAX}};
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

double ls_utilization(const ls_setup *setup)
{
    double given = setup->limits.gpu_memory_utilization;
    return given > 0 ? given : LS_UTILIZATION_DEFAULT;
}
