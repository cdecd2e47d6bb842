/* transport/mpi/outbox.c: messages that are sent without waiting for whoever receives them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory.h"
#include "transport/mpi/private.h"

typedef struct letter {
    MPI_Request request;
    void *bytes;
} letter;

/* Frees those that have left. */
static ls_status sweep(ls_buffer *outbox, ls_error *err)
{
    letter *letters = (letter *)outbox->data;
    size_t kept = 0;
    int code = MPI_SUCCESS;
    for (size_t i = 0; i < outbox->size / sizeof *letters; i++) {
        int done = 0;
        if (code == MPI_SUCCESS)
            code = MPI_Test(&letters[i].request, &done, MPI_STATUS_IGNORE);
        if (done)
            free(letters[i].bytes);
        else
            letters[kept++] = letters[i];
    }
    ls_buffer_truncate(outbox, kept * sizeof *letters);
    return ls_mpi_check(code, err);
}

ls_status ls_mpi_post(ls_world *world, MPI_Comm among, int rank, const void *bytes, size_t size,
                      ls_error *err)
{
    ls_mpi_stop_if_frozen(world);
    letter *added = ls_buffer_extend(&world->mpi->outbox, sizeof *added);
    *added = (letter){MPI_REQUEST_NULL, memcpy(ls_alloc(size, 1), bytes, size)};
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): a later sweep completes it
    LS_TRY(ls_mpi_check(
        MPI_Isend(added->bytes, (int)size, MPI_BYTE, rank, 0, among, &added->request), err));
    return sweep(&world->mpi->outbox, err);
}

ls_status ls_world_flush(ls_world *self, ls_error *err)
{
    if (!self->mpi)
        return LS_OK;
    ls_buffer *outbox = &self->mpi->outbox;
    for (size_t i = 0; i < outbox->size / sizeof(letter); i++)
        LS_TRY(ls_mpi_wait(self, &((letter *)outbox->data)[i].request, 1, INFINITY, err));
    return sweep(outbox, err);
}
