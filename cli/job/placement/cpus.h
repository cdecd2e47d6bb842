/* cli/job/placement/cpus.h: how many threads a rank may run. */
#pragma once
#include <sched.h>

/* In cores: the tightest quota of this process's control groups, of version 1 or 2; INFINITY
 * without one. root goes before /proc and /sys: "", but for tests. */
double ls_cpus_quota(const char *root);

/* The cores that fall to one of a host's ranks, given the affinity masks of all of them and the
 * quota that they share. Below 1 if they outnumber the cores. */
double ls_cpus_share(const cpu_set_t *masks, int count, int mine, double quota);
