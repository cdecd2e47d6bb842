/* coordinator/schedule/masks.h: the masks that the latest plan is owed, and the message that is
 * being written. {0} owes none. Private to this folder. */
#pragma once
#include "coordinator/schedule/sketch.h"

typedef struct ls_mask_debts {
    uint64_t step;
    ls_buffer owed; /* Of a private type. */
    size_t paid;
    ls_buffer outputs, masks;
    int32_t mask_count;
} ls_mask_debts;

/* Notes what a plan that is about to be sent needs. Nothing is owed or unsent before. */
void ls_mask_debts_note(ls_mask_debts *self, const ls_sketch *sketch);

/* Whether some mask is yet to be built or sent. */
bool ls_mask_debts_are_open(const ls_mask_debts *self);

/* Builds the next mask. False if there is none, or if a token before it is not yet known. */
bool ls_mask_debts_pay(ls_mask_debts *self, const ls_capacity *capacity);

/* Appends a message of those built since the last, if there are any, to an empty buffer. */
bool ls_mask_debts_send(ls_mask_debts *self, const ls_capacity *capacity, ls_buffer *out);

void ls_mask_debts_free(ls_mask_debts *self);
