#include <stdlib.h>

#include "checkpoint/inventory.h"
#include "common/random.h"
#include "rank/division.h"
#include "rank/forecast.h"
#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define GIB ((int64_t)1 << 30)
#define LLAMA_8B                                                                                   \
    "{'num_hidden_layers': 32, 'hidden_size': 4096, 'intermediate_size': 14336,"                   \
    " 'num_attention_heads': 32, 'num_key_value_heads': 8, 'vocab_size': 128256}"

static ls_config config;
static ls_inventory inventory;

static ls_setup setup_for(const char *changes, int stages, int width, const int64_t *cards)
{
    ls_error err;
    config = small_config(changes);
    LS_EXPECT_OK(ls_inventory_take(&config, NULL, NULL, &inventory, &err));
    return (ls_setup){.config = &config,
                      .inventory = &inventory,
                      .limits = {.stages = stages},
                      .rank_count = stages * width,
                      .cards = cards,
                      .device_sharers = 1,
                      .on_gpu = true,
                      .dtype = LS_BF16};
}

static void expect_layers(ls_setup setup, int64_t card, const int32_t *expected)
{
    ls_error err;
    LS_EXPECT_OK(ls_divide(&setup, card, &err));
    assert_memory_equal(setup.stage_layers, expected, setup.limits.stages * sizeof *expected);
}

/* The embedding and the head each weigh 2.4 layers. */
static void test_the_head_counts_and_the_embedding_when_memory_is_scarce(void **state)
{
    (void)state;
    expect_layers(setup_for(LLAMA_8B, 2, 1, NULL), 80 * GIB, (int32_t[]){17, 15});
    expect_layers(setup_for(LLAMA_8B, 4, 1, NULL), 80 * GIB, (int32_t[]){8, 9, 9, 6});
    expect_layers(setup_for(LLAMA_8B, 2, 1, NULL), 12 * GIB, (int32_t[]){16, 16});
    expect_layers(setup_for("{}", 4, 2, NULL), 80 * GIB, (int32_t[]){1, 1, 1, 1});
}

static void test_cards_of_one_kind_are_alike(void **state)
{
    (void)state;
    ls_setup setup = setup_for(LLAMA_8B, 1, 3, (int64_t[]){79 * GIB, 80 * GIB, 81 * GIB});
    for (int rank = 0; rank < 3; rank++) {
        ls_shard ours = ls_division_shard(&setup, rank),
                 even = ls_shard_for(&config, false, rank, 3);
        assert_memory_equal(&ours, &even, sizeof even);
    }
}

static int32_t blocks_with(ls_setup setup)
{
    ls_forecast forecast;
    ls_error err;
    LS_EXPECT_OK(ls_forecast_make(&setup, 0, &forecast, &err));
    free(forecast.plans);
    return forecast.verdict.status == LS_OK ? forecast.capacity.blocks : 0;
}

static void test_unequal_cards_hold_what_even_shards_cannot(void **state)
{
    (void)state;
    static const int64_t cards[] = {24 * GIB, 8 * GIB}, alike = 16 * GIB;
    for (int stages = 1; stages <= 2; stages++) {
        ls_setup setup = setup_for(LLAMA_8B, stages, 2 / stages, cards);
        assert_true(blocks_with(setup) * LS_BLOCK_TOKENS > 50000);
        setup.limits.shard_memory = (ls_numbers){1, &alike};
        assert_int_equal(blocks_with(setup), 0);
    }
}

static void test_any_cards_cover_the_model_once(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        int stages = 1 + (int)(ls_random(seed, 0) % 4), width = 1 + (int)(ls_random(seed, 1) % 11);
        int64_t cards[44];
        for (int rank = 0; rank < stages * width; rank++)
            cards[rank] = (int64_t)(1 + ls_random(seed, 2 + rank) % 140) * GIB;
        ls_setup setup =
            setup_for(seed % 2 ? LLAMA_8B : "{'num_key_value_heads': 2}", stages, width, cards);
        ls_error err;
        LS_EXPECT_OK(ls_divide(&setup, 0, &err));
        int32_t layers = 0, group = config.heads / config.kv_heads;
        for (int stage = 0; stage < stages; stage++) {
            int32_t heads = 0, intermediate = 0, vocabulary = 0, widest = 0;
            ls_shard shard = {0};
            for (int rank = 0; rank < width; rank++) {
                shard = ls_division_shard(&setup, stage * width + rank);
                expect_next(shard.heads, &heads);
                expect_next(shard.intermediate, &intermediate);
                expect_next(shard.vocabulary, &vocabulary);
                widest = LS_MAX(widest, shard.vocabulary.count);
                assert_int_equal(shard.layers.first, layers);
                if (shard.heads.count == 0)
                    continue;
                assert_int_equal(shard.kv_heads.first, shard.heads.first / group);
                assert_int_equal(shard.kv_heads.first + shard.kv_heads.count,
                                 LS_CEIL_DIV(heads, group));
            }
            assert_true(heads == config.heads && intermediate == config.intermediate);
            assert_true(vocabulary == config.vocabulary && widest == shard.widest_vocabulary);
            assert_true(shard.layers.count > 0);
            layers += shard.layers.count;
        }
        assert_int_equal(layers, config.layers);
    }
}

static void test_bad_divisions_are_refused(void **state)
{
    (void)state;
    ls_error err;
    ls_setup setup = setup_for("{}", 5, 1, NULL);
    LS_EXPECT_FAILURE(ls_divide(&setup, 0, &err), LS_ERR_OPTION, "the model's 4 layers");
    setup = setup_for("{}", 2, 2, NULL);
    setup.limits.pipeline_layers = (ls_numbers){3, (int64_t[]){1, 1, 2}};
    LS_EXPECT_FAILURE(ls_divide(&setup, 0, &err), LS_ERR_OPTION, "lists 3 stages");
    setup.limits.pipeline_layers.count = 2;
    LS_EXPECT_FAILURE(ls_divide(&setup, 0, &err), LS_ERR_OPTION, "adds up to 2");
    setup.limits.shard_memory = setup.limits.pipeline_layers;
    LS_EXPECT_FAILURE(ls_divide(&setup, 0, &err), LS_ERR_OPTION, "a replica has 4 ranks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_head_counts_and_the_embedding_when_memory_is_scarce),
        cmocka_unit_test(test_cards_of_one_kind_are_alike),
        cmocka_unit_test(test_unequal_cards_hold_what_even_shards_cannot),
        cmocka_unit_test(test_any_cards_cover_the_model_once),
        cmocka_unit_test(test_bad_divisions_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
