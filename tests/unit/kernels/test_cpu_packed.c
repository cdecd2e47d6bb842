/* The CPU's stacked products and experts against ls_matrix_weight, in double precision. */
#include <stdlib.h>

#include "kernels/scratch.h"
#include "tests/unit/kernels/cpu_rig.h"

#define INTEGER LS_CODING_INTEGER

/* Every test runs with exact activations, and again with integer products. */
static bool integer_products;

static void open_device(rig *device, const ls_cpu_isa *isa)
{
    rig_open(device, &ls_backend_cpu,
             (ls_backend_options){
                 .dtype = LS_BF16, .thread_count = 2, .integer_products = integer_products});
    ls_cpu_use_isa(device->context, isa);
    rig_configure(device, (ls_backend_shape){0});
}

/* The definition, in fp32: which way a near tie falls depends on it. */
static void naive_round(float *unit)
{
    float greatest = 0;
    for (int i = 0; i < LS_UNIT_INPUTS; i++)
        greatest = fmaxf(greatest, fabsf(unit[i]));
    for (int i = 0; greatest > 0 && i < LS_UNIT_INPUTS; i++)
        unit[i] = rintf(unit[i] * (32767 / greatest)) * (greatest / 32767);
}

static double naive_sum(const ls_matrix *matrix, int output, const float *in, int width)
{
    double sum = 0;
    for (int first = 0; first < matrix->inputs; first += LS_UNIT_INPUTS) {
        const int count = LS_MIN(LS_UNIT_INPUTS, matrix->inputs - first);
        float unit[LS_UNIT_INPUTS] = {0};
        for (int i = 0; i < count; i++) {
            int column = matrix->map ? matrix->map[first + i] : first + i;
            unit[i] = column >= 0 && column < width ? in[column] : 0;
        }
        if (integer_products && matrix->coding == INTEGER)
            naive_round(unit);
        for (int i = 0; i < count; i++)
            sum += (double)unit[i] * ls_matrix_weight(matrix, output, first + i);
    }
    return sum;
}

/* One element of the product of a stack with one row. */
static double naive_output(const ls_weight *weight, int stack, const float *bias,
                           ls_epilogue epilogue, const float *in, int output)
{
    const ls_matrix *matrix = weight->matrices + stack * weight->stack_size;
    double offset = bias ? bias[output] : 0, up = 1;
    if (ls_epilogue_gates(epilogue))
        up = naive_sum(matrix + 1, output, in, weight->inputs) +
             (bias ? bias[matrix->outputs + output] : 0);
    for (; output >= matrix->outputs; matrix++)
        output -= matrix->outputs;
    return naive_activation(epilogue, naive_sum(matrix, output, in, weight->inputs) + offset) * up;
}

/* Some rows meet the reference, and the same bits come from running them alone. */
static void check_stack(const ls_cpu_isa *isa, const rig_matrix *matrices, int count, int inputs,
                        ls_epilogue epilogue, int rows)
{
    rig device;
    open_device(&device, isa);
    ls_linear_args args = {.weight = rig_stack(&device, matrices, count, 1, inputs, rows),
                           .epilogue = epilogue,
                           .rows = rows,
                           .in = rig_random(&device, (size_t)rows * inputs, 1, 0, 1)};
    const size_t width = args.weight.outputs / (ls_epilogue_gates(epilogue) ? 2 : 1);
    args.bias = rows % 2 ? rig_random(&device, args.weight.outputs, 2, 0, 1) : NULL;
    args.scratch =
        rig_allocate(&device, ls_linear_scratch(&args.weight, epilogue, rows, LS_F32), LS_E4M3);
    args.out = rig_output(&device, rows * width, LS_F32);
    RIG_CALL(&device, linear, &args);
    float *got = rig_read_output(&device, args.out, rows * width, LS_F32);
    for (int row = rows - 1; row >= 0; row -= 1 + rows / 3) {
        ls_linear_args alone = args;
        alone.rows = 1;
        alone.in = (const float *)args.in + row * inputs;
        RIG_CALL(&device, linear, &alone);
        assert_memory_equal(alone.out, got + row * width, width * sizeof *got);
        for (size_t i = 0; i < width; i++) {
            double want = naive_output(&args.weight, 0, args.bias, epilogue, alone.in, (int)i);
            EXPECT_NEAR(got[row * width + i], want, 1e-5 * (1 + fabs(want)));
        }
    }
    free(got);
    cpu_rig_close(&device);
}

static void test_every_coding_with_every_scaling(void **state)
{
    (void)state;
    static const rig_matrix codings[] = {
        {INTEGER, .runs = {{.bits = 2}}},
        {INTEGER, .runs = {{.bits = 3}}},
        {INTEGER, .runs = {{.bits = 4}}},
        {INTEGER, .runs = {{.bits = 5}}},
        {INTEGER, .runs = {{.bits = 6}}},
        {INTEGER, .runs = {{.bits = 8}}},
        {LS_CODING_TABLE, .runs = {{.bits = 4}}},
        {LS_CODING_E4M3, .runs = {{.bits = 8}}},
        {LS_CODING_CODEBOOK, .book_count = 1, .book_bits = 12, .vector = 8},
        {LS_CODING_CODEBOOK, .book_count = 2, .book_bits = 8, .vector = 16},
        {LS_CODING_CODEBOOK, .book_count = 3, .book_bits = 5, .vector = 32},
    };
    static const int groups[] = {16, 32, 96, 128, 0};
    FOR_EACH_ISA(isa)
    {
        int turn = 0;
        for (size_t c = 0; c < LS_COUNT(codings); c++) {
            for (ls_scaling scaling = 0; scaling <= LS_SCALING_NESTED_NIBBLES; scaling++, turn++) {
                rig_matrix matrix = codings[c];
                matrix.scaling = scaling;
                matrix.dtype = turn % 3;
                matrix.outputs = 19;
                matrix.runs[0].inputs = 544;
                matrix.runs[0].group = groups[turn % LS_COUNT(groups)];
                check_stack(isa, &matrix, 1, 544, LS_EPILOGUE_NONE, 1 + turn % 8);
            }
        }
    }
}

static void test_runs_maps_and_mixed_stacks(void **state)
{
    (void)state;
    static const rig_matrix stack[] = {
        {INTEGER,
         LS_SCALING_SQUARED,
         LS_F16,
         37,
         {{64, 5, 32}, {288, 3, 128}, {32, 2, 16}},
         .map = 1},
        {LS_CODING_DENSE, .outputs = 37},
        {INTEGER, LS_SCALING_NESTED_OFFSET, LS_F16, 70, {{96, 4, 32}, {288, 4, 32}}, .map = 0},
    };
    /* These need no ordering, so they share one rounded copy of the inputs, or take none. */
    static const rig_matrix plain[] = {
        {LS_CODING_TABLE, .outputs = 21, .runs = {{96, 4, 32}}},
        {INTEGER, LS_SCALING_PLAIN, LS_F16, 21, .runs = {{32, 8, 32}, {64, 6, 16}}},
        {INTEGER, LS_SCALING_ZERO, LS_BF16, 40, .runs = {{96, 4, 0}}},
    };
    static const rig_matrix hollow[] = {{LS_CODING_DENSE, .outputs = 0}, {INTEGER, .outputs = 5}};
    FOR_EACH_ISA(isa)
    {
        for (ls_epilogue epilogue = 0; epilogue <= LS_EPILOGUE_GELU; epilogue++)
            check_stack(isa, stack, ls_epilogue_gates(epilogue) ? 2 : 3, 371, epilogue,
                        199 + epilogue);
        check_stack(isa, plain, 3, 96, LS_EPILOGUE_NONE, 203);
        check_stack(isa, plain, 2, 96, LS_EPILOGUE_SILU_GATE, 14);
        check_stack(isa, hollow, 2, 0, LS_EPILOGUE_NONE, 3);
    }
}

/* Whatever their size, activations move by half a step at most, and no sum of integers overflows.
 * One that is not finite spoils its own row and no other. */
static void test_extreme_activations(void **state)
{
    (void)state;
    enum {
        WIDTH = 64,
        OUTPUTS = 16
    };
    static const float sizes[] = {0, 1e-42f, 1e-25f, -1, 1, 1e30f, NAN, INFINITY, -INFINITY, 3};
    const rig_matrix spec = {INTEGER, LS_SCALING_PLAIN, LS_F16, OUTPUTS, .runs = {{WIDTH, 8, 32}}};
    float in[LS_COUNT(sizes)][WIDTH], out[LS_COUNT(sizes)][OUTPUTS];
    for (size_t r = 0; r < LS_COUNT(sizes); r++) {
        for (int i = 0; i < WIDTH; i++) /* A unit of equals, and one with an outlier. */
            in[r][i] = i == 41 || (i < 32 && isfinite(sizes[r])) ? sizes[r]
                       : isfinite(sizes[r]) ? sizes[r] * 1e-4f * (float)(i - 50)
                                            : 1;
    }
    FOR_EACH_ISA(isa)
    {
        rig device;
        open_device(&device, isa);
        ls_linear_args args = {.weight = rig_stack(&device, &spec, 1, 1, WIDTH, 1),
                               .rows = LS_COUNT(sizes),
                               .in = in,
                               .out = out};
        const ls_matrix *matrix = args.weight.matrices;
        memset(matrix->data, 255, (size_t)LS_UNIT_INPUTS * OUTPUTS);
        args.scratch = rig_allocate(
            &device, ls_linear_scratch(&args.weight, args.epilogue, args.rows, LS_F32), LS_E4M3);
        RIG_CALL(&device, linear, &args);
        for (size_t r = 0; r < LS_COUNT(sizes); r++) {
            for (int o = 0; o < OUTPUTS; o++) {
                double want = 0, weights = 0;
                for (int i = 0; i < WIDTH; i++) {
                    want += (double)in[r][i] * ls_matrix_weight(matrix, o, i);
                    weights += fabsf(ls_matrix_weight(matrix, o, i));
                }
                const double moved = integer_products ? 0.5 / 32767 : 1e-6;
                if (isfinite(sizes[r]))
                    EXPECT_NEAR(out[r][o], want, weights * (moved * fabsf(sizes[r]) + 1e-34));
                else
                    assert_false(isfinite(out[r][o]));
            }
        }
        cpu_rig_close(&device);
    }
}

static void test_a_packed_table_embeds(void **state)
{
    (void)state;
    enum {
        WIDTH = 50
    };
    const rig_matrix spec = {INTEGER, LS_SCALING_ZERO, LS_F16, 40, .runs = {{64, 4, 32}}};
    rig device;
    cpu_rig_open(&device, ls_cpu_isa_at(0), LS_F32, 1, (ls_backend_shape){0});
    rig_admit(&device, 0, (int32_t[]){45, 3}, 2, 2, rig_greedy);
    rig_row(&device, 0, 2, 0, false);
    rig_begin(&device);
    float out[2][WIDTH];
    memset(out, 0xFF, sizeof out); /* NaN, which equals nothing. */
    ls_embed_args args = {.table = rig_stack(&device, &spec, 1, 1, WIDTH, 1),
                          .vocabulary_first = 10,
                          .rows = 2,
                          .out = out};
    RIG_CALL(&device, embed, &args);
    for (int i = 0; i < WIDTH; i++)
        assert_true(out[0][i] == ls_matrix_weight(args.table.matrices, 35, i) && out[1][i] == 0);
    cpu_rig_close(&device);
}

enum {
    HIDDEN = 64,
    INNER = 24,
    EXPERTS = 6
};

static void naive_mixture(const ls_experts_args *args, int row, double *out)
{
    const float *logits = args->logits + row * EXPERTS,
                *in = (const float *)args->in + row * HIDDEN;
    double shares[EXPERTS], total = 0;
    for (int e = 0; e < EXPERTS; e++) {
        int ahead = 0;
        for (int other = 0; other < EXPERTS; other++)
            ahead += logits[other] > logits[e] || (logits[other] == logits[e] && other < e);
        shares[e] = ahead < args->chosen ? exp((double)logits[e]) : 0;
        total += args->renormalize ? shares[e] : exp((double)logits[e]);
    }
    for (int i = 0; i < HIDDEN && args->shared; i++)
        out[i] = ((const float *)args->shared)[row * HIDDEN + i] /
                 (1 + exp(-(double)args->shared_logit[row]));
    for (int e = 0; e < args->held.count; e++) {
        float inner[INNER];
        for (int i = 0; i < INNER; i++)
            inner[i] = (float)naive_output(&args->up, e, NULL, args->epilogue, in, i);
        for (int i = 0; i < HIDDEN; i++)
            out[i] += shares[args->held.first + e] / total *
                      naive_output(&args->down, e, NULL, LS_EPILOGUE_NONE, inner, i);
    }
}

static void check_experts(const ls_cpu_isa *isa, ls_experts_args args, bool mapped)
{
    const rig_matrix up[] = {
        {INTEGER, LS_SCALING_ZERO, LS_F16, INNER, {{mapped ? 96 : HIDDEN, 4, 32}}, .map = mapped},
        {LS_CODING_DENSE, .outputs = INNER}};
    static const rig_matrix down = {LS_CODING_E4M3, .outputs = HIDDEN, .runs = {{32, 8, 0}}};
    const size_t rows = args.rows;
    rig device;
    open_device(&device, isa);
    float *logits = rig_random(&device, rows * EXPERTS, 1, 0, 1);
    for (size_t i = 0; i < rows * EXPERTS; i++)
        logits[i] = roundf(2 * logits[i]) / 2; /* Many tie. */
    args.logits = logits;
    args.expert_count = EXPERTS;
    args.up = rig_stack(&device, up, 2, args.held.count, HIDDEN, 2);
    args.down = rig_stack(&device, &down, 1, args.held.count, INNER, 3);
    args.shared = args.renormalize ? NULL : rig_random(&device, rows * HIDDEN, 4, 0, 1);
    args.shared_logit = rig_random(&device, rows, 5, 0, 1);
    args.in = rig_random(&device, rows * HIDDEN, 6, 0, 1);
    args.scratch = rig_allocate(&device, ls_experts_scratch(&args, LS_F32), LS_E4M3);
    ls_experts_args in_place = args;
    in_place.in = in_place.out = rig_random(&device, rows * HIDDEN, 6, 0, 1);
    RIG_CALL(&device, experts, &in_place);
    for (int row = 0; row < args.rows; row += 1 + args.rows / 40) {
        double want[HIDDEN] = {0};
        naive_mixture(&args, row, want);
        for (int i = 0; i < HIDDEN; i++)
            EXPECT_NEAR(((float *)in_place.out)[row * HIDDEN + i], want[i], 1e-5);
    }
    cpu_rig_close(&device);
}

static void test_experts_match_the_formula(void **state)
{
    (void)state;
    static const ls_experts_args cases[] = {
        {.chosen = 2,
         .renormalize = true,
         .held = {0, EXPERTS},
         .epilogue = LS_EPILOGUE_SILU_GATE,
         .rows = 1},
        {.chosen = 3, .held = {0, EXPERTS}, .epilogue = LS_EPILOGUE_SILU_GATE, .rows = 500},
        {.chosen = 2,
         .renormalize = true,
         .held = {2, 3},
         .epilogue = LS_EPILOGUE_GELU_GATE,
         .rows = 30},
        {.chosen = EXPERTS, .held = {EXPERTS, 0}, .epilogue = LS_EPILOGUE_SILU_GATE, .rows = 4},
    };
    FOR_EACH_ISA(isa)
    {
        for (size_t i = 0; i < LS_COUNT(cases); i++)
            check_experts(isa, cases[i], i % 2 == 0);
    }
}

static int choose_products(void **state)
{
    integer_products = *state != NULL;
    return 0;
}

#define BOTH_WAYS(test)                                                                            \
    {#test, test, choose_products, NULL, NULL},                                                    \
    {                                                                                              \
#test "_with_integer_products", test, choose_products, NULL, &integer_products             \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(test_every_coding_with_every_scaling),
        BOTH_WAYS(test_runs_maps_and_mixed_stacks),
        cmocka_unit_test(test_a_packed_table_embeds),
        BOTH_WAYS(test_experts_match_the_formula),
        BOTH_WAYS(test_extreme_activations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
