#include "rank/adapters/magnitudes.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "rank/model/loader.h"

#define THREADS 8
#define COST_WORTH_THREADS 1e8
#define AT_ONCE 4 /* Ranks added in one pass over a row. */

/* Some rows of weights + scale * left * right, as a module stores them. */
typedef struct merged {
    ls_matrix weights;
    int32_t columns, rank;
    float scale;
    float *left;  /* [rows, rank] */
    float *right; /* [rank, columns], and then zeros up to a multiple of AT_ONCE ranks. */
} merged;

/* What holds the weights. */
typedef struct holder {
    ls_backend host;
    ls_loader loader;
    void *memory;
} holder;

static ls_status load_weights(holder *self, const ls_segment *module, ls_progress *progress,
                              ls_matrix *out, ls_error *err)
{
    ls_loader *loader = &self->loader;
    ls_weight weight;
    ls_loader_list_matrix(loader, (ls_stack){.segments = module, .count = 1}, &weight);
    if (loader->failure.status != LS_OK)
        return ls_fail(err, loader->failure.status, "%s", loader->failure.message);
    LS_TRY(self->host.ops->allocate(self->host.context, loader->size, &self->memory, err));
    LS_TRY(ls_loader_run(loader, self->host, self->memory, progress, err));
    *out = weight.layout == LS_LAYOUT_STACKED ? weight.matrices[0]
                                              : (ls_matrix){.data = weight.data,
                                                            .dtype = weight.dtype,
                                                            .outputs = weight.outputs,
                                                            .inputs = weight.inputs};
    return LS_OK;
}

static ls_status load_replacement(holder *self, const ls_adapter *adapter,
                                  const ls_submatrix *slice, ls_range rows, ls_matrix *out,
                                  ls_error *err)
{
    LS_TRY(self->host.ops->allocate(self->host.context, sizeof(float) * rows.count * slice->columns,
                                    &self->memory, err));
    *out = (ls_matrix){
        .data = self->memory, .dtype = LS_F32, .outputs = rows.count, .inputs = slice->columns};
    return ls_adapter_read(adapter, slice, rows, (ls_range){0, slice->columns}, self->memory, err);
}

static void merge_row(const merged *self, size_t row, float *to)
{
    const ls_matrix *weights = &self->weights;
    const size_t columns = self->columns;
    for (int32_t i = 0; i < weights->inputs; i++) {
        const int32_t column = weights->map ? weights->map[i] : i;
        if (column >= 0 && column < self->columns)
            to[column] = ls_matrix_weight(weights, (int)row, i);
    }
    for (int32_t first = 0; first < self->rank; first += AT_ONCE) {
        float by[AT_ONCE] = {0};
        for (int i = 0; i < AT_ONCE && first + i < self->rank; i++)
            by[i] = self->scale * self->left[row * self->rank + first + i];
        const float *right = self->right + first * columns;
#pragma omp simd
        for (size_t i = 0; i < columns; i++)
            to[i] += by[0] * right[i] + by[1] * right[columns + i] +
                     by[2] * right[2 * columns + i] + by[3] * right[3 * columns + i];
    }
}

static void square_rows(const merged *self, double *squares)
{
    const double cost = (double)self->weights.outputs * self->columns * (self->rank + 16);
#pragma omp parallel num_threads(THREADS) if (cost > COST_WORTH_THREADS)
    {
        float *values = LS_NEW(float, self->columns);
#pragma omp for
        for (int32_t row = 0; row < self->weights.outputs; row++) {
            merge_row(self, row, values);
            double sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int32_t i = 0; i < self->columns; i++)
                sum += (double)values[i] * values[i];
            squares[row] = sum;
        }
        free(values);
    }
}

static void square_columns(const merged *self, double *squares)
{
    float *values = LS_NEW(float, self->columns);
    for (int32_t row = 0; row < self->weights.outputs; row++) {
        merge_row(self, row, values);
        for (int32_t i = 0; i < self->columns; i++)
            squares[i] += (double)values[i] * values[i];
    }
    free(values);
}

/* A table is stored with a row for each input, so its factors swap sides and its norms are those of
 * columns. */
static ls_status measure(const ls_adapter *adapter, const ls_change *change, holder *holding,
                         ls_segment module, ls_range outputs, double *squares, ls_error *err)
{
    const bool table = ls_site_is_table(change->site);
    const ls_submatrix left = table ? ls_submatrix_turned(change->a) : change->b;
    const ls_submatrix right = table ? ls_submatrix_turned(change->b) : change->a;
    const ls_range ranks = {0, change->rank};
    module.output_part = table ? (ls_range){0, left.rows} : outputs;
    module.input_part = (ls_range){0, right.columns};
    merged all = {.columns = right.columns,
                  .rank = change->rank,
                  .scale = change->scale,
                  .left = LS_NEW(float, (size_t)module.output_part.count * change->rank),
                  .right =
                      LS_NEW(float, (size_t)LS_ROUND_UP(change->rank, AT_ONCE) * right.columns)};
    ls_progress unwatched = {0}; /* This work must not pass for that of a step that hangs. */
    const ls_backend_options options = {.thread_count = 1, .progress = &unwatched};
    ls_status status = holding->host.ops->open(&options, &holding->host.context, err);
    if (status == LS_OK)
        status = change->weight.tensor
                     ? load_replacement(holding, adapter, &change->weight, module.output_part,
                                        &all.weights, err)
                     : load_weights(holding, &module, &unwatched, &all.weights, err);
    if (status == LS_OK)
        status = ls_adapter_read(adapter, &left, module.output_part, ranks, all.left, err);
    if (status == LS_OK)
        status = ls_adapter_read(adapter, &right, ranks, module.input_part, all.right, err);
    if (status == LS_OK)
        (table ? square_columns : square_rows)(&all, squares);
    holding->host.ops->release(holding->host.context, holding->memory);
    holding->host.ops->close(holding->host.context);
    free(all.left);
    free(all.right);
    return status;
}

ls_status ls_magnitude_gains(const ls_adapter *adapter, const ls_change *change,
                             const ls_weight_source *source, ls_segment module, ls_range outputs,
                             float *gains, ls_error *err)
{
    holder holding = {.host.ops = &ls_backend_cpu, .loader.source = *source};
    holding.loader.source.activations = LS_F32;
    holding.loader.source.any_weight_dtype = true;
    double *squares = LS_NEW(double, outputs.count);
    ls_status status = measure(adapter, change, &holding, module, outputs, squares, err);
    if (status == LS_OK)
        status =
            ls_adapter_read(adapter, &change->magnitude, outputs, (ls_range){0, 1}, gains, err);
    /* A row of zeros stays so under any gain. */
    for (int32_t i = 0; status == LS_OK && i < outputs.count; i++)
        gains[i] = squares[i] > 0 ? (float)(gains[i] / sqrt(squares[i])) : 0;
    ls_loader_free(&holding.loader);
    free(squares);
    return status;
}
