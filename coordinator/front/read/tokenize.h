/* coordinator/front/read/tokenize.h: the operations that need no engine. From any thread. */
#pragma once
#include "coordinator/front/served.h"

/* Each appends the body of its `done`. */
ls_status ls_answer_tokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                             ls_refusal *refusal);
ls_status ls_answer_detokenize(const ls_served *served, const json_t *body, ls_buffer *out,
                               ls_refusal *refusal);
