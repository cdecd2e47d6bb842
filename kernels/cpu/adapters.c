/* kernels/cpu/adapters.c: the table of kernels/adapters.h, with what is not a product. */
#include "kernels/cpu/adapters.h"

#include "common/memory.h"

static ls_status configure(void *context, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    const ls_capacity *most = &self->shape.capacity;
    const size_t tile_bytes =
        ls_adapter_tiles_max(most->step_tokens, most->adapter_slots) * sizeof(ls_adapter_tile);
    const size_t each = tile_bytes + most->step_tokens * sizeof(char *);
    self->adapters = ls_alloc(1, sizeof *self->adapters + LS_ROW_KINDS * each);
    for (int kind = 0; kind < LS_ROW_KINDS; kind++) {
        char *room = (char *)(self->adapters + 1) + kind * each;
        self->adapters->rows[kind] = (ls_cpu_assigned){
            .tiles = (ls_adapter_tile *)room, .images = (const char **)(room + tile_bytes)};
    }
    return LS_OK;
}

static ls_status install(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    return ls_backend_cpu.upload(context, to, from, size, err);
}

static ls_status assign(void *context, const ls_assignment *assignment, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    for (int kind = 0; kind < LS_ROW_KINDS; kind++) {
        ls_cpu_assigned *rows = &self->adapters->rows[kind];
        rows->tile_count = 0;
        for (int i = 0; i < assignment->tile_counts[kind]; i++) {
            const ls_adapter_tile *tile = &assignment->tiles[kind][i];
            if (tile->count > 0)
                rows->tiles[rows->tile_count++] = *tile;
            for (int r = 0; r < tile->count; r++)
                rows->images[tile->rows[r]] = tile->image;
        }
    }
    return LS_OK;
}

static ls_status amend(void *context, const ls_amend_args *args, ls_error *err)
{
    (void)err;
    ls_cpu_amend(context, args, NULL);
    return LS_OK;
}

static void embed_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_amend_embed_args *args = shared;
    const char *image = self->adapters->rows[LS_ROWS_TOKENS].images[row];
    const ls_delta *deltas = image ? ls_deltas_of(image) + args->delta : NULL;
    if (!deltas || (!ls_delta_acts(&deltas[0]) && !ls_delta_acts(&deltas[1])))
        return;
    const ls_weight *table = &args->plain.table;
    const float *positions = args->plain.positions;
    const ls_cpu_token *token = &self->tokens[row];
    const int entry = token->slot->tokens[token->position] - args->plain.vocabulary_first;
    const size_t width = table->inputs;
    for (int i = 0; i < table->inputs; i++) {
        float value = 0;
        if (entry >= 0 && entry < table->outputs)
            value = table->layout == LS_LAYOUT_DENSE
                        ? ls_dtype_read(table->data, table->dtype, entry * width + i)
                        : ls_matrix_weight(table->matrices, entry, i);
        if (entry >= 0 && entry < args->entries)
            value = ls_delta_look_up(image, &deltas[0], LS_F32, entry, i, width, value);
        value *= args->plain.scale != 0 ? args->plain.scale : 1;
        if (positions)
            value += ls_delta_look_up(image, &deltas[1], LS_F32, token->position, i, width,
                                      positions[token->position * width + i]);
        ((float *)args->plain.out)[row * width + i] = value;
    }
}

static ls_status amend_embed(void *context, const ls_amend_embed_args *args, ls_error *err)
{
    (void)err;
    const int rows = ls_cpu_live_rows(context, args->plain.rows);
    ls_cpu_parallel(context, embed_row, args, rows, 256.0 * rows * args->plain.table.inputs);
    return LS_OK;
}

static void norm_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_amend_norm_args *args = shared;
    const ls_norm_args *plain = &args->plain;
    const char *image = self->adapters->rows[args->kind].images[row];
    const ls_delta *delta = image ? ls_deltas_of(image) + args->delta : NULL;
    const size_t first = (size_t)row * plain->width;
    float *out = (float *)args->out + first;
    if (delta && ls_delta_acts(delta)) {
        ls_cpu_norm_terms terms = {delta->whole ? (const void *)(image + delta->whole)
                                                : plain->gain,
                                   delta->bias ? (const void *)(image + delta->bias) : plain->bias,
                                   plain->gain_offset, plain->epsilon, plain->centered};
        self->isa->normalize(&terms, (const float *)plain->residual + first, plain->width, out);
    } else if (args->out != plain->out) {
        memcpy(out, (const float *)plain->out + first, plain->width * sizeof *out);
    }
}

static ls_status amend_norm(void *context, const ls_amend_norm_args *args, ls_error *err)
{
    (void)err;
    const int rows = ls_cpu_live_rows(context, args->plain.rows);
    ls_cpu_parallel(context, norm_row, args, rows, 8.0 * rows * args->plain.width);
    return LS_OK;
}

static void widen_row(ls_cpu *self, const void *shared, int row, int thread)
{
    (void)thread;
    const ls_widen_args *args = shared;
    const char *image = args->assigned ? self->adapters->rows[args->kind].images[row] : NULL;
    const int known =
        (image ? ((const ls_image_header *)image)->vocabulary : args->vocabulary) - args->ids.first;
    float *out = args->out + (size_t)row * args->ids.count;
    memmove(out, args->in + (size_t)row * args->in_width, args->in_width * sizeof *out);
    for (int i = LS_MAX(LS_MIN(known, args->in_width), 0); i < args->ids.count; i++)
        out[i] = i < known ? 0 : -INFINITY;
}

static ls_status widen(void *context, const ls_widen_args *args, ls_error *err)
{
    (void)err;
    const int rows = ls_cpu_live_rows(context, args->rows);
    ls_cpu_parallel(context, widen_row, args, rows, 4.0 * rows * args->ids.count);
    return LS_OK;
}

const ls_adapter_ops ls_cpu_adapter_ops = {
    .configure = configure,
    .install = install,
    .assign = assign,
    .amend = amend,
    .amend_embed = amend_embed,
    .amend_norm = amend_norm,
    .widen = widen,
    .experts = ls_cpu_adapted_experts,
};
