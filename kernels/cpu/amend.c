/* kernels/cpu/amend.c: adds each row's delta to the sums of a product. First a task makes a * x for
 * a tile and a module; then one amends a panel of a tile's outputs, for a gate in both halves. */
#include "kernels/cpu/adapters.h"

#define PANEL 256

typedef struct amending {
    const ls_amend_args *args;
    const ls_cpu_pairs *pairs;
    int sides, panel_count;
    int first_outputs[LS_STACK_MAX + 1], first_panels[LS_STACK_MAX];
} amending;

typedef struct tile_view {
    ls_adapter_tile tile;
    const ls_delta *deltas;
    const float *in[LS_ADAPTER_TILE_ROWS];
} tile_view;

static tile_view tile_at(const ls_cpu *self, const amending *job, int index)
{
    static const ls_delta none[LS_STACK_MAX];
    const ls_amend_args *args = job->args;
    const ls_cpu_assigned *assigned = &self->adapters->rows[args->kind];
    const ls_cpu_pairs *pairs = job->pairs;
    tile_view it;
    int delta = args->target.delta;
    if (pairs) {
        it.tile = (ls_adapter_tile){assigned->images[pairs->rows[index]], index, 1, {index}};
        delta += pairs->experts[index] * args->target.count;
    } else {
        it.tile = assigned->tiles[index];
    }
    it.deltas = it.tile.image ? ls_deltas_of(it.tile.image) + delta : none;
    for (int r = 0; r < it.tile.count; r++) {
        const size_t row = pairs && pairs->share_inputs ? pairs->rows[index] : it.tile.rows[r];
        it.in[r] = (const float *)args->in + row * args->target.inputs;
    }
    return it;
}

static float *shrunk_row(const amending *job, size_t module, size_t place)
{
    return (float *)job->args->scratch +
           (module * job->args->rows + place) * job->args->target.rank;
}

/* out[r * pitch + o] = in[r] . weights[o] */
static void multiply(const ls_cpu *self, const float *weights, int outputs, int inputs,
                     const float *const *in, int rows, float *out, size_t pitch)
{
    const ls_matrix matrix = {
        .data = (void *)weights, .dtype = LS_F32, .outputs = outputs, .inputs = inputs};
    ls_cpu_panel panel; /* Too large to clear for each task. */
    panel.matrix = &matrix;
    panel.outputs = (ls_range){0, outputs};
    panel.rows = rows;
    memcpy(panel.in, in, rows * sizeof *in);
    panel.bias = NULL;
    panel.out = out;
    panel.out_pitch = pitch;
    self->isa->multiply_dense(&panel);
}

static const float *array_of(const tile_view *it, int64_t at)
{
    return at ? (const float *)(it->tile.image + at) : NULL;
}

static void shrink(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const amending *job = shared;
    const ls_target *target = &job->args->target;
    const tile_view it = tile_at(self, job, index / target->count);
    const int module = index % target->count;
    const ls_delta *delta = &it.deltas[module];
    if (delta->rank > 0)
        multiply(self, array_of(&it, delta->a), delta->rank, target->inputs, it.in, it.tile.count,
                 shrunk_row(job, module, it.tile.first), target->rank);
}

static float *sums_at(const amending *job, size_t row, int module, int output)
{
    return (float *)job->args->sums + row * job->first_outputs[job->args->target.count] +
           job->first_outputs[module] + output;
}

static void add_delta(const ls_cpu *self, const amending *job, const tile_view *it, int module,
                      ls_range outputs)
{
    const ls_amend_args *args = job->args;
    const ls_delta *delta = &it->deltas[module];
    const int rows = it->tile.count, inputs = args->target.inputs;
    float whole[LS_ADAPTER_TILE_ROWS][PANEL], added[LS_ADAPTER_TILE_ROWS][PANEL];
    if (delta->whole)
        multiply(self, array_of(it, delta->whole) + (size_t)outputs.first * inputs, outputs.count,
                 inputs, it->in, rows, whole[0], PANEL);
    if (delta->rank > 0) {
        const float *shrunk[LS_ADAPTER_TILE_ROWS];
        for (int r = 0; r < rows; r++)
            shrunk[r] = shrunk_row(job, module, it->tile.first + r);
        multiply(self, array_of(it, delta->b) + (size_t)outputs.first * delta->rank, outputs.count,
                 delta->rank, shrunk, rows, added[0], PANEL);
    }
    const float *gains = array_of(it, delta->gains), *biases = array_of(it, delta->bias);
    const float *formers =
        args->bias ? (const float *)args->bias + job->first_outputs[module] : NULL;
    for (int r = 0; r < rows; r++) {
        float *sums = sums_at(job, it->tile.rows[r], module, outputs.first);
        for (int i = 0, output = outputs.first; i < outputs.count; i++, output++) {
            const float former = formers ? formers[output] : 0;
            float sum = delta->whole ? whole[r][i] : sums[i] - former;
            sum += delta->rank > 0 ? delta->scale * added[r][i] : 0;
            sums[i] = sum * (gains ? gains[output] : 1) + (biases ? biases[output] : former);
        }
    }
}

static void expand(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const amending *job = shared;
    const ls_amend_args *args = job->args;
    const tile_view it = tile_at(self, job, index / job->panel_count);
    const int panel = index % job->panel_count;
    int module = args->target.count - job->sides;
    while (panel < job->first_panels[module])
        module--;
    const size_t width = args->target.outputs[module];
    ls_range outputs = {.first = (panel - job->first_panels[module]) * PANEL};
    outputs.count = LS_MIN(PANEL, (int)width - outputs.first);

    bool due = !args->spares;
    for (int side = module; side < module + job->sides; side++) {
        if (ls_delta_acts(&it.deltas[side])) {
            add_delta(self, job, &it, side, outputs);
            due = true;
        }
    }
    for (int r = 0; due && ls_epilogue_activates(args->epilogue) && r < it.tile.count; r++) {
        const int row = it.tile.rows[r];
        self->isa->activate(args->epilogue == LS_EPILOGUE_SILU_GATE ? LS_CPU_SILU : LS_CPU_GELU,
                            sums_at(job, row, 0, outputs.first),
                            job->sides == 2 ? sums_at(job, row, 1, outputs.first) : NULL,
                            outputs.count, (float *)args->out + row * width + outputs.first);
    }
}

void ls_cpu_amend(ls_cpu *self, const ls_amend_args *args, const ls_cpu_pairs *pairs)
{
    const ls_target *target = &args->target;
    amending job = {.args = args, .pairs = pairs, .sides = 1 + ls_epilogue_gates(args->epilogue)};
    for (int i = 0; i < target->count; i++) {
        job.first_outputs[i + 1] = job.first_outputs[i] + target->outputs[i];
        job.first_panels[i] = job.panel_count;
        if (i == 0 || job.sides == 1)
            job.panel_count += LS_CEIL_DIV(target->outputs[i], PANEL);
    }
    const int tiles = pairs ? args->rows : self->adapters->rows[args->kind].tile_count;
    /* Fetching a weight costs as much as using it for some rows. */
    const double uses = args->rows + 3.0 * tiles;
    const int terms = target->rank + (target->replaced ? target->inputs : 0);
    ls_cpu_parallel(self, shrink, &job, tiles * target->count,
                    uses * target->count * target->rank * target->inputs);
    ls_cpu_parallel(self, expand, &job, tiles * job.panel_count,
                    uses * job.first_outputs[target->count] * (terms + 8));
}
