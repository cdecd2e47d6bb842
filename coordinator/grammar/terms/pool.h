/* coordinator/grammar/terms/pool.h: numbers distinct sequences of integers from 0 up, so that equal
 * things are one thing. {0} is empty, for both types here. */
#pragma once
#include "common/base.h"

typedef struct int_vector {
    int32_t *at;
    size_t count, capacity;
} int_vector;

/* Grows by count and returns the new part, unset. Earlier pointers become invalid. */
int32_t *vector_extend(int_vector *self, size_t count);

LS_PORTABLE void vector_push(int_vector *self, int32_t value)
{
    if (self->count < self->capacity)
        self->at[self->count++] = value;
    else
        *vector_extend(self, 1) = value;
}

typedef struct key_pool {
    int_vector words;  /* For each key its hash, its size and itself. */
    int_vector starts; /* By id: where the key itself is. */
    int32_t *slots;    /* Ids plus one, by hash. */
    size_t slot_count;
} key_pool;

/* The key must not point into the pool. A new key's id is the count of those before it. */
int32_t pool_intern(key_pool *self, const int32_t *key, size_t size);

/* Valid until the next key is added. */
LS_PORTABLE const int32_t *pool_key(const key_pool *self, int32_t id)
{
    return self->words.at + self->starts.at[id];
}

LS_PORTABLE int32_t pool_key_size(const key_pool *self, int32_t id)
{
    return pool_key(self, id)[-1];
}

/* Keeps the first keys. */
void pool_truncate(key_pool *self, size_t count);

size_t pool_bytes(const key_pool *self);
void pool_free(key_pool *self);
