/* common/memory.h: host allocations of bounded size. They never return NULL: when the host is out
 * of memory they say so and exit with 70. Release with free(). Weights and caches, whose size the
 * user chooses, come from a backend, which can fail. */
#pragma once
#include "common/base.h"

#define LS_ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

/* Zeroed. A count of 0 is fine. */
LS_ALLOCATES void *ls_alloc(size_t count, size_t size);
#define LS_NEW(type, count) ((type *)ls_alloc(count, sizeof(type)))

/* As realloc; the added part is not zeroed. */
LS_ALLOCATES void *ls_resize(void *memory, size_t count, size_t size);

LS_ALLOCATES char *ls_string_copy(const char *text);
LS_ALLOCATES char *ls_string_format(const char *format, ...) LS_PRINTF(1, 2);
