/* coordinator/batch/input/ids.h: the custom_ids that a batch has used, as hashes: two of a billion
 * are taken for the same with a chance of 1 in 10^11. */
#pragma once
#include <jansson.h>

#include "common/base.h"

typedef struct ls_id_slot ls_id_slot;

/* {0} is empty. */
typedef struct ls_id_set {
    ls_id_slot *slots;
    size_t count, capacity;
} ls_id_set;

/* An id is a string or an integer, and "1" is not 1. Returns 0 if it is new, and otherwise the line
 * that claimed it first. */
int64_t ls_id_set_claim(ls_id_set *self, const json_t *id, int64_t line);

/* Leaves it empty. */
void ls_id_set_free(ls_id_set *self);

/* Not for keeping in files. 0 for NULL. */
uint64_t ls_id_hash(const json_t *id);
