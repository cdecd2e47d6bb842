/* coordinator/schedule/speculation/odds.h: a fading count of guesses that were right. */
#pragma once

typedef struct ls_odds {
    float hits, tries;
} ls_odds;

static inline void ls_odds_fade(ls_odds *self, float kept)
{
    /* Cut off, since arithmetic on the tiniest floats is slow. */
    self->hits = self->hits > 1e-6f ? self->hits * kept : 0;
    self->tries = self->tries > 1e-6f ? self->tries * kept : 0;
}

static inline void ls_odds_add(ls_odds *self, int hits, int tries)
{
    self->hits += (float)hits;
    self->tries += (float)tries;
}

/* The chance of the next guess, given a belief that is worth so many tries. */
static inline float ls_odds_chance(ls_odds self, float belief, float tries)
{
    return (self.hits + belief * tries) / (self.tries + tries);
}
