#include "rank/step.h"

ls_plan_totals ls_plan_totals_of(const ls_plan *plan)
{
    ls_plan_totals totals = {0};
    for (const ls_row *row = plan->rows; row < plan->rows + plan->row_count; row++) {
        totals.tokens += row->token_count;
        totals.outputs += row->output_count;
        totals.samples |= row->sample;
    }
    return totals;
}

bool ls_plan_has_result(const ls_plan *plan)
{
    for (int i = 0; i < plan->command_count; i++) {
        if (plan->commands[i].kind == LS_COMMAND_AWAIT_ADAPTER)
            return true;
    }
    return plan->row_count > 0;
}

ls_status ls_run_model(const ls_transformer *model, const ls_plan *plan, bool recorded,
                       ls_error *err)
{
    if (plan->bucket > 0 && recorded)
        return model->backend.ops->replay(model->backend.context, err);
    if (plan->bucket > 0)
        return ls_transformer_run(model, plan->bucket, plan->bucket, err);
    const ls_plan_totals totals = ls_plan_totals_of(plan);
    return ls_transformer_run(model, totals.tokens, totals.outputs, err);
}

int ls_bucket_below(int bound, const ls_capacity *capacity)
{
    int rows = LS_MIN(bound - 1, LS_MIN(ls_step_samples(capacity), capacity->step_tokens));
    while (rows > 0 && ls_bucket_for(rows, capacity) != rows)
        rows--;
    return rows;
}
