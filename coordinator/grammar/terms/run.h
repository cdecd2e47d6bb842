/* coordinator/grammar/terms/run.h: the limits, the scratch memory and the way out of one
 * compilation or one mask. Any operation may pass a limit, so failure is a long jump out of the
 * run: code inside one holds no memory but the run's and the store's. */
#pragma once
#include <setjmp.h>

#include "common/status.h"

typedef struct grammar_run {
    int64_t steps; /* Left. */
    int depth;
    const char *excess; /* The message for a limit: its cause and cure. */
    struct run_block *blocks;
    char *spare;
    size_t spare_size, scratch_size;
    ls_error *err;
    jmp_buf escape;
} grammar_run;

/* Calls work, and frees its scratch memory. Runs do not nest. */
ls_status run_attempt(grammar_run *run, int64_t steps, const char *excess, void (*work)(void *),
                      void *context, ls_error *err);

__attribute__((noreturn)) void run_fail(grammar_run *run, const char *format, ...) LS_PRINTF(2, 3);
__attribute__((noreturn)) void run_exceed(grammar_run *run, const char *what);

/* Whatever loops must spend, so that the limit on steps bounds the time. */
LS_PORTABLE void run_spend(grammar_run *run, size_t steps)
{
    if ((run->steps -= (int64_t)steps) < 0)
        run_exceed(run, "time");
}

/* Whatever recurses does so between these two. */
void run_enter(grammar_run *run);
void run_leave(grammar_run *run);

/* Zeroed. */
__attribute__((returns_nonnull)) void *run_alloc(grammar_run *run, size_t count, size_t size);
#define RUN_NEW(run, type, count) ((type *)run_alloc(run, count, sizeof(type)))

__attribute__((returns_nonnull)) char *run_format(grammar_run *run, const char *format, ...)
    LS_PRINTF(2, 3);

/* Makes room for one more after `count` elements, of an array that only this function has grown. */
__attribute__((returns_nonnull)) void *run_grow(grammar_run *run, void *array, size_t count,
                                                size_t size);

/* Appends to any struct of `at` and `count` in scratch memory. {0} is empty. */
#define RUN_PUSH(run, list, ...)                                                                   \
    do {                                                                                           \
        __typeof__(*(list)->at) pushed_ = (__VA_ARGS__);                                           \
        (list)->at = run_grow(run, (list)->at, (list)->count, sizeof(__typeof__(pushed_)));        \
        (list)->at[(list)->count++] = pushed_;                                                     \
    } while (0)

typedef struct id_list {
    int32_t *at;
    size_t count;
} id_list;
