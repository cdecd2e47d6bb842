#include <assert.h>
#include <limits.h>
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "common/progress.h"
#include "transport/mpi/private.h"

/* MPI's own reductions choose their order by size and rank count, so sums are formed here. */
#define PIECE_FLOATS (1 << 20) /* A longer all-reduce goes in pieces, through a fixed buffer. */
#define GATHERED_FLOATS 16384  /* Up to here, one exchange of everything beats two of parts. */
#define PIECE_BYTES ((size_t)1 << 30) /* Of a message, whose size MPI takes as an int. */

/* Waits for the collective that an MPI function has just begun, with this code, in requests[0]. */
static ls_status complete(const ls_group *group, int code, ls_error *err)
{
    ls_world *world = group->world;
    LS_TRY(ls_mpi_check(code, err));
    int64_t of_all = group->kind == LS_GROUP_WORLD;
    ls_progress_add(of_all ? &world->meetings : &world->group_meetings, 1);
    ls_progress_add(&world->job_waits, of_all);
    ls_status status = ls_mpi_wait(world, world->mpi->requests, 1, INFINITY, err);
    ls_progress_add(&world->job_waits, -of_all);
    return status;
}

static ls_status check_size(size_t size, ls_error *err)
{
    if (size <= INT_MAX)
        return LS_OK;
    return ls_fail(err, LS_ERR_RANK,
                   "a message of %zu bytes is more than MPI carries; lower --max-num-seqs", size);
}

static ls_status broadcast(void *context, void *bytes, size_t size, ls_error *err)
{
    const ls_group *group = context;
    if (group->size == 1)
        return LS_OK;
    LS_TRY(check_size(size, err));
    ls_mpi *mpi = group->world->mpi;
    return complete(
        group, MPI_Ibcast(bytes, (int)size, MPI_BYTE, 0, mpi->groups[group->kind], mpi->requests),
        err);
}

static ls_status all_gather(void *context, const void *mine, void *all, size_t size, ls_error *err)
{
    const ls_group *group = context;
    if (group->size == 1) {
        if (size > 0)
            memmove(all, mine, size);
        return LS_OK;
    }
    LS_TRY(check_size(size, err));
    ls_mpi *mpi = group->world->mpi;
    return complete(group,
                    MPI_Iallgather(mine, (int)size, MPI_BYTE, all, (int)size, MPI_BYTE,
                                   mpi->groups[group->kind], mpi->requests),
                    err);
}

/* addends is [rank_count, count]. */
static void sum(const float *restrict addends, int rank_count, size_t count, float *restrict out)
{
    memcpy(out, addends, count * sizeof(float));
    for (int rank = 1; rank < rank_count; rank++) {
        for (size_t i = 0; i < count; i++)
            out[i] += addends[rank * count + i];
    }
}

/* Each rank sums one part of the values, and hands it to the others. */
static ls_status reduce_in_parts(const ls_group *group, float *values, int count, ls_error *err)
{
    ls_mpi *mpi = group->world->mpi;
    int ranks = group->size, part = LS_CEIL_DIV(count, ranks);
    int *firsts = mpi->layout, *counts = firsts + ranks;
    int *addend_firsts = counts + ranks, *addend_counts = addend_firsts + ranks;
    for (int rank = 0; rank < ranks; rank++) {
        firsts[rank] = LS_MIN(rank * part, count);
        counts[rank] = LS_MIN(part, count - firsts[rank]);
    }
    int mine = counts[group->rank];
    for (int rank = 0; rank < ranks; rank++) {
        addend_firsts[rank] = rank * mine;
        addend_counts[rank] = mine;
    }
    LS_TRY(
        complete(group,
                 MPI_Ialltoallv(values, counts, firsts, MPI_FLOAT, mpi->addends, addend_counts,
                                addend_firsts, MPI_FLOAT, mpi->groups[group->kind], mpi->requests),
                 err));
    sum(mpi->addends, ranks, mine, values + firsts[group->rank]);
    return complete(group,
                    MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, values, counts, firsts, MPI_FLOAT,
                                    mpi->groups[group->kind], mpi->requests),
                    err);
}

static ls_status all_reduce(void *context, float *values, size_t count, ls_error *err)
{
    const ls_group *group = context;
    if (group->size == 1 || count == 0)
        return LS_OK;
    ls_mpi *mpi = group->world->mpi;
    if (!mpi->addends)
        mpi->addends = LS_NEW(float, PIECE_FLOATS + group->world->size);

    if (count * group->size <= GATHERED_FLOATS) {
        LS_TRY(all_gather(context, values, mpi->addends, count * sizeof(float), err));
        sum(mpi->addends, group->size, count, values);
        return LS_OK;
    }
    for (size_t at = 0; at < count; at += PIECE_FLOATS)
        LS_TRY(reduce_in_parts(group, values + at, (int)LS_MIN(PIECE_FLOATS, count - at), err));
    return LS_OK;
}

/* Sends `from` or, if that is NULL, receives into `to`. */
static ls_status transfer(const ls_group *group, int peer, const char *from, char *to, size_t size,
                          ls_error *err)
{
    ls_mpi *mpi = group->world->mpi;
    MPI_Comm among = mpi->groups[group->kind];
    for (size_t at = 0; at < size; at += PIECE_BYTES) {
        int count = (int)LS_MIN(PIECE_BYTES, size - at);
        int code = from ? MPI_Isend(from + at, count, MPI_BYTE, peer, 0, among, mpi->requests)
                        : MPI_Irecv(to + at, count, MPI_BYTE, peer, 0, among, mpi->requests);
        LS_TRY(ls_mpi_check(code, err));
        LS_TRY(ls_mpi_wait(group->world, mpi->requests, 1, INFINITY, err));
    }
    return LS_OK;
}

static ls_status send(void *context, int to, const void *bytes, size_t size, ls_error *err)
{
    return transfer(context, to, bytes, NULL, size, err);
}

static ls_status post(void *context, int to, const void *bytes, size_t size, ls_error *err)
{
    const ls_group *group = context;
    assert(size > 0 && size <= PIECE_BYTES);
    return ls_mpi_post(group->world, group->world->mpi->groups[group->kind], to, bytes, size, err);
}

static ls_status receive(void *context, int from, void *bytes, size_t size, ls_error *err)
{
    return transfer(context, from, NULL, bytes, size, err);
}

ls_collectives ls_group_collectives(ls_group *group)
{
    return (ls_collectives){.context = group,
                            .rank = group->rank,
                            .rank_count = group->size,
                            .broadcast = broadcast,
                            .all_gather = all_gather,
                            .all_reduce = all_reduce,
                            .send = send,
                            .post = post,
                            .receive = receive};
}
