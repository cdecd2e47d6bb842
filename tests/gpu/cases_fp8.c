/* tests/gpu/cases_fp8.c: products that round their inputs to E4M3. The inputs here are such that
 * rounding changes nothing, so a backend without those products is the reference. */
#include <stdlib.h>

#include "common/random.h"
#include "kernels/scratch.h"
#include "tests/gpu/cases.h"

#define ROWS_MAX 1100

typedef struct fp8_spec {
    const char *name;
    case_size size;
    int inputs;
    ls_epilogue epilogue;
    bool bias;
    ls_dtype scales;
    int outputs[LS_STACK_MAX];
} fp8_spec;

static const fp8_spec specs[] = {
    {"one", QUICK, 256, LS_EPILOGUE_NONE, false, LS_F32, {256}},
    {"least", QUICK, 32, LS_EPILOGUE_NONE, true, LS_F16, {8}},
    {"qkv", QUICK, 416, LS_EPILOGUE_NONE, true, LS_BF16, {200, 72, 24}},
    {"gate", QUICK, 160, LS_EPILOGUE_SILU_GATE, true, LS_F32, {152, 152}},
    {"gelu-gate", MEDIUM, 576, LS_EPILOGUE_GELU_GATE, false, LS_F32, {1536, 1536}},
    {"llama-qkv", LARGE, 4096, LS_EPILOGUE_NONE, false, LS_F32, {4096, 1024, 1024}},
    {"llama-gate", LARGE, 4096, LS_EPILOGUE_SILU_GATE, false, LS_F32, {14336, 14336}},
    {"llama-down", LARGE, 14336, LS_EPILOGUE_NONE, false, LS_F32, {4096}},
};

static float to_e4m3(float value)
{
    return ls_e4m3_to_float(ls_e4m3_from_float(value));
}

/* Rows differ in magnitude, and one is all zeros. */
static float rounded_input(uint64_t noise, size_t row)
{
    return row == 5 ? 0 : ldexpf(to_e4m3(ls_random_bell(noise)), (int)(row % 5) - 2);
}

/* The norm of these is their gains, but for signs. */
static float sign(uint64_t noise, size_t row)
{
    return ldexpf(noise >> 63 ? 1 : -1, (int)(row % 3));
}

static void *made_of(rig *device, size_t rows, size_t width, float (*value_of)(uint64_t, size_t))
{
    const size_t size = ls_dtype_size(device->activations);
    char *values = malloc(rows * width * size);
    for (size_t i = 0; i < rows * width; i++) {
        const float value = value_of(ls_random(rows, i), i / width);
        ls_dtype_convert(values + i * size, device->activations, &value, LS_F32, 1);
    }
    void *memory = rig_allocate(device, rows * width, device->activations);
    RIG_CALL(device, upload, memory, values, rows * width * size);
    free(values);
    return memory;
}

typedef struct operations {
    ls_norm_args norm; /* Without rows, it is left out. */
    ls_linear_args product;
} operations;

static void submit(rig *device, void *shared)
{
    operations *both = shared;
    if (both->norm.rows > 0)
        RIG_CALL(device, norm, &both->norm);
    RIG_CALL(device, linear, &both->product);
}

static void script(rig *device, const void *shared, trace *out)
{
    static const int counts[] = {LS_ROUNDING_ROWS, 300, 620, 700, 1000, ROWS_MAX};
    const fp8_spec *spec = shared;
    rig_configure(device, shape_for((ls_capacity){
                              .slots = 8, .context_tokens = ROWS_MAX, .step_tokens = ROWS_MAX}));
    ls_device_info info = {0};
    if (device->err.status == LS_OK)
        device->ops->describe(device->context, &info);
    rig_matrix matrices[LS_STACK_MAX];
    int stack_size = 0;
    for (; stack_size < LS_STACK_MAX && spec->outputs[stack_size] > 0; stack_size++)
        matrices[stack_size] =
            (rig_matrix){LS_CODING_E4M3, LS_SCALING_PLAIN, spec->scales, spec->outputs[stack_size],
                         .runs = {{.inputs = spec->inputs, .bits = 8}}};
    const ls_weight weight = rig_stack(device, matrices, stack_size, 1, spec->inputs, 1);
    const int width = weight.outputs / (ls_epilogue_gates(spec->epilogue) ? 2 : 1);
    const void *in = made_of(device, ROWS_MAX, spec->inputs, rounded_input);
    const void *bias = spec->bias ? rig_random(device, weight.outputs, 2, 0, 1) : NULL;
    const ls_norm_args norm = {
        .residual = made_of(device, ROWS_MAX, spec->inputs, sign),
        .gain = in,
        .width = spec->inputs,
        .out = rig_allocate(device, (size_t)ROWS_MAX * spec->inputs, device->activations),
        .rounds = info.fp8_products};

    for (size_t i = 0; i < (spec->size == QUICK ? 3 : LS_COUNT(counts)); i++) {
        const int rows = counts[i];
        const bool normed = i % 2;
        const size_t scratch =
            ls_linear_scratch(&weight, spec->epilogue, rows, device->activations);
        operations both = {norm,
                           {.weight = weight,
                            .bias = bias,
                            .epilogue = spec->epilogue,
                            .rows = rows,
                            .in = normed ? norm.out : in,
                            .scratch = rig_allocate(device, scratch, LS_E4M3),
                            .out = rig_output(device, (size_t)rows * width, device->activations)}};
        both.norm.rows = normed ? rows : 0;
        if (info.fp8_products)
            both.product.rounding = normed ? LS_ROUNDING_DONE : LS_ROUNDING_DUE;
        rig_run_rows(device, rows, false, submit, &both);
        /* As for other packed weights; and FP8 sums have 14 bits, over hundreds of additions. */
        const bool plain = spec->epilogue == LS_EPILOGUE_NONE;
        const tolerance allowed = {plain ? 8 : 20,
                                   info.fp8_products ? (plain ? 8 : 20) * 0x1p-8f : 1e-4f};
        trace_add(
            out,
            rig_read_output(device, both.product.out, (size_t)rows * width, device->activations),
            rows, width, allowed, "%d rows%s", rows, normed ? " from a norm" : "");
    }
}

void cases_add_fp8(ls_buffer *cases)
{
    for (const fp8_spec *it = specs; it < specs + LS_COUNT(specs); it++)
        cases_add(cases, "fp8", it->name, it->size, script, it);
}
