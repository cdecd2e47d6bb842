/* coordinator/schedule/speculation/lookup.h: guesses that a sequence goes on as it did where it had
 * its last tokens before. Every token that comes tells whether the guess was right, so the odds are
 * known without verifying any draft. */
#pragma once
#include "common/sampling.h"
#include "coordinator/schedule/speculation/odds.h"

#define LS_MATCH_CLASSES 8

/* By the length of the match that a guess followed. */
typedef struct ls_match_odds {
    ls_odds by_class[LS_MATCH_CLASSES];
} ls_match_odds;

/* {0} has seen no token. */
typedef struct ls_lookup {
    int32_t seen;
    int32_t source;  /* Where the token is that should come next. */
    int32_t matched; /* So many before it are also the last ones; 0 if there is no guess. */
    ls_match_odds odds;
} ls_lookup;

/* Takes in the tokens that are new since the last call, and adds how they were guessed to its own
 * odds and to those of all sequences. Looks for a match of `least` to `most` tokens. */
void ls_lookup_follow(ls_lookup *self, ls_ids tokens, int32_t least, int32_t most,
                      ls_match_odds *common);

/* Both need a match, and are about the token so many places after the next. The chance is for a
 * guess whose forerunners were right. */
int32_t ls_lookup_guess(const ls_lookup *self, const int32_t *tokens, int32_t ahead);
float ls_lookup_chance(const ls_lookup *self, int32_t ahead, const ls_match_odds *common);
