/* coordinator/batch/input/decoder.h: the bytes of a file or a pipe as UTF-8, a piece at a time,
 * whether they are gzipped or not and in UTF-8, -16 or -32. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

typedef struct ls_decoder ls_decoder;

typedef enum ls_flow {
    LS_FLOW_MOVED,   /* Something was read, though perhaps no text came of it yet. */
    LS_FLOW_WAITING, /* A pipe had nothing in time. */
    LS_FLOW_ENDED,
} ls_flow;

/* Borrows the descriptor, and the name, which is for messages. */
ls_decoder *ls_decoder_create(int fd, const char *name);

/* Appends a bounded piece, waiting up to `seconds` for a pipe. A unit that is no character becomes
 * the byte 0xFF, which spoils only its own line. */
ls_status ls_decoder_read(ls_decoder *self, double seconds, ls_buffer *text, ls_flow *flow,
                          ls_error *err);

/* Clears *self, which may be NULL. */
void ls_decoder_destroy(ls_decoder **self);
