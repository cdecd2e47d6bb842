/* The free blocks of each worth form a ring through one extra entry. Keys are in a chained hash
 * table, with so many buckets that a search seldom has to fetch another key's entry. */
#include "coordinator/schedule/kv/blocks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

#define BUCKETS_A_BLOCK 4

typedef struct entry {
    ls_block_key key;
    uint64_t step;
    int32_t references;
    int32_t before, after; /* In the ring, while free. */
    int32_t next;          /* In its bucket, while keyed. */
    uint8_t worth;         /* While free. */
    bool keyed;
} entry;

struct ls_blocks {
    int32_t count; /* The rings' own entries follow the blocks'. */
    int32_t free, counts[LS_WORTH_COUNT];
    entry *entries;
    int32_t *buckets;
};

/* Blocks without a key are used last in, first out, which touches the least memory. */
static void join_ring(ls_blocks *self, int32_t block, ls_worth worth)
{
    entry *entries = self->entries;
    entries[block].worth = entries[block].keyed ? worth : LS_WORTH_NOTHING;
    int32_t ring = self->count + entries[block].worth;
    int32_t before = entries[block].keyed ? entries[ring].before : ring;
    int32_t after = entries[before].after;
    entries[block].before = before;
    entries[block].after = after;
    entries[before].after = entries[after].before = block;
    self->free++;
    self->counts[entries[block].worth]++;
}

static void leave_ring(ls_blocks *self, int32_t block)
{
    const entry *it = &self->entries[block];
    self->entries[it->before].after = it->after;
    self->entries[it->after].before = it->before;
    self->free--;
    self->counts[it->worth]--;
}

static int32_t *bucket_for(const ls_blocks *self, const ls_block_key *key)
{
    uint32_t hash;
    memcpy(&hash, key->bytes, sizeof hash);
    return &self->buckets[(uint64_t)hash * self->count / (((uint64_t)1 << 32) / BUCKETS_A_BLOCK)];
}

/* The link that holds the key's block, or the LS_NO_BLOCK that ends its bucket. */
static int32_t *link_for(const ls_blocks *self, const ls_block_key *key)
{
    int32_t *link = bucket_for(self, key);
    while (*link != LS_NO_BLOCK && memcmp(&self->entries[*link].key, key, sizeof *key) != 0)
        link = &self->entries[*link].next;
    return link;
}

void ls_blocks_prefetch(const ls_blocks *self, const ls_block_key *key)
{
    __builtin_prefetch(bucket_for(self, key));
}

ls_blocks *ls_blocks_create(int count)
{
    ls_blocks *self = LS_NEW(ls_blocks, 1);
    self->count = count;
    self->entries = LS_NEW(entry, (size_t)count + LS_WORTH_COUNT);
    self->buckets = LS_NEW(int32_t, (size_t)BUCKETS_A_BLOCK * count);
    for (size_t i = 0; i < (size_t)BUCKETS_A_BLOCK * count; i++)
        self->buckets[i] = LS_NO_BLOCK;
    for (int32_t ring = count; ring < count + LS_WORTH_COUNT; ring++)
        self->entries[ring].before = self->entries[ring].after = ring;
    for (int32_t block = count - 1; block >= 0; block--)
        join_ring(self, block, LS_WORTH_NOTHING);
    return self;
}

void ls_blocks_destroy(ls_blocks **self)
{
    if (!*self)
        return;
    free((*self)->entries);
    free((*self)->buckets);
    free(*self);
    *self = NULL;
}

int ls_blocks_free(const ls_blocks *self)
{
    return self->free;
}

int ls_blocks_cached(const ls_blocks *self)
{
    return self->free - self->counts[LS_WORTH_NOTHING];
}

int ls_blocks_count(const ls_blocks *self, ls_worth worth)
{
    return self->counts[worth];
}

int32_t ls_blocks_next(const ls_blocks *self, ls_worth least)
{
    for (int worth = least; worth < LS_WORTH_COUNT; worth++) {
        if (self->counts[worth] > 0)
            return self->entries[self->count + worth].after;
    }
    return LS_NO_BLOCK;
}

int32_t ls_blocks_take(ls_blocks *self)
{
    assert(self->free > 0);
    int32_t block = ls_blocks_next(self, LS_WORTH_NOTHING);
    ls_blocks_hold(self, block);
    if (self->entries[block].keyed)
        ls_blocks_forget(self, &self->entries[block].key);
    /* What the next call touches was last used long ago. */
    const entry *next = &self->entries[LS_MAX(ls_blocks_next(self, LS_WORTH_NOTHING), 0)];
    __builtin_prefetch(&self->entries[next->after]);
    ls_blocks_prefetch(self, &next->key);
    return block;
}

void ls_blocks_hold(ls_blocks *self, int32_t block)
{
    if (self->entries[block].references++ == 0)
        leave_ring(self, block);
}

void ls_blocks_let_go(ls_blocks *self, int32_t block, ls_worth worth)
{
    entry *it = &self->entries[block];
    assert(it->references > 0);
    if (--it->references == 0)
        join_ring(self, block, worth);
}

bool ls_blocks_is_held(const ls_blocks *self, int32_t block)
{
    return self->entries[block].references > 0;
}

void ls_blocks_rate(ls_blocks *self, int32_t block, ls_worth worth)
{
    ls_blocks_hold(self, block);
    ls_blocks_let_go(self, block, worth);
}

ls_worth ls_blocks_worth(const ls_blocks *self, int32_t block)
{
    return self->entries[block].worth;
}

const ls_block_key *ls_blocks_key(const ls_blocks *self, int32_t block)
{
    return self->entries[block].keyed ? &self->entries[block].key : NULL;
}

void ls_blocks_publish(ls_blocks *self, int32_t block, const ls_block_key *key, uint64_t step)
{
    entry *it = &self->entries[block];
    assert(it->references > 0 && !it->keyed);
    int32_t *link = link_for(self, key);
    if (*link != LS_NO_BLOCK)
        return;
    it->key = *key;
    it->step = step;
    it->next = LS_NO_BLOCK;
    it->keyed = true;
    *link = block;
}

int32_t ls_blocks_find(const ls_blocks *self, const ls_block_key *key)
{
    return *link_for(self, key);
}

uint64_t ls_blocks_step(const ls_blocks *self, int32_t block)
{
    return self->entries[block].step;
}

void ls_blocks_forget(ls_blocks *self, const ls_block_key *key)
{
    int32_t *link = link_for(self, key);
    int32_t block = *link;
    if (block == LS_NO_BLOCK)
        return;
    entry *it = &self->entries[block];
    *link = it->next;
    it->keyed = false;
    ls_blocks_rate(self, block, LS_WORTH_NOTHING);
}
