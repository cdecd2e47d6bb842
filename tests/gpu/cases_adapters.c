/* tests/gpu/cases_adapters.c: products under adapters, with widths, ranks and mixes of rows that
 * are drawn from the case's number. */
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "kernels/adapters.h"
#include "tests/gpu/cases.h"

enum {
    QUICK_CASES = 24,
    CASES = 96,
    SLOTS_MAX = 9,
    ROWS_MAX = LS_AMEND_SPLIT_ROWS + 40,
    EXPERTS = 5,
    CHOSEN = 2,
};

typedef struct trial {
    rig *device;
    uint64_t seed, draws;
    bool quick;
    int slots;
    const char *images[1 + SLOTS_MAX];
} trial;

static int draw(trial *self, int bound)
{
    return (int)(ls_random(self->seed, self->draws++) % (uint64_t)bound);
}

/* Now and then none, as on a rank with an empty shard. */
static int draw_width(trial *self, int most, int multiple)
{
    return draw(self, 12) == 0 ? 0 : LS_ROUND_UP(1 + draw(self, 1 + draw(self, most)), multiple);
}

static float deviation_for(int terms)
{
    return exp2f(-ceilf(log2f((float)LS_MAX(terms, 1)) / 2));
}

/* The bytes into an image of an array, which is filled if there is an image. */
static int64_t add_array(trial *self, char *image, size_t *end, size_t count, float deviation)
{
    const size_t at = *end;
    const uint64_t seed = draw(self, INT32_MAX);
    *end += LS_ROUND_UP(count * sizeof(float), 16);
    if (image && deviation > 0)
        rig_fill(self->device, image + at, count, seed, 0, deviation);
    else if (image)
        RIG_CALL(self->device, fill_random, image + at, LS_F32, count, seed, 1, 0.25f);
    return (int64_t)at;
}

static ls_delta draw_delta(trial *self, const ls_target *target, int module, char *image,
                           size_t *end)
{
    const size_t outputs = target->outputs[module], inputs = target->inputs;
    ls_delta it = {.rank =
                       LS_ROUND_UP(draw(self, 4) ? 1 + draw(self, target->rank) : 0, LS_RANK_STEP),
                   .scale = 0.25f * (float)(1 + draw(self, 6))};
    if (it.rank > 0) {
        it.a = add_array(self, image, end, it.rank * inputs, deviation_for(target->inputs));
        it.b = add_array(self, image, end, outputs * it.rank, deviation_for(it.rank));
    }
    if (it.rank > 0 && draw(self, 3) == 0)
        it.gains = add_array(self, image, end, outputs, 0);
    if (target->replaced && draw(self, 2))
        it.whole = add_array(self, image, end, outputs * inputs, deviation_for(target->inputs));
    if (draw(self, 5) == 0)
        it.bias = add_array(self, image, end, outputs, 1);
    return it;
}

/* With `stacks` sets of deltas for each target. Draws twice: for the size, and then in earnest. */
static const char *draw_image(trial *self, const ls_target *targets, int count, int stacks)
{
    const int deltas = targets[count - 1].delta + stacks * targets[count - 1].count;
    const size_t start = LS_ROUND_UP(sizeof(ls_image_header) + deltas * sizeof(ls_delta), 16);
    const uint64_t first_draw = self->draws;
    char *image = NULL, *head = ls_alloc(start, 1);
    for (int pass = 0; pass < 2; pass++) {
        size_t end = start;
        self->draws = first_draw;
        for (const ls_target *it = targets; it < targets + count; it++) {
            for (int i = 0; i < stacks * it->count; i++)
                ((ls_delta *)ls_deltas_of(head))[it->delta + i] =
                    draw_delta(self, it, i % it->count, image, &end);
        }
        image = image ?: rig_allocate(self->device, end, LS_E4M3);
    }
    RIG_CALL(self->device, upload, image, head, start);
    free(head);
    return image;
}

static trial start(rig *device, const void *spec)
{
    trial self = {.device = device, .seed = *(const int *)spec};
    self.quick = self.seed < QUICK_CASES;
    self.slots = 1 + draw(&self, self.quick ? 3 : SLOTS_MAX);
    rig_configure(device, shape_for((ls_capacity){.slots = 4,
                                                  .context_tokens = ROWS_MAX,
                                                  .step_tokens = ROWS_MAX,
                                                  .adapter_slots = self.slots}));
    if (device->err.status == LS_OK)
        device->ops->adapters->configure(device->context, &device->err);
    return self;
}

/* A row has the same adapter in every step, and comes at another place in its tile. */
static void assign(const trial *self, int rows)
{
    const int most = ls_adapter_tiles_max(rows, self->slots);
    ls_adapter_tile *tiles = LS_NEW(ls_adapter_tile, most), *tile = tiles - 1;
    for (int slot = 0, placed = 0; slot <= self->slots; slot++) {
        for (int row = rows - 1, first = placed; row >= 0; row--) {
            if (ls_random(self->seed, ~(uint64_t)row) % (self->slots + 1) != (uint64_t)slot)
                continue;
            if ((placed - first) % LS_ADAPTER_TILE_ROWS == 0)
                *++tile = (ls_adapter_tile){.image = self->images[slot], .first = placed};
            tile->rows[tile->count++] = row;
            placed++;
        }
    }
    RIG_CALL(self->device, adapters->assign, &((ls_assignment){LS_REACH_ALL, {most}, {tiles}}));
    free(tiles);
}

typedef struct step {
    const trial *trial;
    ls_linear_args product;
    ls_amend_args amendment;
    ls_experts_args experts;
    ls_expert_targets targets;
} step;

static void submit_product(rig *device, void *shared)
{
    step *it = shared;
    assign(it->trial, it->product.rows);
    RIG_CALL(device, linear, &it->product);
    RIG_CALL(device, adapters->amend, &it->amendment);
}

static int rows_at(const trial *self, int index)
{
    static const int counts[] = {1, 2, 9, 37, 150, ROWS_MAX};
    return index < (int)LS_COUNT(counts) - (self->quick && self->seed % 8 != 0) ? counts[index] : 0;
}

static void show(trace *out, const void *spec, float *values, int rows, int width, float roundings)
{
    trace_recall(out, spec, values, 0, rows, width, "%d rows", rows);
    trace_add(out, values, rows, width, ROUNDINGS(roundings), "%d rows", rows);
}

static void product_script(rig *device, const void *spec, trace *out)
{
    trial self = start(device, spec);
    const ls_epilogue epilogue = self.seed / 2 % (LS_EPILOGUE_GELU + 1);
    const bool gated = ls_epilogue_gates(epilogue), activated = ls_epilogue_activates(epilogue);
    const int multiple = self.seed % 2 ? 1 : 8;
    ls_target target = {.delta = draw(&self, 3),
                        .count = activated ? 1 + gated : 1 + draw(&self, LS_STACK_MAX),
                        .inputs = draw_width(&self, self.quick ? 1500 : 6000, multiple),
                        .rank = LS_RANK_STEP << draw(&self, self.quick ? 3 : 5),
                        .replaced = draw(&self, 3) == 0};
    int outputs = 0;
    for (int i = 0; i < target.count; outputs += target.outputs[i++])
        target.outputs[i] = gated && i > 0 ? target.outputs[0]
                                           : draw_width(&self, self.quick ? 400 : 3500, multiple);
    for (int slot = 1; slot <= self.slots; slot++)
        self.images[slot] = draw_image(&self, &target, 1, 1);

    const ls_dtype dtype = epilogue == LS_EPILOGUE_FLOAT ? LS_F32 : device->activations;
    const int width = outputs / (1 + gated);
    step it = {&self,
               .product = {.weight = rig_weight(device, outputs, target.inputs, device->dtype, 1),
                           .bias = draw(&self, 2) ? rig_random(device, outputs, 2, 0, 0.5f) : NULL,
                           .epilogue = activated ? LS_EPILOGUE_NONE : epilogue,
                           .in = rig_random(device, (size_t)ROWS_MAX * target.inputs, 3, 0, 1)}};
    for (int i = 0, rows; (rows = rows_at(&self, i)) > 0; i++) {
        void *result = rig_output(device, (size_t)rows * width, dtype);
        it.product.rows = rows;
        it.product.out = activated ? rig_output(device, (size_t)rows * outputs, dtype) : result;
        it.amendment = (ls_amend_args){
            .target = target,
            .rows = rows,
            .in = it.product.in,
            .bias = it.product.bias,
            .epilogue = epilogue,
            .sums = it.product.out,
            .out = result,
            .scratch = rig_output(device, ls_amend_scratch(&target, rows) / 4, LS_F32)};
        rig_run_rows(device, rows, false, submit_product, &it);
        free(rig_read_output(device, it.amendment.scratch, ls_amend_scratch(&target, rows) / 4,
                             LS_F32));
        /* The product, a * x and the amended sum are rounded; a gate multiplies two such errors. */
        show(out, spec, rig_read_output(device, result, (size_t)rows * width, dtype), rows, width,
             gated ? 20 : 8);
    }
}

static void submit_experts(rig *device, void *shared)
{
    step *it = shared;
    assign(it->trial, it->experts.rows);
    RIG_CALL(device, adapters->experts, &it->experts, &it->targets);
}

static void experts_script(rig *device, const void *spec, trace *out)
{
    trial self = start(device, spec);
    const bool packed = self.seed / 6 % 2;
    const int multiple = packed ? LS_UNIT_INPUTS : 1;
    const int hidden = LS_ROUND_UP(32 + draw(&self, self.quick ? 100 : 1200), multiple);
    const int inner = LS_ROUND_UP(16 + draw(&self, self.quick ? 100 : 300), multiple);
    const int held = 2 + draw(&self, EXPERTS - 1), rank = LS_RANK_STEP << draw(&self, 3);
    const ls_target targets[] = {{0, 2, {inner, inner}, hidden, rank, draw(&self, 2)},
                                 {2 * held, 1, {hidden}, inner, rank, draw(&self, 2)}};
    for (int slot = 1; slot <= self.slots; slot++)
        self.images[slot] = draw_image(&self, targets, 2, held);

    rig_matrix up[2] = {{LS_CODING_DENSE, .outputs = inner}}, down = {.outputs = hidden};
    if (packed) {
        up[0] = (rig_matrix){LS_CODING_INTEGER, LS_SCALING_ZERO, LS_F16, inner,
                             .runs = {{hidden, 4, 32}}};
        down = (rig_matrix){LS_CODING_INTEGER, LS_SCALING_ZERO, LS_F16, hidden,
                            .runs = {{inner, 4, 32}}};
    }
    up[1] = up[0];
    float *logits = rig_allocate(device, ROWS_MAX * EXPERTS, LS_F32);
    RIG_CALL(device, fill_random, logits, LS_F32, ROWS_MAX * EXPERTS, 1, 0, 1);
    step it = {&self, .targets = {.up = targets[0], .down = targets[1]}};
    it.experts = (ls_experts_args){.logits = logits,
                                   .expert_count = EXPERTS,
                                   .chosen = CHOSEN,
                                   .held = {EXPERTS - held, held},
                                   .up = rig_stack(device, up, 2, held, hidden, 2),
                                   .down = rig_stack(device, &down, 1, held, inner, 3),
                                   .epilogue = LS_EPILOGUE_SILU_GATE,
                                   .in = rig_random(device, (size_t)ROWS_MAX * hidden, 4, 0, 1)};
    for (int i = 0, rows; (rows = rows_at(&self, i)) > 0; i++) {
        const size_t pairs = (size_t)rows * CHOSEN, all = (size_t)rows * hidden;
        const size_t scratch =
            LS_MAX(ls_amend_scratch(&targets[0], pairs), ls_amend_scratch(&targets[1], pairs));
        it.experts.rows = rows;
        it.experts.scratch =
            rig_allocate(device, ls_experts_scratch(&it.experts, device->activations), LS_E4M3);
        it.experts.out = rig_output(device, all, device->activations);
        it.targets.sums = rig_allocate(device, pairs * 2 * inner, device->activations);
        it.targets.scratch = rig_allocate(device, scratch, LS_E4M3);
        rig_run_rows(device, rows, false, submit_experts, &it);
        show(out, spec, rig_read_output(device, it.experts.out, all, device->activations), rows,
             hidden, 20);
    }
}

void cases_add_adapters(ls_buffer *cases)
{
    static int numbers[CASES];
    for (int i = 0; i < CASES; i++) {
        const bool experts = i % 6 == 5;
        char name[32];
        numbers[i] = i;
        snprintf(name, sizeof name, "%s-%02d", experts ? "experts" : "product", i);
        cases_add(cases, "adapters", name, i < QUICK_CASES ? QUICK : LARGE,
                  experts ? experts_script : product_script, &numbers[i]);
    }
}
