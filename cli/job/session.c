#include "cli/job/session.h"

#include <inttypes.h>
#include <link.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "cli/job/fault_hook.h"
#include "cli/job/launcher.h"
#include "common/log.h"
#include "common/memory.h"
#include "common/random.h"

#define MANY_RANKS 64
#define OWN_RANKS_MAX 1024 /* For the mpirun that lockstep starts. */
#define PATIENCE 2         /* Seconds for which a rank that has failed waits for the others. */

static ls_progress progress;

static uint64_t digest(uint64_t sum, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        sum = ls_random(sum, ((const uint8_t *)bytes)[i]);
    return sum;
}

/* The program's notes hold the linker's hash of it. The program comes first among the objects. */
static int digest_notes(struct dl_phdr_info *object, size_t size, void *sum)
{
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const void *start = (const void *)(object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE)
            *(uint64_t *)sum = digest(*(uint64_t *)sum, start, segment->p_memsz);
    }
    return 1;
}

static ls_status check_agreement(ls_session *self, const ls_launch *launch, ls_error *err)
{
    const ls_options *options = self->options;
    const ls_world *world = self->world;
    if (launch->size > 1 && world->size == 1)
        return ls_fail(err, LS_ERR_OPTION,
                       "%d tasks were launched, but MPI sees one rank; use srun --mpi=pmix, or the "
                       "mpirun of the Open MPI that lockstep was built with",
                       launch->size);

    uint64_t build = digest(0, LS_VERSION, sizeof LS_VERSION), words = 0;
    dl_iterate_phdr(digest_notes, &build);
    for (int i = 1; i < options->argc; i++)
        words = digest(words, options->argv[i], strlen(options->argv[i]) + 1);
    words = digest(words, options->config_text.data, options->config_text.size);
    int other;
    LS_TRY(ls_session_compare(self, build, &other, err));
    if (other)
        return ls_fail(err, LS_ERR_OPTION,
                       "rank %d on %s runs another build of lockstep than rank 0; install the same "
                       "one on every host",
                       other, world->members[other].host);
    LS_TRY(ls_session_compare(self, words, &other, err));
    if (other)
        return ls_fail(err, LS_ERR_OPTION,
                       "rank %d on %s has other options than rank 0; give every rank the same "
                       "command line and --config file",
                       other, world->members[other].host);
    return LS_OK;
}

static ls_status divide(ls_session *self, ls_error *err)
{
    ls_grid grid = ls_options_grid(self->options);
    LS_TRY(ls_grid_settle(&grid, self->world->size, "the launcher started", err));
    return ls_world_divide(self->world, grid, err);
}

static void set_up_log(const ls_session *self, const ls_launch *launch)
{
    const ls_world *world = self->world;
    if (world->size > 1) {
        char origin[128];
        snprintf(origin, sizeof origin, "rank %d on %s", world->rank,
                 world->members[world->rank].host);
        ls_log_set_origin(origin);
    }
    if (world->rank != 0 && self->options->log_level == LS_LOG_INFO)
        ls_log_set_level(LS_LOG_WARNING);

    const char *tasks = getenv("SLURM_NTASKS");
    if (!launch->launched && !getenv("SLURM_STEP_ID") && tasks && strtol(tasks, NULL, 10) > 1)
        ls_log(LS_LOG_WARNING,
               "running one rank in an allocation of %s tasks; to use them all, start it with "
               "srun --mpi=pmix",
               tasks);
    const char *cards = getenv("SLURM_GPUS_ON_NODE");
    if (world->rank == 0 && cards && strtol(cards, NULL, 10) > world->local_size)
        ls_log(LS_LOG_WARNING,
               "Slurm gave this node %s GPUs, but its ranks can use only %d; ask for "
               "--ntasks-per-node=%s",
               cards, world->local_size, cards);
}

ls_status ls_session_open(const ls_options *options, const ls_watchdog_options *hooks,
                          ls_session *out, ls_error *err)
{
    *out = (ls_session){.options = options, .progress = &progress};
    ls_launch launch = ls_launcher_detect();
    LS_TRY(ls_launcher_check(&launch, err));
    int64_t ranks = ls_grid_ranks(ls_options_grid(options));
    if (!launch.launched && ranks > OWN_RANKS_MAX)
        return ls_fail(err, LS_ERR_OPTION,
                       "replicas x stages x tensor ranks is %" PRId64 ", too many for one host; "
                       "start the job with srun or mpirun",
                       ranks);
    if (!launch.launched && ranks > 1)
        return ls_launcher_relaunch(options, (int)ranks, err);
    ls_launcher_unbind();
    struct rlimit files; /* Rank 0 has a socket for each rank, and queues for each replica. */
    if (launch.size > MANY_RANKS && getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});

    ls_watchdog_options watch = hooks ? *hooks : (ls_watchdog_options){0};
    watch.progress = &progress;
    watch.timeout = options->watchdog_timeout;
    watch.startup_timeout = options->startup_timeout;
    watch.rank = launch.rank;
    LS_TRY(ls_watchdog_create(&watch, &out->watchdog, err));
    LS_TRY(ls_world_create(launch.launched, options->data_parallel_size > 1, &out->world, err));
    set_up_log(out, &launch);
    /* First, since watchdogs of different builds might not understand each other. */
    LS_TRY(check_agreement(out, &launch, err));
    LS_TRY(divide(out, err));
    ls_watchdog_connect(out->watchdog, out->world);
    LS_TRY(ls_fault_hook_read(out->world, err));
    LS_TRY(ls_session_check(out, err));
    LS_TRY(ls_fault_hook_arm(out->world, &progress, err));
    ls_session_set_phase(out, LS_PHASE_STARTING);
    return LS_OK;
}

ls_status ls_session_settle(ls_session *self, ls_status status, ls_error *err)
{
    if (self->failed || !self->world)
        return status;
    int first;
    ls_status shared =
        ls_world_first_failure(self->world, status, status == LS_OK ? INFINITY : PATIENCE, &first);
    if (first == self->world->size) {
        if (status == LS_OK)
            ls_error_record(err, LS_ERR_RANK,
                            "MPI failed; run lockstep doctor under this launcher");
        err->status = status == LS_OK ? LS_ERR_RANK : status;
        ls_watchdog_fail(self->watchdog, err);
    }
    if (shared == LS_OK)
        return LS_OK;
    if (first == self->world->rank && *err->message)
        ls_log(LS_LOG_ERROR, "%s", err->message);
    self->failed = true;
    *err = (ls_error){.status = shared};
    return shared;
}

ls_status ls_session_check(ls_session *self, ls_error *err)
{
    return ls_session_settle(self, LS_OK, err);
}

ls_status ls_session_compare(ls_session *self, uint64_t value, int *rank, ls_error *err)
{
    ls_world *world = self->world;
    uint64_t *values = LS_NEW(uint64_t, world->size);
    ls_status status = world->collectives.all_gather(world, &value, values, sizeof value, err);
    *rank = 0;
    for (int other = world->size - 1; other > 0; other--) {
        if (values[other] != values[0])
            *rank = other;
    }
    free(values);
    return status;
}

void ls_session_set_phase(ls_session *self, ls_phase phase)
{
    ls_progress_set(&self->progress->phase, phase);
    ls_fault_hook_point();
}

ls_status ls_session_close(ls_session *self, ls_status status, ls_error *err)
{
    if (self->world) {
        status = ls_session_settle(self, status, err);
        ls_watchdog_leave(self->watchdog, ls_status_exit_code(status));
        ls_world_finish(self->world);
    }
    ls_watchdog_destroy(&self->watchdog);
    ls_world_destroy(&self->world);
    return status;
}
