/* coordinator/batch/input/reader.h: cuts a batch's input into the texts of its requests, in bounded
 * memory. They are lines, however those end; or the elements of a JSON array; or indented objects,
 * one after another. Byte-order marks and blank lines are skipped. */
#pragma once
#include "common/status.h"
#include "coordinator/batch/skim.h"

typedef struct ls_batch_reader ls_batch_reader;

typedef enum ls_batch_line_kind {
    LS_BATCH_LINE_TEXT,
    LS_BATCH_LINE_TOO_LONG, /* Skipped, up to its end; its text is empty. */
    LS_BATCH_LINE_PENDING,  /* A pipe has no whole request yet. */
    LS_BATCH_LINE_END,
} ls_batch_line_kind;

typedef struct ls_batch_line {
    ls_batch_line_kind kind;
    int64_t number;    /* Of the line on which it starts: from 1, as an editor counts. */
    bool is_element;   /* Of an array or a run of indented objects, and so not a line of its own. */
    ls_json_span text; /* Without space around it. Borrowed until the next call. */
} ls_batch_line;

/* Reads on from where the descriptor stands. Borrows it, and the name, which is for messages. */
ls_batch_reader *ls_batch_reader_create(int fd, const char *name, size_t line_bytes_max);

/* Waits up to `seconds` for a pipe. Fails only for a fault after which no request can be found. */
ls_status ls_batch_reader_next(ls_batch_reader *self, double seconds, ls_batch_line *out,
                               ls_error *err);

/* Clears *self, which may be NULL. */
void ls_batch_reader_destroy(ls_batch_reader **self);
