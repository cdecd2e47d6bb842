/* common/file.h: whole small files. */
#pragma once
#include "common/buffer.h"
#include "common/status.h"

/* Follows links, so a dangling one does not exist. */
bool ls_file_exists(const char *path);

/* Appends the file, which may be a pipe, to out. Refuses more than size_max bytes. */
ls_status ls_file_read(const char *path, size_t size_max, ls_buffer *out, ls_error *err);
