#include "transport/mpi/world.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/progress.h"
#include "transport/mpi/backoff.h"
#include "transport/mpi/private.h"

/* Open MPI leaks as it starts and as it ends, in plugins that it unloads, which no suppression can
 * name. So LeakSanitizer ignores its start, and makes its one check before its end. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#define LEAK_SANITIZER(action) __lsan_##action()
#else
#define LEAK_SANITIZER(action) ((void)0)
#endif

ls_status ls_mpi_check(int code, ls_error *err)
{
    if (code == MPI_SUCCESS)
        return LS_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int size;
    MPI_Error_string(code, text, &size);
    return ls_fail(err, LS_ERR_RANK, "MPI reports \"%s\"; run lockstep doctor under this launcher",
                   text);
}

void ls_mpi_stop_if_frozen(const ls_world *world)
{
    while (ls_progress_get(&world->mpi->frozen))
        pause();
}

ls_status ls_mpi_wait(ls_world *world, MPI_Request *requests, int count, double seconds,
                      ls_error *err)
{
    ls_status status;
    double start = ls_clock_now();
    ls_progress_add(&world->waits, 1);
    for (;;) {
        int done = 0;
        ls_mpi_stop_if_frozen(world);
        status = ls_mpi_check(MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE), err);
        if (done || status != LS_OK)
            break;
        double waited = ls_clock_now() - start, nap = ls_backoff(waited, world->spin);
        if (waited > seconds) {
            status = ls_fail(err, LS_ERR_BUSY, "other ranks did not answer in %g s", seconds);
            break;
        }
        if (nap > 0)
            ls_clock_sleep(nap);
    }
    ls_progress_add(&world->waits, -1);
    return status;
}

/* Sets the ranks and sizes, and *leader. */
static ls_status join(ls_world *self, bool threaded, int32_t *leader, ls_error *err)
{
    int wanted = threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, provided;
    LS_TRY(ls_mpi_check(MPI_Init_thread(NULL, NULL, wanted, &provided), err));
    if (threaded && provided < wanted)
        return ls_fail(err, LS_ERR_OPTION,
                       "--data-parallel-size needs MPI_THREAD_MULTIPLE, which this MPI lacks; use "
                       "Open MPI 4 or later, or start a job for each replica");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &self->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self->size);

    ls_mpi *mpi = self->mpi = LS_NEW(ls_mpi, 1);
    mpi->statuses = LS_NEW(int, self->size);
    mpi->requests = LS_NEW(MPI_Request, self->size); // NOLINT(bugprone-sizeof-expression)
    mpi->layout = LS_NEW(int, 4 * self->size);
    LS_TRY(ls_mpi_check(MPI_Comm_dup(MPI_COMM_WORLD, &mpi->groups[LS_GROUP_WORLD]), err));
    LS_TRY(ls_mpi_check(MPI_Comm_dup(MPI_COMM_WORLD, &mpi->failures), err));
    LS_TRY(ls_mpi_check(MPI_Comm_dup(MPI_COMM_WORLD, &mpi->relay), err));

    MPI_Comm host;
    LS_TRY(ls_mpi_check(
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), err));
    MPI_Comm_rank(host, &self->local_rank);
    MPI_Comm_size(host, &self->local_size);
    *leader = self->rank;
    int code = MPI_Bcast(leader, 1, MPI_INT32_T, 0, host);
    MPI_Comm_free(&host);
    return ls_mpi_check(code, err);
}

ls_status ls_world_create(bool launched, bool threaded, ls_world **out, ls_error *err)
{
    ls_world *self = *out = LS_NEW(ls_world, 1);
    *self = (ls_world){.size = 1, .local_size = 1, .spin = 20e-6};
    ls_member me = {.pid = getpid()};
    gethostname(me.host, sizeof me.host - 1);

    LEAK_SANITIZER(disable);
    ls_status status = launched ? join(self, threaded, &me.leader, err) : LS_OK;
    LEAK_SANITIZER(enable);
    if (status == LS_OK) {
        self->groups[LS_GROUP_WORLD] = (ls_group){self, LS_GROUP_WORLD, self->rank, self->size};
        self->collectives = ls_group_collectives(&self->groups[LS_GROUP_WORLD]);
        self->members = LS_NEW(ls_member, self->size);
        self->members[self->rank] = me;
        status = ls_world_introduce(self, "", "", err);
    }
    if (status != LS_OK)
        ls_world_destroy(out);
    return status;
}

ls_status ls_world_introduce(ls_world *self, const char *device, const char *binding, ls_error *err)
{
    ls_member me = self->members[self->rank];
    snprintf(me.device, sizeof me.device, "%s", device);
    snprintf(me.binding, sizeof me.binding, "%s", binding);
    return self->collectives.all_gather(self, &me, self->members, sizeof me, err);
}

void ls_world_enter(ls_world *self)
{
    ls_progress_add(&self->meetings, 1);
    ls_progress_add(&self->waits, 1);
}

void ls_world_leave(ls_world *self)
{
    ls_progress_add(&self->waits, -1);
}

void ls_world_depend(ls_world *self, int change)
{
    ls_progress_add(&self->waits, change);
}

ls_status ls_world_first_failure(ls_world *self, ls_status mine, double seconds, int *rank)
{
    *rank = mine == LS_OK ? -1 : 0;
    if (self->size == 1)
        return mine;

    ls_mpi *mpi = self->mpi;
    ls_error err;
    mpi->my_status = mine;
    ls_progress_add(&self->meetings, 1);
    *rank = self->size;
    ls_progress_add(&self->job_waits, 1);
    bool met = MPI_Iallgather(&mpi->my_status, 1, MPI_INT, mpi->statuses, 1, MPI_INT, mpi->failures,
                              mpi->requests) == MPI_SUCCESS &&
               ls_mpi_wait(self, mpi->requests, 1, seconds, &err) == LS_OK;
    ls_progress_add(&self->job_waits, -1);
    if (!met)
        return LS_ERR_RANK;

    for (*rank = 0; *rank < self->size; ++*rank) {
        if (mpi->statuses[*rank] != LS_OK)
            return (ls_status)mpi->statuses[*rank];
    }
    *rank = -1;
    return LS_OK;
}

void ls_world_freeze(ls_world *self)
{
    if (self->mpi)
        ls_progress_set(&self->mpi->frozen, true);
}

void ls_world_abort(ls_world *self, int exit_code)
{
    /* Open MPI's banner would bury the report, and name the rank that aborts as if it were the
     * cause. Its setting, if given at the start, would also hide why MPI_Init fails. */
    bool *quiet = dlsym(RTLD_DEFAULT, "orte_execute_quiet");
    if (quiet)
        *quiet = true;
    if (self->mpi && !ls_progress_get(&self->mpi->finished))
        MPI_Abort(MPI_COMM_WORLD, exit_code);
    _exit(exit_code);
}

void ls_world_finish(ls_world *self)
{
    if (!self->mpi)
        return;
    LEAK_SANITIZER(do_leak_check);
    /* No rank may exit before all have come this far, and MPI_Finalize need not see to that. */
    int failed;
    ls_world_first_failure(self, LS_OK, INFINITY, &failed);
    ls_progress_set(&self->mpi->finished, true);
    MPI_Finalize(); /* It frees the communicators. */
}

void ls_world_destroy(ls_world **self)
{
    if (!*self)
        return;
    ls_mpi *mpi = (*self)->mpi;
    if (mpi) {
        free(mpi->statuses);
        free(mpi->requests);
        free(mpi->layout);
        free(mpi->addends);
        ls_buffer_free(&mpi->outbox);
        free(mpi);
    }
    free((*self)->members);
    free(*self);
    *self = NULL;
}
