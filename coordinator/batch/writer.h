/* coordinator/batch/writer.h: a batch's output. Each record is in the file, whole, when its call
 * returns, so a job that is killed loses none. Every failure to write is LS_ERR_OUTPUT. */
#pragma once
#include <jansson.h>

#include "common/status.h"

typedef struct ls_batch_writer ls_batch_writer;

/* "-" is standard output. Borrows the path. A file that holds anything, or that another job is
 * writing, is left as it is and refused with LS_ERR_OPTION. */
ls_status ls_batch_writer_open(const char *path, ls_batch_writer **out, ls_error *err);

ls_status ls_batch_writer_add(ls_batch_writer *self, const json_t *record, ls_error *err);

/* Waits for the disk. A network file system may report a full disk only here. */
ls_status ls_batch_writer_sync(ls_batch_writer *self, ls_error *err);

/* Clears *self, which may be NULL. */
void ls_batch_writer_close(ls_batch_writer **self);
