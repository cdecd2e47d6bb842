/* transport/mpi/backoff.h: how a polling thread waits. It spins at first, then sleeps for a small
 * share of the time that it has waited, so a wait grows by a few percent at most and an idle rank
 * costs next to nothing. */
#pragma once

/* How long to sleep before the next poll; 0 during the first `spin` seconds. */
static inline double ls_backoff(double waited, double spin)
{
    const double share = 1.0 / 32, longest = 0.002;
    if (waited < spin)
        return 0;
    return waited * share < longest ? waited * share : longest;
}
