#include "coordinator/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"

#ifndef __has_feature
#define __has_feature(name) 0
#endif

/* A sanitizer sees an overrun only if each allocation is a block of its own. */
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define SHARED_SIZE_MAX 0
#else
#define SHARED_SIZE_MAX 2048
#endif

enum {
    BLOCK_SIZE = 32768,
    ALIGNMENT = 8,
    BYTES_PER_STEP = 16
};

struct jinja_block {
    struct jinja_block *next;
    _Alignas(ALIGNMENT) char bytes[];
};

ls_status jinja_attempt(jinja_arena *arena, void (*work)(jinja_run *run, void *context),
                        void *context, ls_error *err)
{
    jinja_run run = {.arena = arena, .err = err};
    if (setjmp(run.escape) != 0)
        return LS_ERR_INPUT;
    work(&run, context);
    return LS_OK;
}

void jinja_arena_free(jinja_arena *arena)
{
    for (struct jinja_block *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (jinja_arena){0};
}

void jinja_fail(jinja_run *run, const char *format, ...)
{
    /* Longer than a message, so that the cut is the one made between characters. */
    char cause[2 * sizeof run->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    ls_error_record(run->err, LS_ERR_INPUT, "line %d: %s", LS_MAX(run->line, 1), cause);
    longjmp(run->escape, 1);
}

static char *add_block(jinja_run *run, size_t count, size_t size)
{
    jinja_arena *arena = run->arena;
    if (count > (LS_JINJA_MEMORY_MAX - arena->total_size) / size)
        jinja_fail(run, "the template needs over %d MiB of memory, the limit",
                   LS_JINJA_MEMORY_MAX >> 20);
    arena->total_size += count * size;
    struct jinja_block *block = ls_alloc(1, sizeof *block + count * size);
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *jinja_alloc(jinja_run *run, size_t count, size_t size)
{
    count = LS_MAX(count, 1);
    if (count > SHARED_SIZE_MAX / size)
        return add_block(run, count, size);

    jinja_arena *arena = run->arena;
    size_t total = LS_ROUND_UP(count * size, ALIGNMENT);
    if (!arena->spare || total > arena->spare_size) {
        arena->spare = add_block(run, BLOCK_SIZE, 1);
        arena->spare_size = BLOCK_SIZE;
    }
    char *memory = arena->spare;
    arena->spare += total;
    arena->spare_size -= total;
    return memory;
}

void jinja_spend(jinja_run *run, size_t steps)
{
    if (steps > LS_JINJA_STEPS_MAX - run->steps)
        jinja_fail(run, "the template takes over %d steps, the limit", LS_JINJA_STEPS_MAX);
    run->steps += steps;
}

void jinja_spend_bytes(jinja_run *run, size_t size)
{
    jinja_spend(run, size / BYTES_PER_STEP);
}

void jinja_enter(jinja_run *run)
{
    jinja_spend(run, 1);
    if (++run->depth > LS_JINJA_DEPTH_MAX)
        jinja_fail(run, "the template or its data nests over %d deep, the limit",
                   LS_JINJA_DEPTH_MAX);
}

void jinja_leave(jinja_run *run)
{
    run->depth--;
}
