/* coordinator/text/stages/vocabulary.h: strings by id, and ids by string. {0} is empty. */
#pragma once
#include "common/status.h"
#include "coordinator/text/unicode/unicode.h"

enum {
    LS_VOCABULARY_IDS_MAX = 1 << 21
};

/* Strings by id; ids may have gaps. */
typedef struct ls_strings {
    ls_buffer bytes;
    struct ls_string_place *places;
    int32_t count, capacity; /* count is one more than the highest id. */
} ls_strings;

/* Copies the text, replacing any that the id had. */
void ls_strings_set(ls_strings *self, int32_t id, ls_slice text);

/* Followed by a NUL, and borrowed until the next change. data is NULL for an id without one. */
ls_slice ls_strings_get(const ls_strings *self, int32_t id);

void ls_strings_free(ls_strings *self);

typedef struct ls_vocabulary {
    ls_strings pieces;
    struct ls_vocabulary_slot *slots;
    uint32_t slot_count, size; /* size counts the pieces. */
} ls_vocabulary;

/* Refuses an id out of range, and an id or a piece that is there already. */
ls_status ls_vocabulary_add(ls_vocabulary *self, ls_slice piece, int64_t id, ls_error *err);

/* The piece's id, or -1. */
int32_t ls_vocabulary_find(const ls_vocabulary *self, ls_slice piece);

void ls_vocabulary_free(ls_vocabulary *self);
