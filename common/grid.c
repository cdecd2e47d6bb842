#include "common/grid.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/memory.h"

int64_t ls_grid_ranks(ls_grid grid)
{
    return (int64_t)grid.replicas * grid.stages * LS_MAX(grid.tensor_ranks, 1);
}

ls_status ls_grid_settle(ls_grid *grid, int rank_count, const char *source, ls_error *err)
{
    int groups = grid->replicas * grid->stages;
    int64_t asked = ls_grid_ranks(*grid);
    if (grid->tensor_ranks == 0 && rank_count % groups != 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--data-parallel-size %d x --pipeline-parallel-size %d needs a multiple of "
                       "%d ranks, but %s %d; change either",
                       grid->replicas, grid->stages, groups, source, rank_count);
    if (grid->tensor_ranks == 0)
        grid->tensor_ranks = rank_count / groups;
    else if (asked != rank_count && grid->replicas == 1 && rank_count % asked == 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "--tensor-parallel-size is %d, but %s %d; add --data-parallel-size %" PRId64
                       " for replicas, or leave the option out",
                       grid->tensor_ranks, source, rank_count, rank_count / asked);
    else if (asked != rank_count)
        return ls_fail(err, LS_ERR_OPTION,
                       "--tensor-parallel-size is %d, but %s %d; use %" PRId64
                       " ranks (replicas %d x stages %d x %d), or leave the option out",
                       grid->tensor_ranks, source, rank_count, asked, grid->replicas, grid->stages,
                       grid->tensor_ranks);
    return LS_OK;
}

/* Orders items so that each run of `size` lies on one host as far as can be: first the whole runs
 * of every host, then what the hosts have left. An item whose host is -1 goes last. Item 0 begins a
 * run, and that run comes first. */
static void pack(const int32_t *hosts, int count, int host_count, int size, int32_t *order)
{
    int *sizes = LS_NEW(int, host_count), *seen = LS_NEW(int, host_count);
    int *whole_at = LS_NEW(int, host_count), *rest_at = LS_NEW(int, host_count);
    for (int i = 0; i < count; i++) {
        if (hosts[i] >= 0)
            sizes[hosts[i]]++;
    }
    int at = 0;
    for (int host = 0; host < host_count; host++) {
        whole_at[host] = at;
        at += sizes[host] / size * size;
    }
    int whole = at;
    for (int host = 0; host < host_count; host++) {
        rest_at[host] = at;
        at += sizes[host] % size;
    }
    /* If item 0 is in no whole run, those that are left go first, in their order. */
    int shift = hosts[0] >= 0 && sizes[hosts[0]] >= size ? 0 : count - whole;
    if (hosts[0] < 0) {
        for (int host = 0; host < host_count; host++)
            rest_at[host]++;
        at++;
    }
    for (int i = 0; i < count; i++) {
        int host = hosts[i];
        int to = host < 0                                   ? (i == 0 ? whole : at++)
                 : seen[host]++ < sizes[host] / size * size ? whole_at[host]++
                                                            : rest_at[host]++;
        order[(to + shift) % count] = i;
    }
    free(sizes);
    free(seen);
    free(whole_at);
    free(rest_at);
}

void ls_grid_arrange(ls_grid grid, const int32_t *hosts, ls_place *places)
{
    int width = grid.tensor_ranks, groups = grid.replicas * grid.stages;
    int count = groups * width;
    int32_t *ranks = LS_NEW(int32_t, count), *order = LS_NEW(int32_t, groups);
    int32_t *group_hosts = LS_NEW(int32_t, groups);
    pack(hosts, count, count, width, ranks);
    for (int i = 0; i < count; i++) {
        int32_t host = hosts[ranks[i]], *common = &group_hosts[i / width];
        *common = i % width == 0 || *common == host ? host : -1;
    }
    pack(group_hosts, groups, count, grid.stages, order);
    for (int i = 0; i < count; i++) {
        int group = i / width;
        places[ranks[order[group] * width + i % width]] =
            (ls_place){group / grid.stages, group % grid.stages, i % width};
    }
    free(ranks);
    free(order);
    free(group_hosts);
}

ls_place_text ls_place_format(ls_grid grid, ls_place place)
{
    ls_place_text out = {""};
    int used = 0;
    if (grid.replicas > 1)
        used = snprintf(out.text, sizeof out.text, "replica %d, ", place.replica);
    if (grid.stages > 1)
        snprintf(out.text + used, sizeof out.text - used, "stage %d, ", place.stage);
    return out;
}
