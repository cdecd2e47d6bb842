/* checkpoint/hub/listing.h: the names of a model's files, for those that cannot be guessed.
 * Each is appended to a buffer with a NUL after it, in order. */
#pragma once
#include "checkpoint/hub/download.h"
#include "common/buffer.h"

/* The files in a folder and, to this depth, in its subfolders. */
void ls_hub_list_folder(const char *folder, int depth, ls_buffer *names);

/* Those of the source's commit; with no connection, those that the cache holds. */
ls_status ls_hub_list_commit(const ls_hub_source *source, ls_hub_http *http, bool hurry,
                             ls_buffer *names, ls_error *err);

/* The first name after `after`, or from the start for NULL, that matches the shell pattern. */
const char *ls_hub_next_match(const ls_buffer *names, const char *after, const char *pattern);
