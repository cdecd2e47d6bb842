/* coordinator/jinja/run.h: the memory, the limits and the way out of one compilation or render.
 *
 * Nearly every operation of a dynamic language can fail. So that each reads as plain code, failure
 * is a long jump out of the run. Nothing leaks, because a run owns no resource but its arena: code
 * that takes a jinja_run must not call malloc, lock or open anything. */
#pragma once
#include <setjmp.h>

#include "common/status.h"
#include "coordinator/jinja/jinja.h"

/* {0} is empty. */
typedef struct jinja_arena {
    struct jinja_block *blocks;
    char *spare;
    size_t spare_size, total_size;
} jinja_arena;

typedef struct jinja_run {
    jinja_arena *arena;
    size_t steps;
    int depth;
    int line; /* Of the template, for messages; 0 outside it. */
    ls_error *err;
    jmp_buf escape;
} jinja_run;

/* Calls work with a new run. What it allocates stays in the arena, after a failure too. */
ls_status jinja_attempt(jinja_arena *arena, void (*work)(jinja_run *run, void *context),
                        void *context, ls_error *err);

void jinja_arena_free(jinja_arena *arena);

__attribute__((noreturn)) void jinja_fail(jinja_run *run, const char *format, ...) LS_PRINTF(2, 3);

/* Zeroed. */
__attribute__((returns_nonnull)) void *jinja_alloc(jinja_run *run, size_t count, size_t size);
#define JINJA_NEW(run, type, count) ((type *)jinja_alloc(run, count, sizeof(type)))

/* Whatever loops without allocating must spend, so that the limit on steps bounds the time. */
void jinja_spend(jinja_run *run, size_t steps);

/* For a pass over bytes at about the speed of memcmp. */
void jinja_spend_bytes(jinja_run *run, size_t size);

/* Whatever recurses does so between these two. Entering costs a step. */
void jinja_enter(jinja_run *run);
void jinja_leave(jinja_run *run);
