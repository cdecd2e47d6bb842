/* tests/gpu/cases_layers.c: fill_random, embed, norm, pick, spread and temper. */
#include <stdlib.h>

#include "common/memory.h"
#include "tests/gpu/cases.h"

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
    case_size size;
    int width;
} row_spec;

static const row_spec row_specs[] = {
    {"width1", QUICK, 1},       {"width33", QUICK, 33},       {"width64", QUICK, 64},
    {"width576", QUICK, 576},   {"width3584", MEDIUM, 3584},  {"width4096", QUICK, 4096},
    {"width5001", LARGE, 5001}, {"width16384", LARGE, 16384},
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

static void check_scaled_embed(rig *device, trace *out, int rows, int width)
{
    const rig_matrix packed = {LS_CODING_INTEGER, LS_SCALING_NESTED, LS_F16, 167,
                               .runs = {{LS_ROUND_UP(width, LS_UNIT_INPUTS), 6, 16}}};
    for (int stacked = 0; stacked <= 1; stacked++) {
        ls_embed_args args = {
            .table = stacked ? rig_stack(device, &packed, 1, 1, width, 1)
                             : rig_weight(device, packed.outputs, width, device->dtype, 1),
            .vocabulary_first = 100,
            .rows = device->row_count,
            .out = rig_output(device, (size_t)device->row_count * width, device->activations),
            .scale = stacked ? 0 : 1.25f * exp2f(roundf(log2f((float)width) / 2)),
            .positions =
                stacked
                    ? NULL
                    : rig_random(device, (size_t)device->capacity.context_tokens * width, 2, 0, 1)};
        RIG_CALL(device, embed, &args);
        add_output(device, out, args.out, rows, width, ROUNDINGS(4),
                   stacked ? "packed embed" : "embed with scale and positions");
    }
}

static void check_spread(rig *device, trace *out, int rows, int width)
{
    const ls_range parts[] = {{0, width}, {width / 3, width / 2}, {width, 0}};
    for (size_t i = 0; i < LS_COUNT(parts); i++) {
        ls_spread_args args = {
            .in = rig_random(device, (size_t)device->row_count * parts[i].count, 1, 0, 1),
            .columns = parts[i],
            .rows = device->row_count,
            .width = width,
            .out = rig_output(device, (size_t)device->row_count * width, device->activations)};
        RIG_CALL(device, spread, &args);
        add_output(device, out, args.out, rows, width, EXACT, "spread");
    }
}

static void check_temper(rig *device, trace *out, int rows, int width)
{
    static const float terms[][2] = {{0.0625f, 0}, {1, 30}, {1.7f, 5}};
    for (size_t i = 0; i < LS_COUNT(terms); i++) {
        const size_t count = (size_t)rows * width;
        ls_temper_args args = {.logits = rig_output(device, count, LS_F32),
                               .count = count,
                               .scale = terms[i][0],
                               .cap = terms[i][1]};
        RIG_CALL(device, fill_random, args.logits, LS_F32, count, 1, 0, 16);
        RIG_CALL(device, temper, &args);
        trace_add(out, rig_read_output(device, args.logits, count, LS_F32), rows, width,
                  ROUNDINGS(0), "temper with cap %g", args.cap);
    }
}

static void check_norm(rig *device, trace *out, int rows, int width)
{
    enum {
        PLAIN,
        ADDING,
        IN_PLACE,
        VAST,
        TINY,
        ONLY_ADDING,
        CENTERED,
        OFFSET_IN_PLACE,
        KINDS
    };
    static const char *const labels[] = {"norm",
                                         "norm with addend",
                                         "norm into addend",
                                         "norm of large values",
                                         "norm near epsilon",
                                         "no norm",
                                         "layer norm",
                                         "norm with offset, into residual"};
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
        rig_fill(device, args.residual, count, 2, kind == CENTERED ? 3 : 0,
                 kind == VAST   ? 4096
                 : kind == TINY ? 0x1p-9f
                                : 2);
        if (kind == ADDING || kind == ONLY_ADDING || kind == CENTERED)
            args.addend = rig_random(device, count, 3, 0, 1);
        if (kind == IN_PLACE) {
            rig_fill(device, args.out, count, 3, 0, 1);
            args.addend = args.out;
        }
        args.centered = kind == CENTERED;
        args.bias = kind == CENTERED ? rig_random(device, width, 4, 0, 1) : NULL;
        args.gain_offset = kind == OFFSET_IN_PLACE ? 1 : 0;
        args.out = kind == ONLY_ADDING ? NULL : kind == OFFSET_IN_PLACE ? args.residual : args.out;
        RIG_CALL(device, norm, &args);
        /* Taking the mean away lays bare the rounding of the sum. */
        if (args.out)
            add_output(device, out, args.out, rows, width, ROUNDINGS(args.centered ? 8 : 4),
                       labels[kind]);
        if (args.out != args.residual)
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
    check_scaled_embed(device, out, rows, width);
    check_norm(device, out, rows, width);
    check_spread(device, out, rows, width);
    check_temper(device, out, rows, width);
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

void cases_add_layers(ls_buffer *cases)
{
    cases_add(cases, "fill", "random", QUICK, fill_script, NULL);
    for (const row_spec *it = row_specs; it < row_specs + LS_COUNT(row_specs); it++)
        cases_add(cases, "rows", it->name, it->size, rows_script, it);
}
