/* tests/unit/schedule/fake_cache.h: the fake model's blocks, on the device and on the host. Whoever
 * reads a position says what it must hold, and the test fails if some group's block does not. */
#pragma once
#include "common/plan.h"

#define FAKE_CONTEXT_MAX 256
#define FAKE_SPOILT 1 /* The value that stands for NaN. */

typedef struct fake_block {
    uint64_t values[LS_BLOCK_TOKENS];
    int32_t tables;   /* That list it, and have not passed it. */
    uint64_t fetched; /* The last step with a copy from the host that touched it. */
    uint64_t stored;  /* The last that stored in it, */
    int32_t group;    /* and for which group. */
} fake_block;

typedef struct fake_tables {
    int32_t count, passed; /* Entries. */
    int32_t blocks[FAKE_CONTEXT_MAX / LS_BLOCK_TOKENS][LS_GROUPS_MAX];
} fake_tables;

typedef struct fake_cache {
    ls_groups groups;
    fake_block *device, *host;
    uint64_t awaited_in, awaited_out; /* Copies that rows waited for. */
    uint64_t trailed;                 /* Copies behind the layers. */
    uint64_t step;
} fake_cache;

void fake_cache_init(fake_cache *self, const ls_capacity *capacity);
void fake_cache_free(fake_cache *self);

/* Makes a plan's copies: before its rows those that they wait for, and afterwards the others. */
void fake_cache_copy(fake_cache *self, const ls_plan *plan, bool beside);

void fake_cache_extend(fake_cache *self, fake_tables *tables, const ls_plan *plan,
                       const ls_row *row);

/* No row will begin before this position, so others may have the blocks behind its window. */
void fake_cache_pass(fake_cache *self, fake_tables *tables, int32_t position);
void fake_cache_release(fake_cache *self, const fake_tables *tables);

/* No other table may list the blocks, so no other row of the plan reads or writes them. */
void fake_cache_store(fake_cache *self, const fake_tables *tables, int32_t position,
                      uint64_t value);

/* Both return whether what they check is spoilt instead. */
bool fake_cache_check(const fake_cache *self, const fake_tables *tables, int32_t position,
                      uint64_t value);
bool fake_block_check(const fake_block *self, int32_t group, int32_t position, uint64_t value);
