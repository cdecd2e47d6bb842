/* kernels/cpu/linear.c: cuts a product into tasks. A task is a run of rows times a panel of one
 * matrix that stays in the second cache; for a gate, the same panel of both. */
#include "kernels/cpu/cpu.h"
#include "kernels/scratch.h"

#define PANEL_BYTES (256 << 10)
#define TASKS_PER_THREAD 4
#define ROUNDING_ROWS 8

typedef struct product {
    const ls_linear_args *args;
    const ls_cpu_routing *routing;
    const ls_matrix *matrices;
    int stack_size;
    bool gated;
    int first_outputs[LS_STACK_MAX], first_panels[LS_STACK_MAX];
    int panel_width, panel_count;
    float *ordered; /* [stack_size, rows, ordered_pitch], or NULL if the inputs do as they are. */
    size_t ordered_pitch;
    /* [rows, units], if some matrix takes those inputs rounded. Ordered ones are rounded in place.
     */
    ls_cpu_rounded *rounded;
} product;

static ls_cpu_run run_at(const product *job, int index)
{
    if (job->routing)
        return job->routing->runs[index];
    int first = index * LS_CPU_ROWS_MAX;
    return (ls_cpu_run){.rows = {first, LS_MIN(LS_CPU_ROWS_MAX, job->args->rows - first)}};
}

static const float *given_row(const product *job, size_t row)
{
    if (job->routing && job->routing->sources)
        row = job->routing->sources[row];
    return (const float *)job->args->in + row * job->args->weight.inputs;
}

static float *ordered_row(const product *job, size_t member, size_t row)
{
    return job->ordered + (member * job->args->rows + row) * job->ordered_pitch;
}

static ls_cpu_rounded *rounded_row(const product *job, size_t row)
{
    return job->rounded + row * (job->args->weight.inputs / LS_UNIT_INPUTS);
}

static bool takes_rounded(const ls_cpu *self, const ls_matrix *matrix)
{
    return self->options.integer_products && matrix->coding == LS_CODING_INTEGER;
}

static void order_inputs(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const product *job = shared;
    const ls_cpu_run run = run_at(job, index / job->stack_size);
    const int member = index % job->stack_size, width = job->args->weight.inputs;
    const ls_matrix *matrix = &job->matrices[run.stack * job->stack_size + member];
    for (int row = run.rows.first; row < run.rows.first + run.rows.count; row++) {
        const float *in = given_row(job, row);
        float *out = ordered_row(job, member, row);
        for (int i = 0; i < matrix->inputs; i++) {
            int column = matrix->map ? matrix->map[i] : i;
            out[i] = column >= 0 && column < width ? in[column] : 0;
        }
        if (takes_rounded(self, matrix))
            self->isa->round(out, matrix->inputs / LS_UNIT_INPUTS, (ls_cpu_rounded *)out);
    }
}

static void round_inputs(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const product *job = shared;
    const int end = LS_MIN((index + 1) * ROUNDING_ROWS, job->args->rows);
    for (int row = index * ROUNDING_ROWS; row < end; row++)
        self->isa->round(given_row(job, row), job->args->weight.inputs / LS_UNIT_INPUTS,
                         rounded_row(job, row));
}

/* Leaves in the scratch those forms of the inputs that the stacks' matrices take. */
static void prepare_inputs(ls_cpu *self, product *job, int stacks, int run_count)
{
    const ls_linear_args *args = job->args;
    const ls_weight *weight = &args->weight;
    const size_t before =
        job->gated ? ls_scratch_part(args->rows, weight->outputs, sizeof(float)) / sizeof(float)
                   : 0;
    if (ls_needs_ordering(weight, stacks)) {
        job->ordered = (float *)args->scratch + before;
        job->ordered_pitch = ls_stored_inputs(weight, stacks);
        ls_cpu_parallel(self, order_inputs, job, run_count * job->stack_size,
                        16.0 * args->rows * job->stack_size * weight->inputs);
        return;
    }
    bool wanted = false;
    for (int i = 0; i < stacks * job->stack_size && !wanted; i++)
        wanted = takes_rounded(self, &job->matrices[i]);
    if (wanted) {
        job->rounded = (ls_cpu_rounded *)((float *)args->scratch + before);
        ls_cpu_parallel(self, round_inputs, job, LS_CEIL_DIV(args->rows, ROUNDING_ROWS),
                        8.0 * args->rows * weight->inputs);
    }
}

/* Returns where the run's first row has the panel. out has a column for every output. */
static float *multiply_member(const ls_cpu *self, const product *job, ls_cpu_run run, int member,
                              ls_range outputs, float *out)
{
    const int first = job->first_outputs[member];
    ls_cpu_panel panel; /* Too large to clear for each task. */
    panel.matrix = &job->matrices[run.stack * job->stack_size + member];
    panel.outputs = outputs;
    panel.rows = run.rows.count;
    const bool rounded = takes_rounded(self, panel.matrix);
    for (int r = 0, row = run.rows.first; r < run.rows.count; r++, row++)
        panel.in[r] = job->ordered ? ordered_row(job, member, row)
                      : rounded    ? (const void *)rounded_row(job, row)
                                   : given_row(job, row);
    panel.bias = job->args->bias ? (const float *)job->args->bias + first : NULL;
    panel.out_pitch = job->args->weight.outputs;
    panel.out = out + run.rows.first * panel.out_pitch + first;
    if (panel.matrix->coding == LS_CODING_DENSE)
        self->isa->multiply_dense(&panel);
    else if (rounded)
        self->isa->multiply_rounded(&panel);
    else
        self->isa->multiply_packed(&panel);
    return panel.out + outputs.first;
}

static void multiply_panel(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const product *job = shared;
    const ls_linear_args *args = job->args;
    const size_t pitch = args->weight.outputs;
    const ls_cpu_run run = run_at(job, index / job->panel_count);
    const int panel = index % job->panel_count;
    int member = job->gated ? 0 : job->stack_size - 1;
    while (panel < job->first_panels[member])
        member--;
    ls_range outputs = {.first = (panel - job->first_panels[member]) * job->panel_width};
    outputs.count = LS_MIN(job->panel_width, job->matrices[member].outputs - outputs.first);

    float *sums =
        multiply_member(self, job, run, member, outputs, job->gated ? args->scratch : args->out);
    const ls_cpu_activation activation =
        args->epilogue == LS_EPILOGUE_SILU_GATE ? LS_CPU_SILU : LS_CPU_GELU;
    if (job->gated) {
        const float *up = multiply_member(self, job, run, 1, outputs, args->scratch);
        float *out = (float *)args->out + run.rows.first * pitch / 2 + outputs.first;
        for (int r = 0; r < run.rows.count; r++)
            self->isa->activate(activation, sums + r * pitch, up + r * pitch, outputs.count,
                                out + r * pitch / 2);
    } else if (args->epilogue == LS_EPILOGUE_GELU) {
        for (int r = 0; r < run.rows.count; r++)
            self->isa->activate(activation, sums + r * pitch, NULL, outputs.count,
                                sums + r * pitch);
    }
}

/* Views a dense weight as a stack: of one matrix, or of a gate's two halves. */
static void stack_dense(const ls_weight *weight, int count, ls_matrix *matrices)
{
    for (int i = 0; i < count; i++) {
        matrices[i] = (ls_matrix){
            .dtype = weight->dtype, .outputs = weight->outputs / count, .inputs = weight->inputs};
        matrices[i].data = (char *)weight->data + i * ls_matrix_bytes(&matrices[i]);
    }
}

/* Panels are whole tiles, which also fill cache lines, so that tasks share none. */
static void cut_panels(const ls_cpu *self, product *job, int run_count)
{
    const ls_weight *weight = &job->args->weight;
    int cached = PANEL_BYTES / (LS_MAX(weight->inputs, 1) * ls_dtype_size(job->matrices->dtype));
    int64_t balanced = (int64_t)run_count * weight->outputs / (1 + job->gated) /
                       self->options.thread_count / TASKS_PER_THREAD;
    job->panel_width = LS_MAX(LS_MIN(cached, balanced) / LS_TILE_OUTPUTS, 1) * LS_TILE_OUTPUTS;
    for (int i = 0, outputs = 0; i < job->stack_size; outputs += job->matrices[i++].outputs) {
        job->first_outputs[i] = outputs;
        job->first_panels[i] = job->panel_count;
        if (i == 0 || !job->gated)
            job->panel_count += LS_CEIL_DIV(job->matrices[i].outputs, job->panel_width);
    }
}

void ls_cpu_multiply(ls_cpu *self, const ls_linear_args *args, const ls_cpu_routing *routing)
{
    const ls_weight *weight = &args->weight;
    if (args->rows == 0 || weight->outputs == 0)
        return;
    const int stacks = routing ? routing->stacks : 1;
    const int run_count = routing ? routing->run_count : LS_CEIL_DIV(args->rows, LS_CPU_ROWS_MAX);
    product job = {.args = args,
                   .routing = routing,
                   .matrices = weight->matrices,
                   .stack_size = weight->stack_size,
                   .gated = ls_epilogue_gates(args->epilogue)};
    ls_matrix dense[2];
    if (weight->layout == LS_LAYOUT_DENSE) {
        job.matrices = dense;
        job.stack_size = 1 + job.gated;
        stack_dense(weight, job.stack_size, dense);
    } else {
        prepare_inputs(self, &job, stacks, run_count);
    }
    cut_panels(self, &job, run_count);
    /* Fetching a weight costs as much as using it for some rows. */
    ls_cpu_parallel(self, multiply_panel, &job, run_count * job.panel_count,
                    (args->rows + 3.0 * run_count) * weight->outputs * weight->inputs);
}

ls_status ls_cpu_linear(void *context, const ls_linear_args *args, ls_error *err)
{
    (void)err;
    ls_linear_args live = *args;
    live.rows = ls_cpu_live_rows(context, args->rows);
    ls_cpu_multiply(context, &live, NULL);
    return LS_OK;
}
