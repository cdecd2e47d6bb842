#include <omp.h>

#include "kernels/cpu/cpu.h"

/* Some microseconds of work: about what it takes to start and join a team. */
#define COST_WORTH_THREADS 2e5

void ls_cpu_parallel(ls_cpu *self, ls_cpu_task *task, const void *args, int count, double cost)
{
    uint64_t *work = &self->options.progress->work;
    if (self->options.thread_count == 1 || count < 2 || cost < COST_WORTH_THREADS) {
        for (int i = 0; i < count; i++) {
            task(self, args, i, 0);
            ls_progress_add(work, 1);
        }
        return;
    }
    /* Always the whole team: OpenMP ends the threads that a smaller one leaves over. */
#pragma omp parallel for schedule(dynamic) num_threads(self->options.thread_count)
    for (int i = 0; i < count; i++) {
        task(self, args, i, omp_get_thread_num());
        ls_progress_add(work, 1);
    }
}
