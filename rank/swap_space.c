#include "rank/swap_space.h"

#include <stdlib.h>

#include "common/memory.h"
#include "kernels/cpu/cpu.h"

/* Pinned memory cannot be reclaimed, and the job and the page cache need some too. */
#define HOST_SHARE 0.7
/* Pinning takes long, so it goes in parts between which the watchdog sees progress. */
#define SLAB_BYTES ((size_t)1 << 28)

struct ls_swap_space {
    const ls_transformer *model;
    ls_backend backend;
    void *scratch;
    ls_block_copy first; /* Where block 0 is on the device. */
    size_t block_bytes;
    int32_t blocks, slab_blocks;
    char **slabs;
    ls_buffer copies;
    ls_buffer behind; /* The current plan's commands that follow its layers. */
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

static ls_block_copy copy_for(const ls_swap_space *self, const ls_command *command)
{
    int32_t block = command->arguments[0], twin = command->arguments[1];
    char *slab = self->slabs[twin / self->slab_blocks];
    ls_block_copy copy = self->first;
    copy.device += block * copy.size;
    copy.host = slab + twin % self->slab_blocks * self->block_bytes;
    copy.slab = slab;
    copy.to_host = command->kind == LS_COMMAND_SWAP_OUT;
    return copy;
}

/* Submits the list of copies, and empties it. */
static ls_status submit(ls_swap_space *self, int32_t awaited, bool within_step, ls_error *err)
{
    ls_swap_args args = {.copies = (const ls_block_copy *)self->copies.data,
                         .count = (int32_t)(self->copies.size / sizeof(ls_block_copy)),
                         .awaited = awaited,
                         .within_step = within_step,
                         .scratch = self->scratch};
    ls_status status = self->backend.ops->swap(self->backend.context, &args, err);
    ls_buffer_truncate(&self->copies, 0);
    return status;
}

static ls_status trail(void *listener, ls_layer_home home, ls_error *err)
{
    ls_swap_space *self = listener;
    const ls_command *behind = (const ls_command *)self->behind.data;
    for (size_t i = 0; i < self->behind.size / sizeof *behind; i++) {
        if (behind[i].arguments[2] != LS_SWAP_BEHIND + home.group)
            continue;
        ls_block_copy piece = copy_for(self, &behind[i]);
        piece.device += home.plane * piece.stride;
        piece.host += home.plane * piece.size;
        piece.count = 1;
        ls_buffer_append(&self->copies, &piece, sizeof piece);
    }
    return self->copies.size > 0 ? submit(self, 0, true, err) : LS_OK;
}

ls_status ls_swap_space_create(ls_transformer *model, bool on_gpu, ls_swap_space **out,
                               ls_error *err)
{
    ls_swap_space *self = *out = LS_NEW(ls_swap_space, 1);
    *self = (ls_swap_space){.model = model, .backend = model->backend, .slab_blocks = 1};
    model->on_stored = trail;
    model->listener = self;
    if (on_gpu)
        LS_TRY(self->backend.ops->allocate(self->backend.context, LS_SWAP_SCRATCH, &self->scratch,
                                           err));
    return submit(self, 0, false, err); /* Lets the backend set itself up. */
}

ls_status ls_swap_space_fill(ls_swap_space *self, int32_t blocks, ls_progress *progress,
                             ls_error *err)
{
    const ls_transformer *model = self->model;
    ls_backend backend = self->backend;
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

ls_status ls_swap_space_obey(ls_swap_space *self, const ls_plan *plan, ls_error *err)
{
    if (self->block_bytes == 0)
        return LS_OK; /* The rank has no heads. */
    int32_t awaited = 0;
    ls_buffer_truncate(&self->behind, 0);
    for (int i = 0; i < plan->command_count; i++) {
        const ls_command *it = &plan->commands[i];
        if (it->kind != LS_COMMAND_SWAP_OUT && it->kind != LS_COMMAND_SWAP_IN)
            continue;
        ls_block_copy copy = copy_for(self, it);
        if (it->arguments[2] >= LS_SWAP_BEHIND)
            ls_buffer_append(&self->behind, it, sizeof *it);
        else
            ls_buffer_append(&self->copies, &copy, sizeof copy);
        awaited += it->arguments[2] == LS_SWAP_BEFORE;
    }
    return submit(self, awaited, false, err);
}

void ls_swap_space_destroy(ls_swap_space **self)
{
    ls_swap_space *it = *self;
    if (!it)
        return;
    for (int32_t i = 0; i < LS_CEIL_DIV(it->blocks, it->slab_blocks); i++)
        it->backend.ops->release_staging(it->backend.context, it->slabs[i]);
    if (it->scratch)
        it->backend.ops->release(it->backend.context, it->scratch);
    free(it->slabs);
    ls_buffer_free(&it->behind);
    ls_buffer_free(&it->copies);
    free(it);
    *self = NULL;
}
