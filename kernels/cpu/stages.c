/* kernels/cpu/stages.c: hidden states on to the next pipeline stage, and tokens back to the first.
 */
#include "kernels/cpu/cpu.h"

static ls_status receive_counted(const ls_cpu *self, ls_hop hop, int stage, void *bytes,
                                 size_t size, ls_error *err)
{
    const ls_collectives *stages = self->options.stages;
    ls_progress_add(&self->options.progress->hops[hop], 1);
    LS_TRY(stages->receive(stages->context, stage, bytes, size, err));
    ls_progress_add(&self->options.progress->hops[hop], 1);
    return LS_OK;
}

ls_status ls_cpu_receive(void *context, void *values, size_t count, ls_error *err)
{
    const ls_cpu *self = context;
    return receive_counted(self, LS_HOP_RECEIVE, self->options.stages->rank - 1, values,
                           count * sizeof(float), err);
}

ls_status ls_cpu_send(void *context, const void *values, size_t count, ls_error *err)
{
    const ls_backend_options *options = &((ls_cpu *)context)->options;
    const ls_collectives *stages = options->stages;
    ls_progress_add(&options->progress->hops[LS_HOP_SEND], 1);
    LS_TRY(stages->send(stages->context, stages->rank + 1, values, count * sizeof(float), err));
    ls_progress_add(&options->progress->hops[LS_HOP_SEND], 1);
    return LS_OK;
}

ls_status ls_cpu_hand_back(void *context, int32_t outputs, ls_error *err)
{
    ls_cpu *self = context;
    for (int32_t i = 0; i < outputs; i++) {
        const ls_cpu_token *token = &self->tokens[self->outputs[i]];
        self->handed[i] = (ls_handed_token){.slot = (int32_t)(token->slot - self->slots),
                                            .generation = token->slot->generation,
                                            .position = token->position + 1,
                                            .token = token->slot->tokens[token->position + 1]};
    }
    const ls_collectives *stages = self->options.stages;
    ls_progress_add(&self->options.progress->hops[LS_HOP_HAND_BACK], 2);
    return stages->post(stages->context, 0, self->handed, outputs * sizeof *self->handed, err);
}

ls_status ls_cpu_take_back(void *context, int32_t outputs, ls_error *err)
{
    ls_cpu *self = context;
    LS_TRY(receive_counted(self, LS_HOP_TAKE_BACK, self->options.stages->rank_count - 1,
                           self->handed, outputs * sizeof *self->handed, err));
    for (const ls_handed_token *it = self->handed; it < self->handed + outputs; it++) {
        if (self->slots[it->slot].generation == it->generation)
            self->slots[it->slot].tokens[it->position] = it->token;
    }
    return LS_OK;
}
