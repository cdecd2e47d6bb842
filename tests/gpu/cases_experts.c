/* tests/gpu/cases_experts.c: both backends get the same router logits, and so choose alike. */
#include <stdlib.h>

#include "kernels/scratch.h"
#include "tests/gpu/cases.h"

typedef enum packing {
    DENSE,
    PACKED,
    MAPPED, /* Packed, with a map for each matrix, and another coding for each half of the gate. */
} packing;

typedef struct experts_spec {
    const char *name;
    case_size size;
    int expert_count, chosen;
    ls_range held;
    int hidden, inner;
    packing packing;
    bool shared;   /* And then the shares are not renormalized. */
    bool in_place; /* out is shared if there is one, and otherwise in. */
    bool gelu;
} experts_spec;

static const experts_spec specs[] = {
    {"8x2", QUICK, 8, 2, {0, 8}, 128, 96, .packing = DENSE},
    {"8x2-packed", QUICK, 8, 2, {0, 8}, 128, 128, .packing = PACKED, .in_place = true},
    {"8x2-mapped", QUICK, 8, 2, {0, 8}, 100, 72, .packing = MAPPED, .gelu = true},
    {"8x2-odd", QUICK, 8, 2, {1, 6}, 36, 21, .packing = DENSE, .shared = true},
    {"4x4", QUICK, 4, 4, {0, 4}, 64, 32, .packing = DENSE},
    {"16x1", QUICK, 16, 1, {0, 16}, 64, 32, .packing = PACKED, .shared = true},
    {"none-held", QUICK, 8, 2, {8, 0}, 64, 32, .packing = DENSE},
    {"none-held-shared", QUICK, 8, 2, {8, 0}, 64, 32, .packing = DENSE, .shared = true},
    {"no-inner", QUICK, 8, 2, {0, 8}, 64, 0, .packing = DENSE, .shared = true},
    {"128x8", MEDIUM, 128, 8, {0, 128}, 256, 96, .packing = DENSE, .in_place = true},
    {"128x8-packed", MEDIUM, 128, 8, {0, 128}, 256, 128, .packing = PACKED},
    {"128x8-some", MEDIUM, 128, 8, {43, 42}, 256, 128, .packing = PACKED},
    {"60x4-shared", MEDIUM, 60, 4, {0, 60}, 256, 176, .packing = DENSE, .shared = true},
    {"60x4-some-mapped",
     MEDIUM,
     60,
     4,
     {30, 30},
     256,
     96,
     .packing = MAPPED,
     .shared = true,
     .in_place = true},
    {"512x16",
     MEDIUM,
     LS_EXPERTS_MAX,
     LS_CHOSEN_MAX,
     {0, LS_EXPERTS_MAX},
     64,
     32,
     .packing = DENSE},
    {"8x2-wide", LARGE, 8, 2, {0, 8}, 2048, 1408, .packing = PACKED},
};

enum {
    SLOTS = 256,
    ROWS_MAX = 600
};

static rig_matrix matrix_of(packing kind, int outputs, int inputs, int number)
{
    const int stored = LS_ROUND_UP(inputs, LS_UNIT_INPUTS);
    if (kind == DENSE)
        return (rig_matrix){LS_CODING_DENSE, .outputs = outputs};
    if (kind == PACKED)
        return (rig_matrix){LS_CODING_INTEGER, LS_SCALING_ZERO, LS_F16, outputs,
                            .runs = {{stored, 4, 128}}};
    return (rig_matrix){LS_CODING_INTEGER, LS_SCALING_OFFSET,          LS_F16,
                        outputs,           {{stored, 3 + number, 32}}, .map = number};
}

/* Coarse, so that some tie. Expert 1 is popular, and gets several tiles of rows. */
static float *router_logits(rig *device, int expert_count)
{
    const size_t count = (size_t)ROWS_MAX * expert_count;
    float *values =
        rig_read(device, rig_random(device, count, 1, 0, 1), count, device->activations);
    for (size_t i = 0; i < count; i++)
        values[i] = roundf(8 * values[i]) / 8 + (i % expert_count == 1 ? 2.0f : 0);
    float *logits = rig_allocate(device, count, LS_F32);
    RIG_CALL(device, upload, logits, values, count * sizeof *values);
    free(values);
    return logits;
}

static void submit(rig *device, void *args)
{
    RIG_CALL(device, experts, args);
}

/* A negative count of rows is replayed from a graph. */
static void check(rig *device, trace *out, const experts_spec *spec, ls_experts_args args,
                  int count)
{
    const bool replay = count < 0;
    const int rows = abs(count);
    args.rows = replay ? ls_bucket_for(rows, &device->capacity) : rows;
    const size_t all = (size_t)args.rows * spec->hidden;
    args.scratch = rig_allocate(device, ls_experts_scratch(&args, device->activations), LS_E4M3);
    args.out = rig_output(device, all, device->activations);
    if (spec->in_place)
        *(spec->shared ? &args.shared : &args.in) = args.out;
    if (replay)
        rig_record(device, args.rows, submit, &args);
    rig_poison(device, args.out, all, device->activations);
    if (spec->in_place)
        rig_fill(device, args.out, (size_t)rows * spec->hidden, 7, 0, 1);
    rig_run_rows(device, rows, replay, submit, &args);
    float *values = rig_read_output(device, args.out, all, device->activations);
    trace_recall(out, spec, values, 0, rows, spec->hidden, "%d rows", rows);
    /* Weights, the gate's result and each expert's are all rounded on the way. */
    trace_add(out, values, rows, spec->hidden, ROUNDINGS(20), "%d rows%s", rows,
              replay ? " replayed" : "");
}

static void script(rig *device, const void *shared, trace *out)
{
    static const int counts[] = {1, 2, 5, 16, 33, 100, 257, ROWS_MAX, -1, -7, -60};
    const experts_spec *spec = shared;
    rig_configure(device,
                  shape_for((ls_capacity){
                      .slots = SLOTS, .context_tokens = ROWS_MAX, .step_tokens = ROWS_MAX}));
    const rig_matrix up[] = {matrix_of(spec->packing, spec->inner, spec->hidden, 1),
                             matrix_of(spec->packing, spec->inner, spec->hidden, 2)};
    const rig_matrix down = matrix_of(spec->packing, spec->hidden, spec->inner, 3);
    const size_t all = (size_t)ROWS_MAX * spec->hidden;
    float *shared_logit = rig_allocate(device, ROWS_MAX, LS_F32);
    RIG_CALL(device, fill_random, shared_logit, LS_F32, ROWS_MAX, 2, 0, 1);
    const ls_experts_args args = {
        .logits = router_logits(device, spec->expert_count),
        .expert_count = spec->expert_count,
        .chosen = spec->chosen,
        .renormalize = !spec->shared,
        .held = spec->held,
        .up = rig_stack(device, up, 2, spec->held.count, spec->hidden, 3),
        .down = rig_stack(device, &down, 1, spec->held.count, spec->inner, 4),
        .epilogue = spec->gelu ? LS_EPILOGUE_GELU_GATE : LS_EPILOGUE_SILU_GATE,
        .shared = spec->shared ? rig_random(device, all, 5, 0, 0.25f) : NULL,
        .shared_logit = spec->shared ? shared_logit : NULL,
        .in = rig_random(device, all, 6, 0, 1)};
    for (size_t i = 0; i < LS_COUNT(counts); i++)
        check(device, out, spec, args, counts[i]);
}

void cases_add_experts(ls_buffer *cases)
{
    for (const experts_spec *it = specs; it < specs + LS_COUNT(specs); it++)
        cases_add(cases, "experts", it->name, it->size, script, it);
}
