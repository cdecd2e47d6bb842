/* kernels/cuda/drafts.cu: accepts drafts, and reports those that a draft model proposes.
 * Mapping: a thread for each row that speculates. */
#include "kernels/cuda/operations.cuh"
#include "kernels/cuda/primitives.cuh"
#include "kernels/sampling/verify.h"

namespace ls
{
namespace
{

__global__ void accept_rows(step_state step, int count)
{
    const int index = blockIdx.x * WARP + threadIdx.x;
    const step_verdict it = step.verdicts[min(index, count - 1)];
    ls_output *outputs = step.header->results + it.output;
    await_inputs();
    if (index >= count)
        return;
    const int cursor = it.position + ls_verify_drafts(step.history(it.slot) + it.position,
                                                      it.draft_count, outputs);
    step.ends[it.slot] = {cursor, it.planned_end - cursor};
}

__global__ void report_rows(step_state step, int count, int32_t *proposals)
{
    const int index = blockIdx.x * WARP + threadIdx.x;
    await_inputs();
    if (index >= count)
        return;
    const step_verdict it = step.verdicts[index];
    const int *drafts = step.history(it.slot) + step.ends[it.slot].cursor + 1;
    for (int i = 0; i < it.proposals.count; i++)
        proposals[it.proposals.first + i] = drafts[i];
}

grid for_verdicts(const device &self)
{
    return {(unsigned)LS_CEIL_DIV(self.sizes.verdicts, WARP), WARP};
}

} // namespace

ls_status accept(void *context, ls_error *err)
{
    device &self = device_of(context);
    self.chained = false;
    return launch(self, err, accept_rows, for_verdicts(self), self.state, self.sizes.verdicts);
}

ls_status report_proposals(device &self, int32_t *proposals, ls_error *err)
{
    self.chained = false;
    return launch(self, err, report_rows, for_verdicts(self), self.state, self.sizes.verdicts,
                  proposals);
}

} // namespace ls
