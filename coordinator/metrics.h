/* coordinator/metrics.h: what Prometheus is told, under vLLM's names. For one thread.
 * As in vLLM, each choice of a request counts as a request. */
#pragma once
#include <jansson.h>

#include "common/buffer.h"
#include "coordinator/schedule/terms.h"

typedef struct ls_metrics ls_metrics;

/* The times of one sequence, by ls_clock_now. Set the first two, and leave the rest 0. */
typedef struct ls_timeline {
    double arrival;
    int32_t prompt_tokens;
    int32_t sampled_tokens;
    double first_token, last_token;
} ls_timeline;

/* The caller frees the result with free(). */
ls_metrics *ls_metrics_create(void);

/* A step has brought the sequence `count` tokens, which may be none. */
void ls_metrics_note_tokens(ls_metrics *self, ls_timeline *sequence, int32_t count, double now);

/* Once for each sequence. */
void ls_metrics_note_finish(ls_metrics *self, const ls_timeline *sequence, ls_finish finish,
                            double now);

/* Appends Prometheus's text format. `status` is the reply of that operation. */
void ls_metrics_format(const ls_metrics *self, const json_t *status, ls_buffer *out);
