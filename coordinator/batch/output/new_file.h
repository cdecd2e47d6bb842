/* coordinator/batch/output/new_file.h: a file that takes another's place whole, or not at all.
 * Every failure to write is LS_ERR_OUTPUT. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

#define LS_NEW_FILE_SUFFIX ".draft"

/* Starts as {0}; free it even after a failure. */
typedef struct ls_new_file {
    char *path, *target;
    int fd; /* For appending. It may be locked, and duplicated to outlive the draft. */
    ls_buffer pending;
} ls_new_file;

/* Its name is fixed, so that kills leave at most one behind: hold the output's lock. It gets the
 * target's permissions, and a target that is a link stays one. */
ls_status ls_new_file_open(const char *target, ls_new_file *out, ls_error *err);

ls_status ls_new_file_add(ls_new_file *self, const void *bytes, size_t size, ls_error *err);

/* Returns once the disk has the bytes and the new name. */
ls_status ls_new_file_commit(ls_new_file *self, ls_error *err);

/* Removes a draft that was not committed. */
void ls_new_file_free(ls_new_file *self);

ls_status ls_write_all(int fd, const void *bytes, size_t size, const char *name, ls_error *err);

/* With errno's cause, and its cure. */
ls_status ls_fail_to_write(const char *name, ls_error *err);
