/* common/base.h: small macros for every folder, in C and in CUDA. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define LS_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LS_MAX(a, b) ((a) > (b) ? (a) : (b))
#define LS_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define LS_ROUND_UP(a, b) (LS_CEIL_DIV(a, b) * (b))
#define LS_PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

/* Marks a definition that the host and the GPU share. */
#ifdef __CUDACC__
#define LS_PORTABLE static inline __host__ __device__
#else
#define LS_PORTABLE static inline __attribute__((unused))
#endif

/* The half-open run [first, first + count). */
typedef struct ls_range {
    int32_t first, count;
} ls_range;
