/* common/collectives.h: collectives on host memory among a group of ranks, and messages.
 * The transport fills the table and the backends call it, so neither includes the other. Every
 * rank of the group makes the same calls, from the thread that owns MPI. */
#pragma once
#include "common/status.h"

typedef struct ls_collectives {
    void *context;
    int rank, rank_count;

    /* From rank 0. */
    ls_status (*broadcast)(void *context, void *bytes, size_t size, ls_error *err);

    /* Each rank gives size bytes; all receives rank_count * size, in rank order. */
    ls_status (*all_gather)(void *context, const void *mine, void *all, size_t size, ls_error *err);

    /* In place. Every element is summed in rank order, so all ranks get the same bits, and those
     * do not depend on count or on the element's place. */
    ls_status (*all_reduce)(void *context, float *values, size_t count, ls_error *err);

    /* Between two ranks, in order and with equal sizes. A send may wait for its receive; post
     * copies the bytes and never waits. */
    ls_status (*send)(void *context, int to, const void *bytes, size_t size, ls_error *err);
    ls_status (*post)(void *context, int to, const void *bytes, size_t size, ls_error *err);
    ls_status (*receive)(void *context, int from, void *bytes, size_t size, ls_error *err);
} ls_collectives;
