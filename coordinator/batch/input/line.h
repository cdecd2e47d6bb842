/* coordinator/batch/input/line.h: from a line in OpenAI's batch format, or a bare body, to a
 * request. Only the envelope is checked: the body is the coordinator's to judge. */
#pragma once
#include "coordinator/batch/input/input.h"

typedef struct ls_batch_request {
    const char *op; /* "completion" or "chat". */
    json_t *body;
    const char *code; /* After a failure: the error record's. */
} ls_batch_request;

/* Free *out after a failure too. The message is valid UTF-8, whatever the line holds. */
ls_status ls_batch_line_parse(const ls_batch_item *item, ls_batch_request *out, ls_error *err);
void ls_batch_request_free(ls_batch_request *self);
