/* tests/unit/schedule/fake_drafter.h: the KV cache of the fake model's draft model. It fails the
 * test if that would attend to a position that was never run, or was run with other tokens. */
#pragma once
#include "tests/unit/schedule/fake_cache.h"

typedef struct fake_drafter {
    uint64_t (*blocks)[LS_BLOCK_TOKENS];
    uint64_t tokens_run;
} fake_drafter;

void fake_drafter_init(fake_drafter *self, const ls_capacity *capacity);
void fake_drafter_free(fake_drafter *self);

void fake_drafter_run(fake_drafter *self, const fake_tables *tables, const int32_t *tokens,
                      ls_range positions);
