#include "coordinator/grammar/terms/pool.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

int32_t *vector_extend(int_vector *self, size_t count)
{
    if (!self->at || self->count + count > self->capacity) {
        self->capacity = LS_MAX(2 * self->capacity, self->count + count + 64);
        self->at = ls_resize(self->at, self->capacity, sizeof(int32_t));
    }
    self->count += count;
    return self->at + self->count - count;
}

static void index_keys(key_pool *self)
{
    free(self->slots);
    for (self->slot_count = 256; self->slot_count < 4 * self->starts.count;)
        self->slot_count *= 2;
    self->slots = LS_NEW(int32_t, self->slot_count);
    for (size_t id = 0; id < self->starts.count; id++) {
        size_t at = (uint32_t)pool_key(self, id)[-2];
        while (self->slots[at &= self->slot_count - 1])
            at++;
        self->slots[at] = id + 1;
    }
}

int32_t pool_intern(key_pool *self, const int32_t *key, size_t size)
{
    if (2 * self->starts.count >= self->slot_count)
        index_keys(self);
    uint64_t bits = size;
    for (size_t i = 0; i < size; i++)
        bits = (bits ^ bits >> 29 ^ (uint32_t)key[i]) * 0x9E3779B97F4A7C15u;
    int32_t hash = bits >> 33;

    size_t at = hash;
    for (; self->slots[at &= self->slot_count - 1]; at++) {
        const int32_t *other = pool_key(self, self->slots[at] - 1);
        if (other[-2] == hash && (size_t)other[-1] == size &&
            memcmp(other, key, size * sizeof(*key)) == 0)
            return self->slots[at] - 1;
    }
    int32_t *entry = vector_extend(&self->words, size + 2);
    entry[0] = hash;
    entry[1] = size;
    memcpy(entry + 2, key, size * sizeof(*key));
    vector_push(&self->starts, self->words.count - size);
    self->slots[at] = self->starts.count;
    return self->slots[at] - 1;
}

void pool_truncate(key_pool *self, size_t count)
{
    if (count < self->starts.count)
        self->words.count = self->starts.at[count] - 2;
    self->starts.count = count;
    index_keys(self);
}

size_t pool_bytes(const key_pool *self)
{
    return (self->words.count + self->starts.count + self->slot_count) * sizeof(int32_t);
}

void pool_free(key_pool *self)
{
    free(self->words.at);
    free(self->starts.at);
    free(self->slots);
    *self = (key_pool){0};
}
