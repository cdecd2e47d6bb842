#include <stdlib.h>

#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

static void test_absent_and_null_sizes(void **state)
{
    (void)state;
    static const struct {
        const char *config;
        int kv_heads, head_size;
    } cases[] = {
        {"{}", 4, 128},
        {"{'head_dim': null, 'num_key_value_heads': null}", 4, 128},
        {"{'head_dim': 48.0, 'num_key_value_heads': 2}", 2, 48},
        {"{'model_type': 'mistral', 'num_attention_heads': 16}", 8, 32},
        {"{'model_type': 'qwen2', 'num_attention_heads': 64}", 32, 8},
        {"{'model_type': 'qwen3', 'num_attention_heads': 64, 'num_key_value_heads': null}", 64,
         128},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_config config = small_config(cases[i].config);
        assert_int_equal(config.kv_heads, cases[i].kv_heads);
        assert_int_equal(config.head_size, cases[i].head_size);
    }
}

#define QWEN2 "{'model_type': 'qwen2', 'num_key_value_heads': 2, 'sliding_window': 9"
#define MISTRAL "{'model_type': 'mistral', 'num_key_value_heads': 2"
#define SMALL_WINDOW(type)                                                                         \
    "{'model_type': '" type "', 'num_key_value_heads': 2, 'sliding_window': 9"
#define MIXTRAL "{'model_type': 'mixtral', 'num_key_value_heads': 2"
#define TYPES                                                                                      \
    ", 'layer_types': ['sliding_attention', 'full_attention', 'sliding_attention', "               \
    "'full_attention']}"

static void test_windows(void **state)
{
    (void)state;
    static const struct {
        const char *config;
        int32_t windows[4];
    } cases[] = {
        {"{'sliding_window': 9}", {0}},
        {MISTRAL ", 'max_position_embeddings': 8192}", {4096, 4096, 4096, 4096}},
        {MISTRAL ", 'max_position_embeddings': 8192, 'sliding_window': null}", {0}},
        {MISTRAL ", 'sliding_window': 9" TYPES, {9, 0, 9, 0}},
        {QWEN2 ", 'max_window_layers': 1}", {0}},
        {QWEN2 ", 'max_window_layers': 1, 'use_sliding_window': true}", {0, 9, 9, 9}},
        {QWEN2 ", 'max_window_layers': 1, 'use_sliding_window': true" TYPES, {9, 0, 9, 0}},
        {MIXTRAL ", 'max_position_embeddings': 8192}", {0}},
        {SMALL_WINDOW("qwen2_moe") ", 'max_window_layers': 2, 'use_sliding_window': true}", {9}},
        {SMALL_WINDOW("qwen3_moe") ", 'max_window_layers': 2, 'use_sliding_window': true}",
         {9, 9, 9, 9}},
        {SMALL_WINDOW("gemma2") "}", {9, 0, 9, 0}},
        {SMALL_WINDOW("gemma3_text") ", 'sliding_window_pattern': 3}", {9, 9, 0, 9}},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_config config = small_config(cases[i].config);
        assert_memory_equal(config.windows, cases[i].windows, sizeof cases[i].windows);
    }
}

static void test_biases_follow_the_architecture(void **state)
{
    (void)state;
    ls_config llama = small_config("{'attention_bias': true, 'mlp_bias': true}");
    assert_true(llama.qkv_bias && llama.out_bias && llama.mlp_bias);
    ls_config mistral = small_config(MISTRAL ", 'attention_bias': true, 'mlp_bias': true}");
    assert_false(mistral.qkv_bias || mistral.out_bias || mistral.mlp_bias);
    ls_config qwen2 = small_config(QWEN2 "}");
    assert_true(qwen2.qkv_bias && !qwen2.out_bias);
}

static void test_experts(void **state)
{
    (void)state;
    ls_config mixtral = small_config(MIXTRAL ", 'norm_topk_prob': false, 'mlp_only_layers': [0]}");
    assert_true(mixtral.experts.count == 8 && mixtral.experts.intermediate == 96);
    assert_true(mixtral.experts.renormalize && mixtral.sparse[0]);

    ls_config qwen = small_config(
        SMALL_WINDOW("qwen2_moe") ", 'decoder_sparse_step': 2, 'mlp_only_layers': [1, 7]}");
    assert_memory_equal(qwen.sparse, ((bool[]){false, false, false, true}), 4 * sizeof(bool));
    assert_true(!qwen.experts.renormalize && qwen.experts.shared_intermediate == 5632);
    assert_int_equal(small_config(SMALL_WINDOW("qwen3_moe") ", 'num_experts': 0}").sparse[0], 0);
    assert_int_equal(small_config("{'num_experts': 4}").experts.count, 0);
}

static void test_text_config_is_the_model(void **state)
{
    (void)state;
    char *text = with_double_quotes(
        "{'model_type': 'gemma3', 'torch_dtype': 'bfloat16', 'eos_token_id': [1, 106],"
        " 'hidden_size': 7, 'text_config': {'model_type': 'gemma3_text', 'hidden_size': 2560,"
        " 'dtype': null, 'rope_scaling': {'rope_type': 'linear', 'factor': 8}}}");
    ls_config config;
    ls_error err;
    LS_EXPECT_OK(ls_config_parse(text, NULL, "{\"text_config\": {\"num_hidden_layers\": 7}}",
                                 &config, &err));
    assert_true(config.layers == 7 && config.hidden == 2560 && config.heads == 8);
    assert_true(config.dtype == LS_BF16 && config.eos_count == 2 && config.tied);
    assert_true(config.rope.theta == 1e6f && config.rope.frequencies[0] == 0.125f);
    assert_true(config.local_rope.theta == 1e4f && config.local_rope.frequencies[0] == 1);
    assert_true(config.local[4] && !config.local[5] && config.context_tokens == 131072);
    free(text);
}

static void test_both_spellings_of_dtype(void **state)
{
    (void)state;
    assert_int_equal(small_config("{}").dtype, LS_F32);
    assert_int_equal(small_config("{'torch_dtype': 'float16'}").dtype, LS_F16);
    assert_int_equal(small_config("{'dtype': 'bfloat16', 'torch_dtype': 'float16'}").dtype,
                     LS_BF16);
}

static void test_generation_config(void **state)
{
    (void)state;
    ls_config config;
    ls_error err;
    LS_EXPECT_OK(small_config_parse("{'eos_token_id': 7}",
                                    "{'eos_token_id': [9, 7, 300, -1, 11], 'top_p': 0.5}", &config,
                                    &err));
    assert_int_equal(config.eos_count, 3);
    assert_memory_equal(config.eos, ((int32_t[]){7, 9, 11}), 3 * sizeof(int32_t));
    assert_true(config.suggested.top_p == 0.5f && config.suggested.temperature == 1);

    assert_int_equal(small_config("{}").eos[0], 2);
    assert_int_equal(small_config("{'eos_token_id': null}").eos_count, 0);
    LS_EXPECT_FAILURE(small_config_parse("{}", "{'eos_token_id': '</s>'}", &config, &err),
                      LS_ERR_CHECKPOINT, "generation_config.json: eos_token_id is \"</s>\"");
}

static void test_overrides_keep_theta(void **state)
{
    (void)state;
    char *text = with_double_quotes(
        "{'architectures': ['LLaMAForCausalLM'], 'num_hidden_layers': 1, 'hidden_size': 8,"
        " 'vocab_size': 8, 'intermediate_size': 8, 'num_attention_heads': 1,"
        " 'rope_parameters': {'rope_theta': 777}}");
    const char *overrides = "{\"rope_parameters\": {\"rope_type\": \"linear\", \"factor\": 2}}";
    ls_config config;
    ls_error err;
    LS_EXPECT_OK(ls_config_parse(text, NULL, overrides, &config, &err));
    assert_true(config.rope.theta == 777 && config.rope.frequencies[0] == 0.5f);
    free(text);
}

static void test_older_overrides_hold_in_a_newer_config(void **state)
{
    (void)state;
    char *text = with_double_quotes(
        "{'model_type': 'llama', 'num_hidden_layers': 1, 'hidden_size': 8, 'vocab_size': 8,"
        " 'intermediate_size': 8, 'num_attention_heads': 1,"
        " 'rope_parameters': {'rope_theta': 777, 'rope_type': 'linear', 'factor': 2}}");
    ls_config config;
    ls_error err;
    LS_EXPECT_OK(ls_config_parse(text, NULL, "{\"rope_theta\": 555}", &config, &err));
    assert_true(config.rope.theta == 555 && config.rope.frequencies[0] == 0.5f);
    LS_EXPECT_OK(ls_config_parse(text, NULL, "{\"rope_scaling\": null}", &config, &err));
    assert_true(config.rope.theta == 777 && config.rope.frequencies[0] == 1);
    free(text);
}

static void test_refusals_name_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{'model_type': 'phi'}", "\"phi\" is not supported; use one of llama, mistral"},
        {"{'model_type': null}", "no model_type"},
        {"{'architectures': ['LlamaForSequenceClassification']}", "LlamaForSequenceClassification"},
        {"{'quantization_config': {'quant_method': 'hqq'}}", "quantized (hqq)"},
        {"{'quantization_config': {'bits': 4}}", "quantized"},
        {"{'hidden_act': 'gelu'}", "\"gelu\""},
        {"{'torch_dtype': 'int8'}", "torch_dtype is \"int8\""},
        {"{'hidden_size': null}", "hidden_size is missing"},
        {"{'hidden_size': '512'}", "hidden_size is \"512\""},
        {"{'hidden_size': 2}", "heads of 0 elements"},
        {"{'num_hidden_layers': 2.5}", "num_hidden_layers is 2.5"},
        {"{'num_attention_heads': 0}", "num_attention_heads is 0"},
        {"{'vocab_size': 100000000000000000000000}", "vocab_size is 1e23"},
        {"{'num_key_value_heads': 3}", "no multiple of num_key_value_heads (3)"},
        {"{'head_dim': 7}", "7 elements"},
        {"{'tie_word_embeddings': 'yes'}", "true or false"},
        {MISTRAL ", 'layer_types': ['full_attention']}", "all 4 layers"},
        {MISTRAL ", 'num_hidden_layers': 1, 'layer_types': ['chunked']}", "\"chunked\""},
        {"{'rope_scaling': {'type': 'mrope'}}", "rope_scaling: the RoPE kind \"mrope\""},
        {"{'rope_parameters': {'rope_type': 'ntk'}}", "rope_parameters: the RoPE kind \"ntk\""},
        {"{'rope_scaling': {'factor': 2}}", "no rope_type"},
        {"{'rope_scaling': {'type': 'linear'}}", "factor is missing"},
        {"{'rope_scaling': 2}", "an object or null"},
        {"{'rope_scaling': {'type': 'longrope', 'short_factor': [1]}}", "64 positive numbers"},
        {"{'rope_parameters': {'full_attention': {}}}", "each kind of layer"},
        {MIXTRAL ", 'num_local_experts': 513}", "num_local_experts is 513"},
        {MIXTRAL ", 'num_experts_per_tok': 9}", "from 1 to 8"},
        {SMALL_WINDOW("qwen3_moe") ", 'mlp_only_layers': 3}", "a list of layer numbers"},
        {SMALL_WINDOW("gemma2") ", 'attn_logit_softcapping': 0}", "attn_logit_softcapping is 0"},
        {SMALL_WINDOW("gemma3") ", 'use_bidirectional_attention': true}", "generates text"},
        {"{'model_type': 'cohere', 'partial_rotary_factor': 0.5}", "whole heads"},
        {"{'model_type': 'gpt2', 'activation_function': 'silu'}", "with gelu_new"},
        {"{'model_type': 'llava', 'text_config': {'model_type': 'llama'}}", "\"llava\""},
        {"{'model_type': 'mistral3', 'text_config': {'model_type': 'ministral3'}}",
         "text model type \"ministral3\""},
        {"{'a': 1,\n}", "line 2"},
        {"[]", "must be a JSON object"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_config config;
        ls_error err;
        LS_EXPECT_FAILURE(small_config_parse(cases[i][0], NULL, &config, &err), LS_ERR_CHECKPOINT,
                          cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_absent_and_null_sizes),
        cmocka_unit_test(test_windows),
        cmocka_unit_test(test_biases_follow_the_architecture),
        cmocka_unit_test(test_experts),
        cmocka_unit_test(test_text_config_is_the_model),
        cmocka_unit_test(test_both_spellings_of_dtype),
        cmocka_unit_test(test_generation_config),
        cmocka_unit_test(test_overrides_keep_theta),
        cmocka_unit_test(test_older_overrides_hold_in_a_newer_config),
        cmocka_unit_test(test_refusals_name_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
