/* coordinator/schedule/sketch.h: the plan being written, what room it has left, and the slots.
 * It keeps the rules of common/plan.h and decides nothing. Private to this folder. */
#pragma once
#include "coordinator/schedule/sequence.h"

typedef struct ls_sketch {
    /* For the scheduler to read. */
    uint64_t step;
    int32_t tokens_left, outputs_left, admitted_left, rules_left, slots_left;
    int32_t row_count;
    ls_sequence **owners; /* Of each row. */
    ls_row *rows;
    int32_t short_rows;

    ls_capacity capacity;
    int32_t *free_slots;
    uint32_t *generations;
    ls_buffer releases, admissions, tokens, blocks, rules, commands;
    const ls_adapter_source *adapter; /* Set it with a command that reads one. */
} ls_sketch;

void ls_sketch_init(ls_sketch *self, const ls_capacity *capacity);
void ls_sketch_free(ls_sketch *self);

/* Whether the plan can carry the sequence's tokens and rules. */
bool ls_sketch_can_carry(const ls_sketch *self, const ls_sequence *sequence);

/* Gives the sequence a slot. It needs a row in this plan. */
void ls_sketch_admit(ls_sketch *self, ls_sequence *sequence);

/* Frees the slot of a sequence that has no row in this plan. */
void ls_sketch_release(ls_sketch *self, const ls_sequence *sequence);

/* The most tokens that a row of the sequence could have, if it began at `position`. */
int32_t ls_sketch_room(const ls_sketch *self, const ls_sequence *sequence, int32_t position);

/* Leaves room for at most so many more tokens, and returns what it took away. */
int32_t ls_sketch_hold_back(ls_sketch *self, int32_t tokens);
void ls_sketch_give_back(ls_sketch *self, int32_t held_back);

/* Runs the sequence's next tokens, for which it has the blocks, and moves its counters on. */
void ls_sketch_add_row(ls_sketch *self, ls_sequence *sequence, int32_t token_count);

/* Both extend the row of that index, which decodes, as common/plan.h says; its sequence has the
 * blocks. The guesses are NULL for drafts that the slot has. */
void ls_sketch_add_drafts(ls_sketch *self, int32_t index, int32_t count, const int32_t *guesses);
void ls_sketch_add_feed(ls_sketch *self, int32_t index, ls_range feed, int32_t proposals);

void ls_sketch_command(ls_sketch *self, ls_command command);

/* Appends the plan to an empty buffer and starts the next one. */
void ls_sketch_send(ls_sketch *self, ls_buffer *out);
