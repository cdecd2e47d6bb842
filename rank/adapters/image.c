#include "rank/adapters/image.h"

#include <stdlib.h>

#include "checkpoint/weights/part.h"
#include "common/memory.h"
#include "common/random.h"
#include "rank/adapters/magnitudes.h"
#include "rank/model/sites.h"

#define BATCH_VALUES (1 << 22)
#define RANDOM_VALUES 65521
#define RANDOM_DEVIATION 0.02f

/* For each row or column of an array, the one of the adapter's matrix that it holds. Past the
 * matrix's end it holds zeros. */
typedef struct picks {
    int32_t *at;
    int32_t count;
} picks;

typedef struct filling {
    const ls_image_recipe *recipe;
    const ls_adapter_layout *layout;
    char *image;
    ls_spot spot;
    const ls_change *change;
    ls_delta delta;
    picks outputs, inputs, ranks;
} filling;

static const ls_change *change_at(const ls_image_recipe *recipe, const ls_spot *spot)
{
    return ls_adapter_find(recipe->adapter, spot->site, spot->layer, spot->expert);
}

static ls_delta_shape shape_at(const ls_image_recipe *recipe, const ls_spot *spot)
{
    if (!spot->cut.held)
        return (ls_delta_shape){0};
    if (!recipe->adapter)
        return (ls_delta_shape){.rank = ls_site_is_projection(spot->site) ? recipe->rank : 0};
    const ls_change *change = change_at(recipe, spot);
    if (!change)
        return (ls_delta_shape){0};
    /* A sum over ranks must hold the bias once. */
    const bool summed = spot->site == LS_SITE_OUT || spot->site == LS_SITE_DOWN;
    return (ls_delta_shape){.rank = change->rank,
                            .gains = change->magnitude.tensor,
                            .whole = change->weight.tensor,
                            .bias = change->bias.tensor &&
                                    (!summed || recipe->model->layout->shard.rank == 0)};
}

ls_status ls_image_measure(const ls_image_recipe *recipe, size_t *bytes, ls_error *err)
{
    const ls_adapter *adapter = recipe->adapter;
    for (int32_t i = 0; adapter && i < adapter->change_count; i++) {
        const ls_change *change = &adapter->changes[i];
        if (change->site == LS_SITE_QUERY_NORM || change->site == LS_SITE_KEY_NORM)
            return ls_fail(err, LS_ERR_CHECKPOINT,
                           "the adapter %s replaces the norms of attention heads (q_norm, k_norm), "
                           "which is not supported; merge it into the model",
                           adapter->folder);
    }
    const ls_adapter_layout *layout = recipe->model->layout;
    *bytes = ls_adapter_layout_start(layout);
    for (int32_t i = 0; i < layout->delta_count; i++) {
        const ls_spot spot = ls_adapter_layout_spot(layout, i);
        ls_adapter_layout_place(layout, &spot, shape_at(recipe, &spot), bytes);
    }
    return LS_OK;
}

static ls_segment module_at(const filling *self, ls_site site)
{
    const ls_config *config = self->layout->config;
    const ls_inventory *inventory = self->recipe->model->inventory;
    const int32_t layer = self->spot.layer;
    if (site == LS_SITE_HEAD && inventory->tied)
        site = LS_SITE_EMBEDDING;
    const ls_scope scope = {config, &inventory->names, &self->layout->shard, layer,
                            layer != LS_NO_LAYER && config->sparse[layer]};
    return ls_segment_of_expert(ls_site_segment(&scope, site), self->spot.expert);
}

static picks pick(const ls_part *part)
{
    picks out = {LS_NEW(int32_t, part->outputs.count), part->outputs.count};
    for (int32_t i = 0; i < out.count; i++)
        out.at[i] = ls_part_output(part, i);
    return out;
}

/* As the loader arranged the module: heads that are stored in pairs are parted, and the values
 * between an MLP's products are in the order in which the second stores its inputs. */
static ls_status arrange(filling *self, ls_error *err)
{
    const ls_config *config = self->layout->config;
    const ls_site site = self->spot.site;
    const ls_site down = ls_site_is_expert(site) ? LS_SITE_EXPERT_DOWN : LS_SITE_DOWN;
    ls_module reader = {0};
    if (site >= down - 2 && site <= down) {
        const ls_segment segment = module_at(self, down);
        LS_TRY(ls_module_describe(&self->recipe->model->source, &segment, &reader, err));
    }
    const bool paired =
        config->architecture->paired_heads && (site == LS_SITE_QUERY || site == LS_SITE_KEY);
    self->outputs = pick(&(ls_part){.outputs = self->spot.cut.outputs,
                                    .output_order = site == down ? NULL : reader.order,
                                    .paired_head = paired ? config->head_size : 0});
    self->inputs = pick(&(ls_part){.outputs = self->spot.cut.inputs,
                                   .output_order = site == down ? reader.order : NULL});
    self->ranks = pick(&(ls_part){.outputs = {0, self->delta.rank}});
    free(reader.order);
    return LS_OK;
}

/* The least range that has the picks below `end`. */
static ls_range span_of(picks it, int32_t end)
{
    int32_t first = end, last = -1;
    for (int32_t i = 0; i < it.count; i++) {
        if (it.at[i] < end) {
            first = LS_MIN(first, it.at[i]);
            last = LS_MAX(last, it.at[i]);
        }
    }
    return (ls_range){first, LS_MAX(last + 1 - first, 0)};
}

static ls_status copy_batch(const filling *self, const ls_submatrix *slice, picks rows,
                            picks columns, float offset, char *to, ls_error *err)
{
    const ls_range down = span_of(rows, slice->rows), across = span_of(columns, slice->columns);
    float *read = LS_NEW(float, (size_t)down.count *across.count);
    float *row = LS_NEW(float, columns.count);
    const ls_dtype dtype = self->layout->dtype;
    const ls_status status = ls_adapter_read(self->recipe->adapter, slice, down, across, read, err);
    for (int32_t r = 0; status == LS_OK && r < rows.count; r++) {
        const size_t first = (size_t)(rows.at[r] - down.first) * across.count;
        for (int32_t c = 0; c < columns.count; c++) {
            const bool present = rows.at[r] < slice->rows && columns.at[c] < slice->columns;
            row[c] = present ? read[first + columns.at[c] - across.first] + offset : 0;
        }
        ls_dtype_convert(to + (size_t)r * columns.count * ls_dtype_size(dtype), dtype, row, LS_F32,
                         columns.count);
    }
    free(read);
    free(row);
    return status;
}

/* Fills the array at `at`, if the delta has one, with the slice's values plus an offset. */
static ls_status copy(const filling *self, int64_t at, ls_submatrix slice, picks rows,
                      picks columns, float offset, ls_error *err)
{
    const int32_t most = LS_MAX(BATCH_VALUES / LS_MAX(columns.count, 1), 1);
    const size_t row_bytes = columns.count * ls_dtype_size(self->layout->dtype);
    for (int32_t first = 0; at && first < rows.count; first += most) {
        const picks batch = {rows.at + first, LS_MIN(most, rows.count - first)};
        LS_TRY(copy_batch(self, &slice, batch, columns, offset,
                          self->image + at + first * row_bytes, err));
    }
    return LS_OK;
}

static ls_status fill_gains(const filling *self, ls_error *err)
{
    const ls_range span = span_of(self->outputs, self->change->magnitude.rows);
    ls_segment module = module_at(self, self->spot.site);
    if (self->layout->config->architecture->paired_heads)
        module.paired_head = 0;
    float *all = LS_NEW(float, span.count), *gains = (float *)(self->image + self->delta.gains);
    const ls_status status =
        span.count == 0 ? LS_OK
                        : ls_magnitude_gains(self->recipe->adapter, self->change,
                                             &self->recipe->model->source, module, span, all, err);
    for (int32_t i = 0; i < self->outputs.count; i++) {
        const int32_t at = self->outputs.at[i] - span.first;
        gains[i] = at < span.count ? all[at] : 1;
    }
    free(all);
    return status;
}

static ls_status fill_arrays(const filling *self, ls_error *err)
{
    const ls_change *change = self->change;
    const ls_config *config = self->layout->config;
    const ls_delta *delta = &self->delta;
    const picks outputs = self->outputs, inputs = self->inputs, only = {(int32_t[]){0}, 1};
    if (ls_site_is_table(change->site)) {
        LS_TRY(copy(self, delta->a, ls_submatrix_turned(change->a), inputs, self->ranks, 0, err));
        LS_TRY(copy(self, delta->whole, change->weight, inputs, outputs, 0, err));
    } else {
        /* Some kinds of file store gains with their offset, and an adapter never does. */
        const float offset = ls_site_is_norm(change->site)
                                 ? config->architecture->gain_offset - config->gain_offset
                                 : 0;
        LS_TRY(copy(self, delta->a, change->a, self->ranks, inputs, 0, err));
        LS_TRY(copy(self, delta->whole, change->weight, outputs, inputs, offset, err));
    }
    LS_TRY(copy(self, delta->b, change->b, outputs, self->ranks, 0, err));
    LS_TRY(copy(self, delta->bias, change->bias, outputs, only, 0, err));
    return delta->gains ? fill_gains(self, err) : LS_OK;
}

static ls_status fill_from_adapter(filling *self, ls_error *err)
{
    self->change = change_at(self->recipe, &self->spot);
    self->delta.scale = self->change->scale;
    LS_TRY(arrange(self, err));
    const ls_status status = fill_arrays(self, err);
    free(self->outputs.at);
    free(self->inputs.at);
    free(self->ranks.at);
    return status;
}

/* Repeats a short run of values over all the arrays, which is quick and times the same. */
static void fill_at_random(const ls_image_recipe *recipe, char *arrays, size_t bytes)
{
    const ls_dtype dtype = recipe->model->layout->dtype;
    const size_t count = LS_MIN(bytes / ls_dtype_size(dtype), RANDOM_VALUES);
    float *values = LS_NEW(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = RANDOM_DEVIATION * ls_random_bell(ls_random(ls_random(recipe->seed, 0), i));
    ls_dtype_convert(arrays, dtype, values, LS_F32, count);
    for (size_t run = count * ls_dtype_size(dtype), at = run; at < bytes; at += run)
        memcpy(arrays + at, arrays, LS_MIN(run, bytes - at));
    free(values);
}

ls_status ls_image_fill(const ls_image_recipe *recipe, char *image, ls_error *err)
{
    const ls_adapter_layout *layout = recipe->model->layout;
    const size_t start = ls_adapter_layout_start(layout);
    size_t end = start;
    for (int32_t i = 0; i < layout->delta_count; i++) {
        if (atomic_load(recipe->cancelled))
            return ls_fail(err, LS_ERR_INTERRUPTED, "reading the adapter was cancelled");
        filling it = {recipe, layout, image, .spot = ls_adapter_layout_spot(layout, i)};
        it.delta = ls_adapter_layout_place(layout, &it.spot, shape_at(recipe, &it.spot), &end);
        it.delta.scale = 1;
        if (recipe->adapter && ls_delta_acts(&it.delta))
            LS_TRY(fill_from_adapter(&it, err));
        ((ls_delta *)ls_deltas_of(image))[i] = it.delta;
    }
    if (!recipe->adapter)
        fill_at_random(recipe, image + start, end - start);
    *(ls_image_header *)image = (ls_image_header){
        .bytes = (int64_t)end,
        .vocabulary = recipe->adapter ? recipe->adapter->vocabulary : layout->config->vocabulary};
    return LS_OK;
}
