#include "cli/commands/bench/null_model.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"

static char last_plan; /* Its address ends the thread. */

ls_status ls_null_model_answer(const ls_capacity *capacity, const ls_buffer *bytes, ls_buffer *out,
                               ls_error *err)
{
    ls_plan plan;
    LS_TRY(ls_plan_decode(bytes->data, bytes->size, capacity, &plan, err));
    if (plan.row_count == 0)
        return LS_OK;
    int32_t *counts = LS_NEW(int32_t, plan.row_count);
    ls_output *outputs = LS_NEW(ls_output, capacity->step_outputs);
    ls_result result = {
        .step = plan.step, .row_count = plan.row_count, .row_outputs = counts, .outputs = outputs};
    for (int row = 0; row < plan.row_count; row++) {
        counts[row] = plan.rows[row].output_count;
        for (int i = 0; i < counts[row]; i++, result.output_count++)
            outputs[result.output_count].token =
                (int32_t)(ls_random(plan.step, result.output_count) % capacity->sampled_vocabulary);
    }
    ls_result_encode(&result, out);
    free(counts);
    free(outputs);
    return LS_OK;
}

static void *answer_plans(void *argument)
{
    ls_null_replica *self = argument;
    for (void *plan; (plan = ls_queue_pop(self->plans, 3600)) != &last_plan;) {
        if (!plan)
            continue;
        ls_buffer *result = LS_NEW(ls_buffer, 1);
        ls_error err;
        /* The engine stops on an empty result. */
        bool bad = ls_null_model_answer(&self->capacity, plan, result, &err) != LS_OK;
        if (bad)
            ls_log(LS_LOG_ERROR, "%s", err.message);
        if (bad || result->size > 0)
            ls_queue_push(self->results, result);
        else
            ls_buffer_destroy(result);
        ls_buffer_destroy(plan);
    }
    return NULL;
}

ls_status ls_null_replica_start(const ls_capacity *capacity, ls_null_replica *out, ls_error *err)
{
    *out = (ls_null_replica){.capacity = *capacity};
    LS_TRY(ls_queue_create(&out->plans, err));
    LS_TRY(ls_queue_create(&out->results, err));
    return ls_thread_start(&out->thread, "ls-null-model", answer_plans, out, err);
}

void ls_null_replica_stop(ls_null_replica *self)
{
    if (self->thread.joinable) {
        ls_queue_push(self->plans, &last_plan);
        ls_thread_join(&self->thread);
    }
    ls_queue_destroy(&self->plans, ls_buffer_destroy);
    ls_queue_destroy(&self->results, ls_buffer_destroy);
}
