/* checkpoint/weights/excerpt.h: the rows of a module's bulk that some outputs need, in memory.
 * Reads are few and large, and a tensor that is stored by columns is turned as it is read. */
#pragma once
#include "checkpoint/weights/part.h"
#include "common/buffer.h"

/* Start with zeros. Its memory is used again by each read. */
typedef struct ls_excerpt {
    ls_bulk bulk;
    ls_buffer slots; /* For each row of the bulk, an int32_t: its place in rows, or -1. */
    ls_buffer rows, strip;
} ls_excerpt;

ls_status ls_excerpt_read(ls_excerpt *self, const ls_tensors *tensors, const ls_part *part,
                          ls_range outputs, ls_error *err);

/* By the module's output. */
const uint8_t *ls_excerpt_row(const ls_excerpt *self, int32_t output);

void ls_excerpt_free(ls_excerpt *self);

/* Empties the buffer, and returns this many bytes of it, unset. */
void *ls_buffer_reuse(ls_buffer *buffer, size_t size);

/* Reads `size` bytes from each of `count` places in a tensor, `stride` apart, and joins them. */
ls_status ls_read_strided(const ls_tensors *tensors, const ls_tensor *tensor, int64_t start,
                          int64_t stride, int64_t count, size_t size, void *to, ls_error *err);
