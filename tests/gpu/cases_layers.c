/* tests/gpu/cases_layers.c: fill_random, embed, norm, pick and linear. */
#include <stdlib.h>

#include "common/memory.h"
#include "tests/gpu/cases.h"

/* For the cases that do not attend. */
static ls_backend_shape shape_for(ls_capacity capacity)
{
    return (ls_backend_shape){
        .capacity = capacity, .heads = {1, 1, 64}, .rope = rig_rope(64, 1e4f)};
}

static void add_output(rig *device, trace *out, const void *memory, int rows, int width,
                       tolerance allowed, const char *label)
{
    /* Padding rows are written, but hold anything. */
    int all_rows = device->plan.bucket ?: rows;
    float *values = rig_read_output(device, memory, (size_t)all_rows * width, device->activations);
    trace_add(out, values, rows, width, allowed, "%s, step %d", label, (int)device->plan.step);
}

/* Every other case relies on this one for its inputs. */
static void fill_script(rig *device, const void *spec, trace *out)
{
    (void)spec;
    enum {
        COUNT = 100003
    };
    rig_configure(device, shape_for((ls_capacity){0}));
    const ls_dtype dtypes[] = {device->dtype, LS_F32};
    for (size_t i = 0; i < LS_COUNT(dtypes); i++) {
        void *memory = rig_output(device, COUNT, dtypes[i]);
        RIG_CALL(device, fill_random, memory, dtypes[i], COUNT, 7, 1, 0.5f);
        trace_add(out, rig_read_output(device, memory, COUNT, dtypes[i]), 1, COUNT, EXACT, "%s",
                  ls_dtype_name(dtypes[i]));
    }
}

typedef struct row_spec {
    const char *name;
    bool quick;
    int width;
} row_spec;

static const row_spec row_specs[] = {
    {"width1", true, 1},        {"width33", true, 33},        {"width64", true, 64},
    {"width576", true, 576},    {"width3584", false, 3584},   {"width4096", true, 4096},
    {"width5001", false, 5001}, {"width16384", false, 16384},
};

enum {
    ROW_VOCABULARY = 300,
    ROW_SLOTS = 5
};

static void check_embed(rig *device, trace *out, int rows, int width)
{
    static const ls_range shards[] = {{0, ROW_VOCABULARY}, {0, 100}, {133, 167}, {300, 0}};
    for (size_t i = 0; i < LS_COUNT(shards); i++) {
        ls_embed_args args = {
            .table = rig_weight(device, shards[i].count, width, device->dtype, i),
            .vocabulary_first = shards[i].first,
            .rows = device->row_count,
            .out = rig_output(device, (size_t)device->row_count * width, device->activations)};
        RIG_CALL(device, embed, &args);
        add_output(device, out, args.out, rows, width, EXACT, "embed");
    }
}

static void check_norm(rig *device, trace *out, int rows, int width)
{
    enum {
        PLAIN,
        ADDING,
        IN_PLACE,
        LARGE,
        TINY,
        KINDS
    };
    static const char *const labels[] = {"norm", "norm with addend", "norm into addend",
                                         "norm of large values", "norm near epsilon"};
    const size_t count = (size_t)device->row_count * width;
    for (int kind = 0; kind < KINDS; kind++) {
        ls_norm_args args = {.residual = rig_output(device, count, device->activations),
                             .gain = rig_random(device, width, 1, 1, 0.5f),
                             .epsilon = 1e-5f,
                             .rows = device->row_count,
                             .width = width,
                             .layer = kind,
                             .out = rig_output(device, count, device->activations)};
        /* The squares of the large ones overflow fp16. */
        rig_fill(device, args.residual, count, 2, 0,
                 kind == LARGE  ? 4096
                 : kind == TINY ? 0x1p-9f
                                : 2);
        if (kind == ADDING)
            args.addend = rig_random(device, count, 3, 0, 1);
        if (kind == IN_PLACE) {
            rig_fill(device, args.out, count, 3, 0, 1);
            args.addend = args.out;
        }
        RIG_CALL(device, norm, &args);
        add_output(device, out, args.out, rows, width, ROUNDINGS(4), labels[kind]);
        add_output(device, out, args.residual, rows, width, ROUNDINGS(1), "residual");
    }
}

static void check_rows(rig *device, trace *out, int width)
{
    rig_begin(device);
    int rows = 0, outputs = 0;
    for (int i = 0; i < device->plan.row_count; i++) {
        rows += device->plan.rows[i].token_count;
        outputs += device->plan.rows[i].output_count;
    }
    check_embed(device, out, rows, width);
    check_norm(device, out, rows, width);
    ls_pick_args pick = {
        .in = rig_random(device, (size_t)device->row_count * width, 4, 0, 1),
        .outputs = device->output_count,
        .width = width,
        .out = rig_output(device, (size_t)device->output_count * width, device->activations)};
    RIG_CALL(device, pick, &pick);
    add_output(device, out, pick.out, outputs, width, EXACT, "pick");

    /* The next step embeds the tokens sampled from these. */
    size_t count = (size_t)device->output_count * ROW_VOCABULARY;
    float *logits = rig_allocate(device, count, LS_F32);
    RIG_CALL(device, fill_random, logits, LS_F32, count, device->plan.step, 0, 1);
    rig_end(device, logits);
}

static void rows_script(rig *device, const void *spec, trace *out)
{
    const int width = ((const row_spec *)spec)->width;
    rig_configure(device,
                  shape_for((ls_capacity){
                      .slots = ROW_SLOTS, .step_outputs = 64, .vocabulary = ROW_VOCABULARY}));
    static const int prompts[ROW_SLOTS] = {40, 1, 19, 7, 1};
    for (int slot = 0; slot < ROW_SLOTS; slot++)
        rig_admit(device, slot, NULL, prompts[slot], prompts[slot], rig_greedy);
    rig_row(device, 0, 9, 0, false);
    check_rows(device, out, width);

    rig_row(device, 0, 12, 0, false);
    rig_row(device, 1, 1, 1, true);
    rig_row(device, 2, 19, 19, true);
    rig_row(device, 3, 7, 1, true);
    check_rows(device, out, width);

    for (int slot = 3; slot >= 1; slot--) /* Padded to 4. */
        rig_row(device, slot, 1, 1, true);
    check_rows(device, out, width);

    rig_row(device, 0, 19, 5, true);
    rig_row(device, 2, 1, 1, true);
    rig_row(device, 4, 1, 1, true);
    check_rows(device, out, width);
}

typedef struct linear_spec {
    const char *name;
    bool quick;
    int outputs, inputs;
    ls_epilogue epilogue;
    bool bias;
    int rows_max;
} linear_spec;

#define NONE LS_EPILOGUE_NONE
#define GATE LS_EPILOGUE_SILU_GATE
#define FLOAT LS_EPILOGUE_FLOAT

static const linear_spec linear_specs[] = {
    {"small", true, 256, 512, NONE, false, 300},
    {"small-bias", true, 384, 256, NONE, true, 300},
    {"small-gate", true, 512, 256, GATE, false, 300},
    {"small-gate-bias", true, 256, 128, GATE, true, 100},
    {"small-float", true, 512, 64, FLOAT, false, 100},
    {"small-float-bias", true, 128, 256, FLOAT, true, 100},
    {"k172", true, 64, 172, NONE, false, 300},
    {"k172-gate", true, 344, 64, GATE, false, 300},
    {"odd", true, 37, 53, NONE, true, 100},
    {"odd-gate", true, 2 * 57, 99, GATE, true, 100},
    {"odd-float", true, 171, 7, FLOAT, true, 100},
    {"odd-outputs", true, 171, 256, FLOAT, false, 17},
    {"one-by-one", true, 1, 1, NONE, false, 17},
    {"no-outputs", true, 0, 64, NONE, true, 17},
    {"no-outputs-gate", true, 0, 64, GATE, false, 17},
    {"no-inputs", true, 64, 0, NONE, false, 300},
    {"no-inputs-bias", true, 64, 0, NONE, true, 300},
    {"no-inputs-gate", true, 64, 0, GATE, true, 17},
    {"no-inputs-float", true, 64, 0, FLOAT, false, 17},
    {"smollm-qkv", false, 960, 576, NONE, false, 2048},
    {"smollm-gate", false, 3072, 576, GATE, false, 2048},
    {"smollm-down", false, 576, 1536, NONE, false, 2048},
    {"smollm-head", false, 49152, 576, FLOAT, false, 64},
    {"llama-qkv", false, 6144, 4096, NONE, false, 2048},
    {"llama-out", false, 4096, 4096, NONE, false, 2048},
    {"llama-gate", false, 28672, 4096, GATE, false, 2048},
    {"llama-down", false, 4096, 14336, NONE, false, 2048},
    {"llama-head", false, 128256, 4096, FLOAT, false, 64},
    {"llama-third-gate", false, 2 * 4779, 4096, GATE, false, 128},
    {"llama-third-down", false, 4096, 4779, NONE, false, 128},
    {"qwen-qkv", false, 4608, 3584, NONE, true, 2048},
    {"qwen-gate", false, 37888, 3584, GATE, false, 2048},
    {"qwen-down", false, 3584, 18944, NONE, false, 2048},
};

enum {
    LINEAR_SLOTS = 256
};

static void submit_linear(rig *device, void *args)
{
    RIG_CALL(device, linear, args);
}

static void check_linear(rig *device, trace *out, ls_linear_args args, int rows, bool replay)
{
    const int outputs = args.weight.outputs, width = args.epilogue == GATE ? outputs / 2 : outputs;
    const ls_dtype dtype = args.epilogue == FLOAT ? LS_F32 : device->activations;
    args.rows = replay ? ls_bucket_for(rows, &device->capacity) : rows;
    args.out = rig_output(device, (size_t)args.rows * width, dtype);
    if (args.epilogue == GATE)
        args.scratch = rig_allocate(device, (size_t)args.rows * outputs, device->activations);

    if (replay) {
        rig_record(device, args.rows, submit_linear, &args);
        rig_poison(device, args.out, (size_t)args.rows * width, dtype);
    }
    const int slots = replay ? rows : 1, tokens = rows / slots;
    for (int slot = 0; slot < slots; slot++) {
        rig_admit(device, slot, NULL, tokens, tokens, rig_greedy);
        rig_row(device, slot, tokens, replay, replay);
    }
    rig_begin(device);
    if (replay)
        rig_replay(device, submit_linear, &args);
    else
        submit_linear(device, &args);
    rig_end(device, NULL);
    for (int slot = 0; slot < slots; slot++)
        rig_release(device, slot);

    /* A sum may be rounded before its bias is added, and a gate rounds both of its factors. */
    tolerance allowed = ROUNDINGS(args.epilogue == GATE ? 8 : args.bias ? 3 : 1.5f);
    if (args.epilogue == FLOAT)
        allowed = (tolerance){.at_least = 1e-4f};
    trace_add(out, rig_read_output(device, args.out, (size_t)args.rows * width, dtype), rows, width,
              allowed, "%d rows%s", rows, replay ? " replayed" : "");
}

static void linear_script(rig *device, const void *shared, trace *out)
{
    static const int row_counts[] = {1, 2, 3, 8, 16, 17, 32, 48, 64, 100, 128, 256, 300, 2048};
    static const int replayed_counts[] = {1, 7, 60};
    const linear_spec *spec = shared;
    rig_configure(device, shape_for((ls_capacity){
                              .slots = LINEAR_SLOTS, .context_tokens = 2048, .step_tokens = 2048}));
    ls_linear_args args = {
        .weight = rig_weight(device, spec->outputs, spec->inputs, device->dtype, 1),
        .bias = spec->bias ? rig_random(device, spec->outputs, 2, 0, 1) : NULL,
        .epilogue = spec->epilogue,
        .in = rig_random(device, (size_t)spec->rows_max * spec->inputs, 3, 0, 1)};
    for (size_t i = 0; i < LS_COUNT(row_counts) && row_counts[i] <= spec->rows_max; i++)
        check_linear(device, out, args, row_counts[i], false);
    for (size_t i = 0; i < LS_COUNT(replayed_counts) && replayed_counts[i] < spec->rows_max; i++)
        check_linear(device, out, args, replayed_counts[i], true);
}

void cases_add_layers(ls_buffer *cases)
{
    cases_add(cases, "fill", "random", true, fill_script, NULL);
    for (const row_spec *it = row_specs; it < row_specs + LS_COUNT(row_specs); it++)
        cases_add(cases, "rows", it->name, it->quick, rows_script, it);
    for (const linear_spec *it = linear_specs; it < linear_specs + LS_COUNT(linear_specs); it++)
        cases_add(cases, "linear", it->name, it->quick, linear_script, it);
}
