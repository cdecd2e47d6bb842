#include "transport/watchdog/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"

#define SILENT_SECONDS 1

typedef struct phrase {
    char text[320];
} phrase;

bool ls_may_involve_others(ls_status status)
{
    return ls_status_exit_code(status) == ls_status_exit_code(LS_ERR_RANK);
}

const char *ls_phase_name(ls_phase phase)
{
    static const char *const names[] = {"starting", "downloading", "connecting", "loading",
                                        "warming",  "idle",        "step",       "stopping"};
    return phase < LS_COUNT(names) ? names[phase] : "unknown";
}

static phrase who(const ls_scene *scene, int rank)
{
    phrase out;
    const ls_member *member = &scene->members[rank];
    snprintf(out.text, sizeof out.text, "rank %d on %s [%s%s]", rank, member->host,
             ls_place_format(scene->grid, member->place).text,
             *member->device ? member->device : "no device yet");
    return out;
}

static phrase where(const ls_beat *beat)
{
    phrase out;
    if (beat->phase == LS_PHASE_STEP)
        snprintf(out.text, sizeof out.text, "in step %" PRIu64 ", layer %" PRIu64, beat->step,
                 beat->layer);
    else if (beat->phase == LS_PHASE_IDLE && beat->step > 0)
        snprintf(out.text, sizeof out.text, "while idle after step %" PRIu64, beat->step);
    else
        snprintf(out.text, sizeof out.text, "while %s", ls_phase_name((ls_phase)beat->phase));
    return out;
}

static const char *cure_for_stall(const ls_beat *beat)
{
    switch (beat->phase) {
    case LS_PHASE_STARTING:
    case LS_PHASE_DOWNLOADING:
    case LS_PHASE_LOADING:
        return "check the storage that holds the model and run lockstep doctor on that host, or "
               "raise --watchdog-timeout if it is only slow";
    case LS_PHASE_CONNECTING:
        return "run lockstep doctor under this launcher, with NCCL_DEBUG=INFO on GPUs";
    default:
        return "check that host's dmesg and, on GPUs, nvidia-smi; --general-kernels and "
               "--enforce-eager rule out tuned kernels and graphs";
    }
}

/* In the same replica as `rank`. */
static int rank_at(const ls_scene *scene, int rank, int stage, int tensor)
{
    for (int other = 0; other < scene->rank_count; other++) {
        ls_place it = scene->members[other].place;
        if (it.replica == scene->members[rank].place.replica && it.stage == stage &&
            it.tensor == tensor)
            return other;
    }
    return 0;
}

static int source_of_plans(const ls_scene *scene, int rank)
{
    int leader = rank_at(scene, rank, 0, 0);
    return leader == rank ? 0 : leader;
}

static int sender_of_lost(const ls_scene *scene, ls_verdict verdict)
{
    ls_place it = scene->members[verdict.rank].place;
    int stage = (verdict.fault == LS_FAULT_LOST_BACK ? scene->grid.stages : it.stage) - 1;
    return rank_at(scene, verdict.rank, stage, it.tensor);
}

static phrase all_of(const ls_scene *scene, int rank)
{
    phrase out;
    if (scene->grid.replicas * scene->grid.stages == 1 || scene->ranks[rank].beat.job_waits > 0)
        snprintf(out.text, sizeof out.text, "all %d ranks", scene->rank_count);
    else if (scene->grid.stages > 1)
        snprintf(out.text, sizeof out.text, "all %d ranks of the stage of rank %d on %s",
                 scene->grid.tensor_ranks, rank, scene->members[rank].host);
    else
        snprintf(out.text, sizeof out.text, "all %d ranks of replica %d, led from %s,",
                 scene->rank_count / scene->grid.replicas, scene->members[rank].place.replica,
                 scene->members[rank].host);
    return out;
}

/* NCCL may give up on a rank before the watchdog does. */
static phrase suspicion(const ls_scene *scene)
{
    phrase out = {""};
    int rank = ls_find_silent(scene->ranks, scene->rank_count, SILENT_SECONDS);
    if (rank >= 0 && ls_may_involve_others(scene->failure.status))
        snprintf(out.text, sizeof out.text,
                 ", perhaps because rank %d on %s fell silent %.0f s ago", rank,
                 scene->members[rank].host, scene->ranks[rank].silent);
    return out;
}

void ls_report_headline(const ls_scene *scene, ls_verdict verdict, ls_error *out)
{
    const ls_sighting *it = &scene->ranks[verdict.rank];
    phrase name = who(scene, verdict.rank), place = where(&it->beat);
    int pid = scene->members[verdict.rank].pid;
    switch (verdict.fault) {
    case LS_FAULT_NONE:
    case LS_FAULT_FAILED:
        ls_error_record(out, scene->failure.status, "%s failed %s%s: %s", name.text, place.text,
                        suspicion(scene).text, scene->failure.message);
        break;
    case LS_FAULT_DIED:
        ls_error_record(out, LS_ERR_RANK,
                        "%s died %s; unless it left a message above, look for process %d in that "
                        "host's dmesg, where the out-of-memory killer reports",
                        name.text, place.text, pid);
        break;
    case LS_FAULT_STOPPED:
        ls_error_record(out, LS_ERR_RANK,
                        "%s fell silent %s, %.0f s ago, though its host answers; find what stopped "
                        "process %d: a signal, a debugger or heavy swapping",
                        name.text, place.text, it->silent, pid);
        break;
    case LS_FAULT_CUT:
        ls_error_record(out, LS_ERR_RANK,
                        "%s was cut off from %s %s, %.0f s ago; check that both hosts are up, and "
                        "the link between them",
                        name.text, who(scene, scene->rank).text, place.text, it->silent);
        break;
    case LS_FAULT_STUCK:
    case LS_FAULT_ABSENT:
        if (it->beat.phase == LS_PHASE_IDLE && it->still < it->silent + 1)
            ls_error_record(out, LS_ERR_RANK,
                            "%s never got a plan %s, and the others wait for it; check MPI's link "
                            "from %s",
                            name.text, place.text,
                            who(scene, source_of_plans(scene, verdict.rank)).text);
        else
            ls_error_record(out, LS_ERR_RANK, "%s has been stuck %s for %.0f s%s; %s", name.text,
                            place.text, it->still,
                            verdict.fault == LS_FAULT_ABSENT
                                ? ", and never joined the collective in which others wait"
                                : "",
                            cure_for_stall(&it->beat));
        break;
    case LS_FAULT_LOST_ONWARD:
    case LS_FAULT_LOST_BACK:
        ls_error_record(out, LS_ERR_RANK,
                        "%s has waited %s for %.0f s, and what %s sent it is not arriving; check "
                        "the link between them, by running lockstep doctor under this launcher "
                        "with the same --pipeline-parallel-size",
                        name.text, place.text, it->still,
                        who(scene, sender_of_lost(scene, verdict)).text);
        break;
    case LS_FAULT_DEADLOCK:
        ls_error_record(out, LS_ERR_RANK,
                        "%s have waited in the same collective %s for %.0f s, so its "
                        "data is not arriving; check the links that MPI and NCCL use, by running "
                        "lockstep doctor under this launcher, with NCCL_DEBUG=INFO on GPUs",
                        all_of(scene, verdict.rank).text, place.text, it->still);
        break;
    }
}

static const char *state_of(const ls_sighting *it)
{
    if (it->link == LS_LINK_CLOSED)
        return "dead";
    if (it->failed)
        return "failed";
    if (it->silent >= SILENT_SECONDS)
        return it->link == LS_LINK_CUT ? "cut off" : "silent";
    if (ls_beat_is_waiting(&it->beat))
        return "waiting";
    return it->still >= 1 ? "stuck" : "running";
}

void ls_report_details(const ls_scene *scene, ls_verdict verdict)
{
    int width = (int)strlen("host");
    for (int rank = 0; rank < scene->rank_count; rank++)
        width = LS_MAX(width, (int)strlen(scene->members[rank].host));
    ls_log(LS_LOG_ERROR,
           "  rank  %-*s      pid  state    phase            step  layer  "
           "collectives: device      host  unmoved  device",
           width, "host");
    for (int rank = 0; rank < scene->rank_count; rank++) {
        const ls_member *member = &scene->members[rank];
        const ls_sighting *it = &scene->ranks[rank];
        bool blamed = rank == verdict.rank && verdict.fault != LS_FAULT_DEADLOCK;
        ls_log(LS_LOG_ERROR,
               "%c %4d  %-*s %8d  %-8s %-11s %9" PRIu64 " %6" PRIu64 " %20" PRIu64 " %9" PRIu64
               " %6.1f s  %s%s",
               blamed ? '>' : ' ', rank, width, member->host, member->pid, state_of(it),
               ls_phase_name((ls_phase)it->beat.phase), it->beat.step, it->beat.layer,
               it->beat.collectives_entered, it->beat.meetings + it->beat.group_meetings, it->still,
               ls_place_format(scene->grid, member->place).text, member->device);
    }

    /* A rank sees only the plans of its own replica. */
    if (scene->members[verdict.rank].place.replica != scene->members[scene->rank].place.replica)
        return;
    uint64_t newest = 0;
    for (int i = 0; i < LS_PLANS_KEPT; i++)
        newest = LS_MAX(newest, scene->plans[i].step);
    for (int i = 1; i <= LS_PLANS_KEPT; i++) {
        const ls_plan_note *plan = &scene->plans[(newest + i) % LS_PLANS_KEPT];
        if (plan->step > 0)
            ls_log(LS_LOG_ERROR,
                   "  plan %" PRIu64 ": rows %d, tokens %d, admitted %d, released %d, bucket %d",
                   plan->step, plan->rows, plan->tokens, plan->admissions, plan->releases,
                   plan->bucket);
    }
}
