#include "transport/mpi/plan_channel.h"

#include <math.h>

#include "transport/mpi/private.h"

#define TAG 0

ls_status ls_plan_channel_send(ls_world *world, const ls_buffer *plan, int awaited, ls_error *err)
{
    if (world->replica.rank_count == 1)
        return LS_OK;
    ls_mpi *mpi = world->mpi;
    for (int rank = 1; rank < awaited; rank++)
        LS_TRY(ls_mpi_check(MPI_Isend(plan->data, (int)plan->size, MPI_BYTE, rank, TAG, mpi->plans,
                                      &mpi->requests[rank - 1]),
                            err));
    for (int rank = awaited; rank < world->replica.rank_count; rank++)
        LS_TRY(ls_mpi_post(world, mpi->plans, rank, plan->data, plan->size, err));
    return ls_mpi_wait(world, mpi->requests, awaited - 1, INFINITY, err);
}

static ls_status receive(ls_world *world, int source, ls_buffer *out, bool *received, ls_error *err)
{
    ls_mpi *mpi = world->mpi;
    MPI_Message message;
    MPI_Status envelope;
    int found = 0, size;
    *received = false;
    ls_mpi_stop_if_frozen(world);
    /* A probe looks first and fetches afterwards: only a second one sees what has just come. */
    for (int probe = 0; probe < 2 && !found; probe++)
        LS_TRY(
            ls_mpi_check(MPI_Improbe(source, TAG, mpi->plans, &found, &message, &envelope), err));
    if (!found)
        return LS_OK;

    MPI_Get_count(&envelope, MPI_BYTE, &size);
    ls_buffer_truncate(out, 0);
    void *bytes = ls_buffer_extend(out, size);
    LS_TRY(ls_mpi_check(MPI_Imrecv(bytes, size, MPI_BYTE, &message, mpi->requests), err));
    *received = true;
    return ls_mpi_wait(world, mpi->requests, 1, INFINITY, err);
}

ls_status ls_plan_channel_receive(ls_world *world, ls_buffer *plan, bool *received, ls_error *err)
{
    return receive(world, 0, plan, received, err);
}

ls_status ls_plan_channel_send_result(ls_world *world, const ls_buffer *result, ls_error *err)
{
    return ls_mpi_post(world, world->mpi->plans, 0, result->data, result->size, err);
}

ls_status ls_plan_channel_receive_result(ls_world *world, ls_buffer *result, bool *received,
                                         ls_error *err)
{
    int source = world->replica.rank_count - world->grid.tensor_ranks;
    return receive(world, source, result, received, err);
}
