/* transport/mpi/private.h: what this folder's files share. */
#pragma once
#include <mpi.h>

#include "common/buffer.h"
#include "transport/mpi/world.h"

typedef struct ls_mpi {
    MPI_Comm groups[LS_GROUP_COUNT], failures;
    MPI_Comm plans; /* Among a replica's ranks. */
    MPI_Comm relay; /* For the relay's thread alone. */
    bool frozen, finished;
    /* These outlive a collective that was given up. */
    int my_status, *statuses;

    MPI_Request *requests; /* One for each rank. */
    int *layout;           /* Four numbers for each rank, for all_reduce. */
    float *addends;
    ls_buffer outbox; /* Of a type that is private to outbox.c. */
} ls_mpi;

/* Turns what an MPI function returned into a status. */
ls_status ls_mpi_check(int code, ls_error *err);

/* Never returns once the world is frozen. */
void ls_mpi_stop_if_frozen(const ls_world *world);

/* Polls until all are done; LS_ERR_BUSY after `seconds`, which may be INFINITY. */
ls_status ls_mpi_wait(ls_world *world, MPI_Request *requests, int count, double seconds,
                      ls_error *err);

/* Sends a copy of the bytes, with tag 0, and does not wait for it to leave. */
ls_status ls_mpi_post(ls_world *world, MPI_Comm among, int rank, const void *bytes, size_t size,
                      ls_error *err);

ls_collectives ls_group_collectives(ls_group *group);
