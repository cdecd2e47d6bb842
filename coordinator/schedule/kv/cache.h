/* coordinator/schedule/kv/cache.h: sequences' blocks, in every layer group, and the prefixes that
 * they leave on the device and in the swap space. Private to the scheduler.
 *
 * An entry is one block of each group. Of the entries before its window, a sequence or a prefix
 * has only the full groups' blocks. */
#pragma once
#include "coordinator/schedule/kv/swap.h"

typedef struct ls_cache {
    ls_groups groups;
    bool prefix_caching;
    bool swaps_preempted;
    ls_blocks *blocks;
    ls_swap swap;
    int32_t awaiting; /* Sequences whose blocks are kept for them while they wait. */
} ls_cache;

/* The sketch outlives it. */
void ls_cache_init(ls_cache *self, const ls_schedule_options *options, ls_sketch *sketch);
void ls_cache_free(ls_cache *self);

/* Running sequences. */

/* Takes entries for the tokens before `end` while there are free blocks. Returns how many of those
 * tokens the sequence now has blocks for. */
int32_t ls_cache_extend(ls_cache *self, ls_sequence *sequence, int32_t end);

/* Lets go of the blocks that its window has passed. It has no row in the plan being written. */
void ls_cache_slide(ls_cache *self, ls_sequence *sequence);

/* The blocks to leave free for the rest of its prompt, or else for its next entry. */
int32_t ls_cache_owed(const ls_cache *self, const ls_sequence *sequence);

/* Offers the prefix cache, if it is on, each block whose tokens are all known and planned. */
void ls_cache_publish(ls_cache *self, ls_sequence *sequence);

/* Lets go of its blocks, and goes back to position 0. */
void ls_cache_release(ls_cache *self, ls_sequence *sequence, bool preempted);

/* Waiting sequences. */

typedef struct ls_prefix {
    int32_t entries;
    int32_t needed; /* Free blocks that the sequence needs to start, with those of the prefix. */
    int32_t away;   /* Blocks that only the swap space has. */
    bool unwritten; /* Some block is written by a row of the plan being written. */
} ls_prefix;

/* The longest that the sequence can start from. It holds until a block is taken. */
ls_prefix ls_cache_find(ls_cache *self, ls_sequence *sequence);

/* Starts the sequence after its prefix, which the plan's rows wait for. The blocks are free. */
void ls_cache_attach(ls_cache *self, ls_sequence *sequence, ls_prefix prefix);

/* Whether others should not be made to wait for a prefix. ls_cache_settle can bring it instead. */
bool ls_cache_is_far(const ls_cache *self, ls_prefix prefix);

/* Ends a plan's copies with those that its rows hide: first of the prefixes of these sequences,
 * for all of which there are free blocks. */
void ls_cache_settle(ls_cache *self, ls_sequence *const *expected, int32_t count);

/* Any sequence. */

/* It waits no more. */
void ls_cache_abandon(ls_cache *self, ls_sequence *sequence);

/* Forgets every block that it may have read or written. */
void ls_cache_unpublish(ls_cache *self, const ls_sequence *sequence);
