#include "tests/unit/expect.h"

#include <stdlib.h>

#include "cli/job/placement/topology.h"

/* `expected` is NULL if the ranks are to stay unbound. */
static void expect_share(const char *host, const char *allowed, int index, int count,
                         const char *expected)
{
    setenv("HWLOC_SYNTHETIC", host, 1);
    hwloc_topology_t topology = ls_topology_load();
    assert_non_null(topology);
    hwloc_cpuset_t mask = hwloc_bitmap_alloc(), cpus = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(mask, allowed);
    assert_int_equal(ls_topology_share_nodes(topology, mask, index, count, cpus), !!expected);
    char list[64] = "";
    hwloc_bitmap_list_snprintf(list, sizeof list, cpus);
    assert_string_equal(list, expected ?: "");
    assert_null(ls_topology_near_card(topology, "0000:1b:00.0"));
    hwloc_bitmap_free(mask);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(topology);
}

static void test_ranks_get_equal_shares_of_the_nodes_or_none(void **state)
{
    (void)state;
    const char *four_nodes = "pack:2 numa:2 core:4 pu:2";
    expect_share(four_nodes, "0-31", 2, 4, "16-23");
    expect_share(four_nodes, "0-31", 1, 2, "16-31");
    expect_share(four_nodes, "0-31", 3, 8, "8-15");
    expect_share(four_nodes, "8-23", 0, 2, "8-15");
    expect_share(four_nodes, "0-31", 0, 3, NULL);
    expect_share(four_nodes, "0-9", 1, 2, NULL);
    expect_share("pack:2 [numa] [numa] core:8 pu:1", "0-15", 1, 2, "8-15");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranks_get_equal_shares_of_the_nodes_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
