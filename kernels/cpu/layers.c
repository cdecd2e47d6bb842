/* kernels/cpu/layers.c: the operations that treat every row alike. */
#include "kernels/cpu/cpu.h"

/* A task of a product is a panel of weights that stays in the second cache, times a run of rows. */
#define PANEL_BYTES (256 << 10)
#define PANEL_STEP 16 /* Outputs that fill a cache line, so that tasks share none. */
#define RUN_ROWS 192
#define TASKS_PER_THREAD 4

static void embed_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_embed_args *args = shared;
    const ls_weight *table = &args->table;
    const ls_cpu_token *token = &self->tokens[row];
    size_t width = table->inputs;
    int index = token->slot->tokens[token->position] - args->vocabulary_first;
    float *out = (float *)args->out + row * width;
    if (index >= 0 && index < table->outputs)
        ls_dtype_convert(out, LS_F32,
                         (const char *)table->data + index * width * ls_dtype_size(table->dtype),
                         table->dtype, width);
    else
        memset(out, 0, width * sizeof *out);
}

ls_status ls_cpu_embed(void *context, const ls_embed_args *args, ls_error *err)
{
    (void)err;
    int rows = ls_cpu_live_rows(context, args->rows);
    ls_cpu_parallel(context, embed_row, args, rows, 32.0 * rows * args->table.inputs);
    return LS_OK;
}

static void norm_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_norm_args *args = shared;
    size_t first = (size_t)row * args->width;
    float *residual = (float *)args->residual + first;
    if (args->addend) {
        const float *addend = (const float *)args->addend + first;
#pragma omp simd
        for (int i = 0; i < args->width; i++)
            residual[i] += addend[i];
    }
    self->isa->normalize(residual, args->gain, args->epsilon, args->width,
                         (float *)args->out + first);
}

ls_status ls_cpu_norm(void *context, const ls_norm_args *args, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    ls_progress_set(&self->options.progress->layer, args->layer);
    int rows = ls_cpu_live_rows(self, args->rows);
    ls_cpu_parallel(self, norm_row, args, rows, 8.0 * rows * args->width);
    return LS_OK;
}

typedef struct product {
    const ls_linear_args *args;
    int rows, width; /* Of out. */
    int panel_width, panel_count;
} product;

static void multiply_panel(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)thread;
    const product *job = shared;
    const ls_linear_args *args = job->args;
    const ls_weight *weight = &args->weight;
    size_t row = (size_t)(index / job->panel_count) * RUN_ROWS;
    int rows = LS_MIN(RUN_ROWS, job->rows - (int)row);
    ls_range panel = {.first = index % job->panel_count * job->panel_width};
    panel.count = LS_MIN(job->panel_width, job->width - panel.first);
    const float *in = (const float *)args->in + row * weight->inputs;
    float *out = (float *)args->out + row * job->width;
    if (args->epilogue != LS_EPILOGUE_SILU_GATE) {
        self->isa->multiply(weight, panel, args->bias, in, rows, out);
        return;
    }

    float *both = (float *)args->scratch + row * weight->outputs;
    ls_range up = {job->width + panel.first, panel.count};
    self->isa->multiply(weight, panel, args->bias, in, rows, both);
    self->isa->multiply(weight, up, args->bias, in, rows, both);
    for (int r = 0; r < rows; r++, both += weight->outputs, out += job->width)
        self->isa->gate(both + panel.first, both + up.first, panel.count, out + panel.first);
}

ls_status ls_cpu_linear(void *context, const ls_linear_args *args, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    const ls_weight *weight = &args->weight;
    product job = {.args = args,
                   .rows = ls_cpu_live_rows(self, args->rows),
                   .width = weight->outputs / (args->epilogue == LS_EPILOGUE_SILU_GATE ? 2 : 1)};
    int cached = PANEL_BYTES / (LS_MAX(weight->inputs, 1) * ls_dtype_size(weight->dtype));
    int balanced = job.width / (self->options.thread_count * TASKS_PER_THREAD);
    job.panel_width = LS_MAX(LS_MIN(cached, balanced) / PANEL_STEP, 1) * PANEL_STEP;
    job.panel_count = LS_CEIL_DIV(job.width, job.panel_width);
    /* Fetching a weight costs as much as using it for some rows. */
    ls_cpu_parallel(self, multiply_panel, &job, job.panel_count * LS_CEIL_DIV(job.rows, RUN_ROWS),
                    (job.rows + 3.0) * weight->outputs * weight->inputs);
    return LS_OK;
}

ls_status ls_cpu_pick(void *context, const ls_pick_args *args, ls_error *err)
{
    (void)err;
    const ls_cpu *self = context;
    size_t width = args->width;
    for (int i = 0; i < self->output_count && width > 0; i++)
        memcpy((float *)args->out + i * width, (const float *)args->in + self->outputs[i] * width,
               width * sizeof(float));
    return LS_OK;
}
