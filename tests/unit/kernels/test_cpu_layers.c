/* The CPU's products and row functions against plain loops in double precision. */
#include <stdlib.h>

#include "tests/unit/kernels/cpu_rig.h"

static const ls_dtype dtypes[] = {LS_F32, LS_F16, LS_BF16};

static ls_linear_args random_linear(rig *device, int rows, int outputs, int inputs, ls_dtype dtype,
                                    ls_epilogue epilogue, bool bias)
{
    size_t width = ls_epilogue_gates(epilogue) ? outputs / 2 : outputs;
    return (ls_linear_args){.weight = rig_weight(device, outputs, inputs, dtype, 1),
                            .bias = bias ? rig_random(device, outputs, 2, 0, 1) : NULL,
                            .epilogue = epilogue,
                            .rows = rows,
                            .in = rig_random(device, (size_t)rows * inputs, 3, 0, 1),
                            .scratch = rig_allocate(device, (size_t)rows * outputs, LS_F32),
                            .out = rig_output(device, rows * width, LS_F32)};
}

static double naive_output(const ls_linear_args *args, const float *weights, int row, int output)
{
    const int inputs = args->weight.inputs;
    double sum = args->bias ? ((const float *)args->bias)[output] : 0;
    for (int i = 0; i < inputs; i++)
        sum += (double)((const float *)args->in)[row * inputs + i] * weights[output * inputs + i];
    return sum;
}

static void check_linear(rig *device, ls_linear_args args)
{
    const bool gated = ls_epilogue_gates(args.epilogue);
    const int width = args.weight.outputs / (gated ? 2 : 1);
    RIG_CALL(device, linear, &args);
    float *got = rig_read_output(device, args.out, (size_t)args.rows * width, LS_F32);
    float *weights = rig_read(device, args.weight.data,
                              (size_t)args.weight.outputs * args.weight.inputs, args.weight.dtype);
    for (int row = 0; row < args.rows; row++) {
        for (int i = 0; i < width; i++) {
            double want = naive_activation(args.epilogue, naive_output(&args, weights, row, i));
            if (gated)
                want *= naive_output(&args, weights, row, width + i);
            EXPECT_NEAR(got[row * width + i], want, 5e-6 * (1 + fabs(want)));
        }
    }
    free(got);
    free(weights);
}

static void test_linear_matches_naive_sums(void **state)
{
    (void)state;
    static const int shapes[][2] = {{2, 1},    {6, 15},    {34, 16}, {70, 17},
                                    {64, 172}, {130, 256}, {0, 8},   {10, 0}};
    static const int row_counts[] = {0, 1, 2, 3, 4, 5, 6, 7, 200};
    FOR_EACH_ISA(isa)
    {
        rig device;
        cpu_rig_open(&device, isa, LS_F32, 1, (ls_backend_shape){0});
        int turn = 0;
        for (size_t s = 0; s < LS_COUNT(shapes); s++) {
            for (size_t r = 0; r < LS_COUNT(row_counts); r++, turn++) {
                for (size_t d = 0; d < LS_COUNT(dtypes); d++)
                    check_linear(&device,
                                 random_linear(&device, row_counts[r], shapes[s][0], shapes[s][1],
                                               dtypes[d], (turn + d) % (LS_EPILOGUE_GELU + 1),
                                               turn % 2));
            }
        }
        cpu_rig_close(&device);
    }
}

static void expect_rows_alike(const ls_cpu_isa *isa, ls_dtype dtype, int inputs)
{
    enum {
        ROWS = 203,
        WIDTH = 101
    };
    rig many, one;
    cpu_rig_open(&many, isa, LS_F32, 3, (ls_backend_shape){0});
    cpu_rig_open(&one, isa, LS_F32, 1, (ls_backend_shape){0});
    ls_linear_args all =
        random_linear(&many, ROWS, 2 * WIDTH, inputs, dtype, LS_EPILOGUE_SILU_GATE, true);
    RIG_CALL(&many, linear, &all);
    ls_linear_args part = all;
    part.out = rig_output(&one, (size_t)ROWS * WIDTH, LS_F32);
    for (size_t row = 0, rows = 1; row < ROWS; row += part.rows, rows++) {
        part.rows = LS_MIN(rows, ROWS - row);
        part.in = (const float *)all.in + row * inputs;
        RIG_CALL(&one, linear, &part);
        assert_memory_equal(part.out, (float *)all.out + row * WIDTH,
                            sizeof(float) * part.rows * WIDTH);
    }
    cpu_rig_close(&many);
    cpu_rig_close(&one);
}

static void test_a_row_is_the_same_in_any_batch_on_any_threads(void **state)
{
    (void)state;
    FOR_EACH_ISA(isa)
    {
        for (size_t i = 0; i < LS_COUNT(dtypes); i++) {
            expect_rows_alike(isa, dtypes[i], 172);
            expect_rows_alike(isa, dtypes[i], 64); /* Whole vectors, on every instruction set. */
        }
    }
}

static void test_every_narrow_weight_is_widened_exactly(void **state)
{
    (void)state;
    static uint16_t patterns[1 << 16];
    static float got[1 << 16], want[1 << 16];
    for (size_t i = 0; i < LS_COUNT(patterns); i++)
        patterns[i] = i;
    FOR_EACH_ISA(isa)
    {
        for (ls_dtype dtype = LS_F16; dtype <= LS_E5M2; dtype++) {
            ls_matrix matrix = {
                .dtype = dtype, .outputs = LS_COUNT(got), .inputs = 1, .data = patterns};
            ls_cpu_panel panel = {.matrix = &matrix,
                                  .outputs = {0, matrix.outputs},
                                  .rows = 1,
                                  .in = {&(float){1}},
                                  .out = got};
            isa->multiply_dense(&panel);
            ls_dtype_convert(want, LS_F32, patterns, dtype, LS_COUNT(want));
            for (size_t i = 0; i < LS_COUNT(want); i++)
                assert_true(isnan(want[i]) ? isnan(got[i]) : got[i] == want[i]);
        }
    }
}

static void test_activations_hold_over_the_range_of_floats(void **state)
{
    (void)state;
    FOR_EACH_ISA(isa)
    {
        for (int i = -12000; i <= 12000; i++) {
            const float x = (float)i / 100;
            float got;
            isa->activate(LS_CPU_SILU, &x, NULL, 1, &got);
            EXPECT_NEAR(got, naive_silu(x), 3e-7 * fabs(naive_silu(x)) + 1e-35);
            isa->activate(LS_CPU_GELU, &x, NULL, 1, &got);
            EXPECT_NEAR(got, naive_gelu(x), 3e-7 * fabsf(x));
            got = x;
            isa->temper(&got, 1, 2, 30);
            EXPECT_NEAR(got, 30 * tanh(x / 15.0), 1e-6 * fabsf(got));
        }
        for (ls_cpu_activation kind = LS_CPU_SILU; kind <= LS_CPU_GELU; kind++) {
            float got[3];
            isa->activate(kind, (float[]){NAN, 1e30f, -1e30f}, NULL, 3, got);
            assert_true(isnan(got[0]) && got[1] == 1e30f && got[2] == 0);
        }
    }
}

static void test_norm_adds_and_scales(void **state)
{
    (void)state;
    enum {
        ROWS = 3
    };
    static const int widths[] = {1, 15, 16, 33, 4096};
    FOR_EACH_ISA(isa)
    {
        rig device;
        cpu_rig_open(&device, isa, LS_F32, 1, (ls_backend_shape){0});
        for (size_t w = 0; w < LS_COUNT(widths); w++) {
            const size_t width = widths[w], count = ROWS * width;
            float *residual = rig_random(&device, count, 1, 0, 1);
            float *before = rig_random(&device, count, 1, 0, 1);
            float *out = rig_random(&device, count, 2, 0, 1);
            float *addend = rig_random(&device, count, 2, 0, 1);
            float *gain = rig_random(&device, width, 3, 1, 0.5f);
            ls_norm_args args = {.residual = residual,
                                 .addend = out,
                                 .gain = gain,
                                 .epsilon = 0.25f,
                                 .rows = ROWS,
                                 .width = widths[w],
                                 .out = out};
            RIG_CALL(&device, norm, &args);
            for (size_t first = 0; first < count; first += width) {
                double squares = 0;
                for (size_t i = first; i < first + width; i++) {
                    assert_true(residual[i] == before[i] + addend[i]);
                    squares += (double)residual[i] * residual[i];
                }
                for (size_t i = 0; i < width; i++)
                    EXPECT_NEAR(out[first + i],
                                gain[i] * residual[first + i] / sqrt(squares / width + 0.25), 5e-6);
            }
        }
        cpu_rig_close(&device);
    }
}

static void test_a_layer_norm_centres_and_shifts(void **state)
{
    (void)state;
    FOR_EACH_ISA(isa)
    {
        rig device;
        cpu_rig_open(&device, isa, LS_F32, 1, (ls_backend_shape){0});
        float residual[] = {100, 102, 104}, addend[] = {1, 0, -1};
        ls_norm_args args = {.residual = residual, .addend = addend, .rows = 1, .width = 3};
        RIG_CALL(&device, norm, &args); /* Without out, it only adds. */
        args = (ls_norm_args){.residual = residual,
                              .gain = (float[]){1, 2, 3},
                              .epsilon = 1 / 3.f,
                              .rows = 1,
                              .width = 3,
                              .out = residual,
                              .centered = true,
                              .gain_offset = 1,
                              .bias = (float[]){10, 20, 30}};
        RIG_CALL(&device, norm, &args); /* The variance and epsilon add up to 1. */
        for (int i = 0; i < 3; i++)
            EXPECT_NEAR(residual[i], ((float[]){8, 20, 34})[i], 1e-5);
        cpu_rig_close(&device);
    }
}

static void test_spread_zeroes_the_other_columns(void **state)
{
    (void)state;
    rig device;
    cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1, (ls_backend_shape){0});
    float *out = rig_output(&device, 8, LS_F32);
    ls_spread_args args = {
        .in = (float[]){1, 2, 3, 4}, .columns = {1, 2}, .rows = 2, .width = 4, .out = out};
    RIG_CALL(&device, spread, &args);
    assert_memory_equal(out, ((float[]){0, 1, 2, 0, 0, 3, 4, 0}), 8 * sizeof *out);
    cpu_rig_close(&device);
}

static void test_embed_and_pick_follow_the_rows(void **state)
{
    (void)state;
    rig device;
    cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1,
                 (ls_backend_shape){.capacity = {.slots = 2, .step_outputs = 3}});
    rig_admit(&device, 0, (int32_t[]){10, 9, 13, 12}, 4, 4, rig_greedy);
    rig_admit(&device, 1, (int32_t[]){11}, 1, 1, rig_greedy);
    rig_row(&device, 0, 4, 2, true);
    rig_row(&device, 1, 1, 1, true);
    rig_begin(&device);

    float table[] = {1, 2, 3, 4, 5, 6}, embedded[10], picked[6]; /* Tokens 10 to 12. */
    ls_embed_args embed = {.table = {.dtype = LS_F32, .outputs = 3, .inputs = 2, .data = table},
                           .vocabulary_first = 10,
                           .rows = 5,
                           .out = embedded};
    RIG_CALL(&device, embed, &embed);
    assert_memory_equal(embedded, ((float[]){3, 4, 1, 2, 0, 0, 0, 0, 5, 6}), sizeof embedded);
    RIG_CALL(&device, pick, (&(ls_pick_args){embedded, 3, 2, picked}));
    assert_memory_equal(picked, ((float[]){3, 4, 0, 0, 5, 6}), sizeof picked);

    embed.scale = 10;
    embed.positions = (float[]){0, 1, 2, 3, 4, 5, 6, 7};
    RIG_CALL(&device, embed, &embed);
    assert_memory_equal(embedded, ((float[]){30, 41, 10, 21, 2, 3, 4, 5, 56, 67}), sizeof embedded);
    cpu_rig_close(&device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_linear_matches_naive_sums),
        cmocka_unit_test(test_a_row_is_the_same_in_any_batch_on_any_threads),
        cmocka_unit_test(test_every_narrow_weight_is_widened_exactly),
        cmocka_unit_test(test_activations_hold_over_the_range_of_floats),
        cmocka_unit_test(test_norm_adds_and_scales),
        cmocka_unit_test(test_a_layer_norm_centres_and_shifts),
        cmocka_unit_test(test_spread_zeroes_the_other_columns),
        cmocka_unit_test(test_embed_and_pick_follow_the_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
