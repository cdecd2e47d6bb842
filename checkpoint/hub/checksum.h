/* checkpoint/hub/checksum.h: checks a file against the hub's ETag for it. */
#pragma once
#include "common/progress.h"
#include "common/status.h"

/* An ETag of 64 hexadecimal digits is a SHA-256, and one of 40 is git's id of the blob. Any other,
 * from a mirror, matches every file. The path is for messages; progress may be NULL. */
ls_status ls_hub_checksum_verify(int fd, const char *path, const char *etag, ls_progress *progress,
                                 bool *matches, ls_error *err);
