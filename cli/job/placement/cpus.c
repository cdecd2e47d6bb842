#include "cli/job/placement/cpus.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/memory.h"

static bool read_text(const char *folder, const char *name, ls_buffer *out)
{
    ls_error ignored;
    char *path = ls_string_format("%s/%s", folder, name);
    bool found = ls_file_read(path, 1 << 20, out, &ignored) == LS_OK;
    free(path);
    return found;
}

/* Either version's files read as "QUOTA PERIOD", where no quota is "max" or -1. */
static double quota_in(const char *folder)
{
    ls_buffer text = {0};
    if (!read_text(folder, "cpu.max", &text) && read_text(folder, "cpu.cfs_quota_us", &text))
        read_text(folder, "cpu.cfs_period_us", &text);
    char *rest;
    double quota = strtod(ls_buffer_text(&text), &rest), period = strtod(rest, NULL);
    ls_buffer_free(&text);
    return quota > 0 && period > 0 ? quota / period : INFINITY;
}

/* A group is bound by its ancestors. In a container, only the mount's top may exist. */
static double quota_along(const char *root, const char *mount, const char *group)
{
    char *folder = ls_string_format("%s/sys/fs/cgroup%s%s/", root, mount, group);
    char *below = folder + strlen(folder) - strlen(group) - 1;
    double least = INFINITY;
    for (char *slash; (slash = strrchr(below, '/'));) {
        *slash = '\0';
        least = fmin(least, quota_in(folder));
    }
    free(folder);
    return least;
}

double ls_cpus_quota(const char *root)
{
    ls_buffer groups = {0};
    double least = INFINITY;
    read_text(root, "proc/self/cgroup", &groups);
    /* Each line is "NUMBER:CONTROLLERS:GROUP"; version 2 lists no controllers. */
    for (char *lines = groups.data, *line; (line = strsep(&lines, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers)
            least = fmin(least, quota_along(root, "", line));
        for (char *name; line && (name = strsep(&controllers, ","));) {
            if (strcmp(name, "cpu") == 0)
                least = fmin(least, quota_along(root, "/cpu", line));
        }
    }
    ls_buffer_free(&groups);
    return least;
}

double ls_cpus_share(const cpu_set_t *masks, int count, int mine, double quota)
{
    double share = 1e-9; /* So that three thirds are not rounded down to 0. */
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        int users = 0;
        for (int rank = 0; rank < count; rank++)
            users += CPU_ISSET(cpu, &masks[rank]) != 0;
        if (CPU_ISSET(cpu, &masks[mine]))
            share += 1.0 / users;
    }
    return fmin(share, quota / count);
}
