/* common/random.h: random numbers as a pure function of a key and a counter, so that no result
 * depends on batching, rank or thread. */
#pragma once
#include <math.h>

#include "common/base.h"

/* SplitMix64's output number `counter` for the seed `key`. Also derives keys from keys. */
LS_PORTABLE uint64_t ls_random(uint64_t key, uint64_t counter)
{
    uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15u;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

/* In (0, 1], with all of a float's precision near 0. */
LS_PORTABLE float ls_random_unit(uint64_t bits)
{
    return (float)(bits >> 1 | 1) * 0x1p-63f;
}

/* Standard Gumbel noise. The far tail, which decides how often rare tokens win, comes from the
 * smallest uniform numbers, where floats are densest. */
LS_PORTABLE float ls_random_gumbel(uint64_t bits)
{
    return -logf(-log1pf(-fminf(ls_random_unit(bits), 1 - 0x1p-24f)));
}

/* Mean 0 and variance 1, close to normal: the sum of four uniform numbers. */
LS_PORTABLE float ls_random_bell(uint64_t bits)
{
    uint32_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return ((float)sum - 131070.0f) * (1.7320508f / 65536);
}
