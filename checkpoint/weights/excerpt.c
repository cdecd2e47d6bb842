#include "checkpoint/weights/excerpt.h"

#define STRIP 32 /* Stored rows that are turned at a time: enough to fill cache lines. */
#define SLACK 8

void *ls_buffer_reuse(ls_buffer *buffer, size_t size)
{
    ls_buffer_truncate(buffer, 0);
    return ls_buffer_extend(buffer, size);
}

ls_status ls_read_strided(const ls_tensors *tensors, const ls_tensor *tensor, int64_t start,
                          int64_t stride, int64_t count, size_t size, void *to, ls_error *err)
{
    if ((int64_t)size == stride)
        return ls_tensors_read(tensors, tensor, start, count * size, to, err);
    for (int64_t i = 0; i < count; i++)
        LS_TRY(
            ls_tensors_read(tensors, tensor, start + i * stride, size, (char *)to + i * size, err));
    return LS_OK;
}

/* Returns the least range of rows that has all the wanted ones. */
static ls_range assign_slots(ls_excerpt *self, const ls_part *part, ls_range outputs)
{
    int32_t count = LS_CEIL_DIV(part->module.matrix.outputs, self->bulk.row_outputs);
    int32_t *slots = ls_buffer_reuse(&self->slots, count * sizeof *slots);
    memset(slots, -1, count * sizeof *slots);
    int32_t first = count, last = 0, taken = 0;
    for (int32_t i = 0; i < outputs.count; i++) {
        int32_t row = ls_part_output(part, outputs.first + i) / self->bulk.row_outputs;
        slots[row] = 0;
        first = LS_MIN(first, row);
        last = LS_MAX(last, row);
    }
    for (int32_t row = first; row <= last; row++)
        slots[row] = slots[row] < 0 ? -1 : taken++;
    size_t size = taken * self->bulk.row_bytes;
    memset((char *)ls_buffer_reuse(&self->rows, size + SLACK) + size, 0, SLACK);
    return (ls_range){first, last + 1 - first};
}

static ls_status read_rows(ls_excerpt *self, const ls_tensors *tensors, ls_range span,
                           ls_error *err)
{
    const int32_t *slots = (const int32_t *)self->slots.data;
    const int64_t size = self->bulk.row_bytes;
    for (int32_t row = span.first, end = row + span.count, next; row < end; row = next + 1) {
        for (next = row; next < end && slots[next] >= 0;)
            next++;
        if (next > row)
            LS_TRY(ls_tensors_read(tensors, self->bulk.tensor, row * size, (next - row) * size,
                                   self->rows.data + slots[row] * size, err));
    }
    return LS_OK;
}

/* Inlined for each size of element. */
static inline __attribute__((always_inline)) void turn(ls_excerpt *self, ls_range span, int64_t at,
                                                       int64_t count, size_t size)
{
    const int32_t *slots = (const int32_t *)self->slots.data + span.first;
    for (int32_t column = 0; column < span.count; column++) {
        if (slots[column] < 0)
            continue;
        const char *from = self->strip.data + column * size;
        char *to = self->rows.data + slots[column] * self->bulk.row_bytes + at * size;
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * span.count * size, size);
    }
}

static ls_status read_columns(ls_excerpt *self, const ls_tensors *tensors, ls_range span,
                              ls_error *err)
{
    const ls_tensor *tensor = self->bulk.tensor;
    const int64_t size = self->bulk.transposed, height = self->bulk.row_bytes / size;
    const int64_t stride = tensor->size / height;
    void *strip = ls_buffer_reuse(&self->strip, size * span.count * STRIP);
    for (int64_t at = 0; at < height; at += STRIP) {
        int64_t count = LS_MIN(STRIP, height - at);
        LS_TRY(ls_read_strided(tensors, tensor, at * stride + span.first * size, stride, count,
                               span.count * size, strip, err));
        if (size == 4)
            turn(self, span, at, count, 4);
        else
            turn(self, span, at, count, 2);
    }
    return LS_OK;
}

ls_status ls_excerpt_read(ls_excerpt *self, const ls_tensors *tensors, const ls_part *part,
                          ls_range outputs, ls_error *err)
{
    self->bulk = part->module.bulk;
    ls_range span = assign_slots(self, part, outputs);
    return (self->bulk.transposed ? read_columns : read_rows)(self, tensors, span, err);
}

const uint8_t *ls_excerpt_row(const ls_excerpt *self, int32_t output)
{
    int32_t slot = ((const int32_t *)self->slots.data)[output / self->bulk.row_outputs];
    return (const uint8_t *)self->rows.data + slot * self->bulk.row_bytes;
}

void ls_excerpt_free(ls_excerpt *self)
{
    ls_buffer_free(&self->slots);
    ls_buffer_free(&self->rows);
    ls_buffer_free(&self->strip);
}
