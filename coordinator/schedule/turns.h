/* coordinator/schedule/turns.h: a line of waiting sequences for each API key, and whose turn it is.
 * Private to this folder. */
#pragma once
#include "coordinator/schedule/sequence.h"

/* Of a key that has ever asked. */
typedef struct ls_account {
    uint32_t key;
    bool served; /* Some sequence of it has started. */
    int32_t running;
    TAILQ_HEAD(, ls_sequence) waiting;
    ls_sequence *next; /* The first of them that this round has not yet offered. */
    TAILQ_ENTRY(ls_account) in_round;
} ls_account;

/* Keys that were never served come first, and the one whose sequence started last is last. A key
 * keeps its place while it asks for nothing, so it gains none by leaving and coming back.
 * Set it up with TAILQ_INIT. */
typedef TAILQ_HEAD(ls_turns, ls_account) ls_turns;

/* No sequence waits or runs. */
void ls_turns_free(ls_turns *self);

/* A new sequence waits behind the others of its key. */
void ls_turns_join(ls_turns *self, ls_sequence *sequence);

/* Call it before a sequence's state changes. One that waits again waits first. */
void ls_turns_move(ls_turns *self, ls_sequence *sequence, ls_sequence_state state);

/* Each waiting sequence is offered once after a restart, and then NULL. In between, only the one
 * last offered may move. */
void ls_turns_restart(ls_turns *self);
ls_sequence *ls_turns_offer(ls_turns *self);

/* How many sequences the key that runs the most runs. */
int32_t ls_turns_most_running(const ls_turns *self);

/* Gives the next turn to the waiting key that runs the fewest, if another could give it a place and
 * still run as many. False if there is no such key. */
bool ls_turns_favour_neediest(ls_turns *self);
