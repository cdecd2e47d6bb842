/* The input is config.json, then generation_config.json and overrides, each after a NUL. A config
 * that is accepted must be one that can be sharded and planned. */
#include <assert.h>
#include <stdlib.h>

#include "common/buffer.h"
#include "rank/memory_plan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void use(const ls_config *config, int rank_count)
{
    assert(config->rope.width <= config->head_size && isfinite(config->rope.scale));
    for (int pair = 0; pair < config->rope.width / 2; pair++)
        assert(isfinite(ls_rope_angle(&config->rope, pair, config->context_tokens - 1, 1)));

    ls_setup setup = {.config = config, .rank_count = rank_count, .device_sharers = 1};
    ls_capacity capacity;
    ls_error err;
    if (ls_capacity_requested(&setup, &capacity, &err) != LS_OK)
        abort();
    ls_block_offer offer = ls_blocks_predicted(&setup, &capacity, 1u << 30, 1u << 30);
    if (ls_capacity_settle(&setup, offer, &capacity, &err) == LS_OK)
        assert(capacity.blocks * LS_BLOCK_TOKENS >= capacity.context_tokens);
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
