/* coordinator/front/request_log.h: the line of --enable-log-requests. From any thread. */
#pragma once
#include <jansson.h>

#include "common/base.h"

typedef struct ls_request_logging {
    bool enabled;
    int prompt_length; /* In characters. With 0, none of the client's text is logged. */
} ls_request_logging;

/* For the body of a completion or a chat that was accepted. */
void ls_request_log(ls_request_logging logging, const json_t *body);
