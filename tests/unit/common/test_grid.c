#include "common/grid.h"
#include "common/random.h"
#include "tests/unit/expect.h"

#define RANKS_MAX 64

static void test_the_tensor_size_takes_what_is_left(void **state)
{
    (void)state;
    ls_error err;
    ls_grid grid = {2, 3, 0};
    LS_EXPECT_OK(ls_grid_settle(&grid, 12, "there are", &err));
    assert_int_equal(grid.tensor_ranks, 2);
    LS_EXPECT_FAILURE(ls_grid_settle(&(ls_grid){2, 3, 0}, 8, "there are", &err), LS_ERR_OPTION,
                      "a multiple of 6 ranks, but there are 8");
    LS_EXPECT_FAILURE(ls_grid_settle(&(ls_grid){1, 1, 2}, 8, "there are", &err), LS_ERR_OPTION,
                      "add --data-parallel-size 4");
    LS_EXPECT_FAILURE(ls_grid_settle(&(ls_grid){2, 1, 2}, 8, "there are", &err), LS_ERR_OPTION,
                      "use 4 ranks");
}

/* How many runs of `size` places lie on one host. */
static int whole_runs(const int *host_at, int count, int size)
{
    int whole = 0;
    for (int first = 0; first < count; first += size) {
        int same = 0;
        for (int i = first; i < first + size; i++)
            same += host_at[i] == host_at[first];
        whole += same == size;
    }
    return whole;
}

static void test_groups_keep_to_a_host_in_any_launch_order(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        ls_grid grid = {1 + (int)(ls_random(seed, 100) % 4), 1 + (int)(ls_random(seed, 101) % 4),
                        1 + (int)(ls_random(seed, 102) % 4)};
        int count = (int)ls_grid_ranks(grid), width = grid.tensor_ranks;
        int leaders[5] = {-1, -1, -1, -1, -1}, sizes[RANKS_MAX] = {0}, host_at[RANKS_MAX] = {0};
        int32_t hosts[RANKS_MAX];
        for (int rank = 0; rank < count; rank++) {
            int *leader = &leaders[ls_random(seed, rank) % (1 + seed % 5)];
            hosts[rank] = *leader = *leader < 0 ? rank : *leader;
            sizes[hosts[rank]]++;
            host_at[rank] = -1;
        }
        ls_place places[RANKS_MAX];
        ls_grid_arrange(grid, hosts, places);
        int groups = 0, replicas = 0;
        for (int rank = 0; rank < count; rank++) {
            ls_place it = places[rank];
            int at = (it.replica * grid.stages + it.stage) * width + it.tensor;
            assert_true(at < count && host_at[at] < 0 && (rank > 0 || at == 0));
            assert_true(seed % 5 > 0 || at == rank);
            host_at[at] = hosts[rank];
            groups += sizes[rank] / width;
            replicas += sizes[rank] / (width * grid.stages);
        }
        assert_int_equal(whole_runs(host_at, count, width), groups);
        assert_int_equal(whole_runs(host_at, count, width * grid.stages), replicas);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_tensor_size_takes_what_is_left),
        cmocka_unit_test(test_groups_keep_to_a_host_in_any_launch_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
