#include "coordinator/schedule/kv/swap.h"

void ls_swap_init(ls_swap *self, ls_blocks *device, ls_sketch *sketch)
{
    int32_t count = sketch->capacity.host_blocks;
    *self = (ls_swap){
        .device = device, .host = count > 0 ? ls_blocks_create(count) : NULL, .sketch = sketch};
}

void ls_swap_free(ls_swap *self)
{
    ls_blocks_destroy(&self->host);
    ls_buffer_free(&self->kept);
}

static void copy(ls_swap *self, ls_command_kind kind, int32_t block, int32_t twin)
{
    ls_sketch_command(self->sketch, (ls_command){kind, {block, twin, self->time}});
    ++*(kind == LS_COMMAND_SWAP_OUT ? &self->blocks_out : &self->blocks_in);
}

/* Sees to it that the host has a free block of the device, unless all that it has is worth more. */
static void save(ls_swap *self, int32_t block)
{
    const ls_block_key *key = ls_blocks_key(self->device, block);
    ls_worth worth = LS_MAX(ls_blocks_worth(self->device, block), LS_WORTH_CACHED);
    int32_t twin = ls_blocks_find(self->host, key);
    if (twin != LS_NO_BLOCK) {
        ls_blocks_rate(self->host, twin, LS_MAX(worth, ls_blocks_worth(self->host, twin)));
        return;
    }
    twin = ls_blocks_next(self->host, LS_WORTH_NOTHING);
    if (twin == LS_NO_BLOCK || ls_blocks_worth(self->host, twin) > worth)
        return;
    twin = ls_blocks_take(self->host);
    copy(self, LS_COMMAND_SWAP_OUT, block, twin);
    ls_blocks_publish(self->host, twin, key, 0);
    ls_blocks_let_go(self->host, twin, worth);
}

int32_t ls_swap_take(ls_swap *self)
{
    int32_t block = ls_blocks_next(self->device, LS_WORTH_NOTHING);
    if (self->host && ls_blocks_key(self->device, block))
        save(self, block);
    return ls_blocks_take(self->device);
}

bool ls_swap_has(const ls_swap *self, const ls_block_key *key)
{
    return self->host && ls_blocks_find(self->host, key) != LS_NO_BLOCK;
}

void ls_swap_keep(ls_swap *self, const ls_block_key *key)
{
    int32_t twin = ls_blocks_find(self->host, key);
    ls_blocks_hold(self->host, twin);
    ls_buffer_append(&self->kept, &twin, sizeof twin);
}

int32_t ls_swap_fetch(ls_swap *self, const ls_block_key *key)
{
    int32_t block = ls_swap_take(self);
    copy(self, LS_COMMAND_SWAP_IN, block, ls_blocks_find(self->host, key));
    ls_blocks_publish(self->device, block, key, 0);
    return block;
}

/* A step's worth. What is saved ahead is in both pools, so it may not have much of the host's. */
static int32_t reserve_wanted(const ls_swap *self)
{
    const ls_capacity *capacity = &self->sketch->capacity;
    int32_t entries = LS_CEIL_DIV(capacity->step_tokens, LS_BLOCK_TOKENS);
    return LS_MIN(ls_group_count(capacity->groups) * entries, capacity->host_blocks / 4);
}

static int32_t count_ready(const ls_blocks *pool)
{
    return ls_blocks_count(pool, LS_WORTH_NOTHING) + ls_blocks_count(pool, LS_WORTH_SPARE);
}

int32_t ls_swap_save_ahead(ls_swap *self, ls_worth most, int32_t copies)
{
    int32_t wanted = reserve_wanted(self), ready = count_ready(self->device);
    for (uint64_t end = self->blocks_out + copies; ready < wanted && self->blocks_out < end;
         ready++) {
        int32_t block = ls_blocks_next(self->device, LS_WORTH_CACHED);
        if (block == LS_NO_BLOCK || ls_blocks_worth(self->device, block) > most)
            break;
        save(self, block);
        ls_blocks_rate(self->device, block, LS_WORTH_SPARE);
    }
    return wanted - ls_blocks_free(self->device);
}

void ls_swap_save_behind(ls_swap *self, int32_t block, int32_t group)
{
    const ls_block_key *key = ls_blocks_key(self->device, block);
    if (!key || ls_swap_has(self, key))
        return;
    /* It may displace the only copy of another while the host has few second copies. */
    int32_t ready = count_ready(self->host) + (int32_t)(self->kept.size / sizeof(int32_t));
    int32_t twin = ls_blocks_next(self->host, LS_WORTH_NOTHING);
    ls_worth most = ready < reserve_wanted(self) ? LS_WORTH_CACHED : LS_WORTH_SPARE;
    if (twin == LS_NO_BLOCK || ls_blocks_worth(self->host, twin) > most)
        return;
    twin = ls_blocks_take(self->host);
    self->time = LS_SWAP_BEHIND + group;
    copy(self, LS_COMMAND_SWAP_OUT, block, twin);
    ls_blocks_publish(self->host, twin, key, 0);
    ls_buffer_append(&self->kept, &twin, sizeof twin);
}

void ls_swap_settle(ls_swap *self)
{
    const int32_t *kept = (const int32_t *)self->kept.data;
    for (size_t i = self->kept.size / sizeof *kept; i-- > 0;) {
        const ls_block_key *key = ls_blocks_key(self->host, kept[i]);
        bool fetched = key && ls_blocks_find(self->device, key) != LS_NO_BLOCK;
        ls_blocks_let_go(self->host, kept[i], fetched ? LS_WORTH_SPARE : LS_WORTH_AWAITED);
    }
    ls_buffer_truncate(&self->kept, 0);
    self->time = LS_SWAP_BEFORE;
}
