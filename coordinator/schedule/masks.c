#include "coordinator/schedule/masks.h"

#include <string.h>

#include "coordinator/grammar/grammar.h"

/* A few masks, such as that for the inside of a string, serve most rows, and every rank gets each
 * message. So a new one is compared with this many before it. */
#define MASKS_COMPARED 32

typedef struct debt {
    ls_sequence *sequence;
    int32_t position; /* Of the token to be sampled. */
    int32_t output;
} debt;

void ls_mask_debts_note(ls_mask_debts *self, const ls_draft *draft)
{
    self->step = draft->step;
    self->paid = 0;
    ls_buffer_truncate(&self->owed, 0);
    for (int32_t i = 0, outputs = 0; i < draft->row_count; i++) {
        const ls_row *row = &draft->rows[i];
        outputs += row->output_count;
        debt added = {draft->owners[i], row->position + row->token_count, outputs - 1};
        if (row->sample && added.sequence->matcher)
            ls_buffer_append(&self->owed, &added, sizeof added);
    }
}

static const debt *next_debt(const ls_mask_debts *self)
{
    return self->paid < self->owed.size / sizeof(debt) ? (debt *)self->owed.data + self->paid
                                                       : NULL;
}

bool ls_mask_debts_are_open(const ls_mask_debts *self)
{
    return next_debt(self) || self->outputs.size > 0;
}

static ls_finish fill(ls_sequence *sequence, uint32_t *mask, size_t words)
{
    ls_error why;
    if (ls_matcher_fill(sequence->matcher, mask, words, &why) != LS_OK)
        return LS_FINISH_GRAMMAR;
    for (size_t i = 0; i < words; i++) {
        if (mask[i])
            return LS_FINISH_NONE;
    }
    return LS_FINISH_LENGTH; /* The match is whole, and there is no stop id to end it with. */
}

/* The index of the mask just built, or of an equal one. */
static int32_t place(ls_mask_debts *self, size_t size)
{
    const char *built = self->masks.data + self->mask_count * size;
    for (int32_t i = LS_MAX(self->mask_count - MASKS_COMPARED, 0); i < self->mask_count; i++) {
        if (memcmp(self->masks.data + i * size, built, size) == 0)
            return i;
    }
    return self->mask_count++;
}

bool ls_mask_debts_pay(ls_mask_debts *self, const ls_capacity *capacity)
{
    const debt *it = next_debt(self);
    if (!it)
        return false;
    ls_sequence *sequence = it->sequence;
    ls_masked_output paid = {it->output, LS_NO_MASK};
    if (sequence->state != LS_SEQUENCE_FINISHED) {
        if (sequence->token_count < it->position)
            return false;
        const size_t words = ls_set_words(capacity->vocabulary), size = words * sizeof(uint32_t);
        sequence->without_mask = fill(sequence, ls_buffer_extend(&self->masks, size), words);
        if (sequence->without_mask == LS_FINISH_NONE)
            paid.mask = place(self, size);
        ls_buffer_truncate(&self->masks, self->mask_count * size);
    }
    ls_buffer_append(&self->outputs, &paid, sizeof paid);
    self->paid++;
    return true;
}

bool ls_mask_debts_send(ls_mask_debts *self, const ls_capacity *capacity, ls_buffer *out)
{
    if (self->outputs.size == 0)
        return false;
    ls_masks message = {.step = self->step,
                        .output_count = (int32_t)(self->outputs.size / sizeof(ls_masked_output)),
                        .mask_count = self->mask_count,
                        .outputs = (const ls_masked_output *)self->outputs.data,
                        .masks = (const int32_t *)self->masks.data};
    ls_masks_encode(&message, capacity, out);
    ls_buffer_truncate(&self->outputs, 0);
    ls_buffer_truncate(&self->masks, 0);
    self->mask_count = 0;
    return true;
}

void ls_mask_debts_free(ls_mask_debts *self)
{
    ls_buffer_free(&self->owed);
    ls_buffer_free(&self->outputs);
    ls_buffer_free(&self->masks);
}
