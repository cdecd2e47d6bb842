#include "coordinator/schedule/masks.h"

#include <string.h>

#include "coordinator/grammar/grammar.h"

/* A few masks, such as that for the inside of a string, serve most rows, and every rank gets each
 * message. So a new one is compared with this many before it. */
#define MASKS_COMPARED 32

typedef struct debt {
    ls_sequence *sequence;
    int32_t position; /* Of the first token to be sampled, unless the row speculates. */
    int32_t output, draft_count;
    bool speculates;
} debt;

void ls_mask_debts_note(ls_mask_debts *self, const ls_sketch *sketch)
{
    self->step = sketch->step;
    self->paid = 0;
    ls_buffer_truncate(&self->owed, 0);
    for (int32_t i = 0, outputs = 0; i < sketch->row_count; i++) {
        const ls_row *row = &sketch->rows[i];
        outputs += row->output_count;
        if (!row->sample || !sketch->owners[i]->matcher)
            continue;
        debt added = {.sequence = sketch->owners[i],
                      .position = row->position + row->token_count - row->draft_count,
                      .output = outputs - ls_row_samples(row),
                      .draft_count = row->draft_count,
                      .speculates = row->slack > 0 || row->draft_count > 0};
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

/* For the token at that position, which the matcher has come to. */
static int32_t build(ls_mask_debts *self, ls_sequence *sequence, int32_t position,
                     const ls_capacity *capacity)
{
    const size_t words = ls_set_words(capacity->vocabulary), size = words * sizeof(uint32_t);
    sequence->without_mask = fill(sequence, ls_buffer_extend(&self->masks, size), words);
    sequence->unmasked_position = position;
    int32_t mask = sequence->without_mask == LS_FINISH_NONE ? place(self, size) : LS_NO_MASK;
    ls_buffer_truncate(&self->masks, self->mask_count * size);
    return mask;
}

/* Follows the drafts for as long as the grammar allows them. Later outputs are dropped anyway. */
static void build_row(ls_mask_debts *self, const debt *it, const ls_capacity *capacity,
                      ls_masked_output *out)
{
    ls_sequence *sequence = it->sequence;
    int32_t taken = 0;
    for (;; taken++) {
        const int32_t position = sequence->token_count + taken;
        out[taken].mask = build(self, sequence, position, capacity);
        if (taken == it->draft_count || out[taken].mask == LS_NO_MASK ||
            !ls_matcher_accept(sequence->matcher,
                               *ls_drafting_guesses(&sequence->drafting, position)))
            break;
    }
    if (taken > 0)
        ls_matcher_undo(sequence->matcher, taken);
}

bool ls_mask_debts_pay(ls_mask_debts *self, const ls_capacity *capacity)
{
    const debt *it = next_debt(self);
    if (!it)
        return false;
    const ls_sequence *sequence = it->sequence;
    const bool wanted = sequence->state != LS_SEQUENCE_FINISHED;
    if (wanted &&
        (it->speculates ? sequence->rows_in_flight > 1 : sequence->token_count < it->position))
        return false;
    ls_masked_output paid[1 + LS_DRAFTS_MAX];
    for (int32_t i = 0; i <= it->draft_count; i++)
        paid[i] = (ls_masked_output){it->output + i, LS_NO_MASK};
    if (wanted)
        build_row(self, it, capacity, paid);
    ls_buffer_append(&self->outputs, paid, (1 + it->draft_count) * sizeof *paid);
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
