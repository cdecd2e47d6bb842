/* cli/job/placement/placement.h: keeps a rank's threads and memory near its card, within what the
 * launcher and the control group allow. Without cards, the ranks of a host divide its NUMA nodes.
 */
#pragma once
#include "cli/job/session.h"

typedef struct ls_placement {
    char text[LS_BINDING_SIZE]; /* "CPUs 0-15, memory of NUMA node 0" */
    double cores;               /* This rank's share of its CPUs and of the quota. */
} ls_placement;

/* Collective, before the backend opens: threads and pinned memory that come later follow it.
 * `bus` is the card's, which may be empty; or NULL on the CPU. What cannot be bound is no failure.
 */
ls_status ls_placement_bind(ls_session *session, const char *bus, ls_placement *out, ls_error *err);

/* "a, process 7, replica 1, tensor rank 0, cuda:1 ...; CPUs 0-15"; the caller frees it. */
char *ls_placement_describe(const ls_world *world, int rank);

/* If there are several tensor groups and one spans hosts, a rank of it on another host than its
 * first; otherwise -1. */
int ls_placement_straddler(const ls_world *world);
