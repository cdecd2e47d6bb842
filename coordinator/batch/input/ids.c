#include "coordinator/batch/input/ids.h"

#include <sodium.h>
#include <stdlib.h>

#include "common/memory.h"

struct ls_id_slot {
    uint64_t hash;
    uint32_t more_hash;
    uint32_t line; /* 0: the slot is free. */
};

static ls_id_slot slot_of(const json_t *id)
{
    const unsigned char key[crypto_shorthash_siphashx24_KEYBYTES] = {json_is_string(id)};
    json_int_t number = json_integer_value(id);
    const void *bytes = *key ? (const void *)json_string_value(id) : &number;
    uint64_t hash[2];
    crypto_shorthash_siphashx24((unsigned char *)hash, bytes,
                                *key ? json_string_length(id) : sizeof number, key);
    return (ls_id_slot){hash[0], (uint32_t)hash[1], 0};
}

uint64_t ls_id_hash(const json_t *id)
{
    return id ? slot_of(id).hash : 0;
}

static ls_id_slot *find(const ls_id_set *self, ls_id_slot wanted)
{
    for (size_t at = wanted.hash;; at++) {
        ls_id_slot *slot = &self->slots[at & (self->capacity - 1)];
        if (!slot->line || (slot->hash == wanted.hash && slot->more_hash == wanted.more_hash))
            return slot;
    }
}

static void grow(ls_id_set *self)
{
    ls_id_set old = *self;
    self->capacity = LS_MAX(2 * old.capacity, 64);
    self->slots = LS_NEW(ls_id_slot, self->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.slots[i].line)
            *find(self, old.slots[i]) = old.slots[i];
    }
    free(old.slots);
}

int64_t ls_id_set_claim(ls_id_set *self, const json_t *id, int64_t line)
{
    if (4 * self->count >= 3 * self->capacity)
        grow(self);
    ls_id_slot wanted = slot_of(id), *slot = find(self, wanted);
    if (slot->line)
        return slot->line;
    *slot = wanted;
    slot->line = (uint32_t)LS_MIN(line, UINT32_MAX);
    self->count++;
    return 0;
}

void ls_id_set_free(ls_id_set *self)
{
    free(self->slots);
    *self = (ls_id_set){0};
}
