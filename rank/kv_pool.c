#include "rank/kv_pool.h"

#include <math.h>

#define CPU_CACHE_DEFAULT (4096 * LS_MIB) /* For a host. */

/* A step takes at least the time to read the weights, in which PCIe moves about this part of them.
 */
#define PCIE_PART 128
#define PCIE_BYTES_LEAST (16 * LS_MIB)

static int32_t blocks_in(double bytes, const ls_memory_plan *plan)
{
    if (bytes < 0)
        return 0;
    return plan->block > 0 ? (int32_t)fmin(bytes / (double)plan->block, LS_BLOCKS_MAX)
                           : LS_BLOCKS_MAX;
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
    return (int32_t)LS_MIN(useful, blocks_in(share * LS_UTILIZATION_DEFAULT, plan));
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
        offer.wanted = LS_MIN(limits->num_gpu_blocks_override * ls_group_count(capacity->groups),
                              LS_BLOCKS_MAX);
    else if (limits->kv_cache_memory_bytes > 0)
        offer.wanted = blocks_in((double)limits->kv_cache_memory_bytes, plan);
    else if (setup->on_gpu)
        offer.wanted = blocks_in(share - spared, plan);
    else
        offer.wanted = cpu_blocks(setup, capacity, plan, share);
    double usable = setup->on_gpu && !ls_cache_sizing_option(limits) ? share - spared : share;
    offer.lacking =
        (size_t)fmax((double)plan->block * ls_group_count(capacity->groups) - usable, 0);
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
                            .block = LS_MAX(a.block, b.block),
                            .lacking = LS_MAX(a.lacking, b.lacking)};
}

ls_block_offer ls_blocks_predicted(const ls_setup *setup, const ls_capacity *capacity,
                                   const ls_memory_plan *plan, size_t total, size_t free)
{
    double taken = (double)ls_memory_plan_fixed(plan) * setup->device_sharers;
    ls_device_memory memory = {(double)total, (double)free - taken};
    return ls_blocks_offered(setup, capacity, plan, memory);
}

const char *ls_cache_sizing_option(const ls_limits *limits)
{
    return limits->num_gpu_blocks_override > 0 ? "--num-gpu-blocks-override"
           : limits->kv_cache_memory_bytes > 0 ? "--kv-cache-memory-bytes"
                                               : NULL;
}

static ls_status refuse_model(const ls_setup *setup, ls_block_offer offer, ls_error *err)
{
    const char *smaller_steps =
        offer.lacking >= offer.working ? ""
        : setup->limits.lora.slots > 0
            ? "lower --max-loras, --max-lora-rank, --max-num-seqs or --max-num-batched-tokens, "
            : "lower --max-num-seqs or --max-num-batched-tokens, ";
    const char *smaller_weights = setup->config->quantization.format
                                      ? "a smaller model"
                                      : "a quantized checkpoint, --load-in-8bit or --load-in-4bit";
    return ls_fail(err, LS_ERR_MEMORY,
                   "the model does not fit: a rank needs %s for weights and %s to work in, and is "
                   "%s short of any KV cache; %s%s, or use %s%s",
                   ls_size_format((double)offer.weights).text,
                   ls_size_format((double)offer.working).text,
                   ls_size_format((double)LS_MAX(offer.lacking, offer.block)).text, smaller_steps,
                   setup->on_gpu ? "add cards, free those in use, raise --gpu-memory-utilization"
                                 : "add hosts or memory",
                   smaller_weights, setup->on_gpu ? ". `lockstep plan` tells what would fit" : "");
}

ls_status ls_capacity_settle(const ls_setup *setup, ls_block_offer offer, ls_capacity *capacity,
                             ls_error *err)
{
    const char *option = ls_cache_sizing_option(&setup->limits);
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
