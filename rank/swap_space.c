#include "rank/swap_space.h"

#include <stdlib.h>

#include "common/memory.h"
#include "kernels/cpu/cpu.h"

/* Pinned memory cannot be reclaimed, and the job and the page cache need some too. */
#define HOST_SHARE 0.7
/* Pinning takes long, so it goes in parts between which the watchdog sees progress. */
#define SLAB_BYTES ((size_t)1 << 28)

struct ls_swap_space {
    ls_backend backend;
    ls_block_copy first; /* Where block 0 is on the device. */
    size_t block_bytes;
    int32_t blocks, slab_blocks;
    char **slabs;
    ls_buffer copies;
};

size_t ls_host_memory_free(void)
{
    size_t total, available;
    ls_cpu_memory(&total, &available);
    return available;
}

double ls_swap_space_room(size_t free, int ranks, double taken)
{
    return HOST_SHARE * fmax((double)free / LS_MAX(ranks, 1) - taken, 0);
}

ls_status ls_swap_space_create(const ls_transformer *model, int32_t blocks, ls_progress *progress,
                               ls_swap_space **out, ls_error *err)
{
    ls_swap_space *self = *out = LS_NEW(ls_swap_space, 1);
    ls_backend backend = self->backend = model->backend;
    self->first =
        (ls_block_copy){.device = model->cache,
                        .size = ls_block_bytes(ls_transformer_heads(model), model->cache_dtype),
                        .stride = model->cache_stride,
                        .count = ls_transformer_planes(model)};
    self->block_bytes = self->first.size * self->first.count;
    self->slab_blocks = (int32_t)LS_MAX(SLAB_BYTES / LS_MAX(self->block_bytes, 1), 1);
    self->slabs = LS_NEW(char *, LS_CEIL_DIV(blocks, self->slab_blocks));
    for (char **slab = self->slabs; self->blocks < blocks; slab++) {
        int32_t count = LS_MIN(self->slab_blocks, blocks - self->blocks);
        ls_status status = backend.ops->allocate_staging(backend.context, count * self->block_bytes,
                                                         (void **)slab, err);
        if (status != LS_OK)
            return status == LS_ERR_MEMORY ? LS_OK : status;
        self->blocks += count;
        ls_progress_add(&progress->work, 1);
    }
    return LS_OK;
}

int32_t ls_swap_space_blocks(const ls_swap_space *self)
{
    return self->blocks;
}

static ls_block_copy copy_for(const ls_swap_space *self, const ls_command *command)
{
    int32_t block = command->arguments[0], twin = command->arguments[1];
    ls_block_copy copy = self->first;
    copy.device += block * copy.size;
    copy.host =
        self->slabs[twin / self->slab_blocks] + twin % self->slab_blocks * self->block_bytes;
    copy.to_host = command->kind == LS_COMMAND_SWAP_OUT;
    return copy;
}

ls_status ls_swap_space_obey(ls_swap_space *self, const ls_plan *plan, ls_error *err)
{
    if (self->block_bytes == 0)
        return LS_OK; /* The rank has no heads. */
    ls_swap_args args = {0};
    ls_buffer_truncate(&self->copies, 0);
    for (int i = 0; i < plan->command_count; i++) {
        const ls_command *it = &plan->commands[i];
        if (it->kind != LS_COMMAND_SWAP_OUT && it->kind != LS_COMMAND_SWAP_IN)
            continue;
        ls_block_copy copy = copy_for(self, it);
        ls_buffer_append(&self->copies, &copy, sizeof copy);
        args.count++;
        args.awaited = it->arguments[2] ? args.awaited : args.count;
    }
    args.copies = (const ls_block_copy *)self->copies.data;
    return self->backend.ops->swap(self->backend.context, &args, err);
}

void ls_swap_space_destroy(ls_swap_space **self)
{
    ls_swap_space *it = *self;
    if (!it)
        return;
    for (int32_t i = 0; i < LS_CEIL_DIV(it->blocks, it->slab_blocks); i++)
        it->backend.ops->release_staging(it->backend.context, it->slabs[i]);
    free(it->slabs);
    ls_buffer_free(&it->copies);
    free(it);
    *self = NULL;
}
