/* common/buffer.h: growing bytes. {0} is an empty buffer. Once anything is appended, a NUL follows
 * the last byte, so that text can be read as a C string. */
#pragma once
#include "common/base.h"

typedef struct ls_buffer {
    char *data;
    size_t size, capacity;
} ls_buffer;

/* Grows by size bytes and returns them, unset. Earlier pointers into the buffer become invalid. */
void *ls_buffer_extend(ls_buffer *self, size_t size);

void ls_buffer_append(ls_buffer *self, const void *bytes, size_t size);
void ls_buffer_append_text(ls_buffer *self, const char *text);
void ls_buffer_append_format(ls_buffer *self, const char *format, ...) LS_PRINTF(2, 3);

/* Keeps the first size bytes, and the capacity. */
void ls_buffer_truncate(ls_buffer *self, size_t size);

/* "" for an empty buffer. */
const char *ls_buffer_text(const ls_buffer *self);

/* Leaves an empty buffer. */
void ls_buffer_free(ls_buffer *self);

/* Makes room for so many more bytes, so that appending them moves nothing. */
void ls_buffer_reserve(ls_buffer *self, size_t size);

/* Frees an ls_buffer * that is itself on the heap; it fits ls_queue_destroy. */
void ls_buffer_destroy(void *buffer);
