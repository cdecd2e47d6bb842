/* coordinator/batch/line.h: from a line in OpenAI's batch format, or a bare body, to a request.
 * Only the envelope is checked: the body is the coordinator's to judge. */
#pragma once
#include <jansson.h>

#include "common/status.h"

typedef struct ls_batch_request {
    json_t *custom_id; /* A string or an integer; NULL if the line has none that can be used. */
    const char *op;    /* "completion" or "chat". */
    json_t *body;
    const char *code; /* After a failure: the error record's. */
} ls_batch_request;

/* Free *out after a failure too, when it may still have the line's custom_id. The message is valid
 * UTF-8, whatever the line holds. */
ls_status ls_batch_line_parse(const char *text, size_t size, ls_batch_request *out, ls_error *err);
void ls_batch_request_free(ls_batch_request *self);
