/* coordinator/schedule/kv/swap.h: the swap space, a second prefix cache behind the device's. A
 * block goes there when the device needs its place, and is found there by the same key. Private to
 * this folder. */
#pragma once
#include "coordinator/schedule/sketch.h"

typedef struct ls_swap {
    ls_blocks *device; /* Borrowed. */
    ls_blocks *host;   /* NULL without a swap space. */
    ls_sketch *sketch; /* Gets the copies. */
    ls_buffer kept;    /* Host blocks that the plan being written may read. */
    int32_t time;      /* The ls_swap_time of the copies made now. */
    uint64_t blocks_out, blocks_in;
} ls_swap;

void ls_swap_init(ls_swap *self, ls_blocks *device, ls_sketch *sketch);
void ls_swap_free(ls_swap *self);

/* As ls_blocks_take on the device, but first saves what the block holds. */
int32_t ls_swap_take(ls_swap *self);

bool ls_swap_has(const ls_swap *self, const ls_block_key *key);

/* Shields a block that the host has from eviction, until ls_swap_settle. */
void ls_swap_keep(ls_swap *self, const ls_block_key *key);

/* Takes a device block, and fills and publishes it from one that is kept. */
int32_t ls_swap_fetch(ls_swap *self, const ls_block_key *key);

/* Saves the next blocks to be evicted, of at most this worth and in at most so many copies, so
 * that the next step can take its blocks without waiting. Returns how many more it would have
 * saved, had they been free. */
int32_t ls_swap_save_ahead(ls_swap *self, ls_worth most, int32_t copies);

/* Saves a held block that a row of the plan completes, if the host has room to spare. */
void ls_swap_save_behind(ls_swap *self, int32_t block, int32_t group);

/* Once the plan has all its copies. */
void ls_swap_settle(ls_swap *self);
