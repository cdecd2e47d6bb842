/* transport/mpi/groups.c: the world's division into replicas, stages and tensor groups. */
#include <stdlib.h>

#include "common/memory.h"
#include "transport/mpi/private.h"

static ls_status form(ls_world *world, ls_group_kind kind, int color, int rank, int size,
                      ls_collectives *table, ls_error *err)
{
    ls_group *group = &world->groups[kind];
    *group = (ls_group){.world = world, .kind = kind, .rank = rank, .size = size};
    *table = ls_group_collectives(group);
    if (!world->mpi)
        return LS_OK;
    return ls_mpi_check(MPI_Comm_split(MPI_COMM_WORLD, color, rank, &world->mpi->groups[kind]),
                        err);
}

ls_status ls_world_divide(ls_world *self, ls_grid grid, ls_error *err)
{
    int32_t *hosts = LS_NEW(int32_t, self->size);
    ls_place *places = LS_NEW(ls_place, self->size);
    for (int rank = 0; rank < self->size; rank++)
        hosts[rank] = self->members[rank].leader;
    ls_grid_arrange(grid, hosts, places);
    for (int rank = 0; rank < self->size; rank++)
        self->members[rank].place = places[rank];
    ls_place me = self->place = places[self->rank];
    self->grid = grid;
    free(hosts);
    free(places);

    int width = grid.tensor_ranks;
    LS_TRY(form(self, LS_GROUP_REPLICA, me.replica, me.stage * width + me.tensor,
                grid.stages * width, &self->replica, err));
    LS_TRY(form(self, LS_GROUP_TENSOR, me.replica * grid.stages + me.stage, me.tensor, width,
                &self->tensor, err));
    LS_TRY(form(self, LS_GROUP_STAGES, me.replica * width + me.tensor, me.stage, grid.stages,
                &self->stages, err));
    if (!self->mpi)
        return LS_OK;
    return ls_mpi_check(MPI_Comm_dup(self->mpi->groups[LS_GROUP_REPLICA], &self->mpi->plans), err);
}

int ls_world_rank_at(const ls_world *self, ls_place place)
{
    for (int rank = 0; rank < self->size; rank++) {
        ls_place it = self->members[rank].place;
        if (it.replica == place.replica && it.stage == place.stage && it.tensor == place.tensor)
            return rank;
    }
    return -1;
}
