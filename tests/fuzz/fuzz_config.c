/* The input is config.json, then generation_config.json and overrides, each after a NUL. A config
 * that is accepted must be one that can be sharded and planned. */
#include <assert.h>
#include <stdlib.h>

#include "checkpoint/inventory.h"
#include "common/buffer.h"
#include "rank/kv_pool.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void use(const ls_config *config, int rank_count)
{
    assert(config->rope.width <= config->head_size && isfinite(config->rope.scale));
    for (int pair = 0; pair < config->rope.width / 2; pair++)
        assert(isfinite(ls_rope_angle(&config->rope, pair, config->context_tokens - 1, 1)));

    if (config->layers * config->experts.count > 4096)
        return; /* Listing them would only be slow. */
    ls_inventory inventory;
    ls_setup setup = {.config = config,
                      .inventory = &inventory,
                      .limits.enable_expert_parallel = config->experts.count % 2 != 0,
                      .rank_count = rank_count,
                      .device_sharers = 1};
    ls_capacity capacity;
    ls_memory_plan plan;
    ls_error err;
    if (ls_inventory_take(config, NULL, NULL, &inventory, &err) != LS_OK ||
        ls_capacity_requested(&setup, &capacity, &err) != LS_OK)
        abort();
    if (ls_memory_plan_for(&setup, &capacity, rank_count - 1, &plan, &err) != LS_OK)
        return; /* A format may refuse a shape. */
    ls_block_offer offer = ls_blocks_predicted(&setup, &capacity, &plan, 1u << 30, 1u << 30);
    if (ls_capacity_settle(&setup, offer, &capacity, &err) == LS_OK)
        assert(capacity.blocks >= ls_blocks_needed(capacity.groups, capacity.context_tokens));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Without a start, few inputs would get past the required fields. */
    static const char start[] =
        "{\"model_type\":\"mistral\",\"num_hidden_layers\":2,\"hidden_size\":32,\"vocab_size\":9,"
        "\"intermediate_size\":9,\"num_attention_heads\":8}";
    ls_buffer input = {0};
    ls_buffer_append(&input, data, size);
    const char *texts[3] = {0};
    for (size_t i = 0, at = 0; i < LS_COUNT(texts) && at <= size; at += strlen(texts[i++]) + 1)
        texts[i] = ls_buffer_text(&input) + at;

    ls_config config;
    ls_error err;
    if (ls_config_parse(texts[0], texts[1], texts[2], &config, &err) == LS_OK ||
        ls_config_parse(start, texts[1], texts[0], &config, &err) == LS_OK)
        use(&config, 1 + (int)(size % 5));
    ls_buffer_free(&input);
    return 0;
}
