/* coordinator/batch/input/input.h: a batch's requests, each with its place, its id and its digest.
 * Results on disk depend on how those three are found, so docs/batch-state.md fixes that. */
#pragma once
#include "coordinator/batch/input/reader.h"

#define LS_DIGEST_BYTES 16

typedef struct ls_batch_input ls_batch_input;

typedef struct ls_batch_item {
    ls_batch_line line; /* The rest is set only if this is a text, or too long. */
    int64_t place;      /* Among the requests of the whole file, from 1. */
    uint64_t digest;    /* Of its text. */
    json_t *custom_id;  /* Its record's, which no other item has. Borrowed until the next call. */
    int64_t repeats;    /* The earlier line that has the id it asked for, or 0. */
} ls_batch_item;

/* What stands for the first so many requests. */
typedef struct ls_batch_prefix {
    int64_t requests;
    char digest[2 * LS_DIGEST_BYTES + 1];
} ls_batch_prefix;

/* "-" is standard input. Borrows the path. The caller owns *out, which is NULL on failure. */
ls_status ls_batch_input_open(const char *path, ls_batch_input **out, ls_error *err);

const char *ls_batch_input_name(const ls_batch_input *self);

/* Whether it can be read twice. */
bool ls_batch_input_is_file(const ls_batch_input *self);

/* Before any is read: copies a pipe, to its end, into a nameless file beside this path. */
ls_status ls_batch_input_spool(ls_batch_input *self, const char *beside, ls_error *err);

/* Waits up to `seconds` for a pipe. */
ls_status ls_batch_input_next(ls_batch_input *self, double seconds, ls_batch_item *out,
                              ls_error *err);

/* The same, but it waits for as long as it takes. False at the end, or with *status a failure. */
bool ls_batch_input_take(ls_batch_input *self, ls_batch_item *out, ls_status *status,
                         ls_error *err);

/* Of the requests that have been read. */
ls_batch_prefix ls_batch_input_prefix(const ls_batch_input *self);

/* For a file: starts again. */
void ls_batch_input_rewind(ls_batch_input *self);

/* Clears *self, which may be NULL. */
void ls_batch_input_close(ls_batch_input **self);
