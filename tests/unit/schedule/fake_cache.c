#include "tests/unit/schedule/fake_cache.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/unit/expect.h"

void fake_cache_init(fake_cache *self, const ls_capacity *capacity)
{
    *self = (fake_cache){.groups = capacity->groups,
                         .device = LS_NEW(fake_block, capacity->blocks),
                         .host = LS_NEW(fake_block, capacity->host_blocks)};
}

void fake_cache_free(fake_cache *self)
{
    free(self->device);
    free(self->host);
}

void fake_cache_copy(fake_cache *self, const ls_plan *plan, bool beside)
{
    self->step = plan->step;
    int32_t time = LS_SWAP_BEFORE;
    for (int i = 0; i < plan->command_count; i++) {
        const ls_command *it = &plan->commands[i];
        bool in = it->kind == LS_COMMAND_SWAP_IN;
        if (!in && it->kind != LS_COMMAND_SWAP_OUT)
            continue;
        assert_true(it->arguments[2] >= time);
        time = LS_MIN(it->arguments[2], LS_SWAP_BEHIND);
        if ((time != LS_SWAP_BEFORE) != beside)
            continue;
        fake_block *block = &self->device[it->arguments[0]], *twin = &self->host[it->arguments[1]];
        assert_true(time != LS_SWAP_BESIDE || block->tables == 0);
        if (time == LS_SWAP_BEHIND) {
            assert_true(block->stored == plan->step && twin->stored != plan->step);
            assert_int_equal(block->group, it->arguments[2] - LS_SWAP_BEHIND);
            twin->stored = plan->step; /* Such copies keep no order among themselves. */
            self->trailed++;
        }
        if (in)
            block->fetched = twin->fetched = plan->step;
        else
            assert_true(block->fetched != plan->step && twin->fetched != plan->step);
        memcpy((in ? block : twin)->values, (in ? twin : block)->values, sizeof block->values);
        *(in ? &self->awaited_in : &self->awaited_out) += !beside;
    }
}

static int32_t groups_at(const fake_cache *self, const fake_tables *tables, int32_t entry)
{
    return entry < tables->passed ? self->groups.full : ls_group_count(self->groups);
}

void fake_cache_extend(fake_cache *self, fake_tables *tables, const ls_plan *plan,
                       const ls_row *row)
{
    if (tables->count == 0)
        tables->passed = ls_window_start(self->groups, row->position);
    assert_int_equal(row->table_first, tables->count);
    for (int i = 0; i < row->blocks.count; i++, tables->count++) {
        for (int group = 0; group < groups_at(self, tables, tables->count); group++) {
            int32_t block = plan->blocks[row->blocks.first + group * row->blocks.count + i];
            tables->blocks[tables->count][group] = block;
            self->device[block].tables++;
        }
    }
}

void fake_cache_pass(fake_cache *self, fake_tables *tables, int32_t position)
{
    for (; tables->passed < ls_window_start(self->groups, position); tables->passed++) {
        for (int group = self->groups.full; group < ls_group_count(self->groups); group++)
            self->device[tables->blocks[tables->passed][group]].tables--;
    }
}

void fake_cache_release(fake_cache *self, const fake_tables *tables)
{
    for (int entry = 0; entry < tables->count; entry++) {
        for (int group = 0; group < groups_at(self, tables, entry); group++)
            self->device[tables->blocks[entry][group]].tables--;
    }
}

static uint64_t in_group(uint64_t value, int32_t group)
{
    return value == FAKE_SPOILT ? value : ls_random(value, group);
}

void fake_cache_store(fake_cache *self, const fake_tables *tables, int32_t position, uint64_t value)
{
    for (int group = 0; group < ls_group_count(self->groups); group++) {
        fake_block *block = &self->device[tables->blocks[position / LS_BLOCK_TOKENS][group]];
        assert_int_equal(block->tables, 1);
        block->stored = self->step;
        block->group = group;
        block->values[position % LS_BLOCK_TOKENS] = in_group(value, group);
    }
}

bool fake_block_check(const fake_block *self, int32_t group, int32_t position, uint64_t value)
{
    uint64_t held = self->values[position % LS_BLOCK_TOKENS];
    if (held != FAKE_SPOILT)
        assert_int_equal(held, in_group(value, group));
    return held == FAKE_SPOILT;
}

bool fake_cache_check(const fake_cache *self, const fake_tables *tables, int32_t position,
                      uint64_t value)
{
    bool spoilt = false;
    for (int entry = position / LS_BLOCK_TOKENS, group = 0; group < groups_at(self, tables, entry);
         group++)
        spoilt |=
            fake_block_check(&self->device[tables->blocks[entry][group]], group, position, value);
    return spoilt;
}
