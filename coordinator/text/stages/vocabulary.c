#include "coordinator/text/stages/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "common/random.h"

struct ls_string_place {
    uint32_t start, size_with_nul; /* Zero for a gap. */
};

/* Open addressing, at most half full. */
typedef struct ls_vocabulary_slot {
    uint32_t hash; /* Zero when free. */
    int32_t id;
} slot;

void ls_strings_set(ls_strings *self, int32_t id, ls_slice text)
{
    if (id >= self->capacity) {
        self->capacity = LS_MAX(id + 1, 2 * self->capacity);
        self->places = ls_resize(self->places, self->capacity, sizeof *self->places);
    }
    while (self->count <= id)
        self->places[self->count++] = (struct ls_string_place){0};
    self->places[id] = (struct ls_string_place){self->bytes.size, text.size + 1};
    ls_buffer_append(&self->bytes, text.data, text.size);
    ls_buffer_append(&self->bytes, "", 1);
}

ls_slice ls_strings_get(const ls_strings *self, int32_t id)
{
    if (id < 0 || id >= self->count || self->places[id].size_with_nul == 0)
        return (ls_slice){0};
    return (ls_slice){self->bytes.data + self->places[id].start,
                      self->places[id].size_with_nul - 1};
}

void ls_strings_free(ls_strings *self)
{
    ls_buffer_free(&self->bytes);
    free(self->places);
    *self = (ls_strings){0};
}

static uint32_t hash_of(ls_slice piece)
{
    uint64_t hash = piece.size, word = 0;
    size_t at = 0;
    for (; at + sizeof word <= piece.size; at += sizeof word) {
        memcpy(&word, piece.data + at, sizeof word);
        hash = ls_random(hash, word);
    }
    for (word = 0; at < piece.size; at++)
        word = word << 8 | (uint8_t)piece.data[at];
    return (uint32_t)ls_random(hash, word) | 1u << 31;
}

/* The piece's slot, or the free one where it belongs. */
static slot *find_slot(const ls_vocabulary *self, ls_slice piece, uint32_t hash)
{
    for (uint32_t i = hash;; i++) {
        slot *found = &self->slots[i & (self->slot_count - 1)];
        if (found->hash == 0)
            return found;
        if (found->hash != hash)
            continue;
        struct ls_string_place place = self->pieces.places[found->id];
        if (place.size_with_nul == piece.size + 1 &&
            memcmp(self->pieces.bytes.data + place.start, piece.data, piece.size) == 0)
            return found;
    }
}

static void grow(ls_vocabulary *self)
{
    uint32_t count = LS_MAX(2 * self->slot_count, 64);
    slot *slots = LS_NEW(slot, count);
    for (uint32_t old = 0; old < self->slot_count; old++) {
        if (self->slots[old].hash == 0)
            continue;
        uint32_t i = self->slots[old].hash;
        while (slots[i & (count - 1)].hash != 0)
            i++;
        slots[i & (count - 1)] = self->slots[old];
    }
    free(self->slots);
    self->slots = slots;
    self->slot_count = count;
}

ls_status ls_vocabulary_add(ls_vocabulary *self, ls_slice piece, int64_t id, ls_error *err)
{
    if (id < 0 || id >= LS_VOCABULARY_IDS_MAX)
        return ls_fail(err, LS_ERR_CHECKPOINT, "token \"%.*s\" has id %" PRId64 ", outside 0 to %d",
                       (int)piece.size, piece.data, id, LS_VOCABULARY_IDS_MAX - 1);
    if (2 * self->size >= self->slot_count)
        grow(self);
    uint32_t hash = hash_of(piece);
    slot *place = find_slot(self, piece, hash);
    if (place->hash != 0 || ls_strings_get(&self->pieces, id).data)
        return ls_fail(err, LS_ERR_CHECKPOINT,
                       "token \"%.*s\" or its id %" PRId64 " is listed twice", (int)piece.size,
                       piece.data, id);
    *place = (slot){hash, id};
    ls_strings_set(&self->pieces, id, piece);
    self->size++;
    return LS_OK;
}

int32_t ls_vocabulary_find(const ls_vocabulary *self, ls_slice piece)
{
    if (self->size == 0)
        return -1;
    const slot *found = find_slot(self, piece, hash_of(piece));
    return found->hash != 0 ? found->id : -1;
}

void ls_vocabulary_free(ls_vocabulary *self)
{
    ls_strings_free(&self->pieces);
    free(self->slots);
    *self = (ls_vocabulary){0};
}
