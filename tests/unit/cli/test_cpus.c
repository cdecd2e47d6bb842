#include "tests/unit/expect.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/job/placement/cpus.h"

static char root[64];

static int make_root(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/lockstep-cpus-XXXXXX");
    return mkdtemp(root) ? 0 : 1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void test_the_tightest_ancestor_binds(void **state)
{
    (void)state;
    assert_true(isinf(ls_cpus_quota(root)));
    put("proc/self/cgroup", "0::/pods/a/b\n");
    put("sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n");
    assert_true(isinf(ls_cpus_quota(root)));
    put("sys/fs/cgroup/pods/a/cpu.max", "2720000 100000\n");
    put("sys/fs/cgroup/pods/cpu.max", "6400000 100000\n");
    assert_true(ls_cpus_quota(root) == 27.2);
}

static void test_version_1_in_a_container(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/f00\n0::/\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_true(isinf(ls_cpus_quota(root)));
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "125000\n");
    assert_true(ls_cpus_quota(root) == 2.5);
}

static cpu_set_t cores(int first, int count)
{
    cpu_set_t mask;
    CPU_ZERO(&mask);
    for (int cpu = first; cpu < first + count; cpu++)
        CPU_SET(cpu, &mask);
    return mask;
}

static void test_shares(void **state)
{
    (void)state;
    cpu_set_t unbound[] = {cores(0, 96), cores(0, 96), cores(0, 96)};
    assert_int_equal((int)ls_cpus_share(unbound, 1, 0, 27.2), 27);
    assert_int_equal((int)ls_cpus_share(unbound, 2, 1, 27.2), 13);
    assert_int_equal((int)ls_cpus_share(unbound, 3, 2, INFINITY), 32);

    cpu_set_t by_socket[] = {cores(0, 8), cores(8, 8), cores(0, 8)};
    assert_int_equal((int)ls_cpus_share(by_socket, 3, 0, INFINITY), 4);
    assert_int_equal((int)ls_cpus_share(by_socket, 3, 1, INFINITY), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_the_tightest_ancestor_binds, make_root, remove_root),
        cmocka_unit_test_setup_teardown(test_version_1_in_a_container, make_root, remove_root),
        cmocka_unit_test(test_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
