#include "coordinator/grammar/terms/run.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "coordinator/text/unicode/unicode.h"

enum {
    DEPTH_MAX = 1000,
    BLOCK_SIZE = 32 << 10,
    SCRATCH_MAX = 64 << 20,
};

struct run_block {
    struct run_block *next;
    max_align_t data[];
};

ls_status run_attempt(grammar_run *run, int64_t steps, const char *excess, void (*work)(void *),
                      void *context, ls_error *err)
{
    run->steps = steps;
    run->depth = 0;
    run->excess = excess;
    run->err = err;
    volatile ls_status status = LS_ERR_INPUT;
    if (setjmp(run->escape) == 0) {
        work(context);
        status = LS_OK;
    }
    while (run->blocks) {
        struct run_block *block = run->blocks;
        run->blocks = block->next;
        free(block);
    }
    run->spare_size = run->scratch_size = 0;
    return status;
}

void run_fail(grammar_run *run, const char *format, ...)
{
    char message[sizeof(run->err->message)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    /* A quotation may have been cut inside a character, and replies must be UTF-8. */
    for (size_t size = strlen(message), at = 0; at < size; at++) {
        at += ls_utf8_valid_size((ls_slice){message + at, size - at});
        if (at < size)
            message[at] = '?';
    }
    ls_error_record(run->err, LS_ERR_INPUT, "%s", message);
    longjmp(run->escape, 1);
}

void run_exceed(grammar_run *run, const char *what)
{
    run_fail(run, "the limit on %s was passed: %s", what, run->excess);
}

void run_enter(grammar_run *run)
{
    run_spend(run, 1);
    if (++run->depth > DEPTH_MAX)
        run_exceed(run, "nesting");
}

void run_leave(grammar_run *run)
{
    run->depth--;
}

void *run_alloc(grammar_run *run, size_t count, size_t size)
{
    if (count > SCRATCH_MAX / size)
        run_exceed(run, "memory");
    size = LS_ROUND_UP(LS_MAX(count * size, 1), sizeof(max_align_t));
    if (size > run->spare_size) {
        size_t block_size = LS_MAX(size, BLOCK_SIZE);
        if ((run->scratch_size += block_size) > SCRATCH_MAX)
            run_exceed(run, "memory");
        struct run_block *block = ls_alloc(1, sizeof(*block) + block_size);
        block->next = run->blocks;
        run->blocks = block;
        run->spare = (char *)block->data;
        run->spare_size = block_size;
    }
    run->spare += size;
    run->spare_size -= size;
    return run->spare - size;
}

char *run_format(grammar_run *run, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = run_alloc(run, size, 1);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *run_grow(grammar_run *run, void *array, size_t count, size_t size)
{
    if (count == 0)
        return run_alloc(run, 4, size);
    bool full = count >= 4 && (count & (count - 1)) == 0;
    return full ? memcpy(run_alloc(run, 2 * count, size), array, count * size) : array;
}
