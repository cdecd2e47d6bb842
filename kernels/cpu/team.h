/* kernels/cpu/team.h: the team of kernels/sampling/row.h, as one thread. */
#pragma once
#include "common/base.h"

#define LS_TEAM static inline
#define LS_TEAM_PASS static __attribute__((unused))
typedef double ls_real;

/* NOLINTNEXTLINE(bugprone-macro-parentheses): i is declared here. */
#define LS_SHARE(i, count) for (int i = 0, i##_end = (count); i < i##_end; i++)
#define LS_EACH_LOGIT(row, ...)                                                                    \
    LS_SHARE (id, (row)->count) {                                                                  \
        const float logit = (row)->logits[id];                                                     \
        if (logit > -INFINITY)                                                                     \
            __VA_ARGS__;                                                                           \
    }

#define ls_team_sync() ((void)0)
#define ls_team_sum(value) (value)
#define ls_team_least(value) (value)
#define ls_team_store(to, value) (*(to) = (value))
#define ls_times(a, b) ((a) * (b)) /* This folder is compiled without contraction. */
#define ls_leading_zeros __builtin_clzll

LS_TEAM uint32_t ls_team_add(uint32_t *word, uint32_t amount)
{
    return (*word += amount) - amount;
}

LS_TEAM void ls_team_raise(uint32_t *word, uint32_t value)
{
    *word = LS_MAX(*word, value);
}

LS_TEAM uint32_t ls_team_take(uint32_t *word)
{
    const uint32_t value = *word;
    *word = 0;
    return value;
}
