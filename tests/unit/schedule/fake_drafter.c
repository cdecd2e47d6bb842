#include "tests/unit/schedule/fake_drafter.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/random.h"
#include "tests/unit/expect.h"

void fake_drafter_init(fake_drafter *self, const ls_capacity *capacity)
{
    *self = (fake_drafter){.blocks = ls_alloc(capacity->blocks, sizeof *self->blocks)};
}

void fake_drafter_free(fake_drafter *self)
{
    free(self->blocks);
}

void fake_drafter_run(fake_drafter *self, const fake_tables *tables, const int32_t *tokens,
                      ls_range positions)
{
    uint64_t value = 0;
    for (int32_t at = 0; at < positions.first + positions.count; at++) {
        assert_true(at / LS_BLOCK_TOKENS < tables->count);
        uint64_t *held =
            &self->blocks[tables->blocks[at / LS_BLOCK_TOKENS][0]][at % LS_BLOCK_TOKENS];
        value = ls_random(value, tokens[at]);
        if (at < positions.first)
            assert_int_equal(*held, value);
        *held = value;
    }
    self->tokens_run += positions.count;
}
