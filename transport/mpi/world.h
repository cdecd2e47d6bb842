/* transport/mpi/world.h: the ranks of a job. One thread calls MPI, besides a relay's, and after
 * start-up only without blocking. A process that no launcher started is a world of one, and never
 * initialises MPI. */
#pragma once
#include "common/collectives.h"
#include "common/grid.h"

#define LS_BINDING_SIZE 96

/* Who a rank is. */
typedef struct ls_member {
    char host[72];
    char device[160];              /* Empty until one is chosen. */
    char binding[LS_BINDING_SIZE]; /* Its CPUs and memory, from then on. */
    int32_t pid;
    int32_t leader; /* The lowest rank on its host. */
    ls_place place;
} ls_member;

typedef enum ls_group_kind {
    LS_GROUP_WORLD,
    LS_GROUP_REPLICA,
    LS_GROUP_TENSOR,
    LS_GROUP_STAGES,
    LS_GROUP_COUNT,
} ls_group_kind;

/* Some ranks, this one among them: the context of a table of collectives. */
typedef struct ls_group {
    struct ls_world *world;
    ls_group_kind kind;
    int rank, size;
} ls_group;

/* Read-only outside this folder, but for `spin`. */
typedef struct ls_world {
    ls_group groups[LS_GROUP_COUNT]; /* First, so that the world is the context of `collectives`. */
    int rank, size;
    int local_rank, local_size; /* On this host. */
    ls_member *members;         /* By rank. */
    ls_collectives collectives; /* Among all ranks; they work in a world of one too. */
    double spin;                /* Seconds for which a wait spins before it sleeps. */

    /* From ls_world_divide on. */
    ls_grid grid;
    ls_place place;
    ls_collectives replica; /* Its ranks go stage by stage. */
    ls_collectives tensor;
    ls_collectives stages; /* One rank of each stage of this replica: those at this `tensor`. */

    /* For the watchdog's thread, through ls_progress_get. */
    uint64_t meetings;       /* Collectives of all ranks entered: the same sequence on each. */
    uint64_t group_meetings; /* Those of its other groups. */
    uint64_t waits;          /* Above 0 while this rank depends on another ... */
    uint64_t job_waits;      /* ... and while that may be one of any replica. */

    struct ls_mpi *mpi; /* NULL without a launcher. */
} ls_world;

/* Blocks until every rank has started, so a watchdog must be running. `threaded`: a relay will
 * call MPI too. */
ls_status ls_world_create(bool launched, bool threaded, ls_world **out, ls_error *err);

/* Collective and blocking; once, before the watchdogs are linked. The grid is settled. */
ls_status ls_world_divide(ls_world *self, ls_grid grid, ls_error *err);

/* -1 if there is no such place. */
int ls_world_rank_at(const ls_world *self, ls_place place);

/* Collective. Tells every rank this one's device and binding. */
ls_status ls_world_introduce(ls_world *self, const char *device, const char *binding,
                             ls_error *err);

/* Around a call that every rank makes and that waits for the others by means of its own. */
void ls_world_enter(ls_world *self);
void ls_world_leave(ls_world *self);

/* 1 before, and -1 after, a time in which this rank only polls for another of its replica. */
void ls_world_depend(ls_world *self, int change);

/* Waits until all that this rank has posted has left. */
ls_status ls_world_flush(ls_world *self, ls_error *err);

/* Collective, but on a communicator of its own, so that a rank may come here while others are in
 * another collective. Sets *rank to the lowest one whose status is not LS_OK, or to -1, and returns
 * that status. If not all come within `seconds`, it sets *rank to the world's size, and the job can
 * only be aborted. */
ls_status ls_world_first_failure(ls_world *self, ls_status mine, double seconds, int *rank);

/* From any thread. The thread that owns MPI sleeps for good at its next poll. */
void ls_world_freeze(ls_world *self);

/* From any thread. Has the launcher end every rank; it may hang if the launcher is out of reach. */
_Noreturn void ls_world_abort(ls_world *self, int exit_code);

/* Collective and blocking: the last use of MPI. The world can still be read, and aborted. */
void ls_world_finish(ls_world *self);

/* Clears *self, which may be NULL. */
void ls_world_destroy(ls_world **self);
