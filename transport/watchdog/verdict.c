#include "transport/watchdog/verdict.h"

#include <stdlib.h>

#include "common/memory.h"

static bool is_in(const ls_beat *beat, ls_hop hop)
{
    return beat->hops[hop] % 2 == 1;
}

static bool waits_for_stage(const ls_beat *beat)
{
    return is_in(beat, LS_HOP_SEND) || is_in(beat, LS_HOP_RECEIVE) || is_in(beat, LS_HOP_TAKE_BACK);
}

bool ls_beat_is_waiting(const ls_beat *beat)
{
    return beat->waits > 0 || beat->job_waits > 0 || waits_for_stage(beat) ||
           beat->collectives_entered > beat->collectives_finished;
}

/* Negative if a has come less far than b through the collectives that both share. */
static int compare(const ls_beat *a, const ls_beat *b)
{
    if (a->collectives_entered != b->collectives_entered)
        return a->collectives_entered < b->collectives_entered ? -1 : 1;
    if (a->group_meetings != b->group_meetings)
        return a->group_meetings < b->group_meetings ? -1 : 1;
    if (a->meetings != b->meetings)
        return a->meetings < b->meetings ? -1 : 1;
    /* A rank that has left the last one, and then stopped, holds up those that are still in it. */
    return ls_beat_is_waiting(a) - ls_beat_is_waiting(b);
}

int ls_find_silent(const ls_sighting *ranks, int count, double seconds)
{
    int longest = 0;
    for (int rank = 1; rank < count; rank++)
        longest = ranks[rank].silent > ranks[longest].silent ? rank : longest;
    return ranks[longest].silent >= seconds ? longest : -1;
}

ls_verdict ls_judge_presence(const ls_sighting *ranks, int count, double timeout)
{
    /* A death comes first, since it makes the calls of other ranks fail. */
    for (int rank = 0; rank < count; rank++) {
        if (ranks[rank].link == LS_LINK_CLOSED)
            return (ls_verdict){LS_FAULT_DIED, rank};
    }
    for (int rank = 0; rank < count; rank++) {
        if (ranks[rank].silent >= timeout)
            return (ls_verdict){ranks[rank].link == LS_LINK_CUT ? LS_FAULT_CUT : LS_FAULT_STOPPED,
                                rank};
    }
    for (int rank = 0; rank < count; rank++) {
        if (ranks[rank].failed)
            return (ls_verdict){LS_FAULT_FAILED, rank};
    }
    return (ls_verdict){LS_FAULT_NONE, 0};
}

static ls_verdict judge_progress(const ls_sighting *ranks, int count, double timeout)
{
    bool stuck = false, busy = false, moving = false;
    for (int rank = 0; rank < count; rank++) {
        const ls_sighting *it = &ranks[rank];
        bool overdue = it->still >= timeout, idle = it->beat.phase == LS_PHASE_IDLE && !overdue;
        stuck |= overdue && !ls_beat_is_waiting(&it->beat);
        busy |= !idle;
        moving |= !idle && !overdue;
    }
    /* To wait is fine for as long as some rank works. */
    if (!stuck && (moving || !busy))
        return (ls_verdict){LS_FAULT_NONE, 0};

    int last = -1;
    for (int rank = 0; rank < count; rank++) {
        bool suspect = !stuck || ranks[rank].still >= timeout / 2;
        if (suspect && (last < 0 || compare(&ranks[rank].beat, &ranks[last].beat) < 0))
            last = rank;
    }
    /* Ranks that are level are told apart by who stopped first. */
    bool awaited = false;
    for (int rank = 0; rank < count; rank++) {
        int order = compare(&ranks[rank].beat, &ranks[last].beat);
        awaited |= order > 0 && ls_beat_is_waiting(&ranks[rank].beat);
        if (stuck && order == 0 && ranks[rank].still > ranks[last].still)
            last = rank;
    }
    if (awaited)
        return (ls_verdict){LS_FAULT_ABSENT, last};
    for (int rank = 0; rank < count; rank++) {
        if (stuck || compare(&ranks[rank].beat, &ranks[last].beat) != 0)
            return (ls_verdict){LS_FAULT_STUCK, last};
    }
    return (ls_verdict){LS_FAULT_DEADLOCK, 0};
}

/* Of a rank that waits: with LS_FAULT_NONE, the rank that it waits for; or what is at fault. */
static ls_verdict look_beyond(const ls_sighting *group, ls_grid grid, int rank)
{
    const int width = grid.tensor_ranks, across = (grid.stages - 1) * width;
    const ls_beat *it = &group[rank].beat;
    if (is_in(it, LS_HOP_RECEIVE)) {
        bool sent = group[rank - width].beat.hops[LS_HOP_SEND] >= it->hops[LS_HOP_RECEIVE];
        return sent ? (ls_verdict){LS_FAULT_LOST_ONWARD, rank}
                    : (ls_verdict){LS_FAULT_NONE, rank - width};
    }
    if (is_in(it, LS_HOP_SEND)) {
        bool asked = group[rank + width].beat.hops[LS_HOP_RECEIVE] >= it->hops[LS_HOP_SEND];
        return (ls_verdict){asked ? LS_FAULT_LOST_ONWARD : LS_FAULT_NONE, rank + width};
    }
    if (is_in(it, LS_HOP_TAKE_BACK)) {
        bool sent = group[rank + across].beat.hops[LS_HOP_HAND_BACK] > it->hops[LS_HOP_TAKE_BACK];
        return sent ? (ls_verdict){LS_FAULT_LOST_BACK, rank}
                    : (ls_verdict){LS_FAULT_NONE, rank + across};
    }
    /* Outside a collective, a leader waits for results. */
    if (rank == 0 && it->collectives_entered == it->collectives_finished) {
        bool sent = group[across].beat.steps_finished == it->steps_finished;
        return sent ? (ls_verdict){LS_FAULT_LOST_BACK, 0} : (ls_verdict){LS_FAULT_NONE, across};
    }
    int first = rank - rank % width, last = rank;
    bool behind = false;
    for (int peer = first; peer < first + width; peer++) {
        last = compare(&group[peer].beat, &group[last].beat) < 0 ? peer : last;
        behind |= compare(&group[peer].beat, it) > 0;
    }
    return (ls_verdict){last != rank ? LS_FAULT_NONE
                        : behind     ? LS_FAULT_ABSENT
                                     : LS_FAULT_DEADLOCK,
                        last};
}

/* For a pipeline that has stalled. Counts of collectives compare only within a stage. */
static ls_verdict judge_stages(const ls_sighting *group, ls_grid grid, double timeout)
{
    const int width = grid.tensor_ranks, count = grid.stages * width;
    int stuck = -1, waiting = 0;
    for (int rank = 0; rank < count; rank++) {
        const ls_sighting *it = &group[rank];
        if (ls_beat_is_waiting(&it->beat))
            waiting = it->beat.job_waits > 0 ? waiting : rank;
        else if (it->still >= timeout && (stuck < 0 || it->still > group[stuck].still))
            stuck = rank;
    }
    if (stuck >= 0) {
        int first = stuck - stuck % width;
        ls_verdict verdict = judge_progress(group + first, width, timeout);
        return (ls_verdict){verdict.fault, first + verdict.rank};
    }
    for (int turn = 0; turn < count; turn++) {
        const ls_beat *it = &group[waiting].beat;
        if (!ls_beat_is_waiting(it) || it->job_waits > 0)
            return (ls_verdict){LS_FAULT_ABSENT, waiting};
        ls_verdict found = look_beyond(group, grid, waiting);
        if (found.fault != LS_FAULT_NONE)
            return found;
        waiting = found.rank;
    }
    return (ls_verdict){LS_FAULT_DEADLOCK, waiting};
}

/* `group` is one replica's ranks, stage by stage; the verdict's rank is an index of it. */
static ls_verdict judge_replica(const ls_sighting *group, ls_grid grid, double timeout)
{
    int count = grid.stages * grid.tensor_ranks, parked = 0;
    for (int i = 0; i < count; i++)
        parked += group[i].beat.job_waits > 0;
    /* Then it waits for another replica. */
    if (parked == count)
        return (ls_verdict){LS_FAULT_NONE, 0};
    ls_verdict verdict = judge_progress(group, count, timeout);
    return verdict.fault != LS_FAULT_NONE && grid.stages > 1 ? judge_stages(group, grid, timeout)
                                                             : verdict;
}

static ls_verdict judge_replicas(const ls_sighting *ranks, int count, double timeout)
{
    ls_grid grid = {1, 1, 1};
    for (int rank = 0; rank < count; rank++) {
        grid.replicas = LS_MAX(grid.replicas, ranks[rank].place.replica + 1);
        grid.stages = LS_MAX(grid.stages, ranks[rank].place.stage + 1);
    }
    int size = count / grid.replicas;
    grid.tensor_ranks = size / grid.stages;
    ls_sighting *sorted = LS_NEW(ls_sighting, count);
    int *numbers = LS_NEW(int, count);
    for (int rank = 0; rank < count; rank++) {
        ls_place it = ranks[rank].place;
        int at = it.replica * size + it.stage * grid.tensor_ranks + it.tensor;
        sorted[at] = ranks[rank];
        numbers[at] = rank;
    }

    ls_verdict verdict = {LS_FAULT_NONE, 0};
    for (int first = 0; first < count && verdict.fault == LS_FAULT_NONE; first += size) {
        verdict = judge_replica(sorted + first, grid, timeout);
        verdict.rank += first;
    }
    if (verdict.fault == LS_FAULT_NONE) {
        /* Across groups, only the collectives of all ranks say who is behind. */
        for (int i = 0; i < count && grid.tensor_ranks < count; i++) {
            ls_beat *beat = &sorted[i].beat;
            beat->waits = ls_beat_is_waiting(beat);
            beat->collectives_entered = beat->collectives_finished = beat->group_meetings = 0;
        }
        verdict = judge_progress(sorted, count, timeout);
    }
    verdict.rank = numbers[verdict.rank];
    free(sorted);
    free(numbers);
    return verdict;
}

ls_verdict ls_judge(const ls_sighting *ranks, int count, double timeout)
{
    ls_verdict verdict = ls_judge_presence(ranks, count, timeout);
    if (verdict.fault != LS_FAULT_NONE)
        return verdict;
    bool overdue = false;
    for (int rank = 0; rank < count; rank++) {
        overdue |= ranks[rank].still >= timeout;
        /* Its counters are old: it will soon be heard again, or be named for its silence. */
        if (ranks[rank].silent >= timeout / 2)
            return verdict;
    }
    return overdue ? judge_replicas(ranks, count, timeout) : verdict;
}
