/* coordinator/schedule/kv/blocks.h: the ids of KV blocks, their reference counts and the prefix
 * cache. A block that nobody holds keeps its key until it is taken again. Every call takes constant
 * time.
 */
#pragma once
#include "common/base.h"

#define LS_NO_BLOCK (-1)

/* A strong hash of everything that a block's keys and values depend on. */
typedef struct ls_block_key {
    unsigned char bytes[32];
} ls_block_key;

/* Of one layer group's block for the same tokens. */
static inline ls_block_key ls_block_key_in_group(const ls_block_key *tokens, int32_t group)
{
    ls_block_key key = *tokens;
    key.bytes[0] ^= (unsigned char)group;
    return key;
}

/* Free blocks are taken in this order, and those of one worth in the order in which they got it. */
typedef enum ls_worth {
    LS_WORTH_NOTHING, /* It has no key. */
    LS_WORTH_SPARE,   /* Another pool was offered the same. */
    LS_WORTH_CACHED,
    LS_WORTH_AWAITED, /* By a sequence that waits. */
    LS_WORTH_COUNT,
} ls_worth;

typedef struct ls_blocks ls_blocks;

ls_blocks *ls_blocks_create(int count);

/* Clears *self, which may be NULL. */
void ls_blocks_destroy(ls_blocks **self);

/* How many blocks nobody holds, how many of those have a key, and how many have a worth. */
int ls_blocks_free(const ls_blocks *self);
int ls_blocks_cached(const ls_blocks *self);
int ls_blocks_count(const ls_blocks *self, ls_worth worth);

/* The first free block of at least this worth, or LS_NO_BLOCK. */
int32_t ls_blocks_next(const ls_blocks *self, ls_worth least);

/* Holds the first free block, of which there must be one, for writing. */
int32_t ls_blocks_take(ls_blocks *self);

/* Adds a reference to a block that was found, and drops one. The last to let go of a block with a
 * key says what it is worth. */
void ls_blocks_hold(ls_blocks *self, int32_t block);
void ls_blocks_let_go(ls_blocks *self, int32_t block, ls_worth worth);
bool ls_blocks_is_held(const ls_blocks *self, int32_t block);

/* Makes a free block with a key the last of this worth. A held one stays as it is. */
void ls_blocks_rate(ls_blocks *self, int32_t block, ls_worth worth);
ls_worth ls_blocks_worth(const ls_blocks *self, int32_t block);

/* NULL if it has none. */
const ls_block_key *ls_blocks_key(const ls_blocks *self, int32_t block);

/* Gives a key to a held block that is complete once `step` has run, unless another block has it. */
void ls_blocks_publish(ls_blocks *self, int32_t block, const ls_block_key *key, uint64_t step);

/* The block that has the key, or LS_NO_BLOCK; and the step that such a block was published with. */
int32_t ls_blocks_find(const ls_blocks *self, const ls_block_key *key);
uint64_t ls_blocks_step(const ls_blocks *self, int32_t block);

/* Afterwards no block has the key. */
void ls_blocks_forget(ls_blocks *self, const ls_block_key *key);

/* A hint that the key will soon be sought or published. */
void ls_blocks_prefetch(const ls_blocks *self, const ls_block_key *key);
