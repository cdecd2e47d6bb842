/* coordinator/batch/output/writer.h: a batch's output, under its lock. Each record is in the file,
 * whole, when its call returns, so a job that is killed loses none. Every failure to write is
 * LS_ERR_OUTPUT. */
#pragma once
#include "coordinator/batch/output/new_file.h"
#include "coordinator/batch/output/results.h"

typedef struct ls_batch_writer ls_batch_writer;

/* "-" is standard output. Borrows the path. Creates a file that is missing and changes none.
 * LS_ERR_BUSY if another job is writing it. */
ls_status ls_batch_writer_open(const char *path, ls_batch_writer **out, ls_error *err);

/* For reading; -1 unless the output is a regular file, which alone can be resumed. */
int ls_batch_writer_file(const ls_batch_writer *self);

/* Before adding to a file that has these results: leaves only their records in it, or with
 * drop_errors only those that are no errors. Keeps *results true. */
ls_status ls_batch_writer_tidy(ls_batch_writer *self, ls_batch_results *results, bool drop_errors,
                               ls_error *err);

/* Commits a draft of the file, and goes on with that one. */
ls_status ls_batch_writer_replace(ls_batch_writer *self, ls_new_file *draft, ls_error *err);

ls_status ls_batch_writer_add(ls_batch_writer *self, const json_t *record, ls_error *err);
ls_status ls_batch_writer_add_line(ls_batch_writer *self, const ls_buffer *line, ls_error *err);

/* Waits for the disk: a network file system may report a full one only here. Fails too if the file
 * was removed, or changed by another. */
ls_status ls_batch_writer_sync(ls_batch_writer *self, ls_error *err);

/* Clears *self, which may be NULL. */
void ls_batch_writer_close(ls_batch_writer **self);
