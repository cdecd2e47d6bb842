/* kernels/cpu/layers.c: the operations that treat every row alike. */
#include "kernels/cpu/cpu.h"

#define TEMPER_RUN 16384

static void embed_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_embed_args *args = shared;
    const ls_weight *table = &args->table;
    const ls_cpu_token *token = &self->tokens[row];
    size_t width = table->inputs;
    int index = token->slot->tokens[token->position] - args->vocabulary_first;
    float *out = (float *)args->out + row * width;
    if (index < 0 || index >= table->outputs) {
        memset(out, 0, width * sizeof *out);
    } else if (table->layout == LS_LAYOUT_STACKED) {
        for (int i = 0; i < table->inputs; i++)
            out[i] = ls_matrix_weight(table->matrices, index, i);
    } else {
        ls_dtype_convert(out, LS_F32,
                         (const char *)table->data + index * width * ls_dtype_size(table->dtype),
                         table->dtype, width);
    }
    if (args->scale != 0)
        self->isa->temper(out, table->inputs, args->scale, 0);
    for (size_t i = 0; args->positions && i < width; i++)
        out[i] += ((const float *)args->positions)[token->position * width + i];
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
    ls_cpu_norm_terms terms = {args->gain, args->bias, args->gain_offset, args->epsilon,
                               args->centered};
    if (args->out)
        self->isa->normalize(&terms, residual, args->width, (float *)args->out + first);
}

ls_status ls_cpu_norm(void *context, const ls_norm_args *args, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    if (args->layer >= 0)
        ls_progress_set(&self->options.progress->layer, args->layer);
    int rows = ls_cpu_live_rows(self, args->rows);
    ls_cpu_parallel(self, norm_row, args, rows, 8.0 * rows * args->width);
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

ls_status ls_cpu_spread(void *context, const ls_spread_args *args, ls_error *err)
{
    (void)context, (void)err;
    const size_t width = args->width, count = args->columns.count;
    for (size_t row = 0; row < (size_t)args->rows && width > 0; row++) {
        float *out = (float *)args->out + row * width;
        memset(out, 0, width * sizeof *out);
        if (count > 0)
            memcpy(out + args->columns.first, (const float *)args->in + row * count,
                   count * sizeof *out);
    }
    return LS_OK;
}

static void temper_run(ls_cpu *self, const void *shared, int run, int thread)
{
    (void)thread;
    const ls_temper_args *args = shared;
    size_t first = (size_t)run * TEMPER_RUN;
    self->isa->temper(args->logits + first, LS_MIN(TEMPER_RUN, args->count - first), args->scale,
                      args->cap);
}

ls_status ls_cpu_temper(void *context, const ls_temper_args *args, ls_error *err)
{
    (void)err;
    ls_cpu_parallel(context, temper_run, args, LS_CEIL_DIV(args->count, TEMPER_RUN),
                    16.0 * (double)args->count);
    return LS_OK;
}
