#include "cli/job/launcher.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/memory.h"

#define DEFER_SECONDS 4 /* mpirun takes up to two to kill. */
#define NOT_STARTED 127
#define COLUMNS_VARIABLE "LOCKSTEP_TERMINAL_COLUMNS"

/* Of the first of these variables that is set, or 0. */
static int number_in(const char *first, const char *second, const char *third)
{
    const char *names[] = {first, second, third};
    for (size_t i = 0; i < LS_COUNT(names) && names[i]; i++) {
        const char *value = getenv(names[i]);
        if (value)
            return (int)strtol(value, NULL, 10);
    }
    return 0;
}

ls_launch ls_launcher_detect(void)
{
    bool pmix = getenv("PMIX_RANK") || getenv("OMPI_COMM_WORLD_SIZE");
    /* Under Slurm, Open MPI cannot start from the older PMI. */
    bool pmi = getenv("PMI_RANK") && !getenv("SLURM_STEP_ID");
    return (ls_launch){
        .launched = pmix || pmi,
        .rank = number_in("PMIX_RANK", "PMI_RANK", getenv("SLURM_STEP_ID") ? "SLURM_PROCID" : NULL),
        .size = number_in("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"),
    };
}

ls_status ls_launcher_check(const ls_launch *launch, ls_error *err)
{
    if (launch->launched || launch->size <= 1)
        return LS_OK;
    if (launch->rank == 0)
        return ls_fail(err, LS_ERR_OPTION,
                       "this step has %d tasks, but MPI would see each as a job of one rank; start "
                       "it with srun --mpi=pmix, or with -n 1",
                       launch->size);
    ls_launcher_defer();
    *err = (ls_error){.status = LS_ERR_OPTION};
    return err->status;
}

/* Open MPI 5 tells a rank nothing of how its binding came about, so this reads mpirun's command
 * line. Other hosts' ranks have a daemon for their parent, and keep their binding. */
static bool is_bound_unasked_by_prterun(void)
{
    static const char *const choices[] = {"bind-to",        "map-by",   "cpu-set",
                                          "cpu-list",       "rankfile", "_binding_policy",
                                          "_mapping_policy"};
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/cmdline", getppid());
    ls_buffer line = {0};
    bool unasked = ls_file_read(path, 1 << 20, &line, &(ls_error){0}) == LS_OK &&
                   strcmp(basename(ls_buffer_text(&line)), "prterun") == 0;
    for (size_t i = 0; unasked && i < LS_COUNT(choices); i++)
        unasked = !memmem(line.data, line.size, choices[i], strlen(choices[i]));
    ls_buffer_free(&line);
    return unasked;
}

void ls_launcher_unbind(void)
{
    static const char *const choices[] = {"PRTE_MCA_hwloc_default_binding_policy",
                                          "PRTE_MCA_hwloc_default_cpu_list",
                                          "PRTE_MCA_rmaps_default_mapping_policy",
                                          "OMPI_MCA_hwloc_base_binding_policy",
                                          "OMPI_MCA_hwloc_base_cpu_set",
                                          "OMPI_MCA_hwloc_base_cpu_list",
                                          "OMPI_MCA_rmaps_base_mapping_policy",
                                          "OMPI_MCA_rmaps_rank_file_path",
                                          "OMPI_MCA_orte_rankfile"};
    for (size_t i = 0; i < LS_COUNT(choices); i++) {
        if (getenv(choices[i]))
            return;
    }
    cpu_set_t launchers;
    if ((getenv("OMPI_MCA_orte_bound_at_launch") || is_bound_unasked_by_prterun()) &&
        sched_getaffinity(getppid(), sizeof launchers, &launchers) == 0)
        sched_setaffinity(0, sizeof launchers, &launchers);
}

int ls_launcher_terminal_columns(void)
{
    struct winsize size;
    const char *kind = getenv("TERM");
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (kind && strcmp(kind, "dumb") == 0))
        return LS_MAX(number_in(COLUMNS_VARIABLE, NULL, NULL), 0);
    return size.ws_col ? size.ws_col : 80;
}

/* Of the mpirun on PATH, which need not be the loaded library's: 4, 5 or so; or 0. */
static long mpirun_release(void)
{
    char line[128] = "";
    FILE *output = popen("mpirun --version 2>/dev/null", "re");
    const char *number = output && fgets(line, sizeof line, output) ? strstr(line, ") ") : NULL;
    if (output)
        pclose(output);
    return number ? strtol(number + 2, NULL, 10) : 0;
}

static _Noreturn void become_mpirun(const ls_options *options, char *program, int ranks,
                                    const sigset_t *taken)
{
    /* In a group of its own it misses the terminal's signals, on which it kills its ranks. */
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    sigprocmask(SIG_UNBLOCK, taken, NULL); /* Even if whoever started lockstep had blocked them. */
    setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 0);
    setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 0);
    setenv("HOME", "/nonexistent", 0); /* With neither HOME nor a passwd entry, it crashes. */
    setenv("OMPI_MCA_orte_execute_quiet", "1", 0); /* Open MPI 5 refuses --quiet. */
    /* It insists on finding ssh, even for one host. */
    if (!getenv("SLURM_JOB_ID"))
        setenv("OMPI_MCA_plm", "isolated", 0);

    char count[16];
    snprintf(count, sizeof count, "%d", ls_launcher_terminal_columns());
    setenv(COLUMNS_VARIABLE, count, 1); /* The ranks see only a pipe. */
    snprintf(count, sizeof count, "%d", ranks);
    char *head[] = {"mpirun", "--oversubscribe", "--bind-to", "none", "-np", count};
    char **words = LS_NEW(char *, LS_COUNT(head) + 3 + options->argc), **next = words;
    next = mempcpy(next, head, sizeof head);
    /* Open MPI 5 holds back an unfinished line, and may then write it to the other stream. */
    if (mpirun_release() >= 5) {
        *next++ = "--output";
        *next++ = ":raw";
    }
    *next++ = program;
    memcpy(next, options->argv + 1, (options->argc - 1) * sizeof(char *));
    execvp(*words, words);
    _exit(NOT_STARTED);
}

/* Whether the process runs this program, as a child of mpirun. */
static bool is_rank(pid_t process, pid_t mpirun)
{
    char path[64], parent[32];
    struct stat ours, its;
    snprintf(path, sizeof path, "/proc/%d/exe", process);
    if (stat("/proc/self/exe", &ours) != 0 || stat(path, &its) != 0 || ours.st_dev != its.st_dev ||
        ours.st_ino != its.st_ino)
        return false;
    snprintf(path, sizeof path, "/proc/%d/status", process);
    snprintf(parent, sizeof parent, "\nPPid:\t%d\n", mpirun);
    ls_buffer text = {0};
    bool child = ls_file_read(path, 1 << 20, &text, &(ls_error){0}) == LS_OK &&
                 strstr(ls_buffer_text(&text), parent);
    ls_buffer_free(&text);
    return child;
}

/* Some builds of mpirun swallow SIGUSR1, so the ranks of this host get the signal from here too.
 * Returns whether there were any. */
static bool signal_ranks(pid_t mpirun, int number)
{
    bool any = false;
    DIR *processes = opendir("/proc");
    for (const struct dirent *it; processes && (it = readdir(processes));) {
        pid_t process = (pid_t)strtol(it->d_name, NULL, 10);
        if (process > 0 && is_rank(process, mpirun))
            any |= kill(process, number) == 0;
    }
    if (processes)
        closedir(processes);
    return any;
}

/* mpirun answers SIGTERM by killing its ranks within two seconds and exiting with 1, but hands
 * SIGUSR1 and SIGUSR2 on, and waits. Returns its wait status. */
static int pass_signals(pid_t mpirun, const sigset_t *taken)
{
    int outcome = 0, passed = 0;
    bool reached = false;
    while (waitpid(mpirun, &outcome, WNOHANG) == 0) {
        int number = sigtimedwait(taken, NULL, &(struct timespec){.tv_sec = 1});
        if (number > 0 && number != SIGCHLD && passed != SIGUSR2)
            passed = number == SIGUSR1 ? SIGUSR1 : SIGUSR2;
        if (!passed || number == SIGCHLD)
            continue;
        /* Again and again, since one that comes before the ranks have started is lost. But one that
         * finds mpirun on its way out would kill it, and the ranks' exit code with it. */
        if (!reached)
            kill(mpirun, passed);
        reached |= signal_ranks(mpirun, passed);
    }
    return outcome;
}

ls_status ls_launcher_relaunch(const ls_options *options, int ranks, ls_error *err)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return ls_fail(err, LS_ERR_IO, "cannot find this program: %s; mount /proc, or use mpirun",
                       strerror(errno));

    static const int numbers[] = {SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGCHLD};
    sigset_t taken;
    sigemptyset(&taken);
    for (size_t i = 0; i < LS_COUNT(numbers); i++)
        sigaddset(&taken, numbers[i]);
    sigprocmask(SIG_BLOCK, &taken, NULL);
    signal(SIGCHLD, SIG_DFL);
    pid_t mpirun = fork();
    if (mpirun == 0)
        become_mpirun(options, program, ranks, &taken);
    if (mpirun < 0)
        return ls_fail(err, LS_ERR_IO, "cannot start mpirun: %s; raise ulimit -u", strerror(errno));

    int outcome = pass_signals(mpirun, &taken);
    int code = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome);
    if (code == NOT_STARTED)
        return ls_fail(err, LS_ERR_OPTION,
                       "%d ranks need mpirun, which is not on PATH; install Open MPI or load its "
                       "module, or start lockstep with srun --mpi=pmix",
                       ranks);
    if (code == 128 + SIGUSR1 || code == 128 + SIGUSR2)
        return ls_fail(err, LS_ERR_INTERRUPTED, "a signal came during start-up; run it again");
    if (code > 128 && code < 128 + NSIG) {
        ls_log(LS_LOG_INFO, "the job ended on signal %d (%s)", code - 128, strsignal(code - 128));
        code = ls_status_exit_code(LS_ERR_RANK);
    }
    if (code == 1 || code > 128)
        return ls_fail(err, LS_ERR_RANK,
                       "mpirun failed; to see why, run this command under mpirun -np %d", ranks);
    exit(code);
}

void ls_launcher_defer(void)
{
    if (ls_launcher_detect().rank != 0)
        ls_clock_sleep(DEFER_SECONDS);
}
