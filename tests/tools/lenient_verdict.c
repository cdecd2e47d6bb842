/* Linked into a copy of the program in place of the CPU's accept: a deliberately wrong rule, which
 * forgives one wrong draft in three. The test of the sampled distribution must notice. */
#include "common/random.h"
#include "kernels/cpu/cpu.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
ls_status __real_ls_cpu_accept(void *context, ls_error *err);
ls_status __wrap_ls_cpu_accept(void *context, ls_error *err);

ls_status __wrap_ls_cpu_accept(void *context, ls_error *err)
{
    ls_cpu *self = context;
    ls_output *outputs = ls_cpu_current_result(self)->outputs;
    for (const ls_cpu_verdict *it = self->verdicts; it < self->verdicts + self->verdict_count;
         it++) {
        for (int i = 0; i < it->draft_count; i++) {
            if (ls_random(~it->slot->sampling.seed, it->position + i) % 3 == 0)
                outputs[it->output + i].token = it->slot->tokens[it->position + i];
        }
    }
    return __real_ls_cpu_accept(context, err);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
