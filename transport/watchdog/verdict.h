/* transport/watchdog/verdict.h: from where the ranks are to which of them is at fault.
 * Pure: no clock and no socket. */
#pragma once
#include "common/grid.h"
#include "common/progress.h"

/* A heartbeat: the fields of ls_progress and ls_world. Any change is progress. */
typedef struct ls_beat {
    uint64_t phase, work, step, layer, steps_finished;
    uint64_t collectives_entered, collectives_finished;
    uint64_t meetings, group_meetings, waits, job_waits;
    uint64_t hops[LS_HOP_COUNT];
} ls_beat;

typedef enum ls_link {
    LS_LINK_UP,
    LS_LINK_CUT,    /* The rank's host acknowledges nothing. */
    LS_LINK_CLOSED, /* Its host closed the connection: the process is gone. */
} ls_link;

/* What a watchdog knows of one rank. Time in which the watchdog itself did not run is not counted,
 * so a job that is suspended as a whole raises no alarm. */
typedef struct ls_sighting {
    ls_beat beat;
    double silent;  /* Seconds since its last beat ... */
    double still;   /* ... and since the last that differed from the one before. */
    int32_t link;   /* An ls_link. */
    int32_t failed; /* It has reported an error of its own. */
    ls_place place;
    int32_t reserved;
} ls_sighting;

typedef enum ls_fault {
    LS_FAULT_NONE,
    LS_FAULT_DIED,
    LS_FAULT_FAILED,
    LS_FAULT_STOPPED,  /* Silent, on a host that answers. */
    LS_FAULT_CUT,      /* Between the rank and the one that judges. */
    LS_FAULT_STUCK,    /* Alive, without progress, and no other rank waits for it. */
    LS_FAULT_ABSENT,   /* Others wait in a collective that it has not reached. */
    LS_FAULT_DEADLOCK, /* All of the rank's replica or stage wait in the same one; none is to blame.
                        */
    LS_FAULT_LOST_ONWARD, /* What the stage before has sent to the rank does not arrive. */
    LS_FAULT_LOST_BACK,   /* Nor does what the last stage has sent to it, in the first. */
} ls_fault;

typedef struct ls_verdict {
    ls_fault fault;
    int rank;
} ls_verdict;

bool ls_beat_is_waiting(const ls_beat *beat);

/* The rank that has been silent for longest, if for `seconds` or more; otherwise -1. */
int ls_find_silent(const ls_sighting *ranks, int count, double seconds);

/* Judges only whether the ranks are there, and not whether they move. */
ls_verdict ls_judge_presence(const ls_sighting *ranks, int count, double timeout);

/* Judges both. An idle rank shows that its loop turns by raising `work`. Each replica goes at its
 * own pace, so one that moves excuses no other, and only collectives of all ranks compare them. */
ls_verdict ls_judge(const ls_sighting *ranks, int count, double timeout);
