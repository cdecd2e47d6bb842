#include "checkpoint/shard.h"
#include "common/random.h"
#include "tests/unit/expect.h"

static int32_t draw(uint64_t seed, int which, int32_t most)
{
    return 1 + (int32_t)(ls_random(seed, which) % most);
}

static void expect_sound_experts(const ls_config *config, bool by_expert, int rank_count)
{
    const ls_mixture *experts = &config->experts;
    int32_t split = 0, shared = 0;
    for (int rank = 0; rank < rank_count; rank++) {
        ls_shard shard = ls_shard_for(config, by_expert, rank, rank_count);
        ls_range whole = by_expert ? shard.expert_intermediate : shard.experts;
        assert_int_equal(whole.first, 0);
        assert_int_equal(whole.count, by_expert ? experts->intermediate : experts->count);
        expect_next(by_expert ? shard.experts : shard.expert_intermediate, &split);
        expect_next(shard.shared_intermediate, &shared);
    }
    assert_int_equal(split, by_expert ? experts->count : experts->intermediate);
    assert_int_equal(shared, experts->shared_intermediate);
}

static void expect_sound_map(const ls_config *config, int rank_count)
{
    int32_t group = config->heads / config->kv_heads, heads = 0, intermediate = 0, vocabulary = 0;
    ls_shard first = ls_shard_for(config, false, 0, rank_count);
    for (int rank = 0; rank < rank_count; rank++) {
        ls_shard shard = ls_shard_for(config, false, rank, rank_count);
        expect_next(shard.heads, &heads);
        expect_next(shard.intermediate, &intermediate);
        expect_next(shard.vocabulary, &vocabulary);
        assert_true(shard.vocabulary.count <= first.vocabulary.count);
        assert_true(shard.kv_heads.count <= first.kv_heads.count);
        assert_int_equal(shard.heads.count == 0, shard.kv_heads.count == 0);
        if (shard.kv_heads.count == 0)
            continue;
        /* The backends' rule for which KV head a query head reads must be the model's. */
        assert_int_equal(shard.heads.count % shard.kv_heads.count, 0);
        for (int head = 0; head < shard.heads.count; head++)
            assert_int_equal(shard.kv_heads.first +
                                 head / (shard.heads.count / shard.kv_heads.count),
                             (shard.heads.first + head) / group);
    }
    assert_int_equal(heads, config->heads);
    assert_int_equal(intermediate, config->intermediate);
    assert_int_equal(vocabulary, config->vocabulary);
}

static void test_any_model_on_any_rank_count(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        ls_config config = {.kv_heads = draw(seed, 0, 12),
                            .head_size = 8 * draw(seed, 1, 16),
                            .intermediate = draw(seed, 2, seed % 2 ? 30 : 30000),
                            .vocabulary = draw(seed, 3, seed % 3 ? 200000 : 20)};
        config.heads = config.kv_heads * draw(seed, 4, 8);
        config.experts = (ls_mixture){.count = draw(seed, 6, 40),
                                      .intermediate = draw(seed, 7, 3000),
                                      .shared_intermediate = draw(seed, 8, 50) - 1};
        expect_sound_map(&config, draw(seed, 5, 24));
        expect_sound_experts(&config, seed % 5 < 2, draw(seed, 5, 24));
    }
}

static void test_large_models_are_even_and_on_tiles(void **state)
{
    (void)state;
    ls_config llama = {
        .heads = 32, .kv_heads = 8, .head_size = 128, .intermediate = 14336, .vocabulary = 128256};
    for (int rank_count = 1; rank_count <= 16; rank_count++) {
        for (int rank = 0; rank < rank_count; rank++) {
            ls_shard shard = ls_shard_for(&llama, false, rank, rank_count);
            assert_int_equal(shard.intermediate.count % 128, 0);
            assert_int_equal(shard.vocabulary.count % 128, 0);
            assert_in_range(shard.intermediate.count, 14336 / rank_count - 127,
                            14336 / rank_count + 128);
            assert_in_range(shard.kv_heads.count, 1, LS_CEIL_DIV(8, rank_count));
        }
    }
}

static void test_kv_heads_are_replicated(void **state)
{
    (void)state;
    ls_config config = {
        .heads = 4, .kv_heads = 2, .head_size = 8, .intermediate = 9, .vocabulary = 9};
    static const ls_range heads[] = {{0, 1}, {1, 1}, {2, 0}, {2, 1}, {3, 1}};
    static const ls_range kv_heads[] = {{0, 1}, {0, 1}, {0, 0}, {1, 1}, {1, 1}};
    for (int rank = 0; rank < 5; rank++) {
        ls_shard shard = ls_shard_for(&config, false, rank, 5);
        assert_memory_equal(&shard.heads, &heads[rank], sizeof(ls_range));
        assert_memory_equal(&shard.kv_heads, &kv_heads[rank], sizeof(ls_range));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_model_on_any_rank_count),
        cmocka_unit_test(test_large_models_are_even_and_on_tiles),
        cmocka_unit_test(test_kv_heads_are_replicated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
