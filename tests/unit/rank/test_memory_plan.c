#include <stdlib.h>

#include "checkpoint/inventory.h"
#include "common/random.h"
#include "rank/forecast.h"
#include "rank/kv_pool.h"
#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define GIB ((size_t)1 << 30)

static ls_config llama_8b;
static ls_inventory inventory;

static ls_setup setup_for(ls_limits limits, bool on_gpu)
{
    return (ls_setup){.config = &llama_8b,
                      .inventory = &inventory,
                      .limits = limits,
                      .rank_count = 1,
                      .device_sharers = 1,
                      .on_gpu = on_gpu,
                      .dtype = LS_BF16};
}

static ls_status settle(ls_setup setup, size_t memory, ls_capacity *out, ls_error *err)
{
    LS_TRY(ls_capacity_requested(&setup, out, err));
    ls_memory_plan plan;
    LS_TRY(ls_memory_plan_for(&setup, out, 0, &plan, err));
    ls_block_offer offer = ls_blocks_predicted(&setup, out, &plan, memory, memory);
    return ls_capacity_settle(&setup, offer, out, err);
}

static void test_options_size_the_cache(void **state)
{
    (void)state;
    ls_capacity capacity;
    ls_error err;
    /* 32 layers x 2 x 8 heads x 128 x 2 bytes make 128 KiB a token. */
    ls_limits limits = {.max_model_len = LS_CONTEXT_LONGEST, .kv_cache_memory_bytes = GIB};
    LS_EXPECT_OK(settle(setup_for(limits, true), 80 * GIB, &capacity, &err));
    assert_int_equal(capacity.context_tokens, 8192);

    limits.kv_cache_dtype = LS_E5M2;
    LS_EXPECT_OK(settle(setup_for(limits, true), 80 * GIB, &capacity, &err));
    assert_int_equal(capacity.context_tokens, 16384);

    limits = (ls_limits){.max_model_len = 160, .num_gpu_blocks_override = 10};
    LS_EXPECT_OK(settle(setup_for(limits, true), 80 * GIB, &capacity, &err));
    assert_int_equal(capacity.blocks, 10);
}

static void test_cpu_takes_a_modest_cache(void **state)
{
    (void)state;
    static const struct {
        ls_limits limits;
        int32_t tokens;
    } cases[] = {
        {{.max_model_len = 1024}, 4 * 8192},
        {{.max_model_len = 1024, .max_num_seqs = 2}, 2048},
        {{0}, 131072},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_capacity capacity;
        ls_error err;
        LS_EXPECT_OK(settle(setup_for(cases[i].limits, false), 256 * GIB, &capacity, &err));
        assert_int_equal(capacity.blocks * LS_BLOCK_TOKENS, cases[i].tokens);
    }
}

static void test_refusals_say_what_would_fit(void **state)
{
    (void)state;
    static const struct {
        ls_limits limits;
        size_t memory;
        ls_status status;
        const char *words;
    } cases[] = {
        {{0}, 12 * GIB, LS_ERR_MEMORY, "14.96 GiB for weights"},
        /* Smaller steps are advised only where they could be enough. */
        {{0}, 12 * GIB, LS_ERR_MEMORY, "GiB short of any KV cache; add cards"},
        {{0}, 17 * GIB, LS_ERR_MEMORY, "KV cache; lower --max-num-seqs"},
        {{0}, 24 * GIB, LS_ERR_MEMORY, "131072 tokens needs 16.00 GiB"},
        {{.num_gpu_blocks_override = 10}, 24 * GIB, LS_ERR_MEMORY, "--max-model-len 160"},
        {{.kv_cache_memory_bytes = 20 * GIB}, 24 * GIB, LS_ERR_MEMORY, "asks for 10240 KV blocks"},
        {{.kv_cache_memory_bytes = 4}, 24 * GIB, LS_ERR_MEMORY, "less than one KV block"},
        {{.max_model_len = 131073}, 80 * GIB, LS_ERR_OPTION, "131072 positions"},
        {{.enable_expert_parallel = true}, 80 * GIB, LS_ERR_OPTION, "llama model has none"},
        {{.max_num_seqs = 1 << 20}, 80 * GIB, LS_ERR_OPTION, "--max-num-seqs"},
        {{.num_gpu_blocks_override = 1, .kv_cache_memory_bytes = 1},
         GIB,
         LS_ERR_OPTION,
         "only one"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_capacity capacity;
        ls_error err;
        LS_EXPECT_FAILURE(
            settle(setup_for(cases[i].limits, true), cases[i].memory, &capacity, &err),
            cases[i].status, cases[i].words);
    }
}

static void test_forecasts_fit_and_no_longer_context_does(void **state)
{
    (void)state;
    int fitting = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        ls_setup setup = setup_for((ls_limits){0}, true);
        setup.rank_count = 1 + (int)(ls_random(seed, 0) % 10);
        size_t card = GIB + ls_random(seed, 1) % (24 * GIB);
        ls_forecast forecast, longer;
        ls_error err;
        LS_EXPECT_OK(ls_forecast_make(&setup, card, &forecast, &err));
        free(forecast.plans);
        if (forecast.verdict.status != LS_OK)
            continue;
        fitting++;
        for (int rank = 0; rank < setup.rank_count; rank++) {
            ls_memory_plan plan;
            LS_EXPECT_OK(ls_memory_plan_for(&setup, &forecast.capacity, rank, &plan, &err));
            size_t cache = plan.block * forecast.capacity.blocks;
            assert_true(plan.runtime + ls_memory_plan_fixed(&plan) + cache <= card * 0.9);
        }
        setup.limits.max_model_len = forecast.longest_context + 1;
        assert_true(ls_forecast_make(&setup, card, &longer, &err) == LS_ERR_OPTION ||
                    longer.verdict.status == LS_ERR_MEMORY);
        free(longer.plans);
    }
    assert_in_range(fitting, 10, 39);
}

static void test_dtype(void **state)
{
    (void)state;
    ls_config wide = small_config("{}"), half = small_config("{'dtype': 'float16'}");
    ls_dtype dtype;
    ls_error err;
    assert_true(ls_dtype_choose("auto", &wide, true, &dtype, &err) == LS_OK && dtype == LS_BF16);
    assert_true(ls_dtype_choose(NULL, &half, true, &dtype, &err) == LS_OK && dtype == LS_F16);
    assert_true(ls_dtype_choose(NULL, &half, false, &dtype, &err) == LS_OK && dtype == LS_F32);
    assert_true(ls_dtype_choose("half", &wide, false, &dtype, &err) == LS_OK && dtype == LS_F16);
    LS_EXPECT_FAILURE(ls_dtype_choose("float", &wide, true, &dtype, &err), LS_ERR_OPTION, "CPU");
    LS_EXPECT_FAILURE(ls_dtype_choose("fp8", &wide, true, &dtype, &err), LS_ERR_OPTION, "fp8");
}

static int describe_llama(void **state)
{
    (void)state;
    llama_8b =
        small_config("{'num_hidden_layers': 32, 'hidden_size': 4096, 'intermediate_size': 14336,"
                     " 'num_attention_heads': 32, 'num_key_value_heads': 8, 'vocab_size': 128256,"
                     " 'max_position_embeddings': 131072, 'dtype': 'bfloat16'}");
    ls_error err;
    return ls_inventory_take(&llama_8b, NULL, NULL, &inventory, &err) != LS_OK;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_options_size_the_cache),
        cmocka_unit_test(test_cpu_takes_a_modest_cache),
        cmocka_unit_test(test_refusals_say_what_would_fit),
        cmocka_unit_test(test_forecasts_fit_and_no_longer_context_does),
        cmocka_unit_test(test_dtype),
    };
    return cmocka_run_group_tests(tests, describe_llama, NULL);
}
