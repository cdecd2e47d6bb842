/* kernels/cpu/host_memory.c: how much memory this process may take. Containers and Slurm jobs are
 * killed at their control group's limit, whatever the host has left. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"

typedef struct hierarchy {
    const char *marker; /* Comes before the group's path in /proc/self/cgroup. */
    const char *mount, *limit_file;
    const char *used_key; /* In memory.stat. Leaves out the page cache, which can be dropped. */
} hierarchy;

static const hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "anon "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "},
};

/* The number after key on the first line that starts with it. */
static size_t read_number(const char *folder, const char *name, const char *key, size_t otherwise)
{
    char path[2 * PATH_MAX], line[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return otherwise;
    size_t found = otherwise;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            char *digits = line + strlen(key), *end;
            size_t number = strtoull(digits, &end, 10);
            found = end > digits ? number : otherwise;
            break;
        }
    }
    fclose(file);
    return found;
}

/* Any ancestor of the group may hold the limit. */
static void apply_limits(const hierarchy *kind, const char *group, size_t *total, size_t *available)
{
    char folder[PATH_MAX + 64];
    snprintf(folder, sizeof folder, "%s%.*s", kind->mount, (int)strcspn(group, "\n"), group);
    for (;;) {
        size_t limit = read_number(folder, kind->limit_file, "", SIZE_MAX);
        if (limit < *total) {
            size_t used = read_number(folder, "memory.stat", kind->used_key, 0);
            *total = limit;
            *available = LS_MIN(*available, limit - LS_MIN(used, limit));
        }
        char *slash = strrchr(folder + strlen(kind->mount), '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

void ls_cpu_memory(size_t *total, size_t *available)
{
    *total = read_number("/proc", "meminfo", "MemTotal:", 0) << 10;
    *available = read_number("/proc", "meminfo", "MemAvailable:", 0) << 10;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        for (size_t i = 0; i < LS_COUNT(hierarchies); i++) {
            const char *marked = strstr(line, hierarchies[i].marker);
            if (marked)
                apply_limits(&hierarchies[i], marked + strlen(hierarchies[i].marker), total,
                             available);
        }
    }
    fclose(groups);
}
