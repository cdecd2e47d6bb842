/* cli/doctor/host.c: what the kernel and the job's limits allow this process. */
#include <errno.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "cli/job/placement/cpus.h"
#include "common/file.h"

#define MEBIBYTE (1 << 20)
#define SHARED_MEMORY_MIN (256 * MEBIBYTE) /* Docker's default, 64 MiB, is too little for NCCL. */
#define TEMPORARY_MIN (16 * MEBIBYTE)

static void check_cpus(json_t *list)
{
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t mask;
    long usable = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : online;
    double quota = ls_cpus_quota("");
    char limit[64] = "no quota";
    if (isfinite(quota))
        snprintf(limit, sizeof limit, "a quota of %.3g cores", quota);
    /* Rank 0 feeds its device, schedules and serves on three threads. */
    bool starved = LS_MIN(usable, quota) < 2;
    json_t *data = json_pack("{s:i, s:i, s:o?}", "online", (int)online, "usable", (int)usable,
                             "quota", json_real(quota));
    ls_findings_add(list,
                    (ls_finding){"CPUs", starved ? LS_FINDING_WARNING : LS_FINDING_OK,
                                 "give each rank two cores or more: mpirun --bind-to none, srun "
                                 "--cpus-per-task, or a higher CPU limit for the container",
                                 data},
                    "%ld of %ld usable, %s", usable, online, limit);
}

static void check_folder(json_t *list, ls_finding finding, const char *path, double bytes_min)
{
    struct statvfs disk;
    if (access(path, W_OK | X_OK) != 0 || statvfs(path, &disk) != 0) {
        ls_findings_add(list, finding, "cannot write in %s: %s", path, strerror(errno));
        return;
    }
    double room = (double)disk.f_bavail * disk.f_frsize;
    finding.level = room < bytes_min ? LS_FINDING_WARNING : LS_FINDING_OK;
    finding.data = json_pack("{s:I}", "free_bytes", (json_int_t)room);
    ls_findings_add(list, finding, "%s has %.0f MiB free", path, room / MEBIBYTE);
}

static void check_folders(json_t *list)
{
    check_folder(list,
                 (ls_finding){"shared memory", LS_FINDING_WARNING,
                              "MPI and NCCL need room there; in a container pass --shm-size 1g or "
                              "--ipc host, and delete what dead jobs have left",
                              NULL},
                 "/dev/shm", SHARED_MEMORY_MIN);
    const char *temporary = getenv("TMPDIR");
    check_folder(list,
                 (ls_finding){"temporary files", LS_FINDING_WARNING,
                              "mpirun keeps its sockets there; set TMPDIR to a local folder that "
                              "you may write",
                              NULL},
                 temporary && *temporary ? temporary : "/tmp", TEMPORARY_MIN);
}

static void check_limits(json_t *list)
{
    bool has_rdma = ls_file_exists("/dev/infiniband");
    const struct {
        const char *check, *unit;
        int resource;
        rlim_t least;
        const char *cure;
    } limits[] = {
        {"open files", "", RLIMIT_NOFILE, 1024,
         "each client and each peer takes one; raise it with ulimit -n 65536"},
        {"processes", "", RLIMIT_NPROC, 512, "threads count too; raise it with ulimit -u"},
        {"locked memory", " bytes", RLIMIT_MEMLOCK, has_rdma ? RLIM_INFINITY : 0,
         "InfiniBand pins its buffers; use ulimit -l unlimited, Slurm's "
         "PropagateResourceLimitsExcept=MEMLOCK, or Docker's --ulimit memlock=-1"},
        {"address space", " bytes", RLIMIT_AS, RLIM_INFINITY,
         "CUDA reserves far more addresses than it uses; lift it with ulimit -v unlimited"},
    };
    for (size_t i = 0; i < LS_COUNT(limits); i++) {
        struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
        getrlimit(limits[i].resource, &limit);
        ls_finding finding = {.check = limits[i].check, .cure = limits[i].cure};
        finding.level = limit.rlim_cur < limits[i].least ? LS_FINDING_WARNING : LS_FINDING_OK;
        if (limit.rlim_cur == RLIM_INFINITY)
            ls_findings_add(list, finding, "unlimited");
        else
            ls_findings_add(list, finding, "%ju%s", (uintmax_t)limit.rlim_cur, limits[i].unit);
    }
}

static void check_user(json_t *list)
{
    const struct passwd *entry = getpwuid(getuid());
    const char *home = getenv("HOME");
    ls_findings_add(list,
                    (ls_finding){"user", entry || home ? LS_FINDING_OK : LS_FINDING_WARNING,
                                 "mpirun crashes for such a user; set HOME, to any path", NULL},
                    "uid %u, %s, HOME is %s", getuid(), entry ? entry->pw_name : "no passwd entry",
                    home ? home : "unset");
}

/* Forgotten settings explain many a slow or hanging job. */
static void check_variables(json_t *list)
{
    static const char *const prefixes[] = {
        "CUDA_VISIBLE_DEVICES=", "CUDA_LAUNCH_BLOCKING=", "NCCL_", "OMP_"};
    ls_buffer text = {0};
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < LS_COUNT(prefixes); i++)
            if (strncmp(*variable, prefixes[i], strlen(prefixes[i])) == 0)
                ls_buffer_append_format(&text, "%s%s", text.size ? " " : "", *variable);
    ls_findings_add(list, (ls_finding){.check = "variables"}, "%s",
                    text.size ? text.data : "none for CUDA, NCCL or OpenMP");
    ls_buffer_free(&text);
}

void ls_doctor_check_host(json_t *list)
{
    check_cpus(list);
    check_folders(list);
    check_limits(list);
    check_user(list);
    check_variables(list);
}
