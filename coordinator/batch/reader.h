/* coordinator/batch/reader.h: the lines of a batch's input, from a file or a pipe, in bounded
 * memory. Byte-order marks and blank lines are skipped, and the last line needs no newline. */
#pragma once
#include "common/status.h"

typedef struct ls_batch_reader ls_batch_reader;

typedef enum ls_batch_line_kind {
    LS_BATCH_LINE_TEXT,
    LS_BATCH_LINE_TOO_LONG, /* Skipped, up to its end. */
    LS_BATCH_LINE_PENDING,  /* A pipe has no whole line yet. */
    LS_BATCH_LINE_END,
} ls_batch_line_kind;

typedef struct ls_batch_line {
    ls_batch_line_kind kind;
    int64_t number;   /* From 1, as an editor counts. */
    const char *text; /* Borrowed until the next call; not terminated. */
    size_t size;
} ls_batch_line;

/* "-" is standard input. Borrows the path. A file that is plainly not UTF-8 JSON Lines is refused
 * here, and a pipe when its first bytes come. */
ls_status ls_batch_reader_open(const char *path, size_t line_bytes_max, ls_batch_reader **out,
                               ls_error *err);

/* Waits up to `seconds` for a pipe. */
ls_status ls_batch_reader_next(ls_batch_reader *self, double seconds, ls_batch_line *out,
                               ls_error *err);

/* Clears *self, which may be NULL. */
void ls_batch_reader_close(ls_batch_reader **self);
