/* kernels/cpu/drafts.c: accepts drafts, and opens the context of a draft model. */
#include "common/memory.h"
#include "kernels/cpu/cpu.h"
#include "kernels/sampling/verify.h"

ls_status ls_cpu_accept(void *context, ls_error *err)
{
    (void)err;
    ls_cpu *self = context;
    ls_output *outputs = ls_cpu_current_result(self)->outputs;
    for (const ls_cpu_verdict *it = self->verdicts; it < self->verdicts + self->verdict_count;
         it++) {
        ls_cpu_slot *slot = it->slot;
        slot->cursor = it->position + ls_verify_drafts(slot->tokens + it->position, it->draft_count,
                                                       outputs + it->output);
        slot->lag = it->planned_end - slot->cursor;
    }
    return LS_OK;
}

void ls_cpu_list_proposals(ls_cpu *self)
{
    ls_cpu_result *result = ls_cpu_current_result(self);
    result->proposal_count = 0;
    for (const ls_cpu_verdict *it = self->verdicts; it < self->verdicts + self->verdict_count;
         it++) {
        for (int i = 1; i <= it->proposals; i++)
            result->proposals[result->proposal_count++] = it->slot->tokens[it->slot->cursor + i];
    }
}

ls_status ls_cpu_open_drafter(void *context, const ls_backend_shape *shape, void **out,
                              ls_error *err)
{
    const ls_cpu *target = context;
    ls_cpu *self = *out = LS_NEW(ls_cpu, 1);
    *self = (ls_cpu){.options = target->options, .isa = target->isa, .target = target};
    return ls_cpu_configure(self, shape, err);
}
