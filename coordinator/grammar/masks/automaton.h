/* coordinator/grammar/masks/automaton.h: the states of a grammar that masks have met, each with a
 * row of transitions that is filled on demand and, once it is asked for, its mask. */
#pragma once
#include "coordinator/grammar/masks/tries.h"
#include "coordinator/grammar/terms/terms.h"

/* Empty with the first two fields set. */
typedef struct automaton {
    term_store *store;
    const token_tries *tries;
    int_vector rows;    /* 256 states for each state; -1 where not known. State 0 is dead. */
    int_vector terms;   /* By state. */
    int_vector mask_at; /* By state: where its mask is in `masks`, or -1. */
    int_vector masks;   /* A slice and a count of further tokens, then those; or -1, -1, words. */
    int_vector found;   /* The tokens of the walk in progress. */
} automaton;

/* These two run inside a run of the store. */

/* What may follow the token. */
term automaton_step(automaton *self, term t, int32_t token);

/* Writes tries->words words. */
void automaton_fill(automaton *self, term t, uint32_t *mask);

size_t automaton_bytes(const automaton *self);

/* Leaves it empty. The store must forget its states too. */
void automaton_clear(automaton *self);
