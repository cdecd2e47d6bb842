/* Under mpirun, checks the host collectives and the plan channel; exits with 1 on a wrong value. */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/random.h"
#include "transport/mpi/plan_channel.h"

/* On both sides of each change of method, in MPI and in ours. */
static const size_t sizes[] = {0, 1, 5, 1000, 3276, 5461, 5462, 8193, (1 << 20) + 1};

/* Of many magnitudes, so that the order of a sum shows in its bits. */
static float addend(int rank, size_t place)
{
    uint64_t bits = ls_random(rank, place);
    return ldexpf(ls_random_bell(bits), (int)(bits % 20));
}

static ls_status check_sum(const ls_collectives *host, size_t count, ls_error *err)
{
    float *values = LS_NEW(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = addend(host->rank, i);
    ls_status status = host->all_reduce(host->context, values, count, err);
    for (size_t i = 0; i < count && status == LS_OK; i++) {
        float sum = 0;
        for (int rank = 0; rank < host->rank_count; rank++)
            sum += addend(rank, i);
        if (values[i] != sum)
            status = ls_fail(err, LS_ERR_RANK, "sum %zu of %zu is not in rank order", i, count);
    }
    free(values);
    return status;
}

static ls_status check_plan(ls_world *world, size_t size, ls_buffer *plan, ls_error *err)
{
    if (world->rank == 0) {
        ls_buffer_truncate(plan, 0);
        for (size_t i = 0; i < size; i++)
            *(char *)ls_buffer_extend(plan, 1) = (char)ls_random(size, i);
        return ls_plan_channel_send(world, plan, world->replica.rank_count, err);
    }
    for (bool received = false; !received; ls_clock_sleep(1e-4))
        LS_TRY(ls_plan_channel_receive(world, plan, &received, err));
    bool same = plan->size == size;
    for (size_t i = 0; same && i < size; i++)
        same = plan->data[i] == (char)ls_random(size, i);
    return same ? LS_OK : ls_fail(err, LS_ERR_RANK, "a plan of %zu bytes came changed", size);
}

int main(void)
{
    ls_error err;
    ls_world *world;
    ls_buffer plan = {0};
    ls_status status = ls_world_create(true, false, &world, &err);
    if (status == LS_OK)
        status = ls_world_divide(world, (ls_grid){1, 1, world->size}, &err);
    for (size_t i = 0; i < LS_COUNT(sizes) && status == LS_OK; i++)
        status = check_sum(&world->collectives, sizes[i], &err);
    for (size_t i = 1; i < LS_COUNT(sizes) && status == LS_OK; i++)
        status = check_plan(world, sizes[i], &plan, &err);
    ls_buffer_free(&plan);
    if (status != LS_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    ls_world_finish(world);
    ls_world_destroy(&world);
    puts("right");
    return 0;
}
