/* kernels/cpu/swap.c: moves KV blocks between the cache and the swap space. A copy is bound by the
 * memory that the step itself is bound by, so it is done at once and not beside it. */
#include "kernels/cpu/cpu.h"

static void copy_piece(ls_cpu *self, const void *shared, int index, int thread)
{
    (void)self, (void)thread;
    const ls_block_copy *it = shared;
    char *device = it->device + index * it->stride, *host = it->host + index * it->size;
    memcpy(it->to_host ? host : device, it->to_host ? device : host, it->size);
}

ls_status ls_cpu_swap(void *context, const ls_swap_args *args, ls_error *err)
{
    (void)err;
    for (int i = 0; i < args->count; i++) {
        const ls_block_copy *it = &args->copies[i];
        ls_cpu_parallel(context, copy_piece, it, it->count, (double)it->size * it->count);
    }
    return LS_OK;
}
