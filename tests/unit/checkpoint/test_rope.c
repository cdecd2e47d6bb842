#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define SAMPLES 6

/* From LlamaRotaryEmbedding in transformers 5.17, after a pass over `length` positions: its
 * attention_scaling, and the last of each sixth of its inv_freq. */
static const struct {
    const char *config;
    int length, width;
    double scale, frequencies[SAMPLES];
} references[] = {
    {"{'rope_theta': 500000}",
     9,
     128,
     1,
     {0.15797281, 0.016560441, 0.0017360467, 0.00022340727, 2.3419998e-05, 2.4551407e-06}},
    {"{'rope_scaling': {'type': 'linear', 'factor': 3}}",
     9,
     128,
     1,
     {0.091280662, 0.018744709, 0.0038492733, 0.00091280654, 0.00018744711, 3.849273e-05}},
    {"{'rope_scaling': {'type': 'dynamic', 'factor': 4}}",
     4096,
     128,
     1,
     {0.27384198, 0.056234129, 0.01154782, 0.0027384197, 0.0005623413, 0.00011547819}},
    {"{'rope_scaling': {'type': 'dynamic', 'factor': 4}}",
     9000,
     128,
     1,
     {0.2130865, 0.032203432, 0.0048668538, 0.00087337225, 0.00013199137, 1.9947649e-05}},
    {"{'rope_theta': 500000, 'rope_scaling': {'rope_type': 'llama3', 'factor': 8, "
     "'low_freq_factor': 1, 'high_freq_factor': 4, 'original_max_position_embeddings': "
     "2048}}",
     9,
     128,
     1,
     {0.15797281, 0.016560441, 0.00021700584, 2.7925909e-05, 2.9274997e-06, 3.0689259e-07}},
    {"{'rope_parameters': {'rope_type': 'yarn', 'rope_theta': 1000000.0, 'factor': 4, "
     "'original_max_position_embeddings': 32768}}",
     9,
     128,
     1.1386294,
     {0.14330126, 0.013335215, 0.00080295978, 3.5825316e-05, 3.3338035e-06, 3.1023444e-07}},
    {"{'original_max_position_embeddings': 1024, 'rope_scaling': {'type': 'yarn', "
     "'factor': null, 'beta_fast': 16, 'beta_slow': 2, 'truncate': false, 'mscale': 0.7, "
     "'mscale_all_dim': 1.2, 'original_max_position_embeddings': 64}}",
     9,
     128,
     0.94057153,
     {0.27384198, 0.044932391, 0.0028869549, 0.00068460492, 0.00014058533, 2.8869548e-05}},
    {"{'partial_rotary_factor': 0.5, 'rope_scaling': {'type': 'yarn', 'factor': 2, "
     "'attention_factor': 1.5}}",
     9,
     64,
     1.5,
     {0.31622776, 0.074989416, 0.01077075, 0.0019460171, 0.00037494709, 6.6676075e-05}},
    {"{'head_dim': 12, 'rope_scaling': {'type': 'longrope', "
     "'original_max_position_embeddings': 512, 'short_factor': [1, 1.1, 1.2, 1.3, 1.4, "
     "1.5], 'long_factor': [2, 3, 5, 7, 11, 13]}}",
     512,
     12,
     1.1547005,
     {1, 0.19585769, 0.038679902, 0.0076923077, 0.0015388816, 0.00030943932}},
    {"{'head_dim': 12, 'rope_scaling': {'type': 'longrope', "
     "'original_max_position_embeddings': 512, 'short_factor': [1, 1.1, 1.2, 1.3, 1.4, "
     "1.5], 'long_factor': [2, 3, 5, 7, 11, 13]}}",
     513,
     12,
     1.1547005,
     {0.5, 0.071814485, 0.0092831766, 0.0014285714, 0.00019585766, 3.5704536e-05}},
};

static void test_frequencies_match_transformers(void **state)
{
    (void)state;
    for (size_t i = 0; i < LS_COUNT(references); i++) {
        ls_rope rope = small_config(references[i].config).rope;
        assert_int_equal(rope.width, references[i].width);
        assert_true(fabs(rope.scale - references[i].scale) < 2e-7);
        for (int j = 0; j < SAMPLES; j++) {
            int pair = (j + 1) * (rope.width / 2) / SAMPLES - 1;
            double frequency = ls_rope_angle(&rope, pair, 1, references[i].length);
            if (!(fabs(frequency / references[i].frequencies[j] - 1) < 3e-7))
                fail_msg("%s: pair %d has %.9g", references[i].config, pair, frequency);
        }
    }
}

static void test_spellings_agree(void **state)
{
    (void)state;
    static const char *const spellings[] = {
        "{'rope_theta': 5e4, 'rope_scaling': {'type': 'yarn', 'factor': 4}}",
        "{'rope_theta': 5e4, 'rope_scaling': {'rope_type': 'yarn', 'factor': 4}}",
        "{'rope_parameters': {'rope_theta': 5e4, 'rope_type': 'yarn', 'factor': 4}}",
        ("{'rope_parameters': {'rope_theta': 5e4, 'rope_type': 'default'},"
         " 'rope_scaling': {'type': 'yarn', 'factor': 4}}"),
    };
    ls_rope first = small_config(spellings[0]).rope;
    assert_true(first.theta == 5e4f && first.scale > 1);
    for (size_t i = 1; i < LS_COUNT(spellings); i++) {
        ls_rope rope = small_config(spellings[i]).rope;
        assert_memory_equal(&rope, &first, sizeof rope);
    }
}

static void test_scaling_sets_the_context(void **state)
{
    (void)state;
    static const struct {
        const char *config;
        int context;
    } cases[] = {
        {"{'rope_scaling': null}", 4096},
        {"{'rope_scaling': {'type': 'linear', 'factor': 2.5}}", 10240},
        {"{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", 8192},
        {"{'rope_scaling': {'type': 'yarn', 'factor': 8, 'original_max_position_embeddings': 100}}",
         800},
        {"{'rope_scaling': {'type': 'llama3', 'factor': 8, 'low_freq_factor': 1,"
         " 'high_freq_factor': 4}}",
         4096},
        {"{'rope_scaling': {'type': 'linear', 'factor': 1e9}}", LS_CONTEXT_MAX},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++)
        assert_int_equal(small_config(cases[i].config).context_tokens, cases[i].context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frequencies_match_transformers),
        cmocka_unit_test(test_spellings_agree),
        cmocka_unit_test(test_scaling_sets_the_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
