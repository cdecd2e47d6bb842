#include "cli/job/fault_hook.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/job/probe.h"
#include "common/clock.h"
#include "common/log.h"
#include "transport/watchdog/report.h"

typedef enum kind {
    NONE,
    STOP,
    KILL,
    STALL,
    SLOW,
    COLLECTIVE,
    KERNEL,
    ERROR,
    CORRUPT,
    P2P_CORRUPT,
    P2P_HANG,
} kind;

static const char *const kind_names[] = {"",        "stop",        "kill",    "stall",
                                         "slow",    "collective",  "kernel",  "error",
                                         "corrupt", "p2p-corrupt", "p2p-hang"};

static ls_injection of_job, mine;
static int chances;
static const ls_progress *watched;
static const ls_backend_ops *real;
static const ls_collectives *real_host;

/* Counts a chance, from any thread. */
static bool is_due(kind wanted)
{
    if (mine.kind != (int)wanted || ls_progress_get(&watched->phase) != (uint64_t)mine.phase)
        return false;
    return wanted == SLOW || wanted >= CORRUPT ||
           __atomic_fetch_add(&chances, 1, __ATOMIC_RELAXED) == mine.count;
}

static void announce(void)
{
    ls_log(LS_LOG_WARNING, "test fault: %s now", kind_names[mine.kind]);
}

static _Noreturn void hang(void)
{
    announce();
    for (;;)
        pause();
}

static ls_status hang_device(void *context, ls_error *err)
{
    if (!real->stall)
        hang();
    announce();
    return real->stall(context, err);
}

void ls_fault_hook_point(void)
{
    if (mine.kind == NONE)
        return;
    if (is_due(SLOW))
        ls_clock_sleep(mine.count / 1000.0);
    if (is_due(STALL))
        hang();
    if (is_due(STOP) || is_due(KILL)) {
        ls_clock_sleep(0.4); /* For a heartbeat to tell the phase. */
        announce();
        kill(getpid(), mine.kind == STOP ? SIGSTOP : SIGKILL);
    }
}

static ls_status allocate(void *context, size_t size, void **out, ls_error *err)
{
    ls_fault_hook_point();
    return real->allocate(context, size, out, err);
}

static ls_status upload(void *context, void *to, const void *from, size_t size, ls_error *err)
{
    ls_fault_hook_point();
    return real->upload(context, to, from, size, err);
}

static ls_status begin(void *context, const ls_plan *plan, ls_error *err)
{
    LS_TRY(real->begin(context, plan, err));
    return is_due(KERNEL) ? hang_device(context, err) : LS_OK;
}

static ls_status norm(void *context, const ls_norm_args *args, ls_error *err)
{
    ls_fault_hook_point();
    return real->norm(context, args, err);
}

static ls_status replay(void *context, ls_error *err)
{
    ls_fault_hook_point();
    if (is_due(COLLECTIVE))
        hang();
    return real->replay(context, err);
}

static ls_status all_reduce(void *context, void *values, size_t count, ls_error *err)
{
    /* The CPU's stall comes further in, where the rank looks like all that wait. */
    if (real != &ls_backend_cpu && is_due(COLLECTIVE))
        hang();
    if (is_due(P2P_HANG) && ls_probe_p2p_is_on())
        LS_TRY(hang_device(context, err));
    LS_TRY(real->all_reduce(context, values, count, err));
    if (!is_due(CORRUPT) && !(is_due(P2P_CORRUPT) && ls_probe_p2p_is_on()))
        return LS_OK;
    uint32_t first;
    LS_TRY(real->download(context, &first, values, sizeof first, err));
    first = ~first;
    return real->upload(context, values, &first, sizeof first, err);
}

static ls_status collect(void *context, ls_result *out, bool *ready, ls_error *err)
{
    LS_TRY(real->collect(context, out, ready, err));
    if (*ready && is_due(ERROR))
        return ls_fail(err, LS_ERR_DEVICE, "a test's device error; unset LOCKSTEP_TEST_FAULT");
    return LS_OK;
}

const ls_backend_ops *ls_fault_hook_backend(const ls_backend_ops *ops)
{
    static ls_backend_ops wrapped;
    if (mine.kind == NONE)
        return ops;
    real = ops;
    wrapped = *ops;
    wrapped.allocate = allocate;
    wrapped.upload = upload;
    wrapped.begin = begin;
    wrapped.norm = norm;
    wrapped.all_reduce = all_reduce;
    wrapped.collect = collect;
    wrapped.replay = ops->replay ? replay : NULL;
    return &wrapped;
}

static ls_status host_all_gather(void *context, const void *part, void *all, size_t size,
                                 ls_error *err)
{
    if (is_due(COLLECTIVE))
        hang();
    return real_host->all_gather(context, part, all, size, err);
}

static ls_status host_all_reduce(void *context, float *values, size_t count, ls_error *err)
{
    if (is_due(COLLECTIVE))
        hang();
    return real_host->all_reduce(context, values, count, err);
}

const ls_collectives *ls_fault_hook_collectives(const ls_collectives *collectives)
{
    static ls_collectives wrapped;
    if (mine.kind == NONE)
        return collectives;
    real_host = collectives;
    wrapped = *collectives;
    wrapped.all_gather = host_all_gather;
    wrapped.all_reduce = host_all_reduce;
    return &wrapped;
}

static ls_status parse(const char *text, int rank_count, ls_injection *out, ls_error *err)
{
    char name[16] = "", rank[8] = "", phase[16] = "", count[8] = "0", rest;
    int fields =
        sscanf(text, "%15[^:]:%7[0-9]:%15[a-z]:%7[0-9]%c", name, rank, phase, count, &rest);
    *out = (ls_injection){.rank = (int32_t)strtol(rank, NULL, 10),
                          .count = (int32_t)strtol(count, NULL, 10)};
    while (out->kind <= P2P_HANG && strcmp(name, kind_names[out->kind]) != 0)
        out->kind++;
    while (out->phase <= LS_PHASE_STOPPING && strcmp(phase, ls_phase_name(out->phase)) != 0)
        out->phase++;
    if (fields < 3 || fields > 4 || out->kind > P2P_HANG || out->phase > LS_PHASE_STOPPING ||
        out->rank >= rank_count)
        return ls_fail(err, LS_ERR_OPTION,
                       "LOCKSTEP_TEST_FAULT is not KIND:RANK:PHASE[:N] for this job; unset it");
    return LS_OK;
}

ls_status ls_fault_hook_read(const ls_world *world, ls_error *err)
{
    const char *text = world->rank == 0 ? getenv("LOCKSTEP_TEST_FAULT") : NULL;
    if (!text)
        return LS_OK;
    LS_TRY(parse(text, world->size, &of_job, err));
    ls_log(LS_LOG_WARNING, "LOCKSTEP_TEST_FAULT is set: this job is meant to fail");
    return LS_OK;
}

ls_status ls_fault_hook_arm(ls_world *world, const ls_progress *progress, ls_error *err)
{
    LS_TRY(world->collectives.broadcast(world, &of_job, sizeof of_job, err));
    watched = progress;
    if (of_job.rank == world->rank)
        mine = of_job;
    return LS_OK;
}

bool ls_fault_hook_wants_probe(void)
{
    return of_job.kind >= CORRUPT;
}

ls_injection ls_fault_hook_for_probe(void)
{
    return mine.kind >= CORRUPT ? mine : (ls_injection){0};
}

void ls_fault_hook_arm_probe(ls_injection injection, const ls_progress *progress)
{
    mine = injection;
    watched = progress;
}
