/* The forward pass on a backend that computes nothing. It has a card's types, so it checks the
 * scratch that only a card would use. */
#include "rank/model/transformer.h"

#include <stdlib.h>

#include "common/memory.h"
#include "kernels/scratch.h"
#include "tests/unit/checkpoint/small_config.h"
#include "tests/unit/expect.h"

#define ROWS 300 /* Enough for packed weights to be expanded. */
#define LAYERS 4

static struct {
    ls_transformer model;
    size_t sizes[LS_WORKSPACE_COUNT];
    int sums;
} seen;

typedef struct span {
    const char *start;
    size_t size;
} span;

static span rows_at(const void *start, int32_t rows, size_t width, size_t element_size)
{
    return (span){start, rows * width * element_size};
}

static void expect_within_workspace(span it)
{
    bool within = it.size == 0;
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++) {
        size_t offset = (uintptr_t)it.start - (uintptr_t)seen.model.workspace[i];
        within |= offset <= seen.sizes[i] && it.size <= seen.sizes[i] - offset;
    }
    assert_true(within);
}

static void expect_apart(const span *spans, int count)
{
    for (int i = 0; i < count; i++) {
        span a = spans[i];
        expect_within_workspace(a);
        for (const span *b = spans; b < spans + i; b++)
            assert_true(a.size == 0 || b->size == 0 || a.start + a.size <= b->start ||
                        b->start + b->size <= a.start);
    }
}

static ls_status check_linear(void *context, const ls_linear_args *args, ls_error *err)
{
    (void)context, (void)err;
    int32_t outputs = args->weight.outputs / (ls_epilogue_gates(args->epilogue) ? 2 : 1);
    span spans[] = {
        rows_at(args->in, args->rows, args->weight.inputs, 2),
        rows_at(args->out, args->rows, outputs, args->epilogue == LS_EPILOGUE_FLOAT ? 4 : 2),
        {args->scratch, ls_linear_scratch(&args->weight, args->epilogue, args->rows, LS_BF16)}};
    expect_apart(spans, LS_COUNT(spans));
    return LS_OK;
}

static ls_status check_experts(void *context, const ls_experts_args *args, ls_error *err)
{
    (void)context, (void)err;
    int32_t shared_rows = args->shared ? args->rows : 0;
    span spans[] = {rows_at(args->in, args->rows, args->up.inputs, 2),
                    rows_at(args->logits, args->rows, args->expert_count, 4),
                    rows_at(args->shared, shared_rows, args->down.outputs, 2),
                    rows_at(args->shared_logit, shared_rows, 1, 4),
                    {args->scratch, ls_experts_scratch(args, LS_BF16)}};
    expect_apart(spans, LS_COUNT(spans));
    return LS_OK;
}

static ls_status count_sum(void *context, void *values, size_t count, ls_error *err)
{
    (void)context, (void)err;
    expect_within_workspace((span){values, 2 * count});
    seen.sums++;
    return LS_OK;
}

static ls_status count_norm(void *context, const ls_norm_args *args, ls_error *err)
{
    size_t count = (size_t)args->rows * args->width;
    return args->reduces ? count_sum(context, (void *)args->addend, count, err) : LS_OK;
}

static ls_status skip_sample(void *context, float *logits, int32_t outputs, ls_error *err)
{
    (void)context, (void)logits, (void)outputs, (void)err;
    return LS_OK;
}

#define SKIP(name)                                                                                 \
    static ls_status skip_##name(void *context, const ls_##name##_args *args, ls_error *err)       \
    {                                                                                              \
        (void)context, (void)args, (void)err;                                                      \
        return LS_OK;                                                                              \
    }
SKIP(embed)
SKIP(attention)
SKIP(pick)
SKIP(spread)
SKIP(temper)
SKIP(gather)

static const ls_backend_ops checker = {.embed = skip_embed,
                                       .norm = count_norm,
                                       .linear = check_linear,
                                       .attention = skip_attention,
                                       .pick = skip_pick,
                                       .experts = check_experts,
                                       .spread = skip_spread,
                                       .temper = skip_temper,
                                       .all_reduce = count_sum,
                                       .gather = skip_gather,
                                       .sample = skip_sample};

/* Returns the all-reduces in a step. */
static int run(const ls_config *config, ls_shard shard)
{
    static char cache;
    ls_loader loader = {.source = {.quantization = config->quantization, .activations = LS_BF16}};
    ls_inventory inventory;
    ls_weights *weights;
    ls_error err;
    LS_EXPECT_OK(ls_inventory_take(config, NULL, NULL, &inventory, &err));
    LS_EXPECT_OK(ls_weights_list(config, &inventory, &shard, &loader, &weights, &err));
    seen.model = (ls_transformer){.config = config,
                                  .shard = shard,
                                  .weights = weights,
                                  .activations = LS_BF16,
                                  .backend = {.ops = &checker},
                                  .cache = &cache};
    ls_transformer_workspace(&seen.model, &(ls_capacity){.step_tokens = ROWS, .step_outputs = ROWS},
                             seen.sizes);
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        seen.model.workspace[i] = ls_alloc(seen.sizes[i] + 1, 1);

    static const int32_t steps[][2] = {{ROWS, ROWS}, {ROWS, ROWS - 1}, {ROWS, 2}, {1, 1}};
    for (size_t i = 0; i < LS_COUNT(steps); i++) {
        seen.sums = 0;
        LS_EXPECT_OK(ls_transformer_run(&seen.model, steps[i][0], steps[i][1], &err));
    }
    for (int i = 0; i < LS_WORKSPACE_COUNT; i++)
        free(seen.model.workspace[i]);
    free(weights);
    ls_loader_free(&loader);
    return seen.sums;
}

static void test_buffers_suffice_and_a_block_has_one_sum(void **state)
{
    (void)state;
    static const struct {
        const char *type;
        int blocks;
    } models[] = {{"llama", 2},  {"mixtral", 2}, {"qwen2_moe", 2}, {"qwen3_moe", 2},
                  {"cohere", 1}, {"gemma3", 2},  {"phi3", 2},      {"gpt2", 2}};
    static const char *const formats[] = {
        "null", "{'quant_method': 'awq', 'bits': 4, 'group_size': 32}",
        "{'quant_method': 'gptq', 'bits': 4, 'group_size': 32, 'desc_act': true}"};
    for (size_t i = 0; i < LS_COUNT(models) * LS_COUNT(formats); i++) {
        char *changes = ls_string_format(
            "{'model_type': '%s', 'num_key_value_heads': 2, 'num_experts': 3, 'mlp_only_layers':"
            " [1], 'num_experts_per_tok': 2, 'quantization_config': %s}",
            models[i % LS_COUNT(models)].type, formats[i / LS_COUNT(models)]);
        ls_config config = small_config(changes);
        free(changes);
        /* Reordered inputs of attention's output must first be gathered. */
        int sums = models[i % LS_COUNT(models)].blocks + config.quantization.reordered;
        for (int by_expert = 0; by_expert <= (config.experts.count > 0); by_expert++) {
            assert_int_equal(run(&config, ls_shard_for(&config, by_expert, 0, 1)), 0);
            for (int rank = 0; rank < 5; rank++)
                assert_int_equal(run(&config, ls_shard_for(&config, by_expert, rank, 5)),
                                 1 + LAYERS * sums);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_buffers_suffice_and_a_block_has_one_sum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
