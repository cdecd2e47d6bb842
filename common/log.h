/* common/log.h: lines on standard error, one write each, from any thread. */
#pragma once
#include "common/base.h"

typedef enum ls_log_level {
    LS_LOG_DEBUG,
    LS_LOG_INFO,
    LS_LOG_WARNING,
    LS_LOG_ERROR,
} ls_log_level;

/* Both are for start-up, before other threads log. The origin, as in "rank 1 on node7", is copied
 * and starts every later line. The level starts as LS_LOG_INFO. */
void ls_log_set_origin(const char *origin);
void ls_log_set_level(ls_log_level least);

/* Control characters are escaped, so text from users cannot forge a line or drive a terminal. */
void ls_log(ls_log_level level, const char *format, ...) LS_PRINTF(2, 3);
