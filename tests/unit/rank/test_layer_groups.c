/* Seeded patterns of sliding layers, dealt into groups. */
#include "common/random.h"
#include "rank/layer_groups.h"
#include "tests/unit/expect.h"

static ls_config config;

/* Every period-th layer is full; with a period of 0, none. */
static ls_groups choose(int layers, int period, int window, int context, int stages)
{
    config = (ls_config){.layers = layers, .context_tokens = 131072};
    for (int layer = 0; layer < layers; layer++)
        config.windows[layer] = period > 0 && (layer + 1) % period == 0 ? 0 : window;
    return ls_groups_choose(&config, &(ls_capacity){.context_tokens = context, .step_tokens = 8192},
                            stages);
}

static void test_known_models(void **state)
{
    (void)state;
    ls_groups mistral = choose(32, 0, 4096, 32768, 1), gemma2 = choose(42, 2, 4096, 8192, 1);
    assert_true(mistral.full == 0 && mistral.sliding == 1 && mistral.window == 4096);
    assert_true(gemma2.full == 1 && gemma2.sliding == 1);
    ls_groups gemma3 = choose(48, 6, 1024, 131072, 1);
    assert_true(gemma3.full == 1 && gemma3.sliding == 5);
    assert_int_equal(choose(32, 0, 4096, 4096, 1).sliding, 0);
    assert_int_equal(choose(62, 6, 1024, 1500, 1).sliding, 0); /* It would only be padded. */
}

static void test_layers_get_homes_of_their_own_and_never_cost_more(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        int layers = 1 + (int)(ls_random(seed, 0) % 64), period = (int)(ls_random(seed, 1) % 8);
        int context = 2 + (int)(ls_random(seed, 2) % 20000);
        ls_groups groups = choose(layers, period, 1 + (int)(ls_random(seed, 3) % 2000), context, 1);
        int32_t needed = ls_blocks_needed(groups, context);
        assert_true(ls_plane_count(&config, groups, (ls_range){0, layers}) * needed <=
                    layers * LS_CEIL_DIV(context, LS_BLOCK_TOKENS));
        assert_true(ls_tokens_possible(groups, needed) >= context);
        assert_true(ls_tokens_possible(groups, needed - 1) < context);

        ls_range stage = {.first = (int32_t)(ls_random(seed, 4) % layers)};
        stage.count = 1 + (int32_t)(ls_random(seed, 5) % (layers - stage.first));
        bool taken[LS_GROUPS_MAX][64] = {0};
        for (int layer = stage.first; layer < stage.first + stage.count; layer++) {
            ls_layer_home home = ls_layer_home_of(&config, groups, stage, layer);
            assert_in_range(home.group, 0, ls_group_count(groups) - 1);
            assert_in_range(home.plane, 0, ls_plane_count(&config, groups, stage) - 1);
            assert_int_equal(home.group >= ls_full_group_count(groups),
                             groups.sliding > 0 && config.windows[layer] > 0);
            assert_false(taken[home.group][home.plane]);
            taken[home.group][home.plane] = true;
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_known_models),
        cmocka_unit_test(test_layers_get_homes_of_their_own_and_never_cost_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
