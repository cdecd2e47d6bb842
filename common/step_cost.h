/* common/step_cost.h: an estimate of how long a model's step takes, to weigh drafts by.
 * Its unit is the time in which the device reads a byte. */
#pragma once
#include <math.h>

#include "common/base.h"

typedef struct ls_step_cost {
    double fixed;        /* Of any step: launches, and the weights that every token needs. */
    double token;        /* Of a token's arithmetic. */
    double seen;         /* Of attending to a token. */
    double experts;      /* Of reading them all. */
    double chosen_share; /* The part of them that one token needs. */
    double several;      /* The price of leaving the kernels that take one token. */
} ls_step_cost;

/* Reading weights and arithmetic overlap, but not wholly. */
static inline double ls_step_time(const ls_step_cost *it, double tokens, double seen)
{
    const double read = it->fixed + it->experts * (1 - pow(1 - it->chosen_share, tokens));
    const double computed = it->token * (tokens - 1);
    return sqrt(read * read + 0.6 * read * computed + computed * computed) + it->seen * seen +
           (tokens > 1 ? it->several : 0);
}
