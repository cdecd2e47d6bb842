#include "common/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

void *ls_buffer_extend(ls_buffer *self, size_t size)
{
    size_t needed = self->size + size + 1;
    assert(needed > size);
    if (!self->data || needed > self->capacity) {
        self->capacity = LS_MAX(LS_MAX(needed, 2 * self->capacity), 32);
        self->data = ls_resize(self->data, self->capacity, 1);
    }
    char *added = self->data + self->size;
    self->size += size;
    self->data[self->size] = '\0';
    return added;
}

void ls_buffer_reserve(ls_buffer *self, size_t size)
{
    ls_buffer_extend(self, size);
    ls_buffer_truncate(self, self->size - size);
}

void ls_buffer_append(ls_buffer *self, const void *bytes, size_t size)
{
    void *added = ls_buffer_extend(self, size);
    if (size > 0)
        memcpy(added, bytes, size);
}

void ls_buffer_append_text(ls_buffer *self, const char *text)
{
    ls_buffer_append(self, text, strlen(text));
}

void ls_buffer_append_format(ls_buffer *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    assert(length >= 0);
    va_start(arguments, format);
    vsnprintf(ls_buffer_extend(self, length), (size_t)length + 1, format, arguments);
    va_end(arguments);
}

void ls_buffer_truncate(ls_buffer *self, size_t size)
{
    assert(size <= self->size);
    self->size = size;
    if (self->data)
        self->data[size] = '\0';
}

const char *ls_buffer_text(const ls_buffer *self)
{
    return self->data ? self->data : "";
}

void ls_buffer_free(ls_buffer *self)
{
    free(self->data);
    *self = (ls_buffer){0};
}

void ls_buffer_destroy(void *buffer)
{
    ls_buffer_free(buffer);
    free(buffer);
}
