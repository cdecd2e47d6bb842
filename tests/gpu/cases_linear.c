/* tests/gpu/cases_linear.c: products with dense and with stacked weights. */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/scratch.h"
#include "tests/gpu/cases.h"

typedef struct linear_spec {
    const char *name;
    case_size size;
    int outputs, inputs;
    ls_epilogue epilogue;
    bool bias;
    int rows_max;
} linear_spec;

#define NONE LS_EPILOGUE_NONE
#define GATE LS_EPILOGUE_SILU_GATE
#define FLOAT LS_EPILOGUE_FLOAT
#define GELU LS_EPILOGUE_GELU
#define GELU_GATE LS_EPILOGUE_GELU_GATE

static const linear_spec linear_specs[] = {
    {"small", QUICK, 256, 512, NONE, false, 300},
    {"small-bias", QUICK, 384, 256, NONE, true, 300},
    {"small-gate", QUICK, 512, 256, GATE, false, 300},
    {"small-gate-bias", QUICK, 256, 128, GATE, true, 100},
    {"small-float", QUICK, 512, 64, FLOAT, false, 100},
    {"small-float-bias", QUICK, 128, 256, FLOAT, true, 100},
    {"small-gelu", QUICK, 256, 128, GELU, true, 300},
    {"small-gelu-gate", QUICK, 512, 256, GELU_GATE, false, 300},
    {"odd-gelu", QUICK, 37, 53, GELU, true, 17},
    {"k172", QUICK, 64, 172, NONE, false, 300},
    {"k172-gate", QUICK, 344, 64, GATE, false, 300},
    {"odd", QUICK, 37, 53, NONE, true, 100},
    {"odd-gate", QUICK, 2 * 57, 99, GATE, true, 100},
    {"odd-float", QUICK, 171, 7, FLOAT, true, 100},
    {"odd-outputs", QUICK, 171, 256, FLOAT, false, 17},
    {"one-by-one", QUICK, 1, 1, NONE, false, 17},
    {"no-outputs", QUICK, 0, 64, NONE, true, 17},
    {"no-outputs-gate", QUICK, 0, 64, GATE, false, 17},
    {"no-inputs", QUICK, 64, 0, NONE, false, 300},
    {"no-inputs-bias", QUICK, 64, 0, NONE, true, 300},
    {"no-inputs-gate", QUICK, 64, 0, GATE, true, 17},
    {"no-inputs-float", QUICK, 64, 0, FLOAT, false, 17},
    {"smollm-qkv", MEDIUM, 960, 576, NONE, false, 2048},
    {"smollm-gate", MEDIUM, 3072, 576, GATE, false, 2048},
    {"smollm-down", MEDIUM, 576, 1536, NONE, false, 2048},
    {"smollm-head", LARGE, 49152, 576, FLOAT, false, 64},
    {"llama-qkv", LARGE, 6144, 4096, NONE, false, 2048},
    {"llama-out", LARGE, 4096, 4096, NONE, false, 2048},
    {"llama-gate", LARGE, 28672, 4096, GATE, false, 2048},
    {"llama-down", LARGE, 4096, 14336, NONE, false, 2048},
    {"llama-head", LARGE, 128256, 4096, FLOAT, false, 64},
    {"llama-third-gate", LARGE, 2 * 4779, 4096, GATE, false, 128},
    {"llama-third-down", LARGE, 4096, 4779, NONE, false, 128},
    {"qwen-qkv", LARGE, 4608, 3584, NONE, true, 2048},
    {"qwen-gate", LARGE, 37888, 3584, GATE, false, 300},
    {"qwen-down", LARGE, 3584, 18944, NONE, false, 300},
};

typedef struct stack_spec {
    const char *name;
    case_size size;
    int inputs;
    ls_epilogue epilogue;
    bool bias;
    int stack_size;
    rig_matrix matrices[LS_STACK_MAX];
} stack_spec;

#define INTEGER(kind, width, count, ...)                                                           \
    {                                                                                              \
        LS_CODING_INTEGER, LS_SCALING_##kind, width, count, .runs = __VA_ARGS__                    \
    }
#define DENSE(count, ...)                                                                          \
    {                                                                                              \
        LS_CODING_DENSE, .outputs = count, __VA_ARGS__                                             \
    }

static const stack_spec stack_specs[] = {
    {"fast-plain", QUICK, 1024, NONE, false, 1, {INTEGER(PLAIN, LS_F16, 256, {{1024, 4, 128}})}},
    {"fast-plain-bf16",
     QUICK,
     512,
     FLOAT,
     false,
     1,
     {INTEGER(PLAIN, LS_BF16, 144, {{512, 4, 128}})}},
    {"fast-zero-qkv",
     QUICK,
     512,
     NONE,
     true,
     3,
     {INTEGER(ZERO, LS_F16, 256, {{512, 4, 128}}), INTEGER(ZERO, LS_F16, 64, {{512, 4, 128}}),
      INTEGER(ZERO, LS_F16, 64, {{512, 4, 128}})}},
    {"fast-zero-gate",
     QUICK,
     384,
     GATE,
     false,
     2,
     {INTEGER(ZERO, LS_BF16, 208, {{384, 4, 128}}), INTEGER(ZERO, LS_BF16, 208, {{384, 4, 128}})}},
    {"fast-mapped",
     QUICK,
     512,
     NONE,
     false,
     1,
     {INTEGER(ZERO, LS_F16, 128, {{512, 4, 128}}, .map = 1)}},
    {"fast-shard",
     QUICK,
     448,
     NONE,
     false,
     1,
     {INTEGER(ZERO, LS_F16, 128, {{96, 4, 128}, {352, 4, 128}})}},
    {"fast-llama-gate",
     LARGE,
     4096,
     GATE,
     false,
     2,
     {INTEGER(PLAIN, LS_F16, 14336, {{4096, 4, 128}}),
      INTEGER(PLAIN, LS_F16, 14336, {{4096, 4, 128}})}},
    {"fast-llama-down",
     LARGE,
     14336,
     NONE,
     false,
     1,
     {INTEGER(ZERO, LS_F16, 4096, {{14336, 4, 128}})}},
    {"fast-long",
     QUICK,
     9600,
     NONE,
     true,
     3,
     {INTEGER(ZERO, LS_F32, 37, {{9600, 4, 384}}), INTEGER(PLAIN, LS_F16, 0, {{9600, 4, 128}}),
      INTEGER(ZERO, LS_F16, 100, {{9600, 4, 9600}})}},
    {"fast-long-gate",
     MEDIUM,
     9600,
     GELU_GATE,
     true,
     2,
     {INTEGER(ZERO, LS_F16, 2100, {{9600, 4, 128}}),
      INTEGER(ZERO, LS_F16, 2100, {{9600, 4, 256}})}},
    {"fast-own-maps",
     QUICK,
     256,
     NONE,
     false,
     2,
     {INTEGER(ZERO, LS_F16, 64, {{256, 4, 128}}, .map = 1),
      INTEGER(ZERO, LS_F16, 32, {{256, 4, 128}}, .map = 2)}},
    {"fast-waves", MEDIUM, 640, FLOAT, false, 1, {INTEGER(ZERO, LS_F16, 80008, {{640, 4, 128}})}},
    {"fast-qwen-gate",
     LARGE,
     3584,
     GATE,
     false,
     2,
     {INTEGER(ZERO, LS_F16, 18944, {{3584, 4, 128}}),
      INTEGER(ZERO, LS_F16, 18944, {{3584, 4, 128}})}},
    {"runs",
     QUICK,
     704,
     NONE,
     true,
     1,
     {INTEGER(SQUARED, LS_F16, 96, {{64, 8, 32}, {352, 5, 128}, {288, 2, 16}})}},
    {"runs-nested",
     QUICK,
     704,
     NONE,
     false,
     1,
     {INTEGER(NESTED_OFFSET, LS_F16, 96, {{160, 4, 32}, {544, 4, 32}})}},
    {"padded", QUICK, 172, NONE, true, 1, {INTEGER(OFFSET, LS_F16, 64, {{192, 4, 32}})}},
    {"padded-map",
     QUICK,
     333,
     GELU,
     true,
     1,
     {INTEGER(ZERO, LS_F16, 80, {{128, 3, 64}, {256, 3, 64}}, .map = 1)}},
    {"odd-outputs",
     QUICK,
     256,
     FLOAT,
     true,
     3,
     {INTEGER(PLAIN, LS_F16, 37, {{256, 8, 32}}), INTEGER(ZERO, LS_F32, 1, {{256, 4, 64}}),
      INTEGER(NESTED, LS_F16, 171, {{256, 6, 16}})}},
    {"own-maps",
     QUICK,
     256,
     NONE,
     true,
     3,
     {INTEGER(ZERO, LS_F16, 128, {{256, 4, 32}}, .map = 1),
      INTEGER(ZERO, LS_F16, 32, {{288, 4, 32}}, .map = 2),
      INTEGER(ZERO, LS_F16, 32, {{256, 4, 32}})}},
    {"with-dense",
     QUICK,
     256,
     NONE,
     true,
     3,
     {DENSE(128), INTEGER(PLAIN, LS_F16, 48, {{256, 8, 32}}), DENSE(40)}},
    {"with-odd-dense",
     QUICK,
     172,
     NONE,
     false,
     2,
     {INTEGER(PLAIN, LS_F16, 48, {{192, 4, 32}}), DENSE(21)}},
    {"with-wide-dense",
     QUICK,
     128,
     NONE,
     false,
     2,
     {INTEGER(PLAIN, LS_F16, 48, {{128, 4, 32}}), DENSE(16, .wide = true)}},
    {"with-empty",
     QUICK,
     128,
     NONE,
     true,
     3,
     {INTEGER(PLAIN, LS_F16, 48, {{128, 4, 32}}), INTEGER(PLAIN, LS_F16, 0, {{128, 4, 32}}),
      INTEGER(PLAIN, LS_F16, 16, {{128, 4, 32}})}},
    {"no-inputs", QUICK, 0, NONE, true, 1, {INTEGER(PLAIN, LS_F16, 64, {{0}})}},
    {"gate-one-map",
     QUICK,
     256,
     GATE,
     true,
     2,
     {INTEGER(ZERO, LS_F16, 96, {{256, 4, 64}}, .map = 1),
      INTEGER(ZERO, LS_F16, 96, {{256, 4, 64}}, .map = 1)}},
    {"gate-two-maps",
     QUICK,
     256,
     GATE,
     false,
     2,
     {INTEGER(ZERO, LS_F16, 96, {{256, 4, 64}}, .map = 1),
      INTEGER(ZERO, LS_F16, 96, {{256, 4, 64}}, .map = 2)}},
    {"gate-two-codings",
     QUICK,
     512,
     GELU_GATE,
     false,
     2,
     {INTEGER(NESTED_OFFSET, LS_F16, 172, {{512, 5, 32}}),
      INTEGER(NESTED_NIBBLES, LS_F16, 172, {{512, 2, 16}})}},
    {"gate-two-cuts",
     QUICK,
     256,
     GATE,
     false,
     2,
     {INTEGER(SQUARED, LS_F16, 57, {{96, 5, 32}, {160, 4, 32}}),
      INTEGER(SQUARED, LS_F16, 57, {{256, 3, 32}})}},
    {"gate-half-dense",
     QUICK,
     256,
     GATE,
     false,
     2,
     {DENSE(64), INTEGER(PLAIN, LS_F16, 64, {{256, 4, 32}})}},
};

/* Each is tried with every scaling. */
static const struct {
    const char *name;
    rig_matrix matrix;
} codings[] = {
    {"int2", {LS_CODING_INTEGER, .runs = {{.bits = 2}}}},
    {"int3", {LS_CODING_INTEGER, .runs = {{.bits = 3}}}},
    {"int4", {LS_CODING_INTEGER, .runs = {{.bits = 4}}}},
    {"int5", {LS_CODING_INTEGER, .runs = {{.bits = 5}}}},
    {"int6", {LS_CODING_INTEGER, .runs = {{.bits = 6}}}},
    {"int8", {LS_CODING_INTEGER, .runs = {{.bits = 8}}}},
    {"table", {LS_CODING_TABLE, .runs = {{.bits = 4}}}},
    {"e4m3", {LS_CODING_E4M3, .runs = {{.bits = 8}}}},
    {"books-1x16", {LS_CODING_CODEBOOK, .book_count = 1, .book_bits = 16, .vector = 8}},
    {"books-2x8", {LS_CODING_CODEBOOK, .book_count = 2, .book_bits = 8, .vector = 8}},
    {"books-1x12", {LS_CODING_CODEBOOK, .book_count = 1, .book_bits = 12, .vector = 16}},
    {"books-8x8", {LS_CODING_CODEBOOK, .book_count = 8, .book_bits = 8, .vector = 32}},
};

enum {
    SLOTS = 256,
    ROWS_MAX = 2048,
    STACK_ROWS_MAX = 300
};

static void configure(rig *device)
{
    rig_configure(device,
                  shape_for((ls_capacity){
                      .slots = SLOTS, .context_tokens = ROWS_MAX, .step_tokens = ROWS_MAX}));
}

static void submit(rig *device, void *args)
{
    RIG_CALL(device, linear, args);
}

static tolerance tolerance_of(const ls_linear_args *args)
{
    /* Packed weights, and their scales and offsets, may be rounded too. */
    if (args->weight.layout == LS_LAYOUT_STACKED)
        return ROUNDINGS(args->epilogue == NONE || args->epilogue == FLOAT ? 8 : 20);
    if (args->epilogue == FLOAT)
        return (tolerance){.at_least = 1e-4f};
    /* A sum may be rounded before its bias is added, and before its activation. */
    return ROUNDINGS(args->epilogue != NONE ? 8 : args->bias ? 3 : 1.5f);
}

/* A negative count of rows is replayed from a graph. */
static void check(rig *device, trace *out, ls_linear_args args, int count, const char *label)
{
    const bool replay = count < 0;
    const int rows = abs(count),
              width = args.weight.outputs / (ls_epilogue_gates(args.epilogue) ? 2 : 1);
    const ls_dtype dtype = args.epilogue == FLOAT ? LS_F32 : device->activations;
    args.rows = replay ? ls_bucket_for(rows, &device->capacity) : rows;
    args.out = rig_output(device, (size_t)args.rows * width, dtype);
    const size_t scratch =
        ls_linear_scratch(&args.weight, args.epilogue, args.rows, device->activations);
    args.scratch = rig_allocate(device, scratch, LS_E4M3);
    if (replay) {
        rig_record(device, args.rows, submit, &args);
        rig_poison(device, args.out, (size_t)args.rows * width, dtype);
    }
    rig_run_rows(device, rows, replay, submit, &args);
    float *values = rig_read_output(device, args.out, (size_t)args.rows * width, dtype);
    trace_recall(out, args.in, values, 0, rows, width, "%s%d rows", label, rows);
    trace_add(out, values, rows, width, tolerance_of(&args), "%s%d rows%s", label, rows,
              replay ? " replayed" : "");
}

static ls_linear_args operands(rig *device, ls_weight weight, ls_epilogue epilogue, bool bias,
                               int rows_max)
{
    return (ls_linear_args){.weight = weight,
                            .bias = bias ? rig_random(device, weight.outputs, 2, 0, 1) : NULL,
                            .epilogue = epilogue,
                            .in = rig_random(device, (size_t)rows_max * weight.inputs, 3, 0, 1)};
}

static void dense_script(rig *device, const void *shared, trace *out)
{
    static const int counts[] = {1,   2,   3,   8,   16,       17, 32, 48, 64,
                                 100, 128, 256, 300, ROWS_MAX, -1, -7, -60};
    const linear_spec *spec = shared;
    configure(device);
    ls_weight weight = rig_weight(device, spec->outputs, spec->inputs, device->dtype, 1);
    ls_linear_args args = operands(device, weight, spec->epilogue, spec->bias, spec->rows_max);
    for (size_t i = 0; i < LS_COUNT(counts); i++) {
        if (abs(counts[i]) <= spec->rows_max)
            check(device, out, args, counts[i], "");
    }
}

static void stack_script(rig *device, const void *shared, trace *out)
{
    static const int counts[] = {1, 5, 8, 16, 17, 64, 100, 256, STACK_ROWS_MAX, -1, -7, -60};
    const stack_spec *spec = shared;
    configure(device);
    ls_weight weight = rig_stack(device, spec->matrices, spec->stack_size, 1, spec->inputs, 1);
    ls_linear_args args = operands(device, weight, spec->epilogue, spec->bias, STACK_ROWS_MAX);
    args.next = &weight;
    for (size_t i = 0; i < LS_COUNT(counts); i++)
        check(device, out, args, counts[i], "");
}

static void coding_script(rig *device, const void *coding, trace *out)
{
    enum {
        INPUTS = 544,
        OUTPUTS = 48,
        SCALINGS = LS_SCALING_NESTED_NIBBLES + 1
    };
    static const int groups[] = {16, 32, 64, 128, INPUTS}, counts[] = {3, 5, 8, 16, 17, 64, 100};
    configure(device);
    /* Every group with each of the scalings that have a dtype, and two with each of the others. */
    for (int turn = 0, scaling = 0; scaling < SCALINGS; scaling++) {
        for (size_t i = 0; i < (scaling <= LS_SCALING_OFFSET ? LS_COUNT(groups) : 2); i++, turn++) {
            rig_matrix matrix = *(const rig_matrix *)coding;
            matrix.scaling = scaling;
            matrix.dtype = turn % 3;
            matrix.outputs = OUTPUTS;
            matrix.runs[0].inputs = INPUTS;
            matrix.runs[0].group = groups[i];
            char label[64];
            snprintf(label, sizeof label, "scaling %d of %s, group %d, ", scaling,
                     ls_dtype_name(matrix.dtype), groups[i]);
            ls_weight weight = rig_stack(device, &matrix, 1, 1, INPUTS, turn);
            ls_linear_args args = operands(device, weight, NONE, false, LS_EXPAND_ROWS);
            check(device, out, args, counts[turn % LS_COUNT(counts)], label);
            check(device, out, args, i == 1 ? LS_EXPAND_ROWS : 2, label);
            check(device, out, args, 1, label);
        }
    }
}

void cases_add_linear(ls_buffer *cases)
{
    for (const linear_spec *it = linear_specs; it < linear_specs + LS_COUNT(linear_specs); it++)
        cases_add(cases, "linear", it->name, it->size, dense_script, it);
    for (size_t i = 0; i < LS_COUNT(codings); i++)
        cases_add(cases, "coding", codings[i].name, QUICK, coding_script, &codings[i].matrix);
    for (const stack_spec *it = stack_specs; it < stack_specs + LS_COUNT(stack_specs); it++)
        cases_add(cases, "stack", it->name, it->size, stack_script, it);
}
