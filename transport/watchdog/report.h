/* transport/watchdog/report.h: a verdict in words. */
#pragma once
#include "common/plan.h"
#include "common/progress.h"
#include "transport/mpi/world.h"
#include "transport/watchdog/verdict.h"

#define LS_PLANS_KEPT 4

typedef struct ls_plan_note {
    uint64_t step; /* 0: no plan. */
    int32_t rows, tokens, admissions, releases, bucket;
} ls_plan_note;

/* All that a report tells. */
typedef struct ls_scene {
    int rank, rank_count; /* Of the one that reports. */
    ls_grid grid;
    ls_member *members;
    ls_sighting *ranks;
    ls_plan_note plans[LS_PLANS_KEPT]; /* The plan of step s is at s % LS_PLANS_KEPT. */
    ls_error failure;                  /* Of the lowest rank that has reported one. */
} ls_scene;

/* Whether its cause may lie with another rank, as that of a bad file or option cannot. */
bool ls_may_involve_others(ls_status status);

/* "loading", "step" */
const char *ls_phase_name(ls_phase phase);

/* One sentence: who, where, why and what to do. Its status gives the job's exit code. */
void ls_report_headline(const ls_scene *scene, ls_verdict verdict, ls_error *out);

/* Logs where every rank was, and the last plans. */
void ls_report_details(const ls_scene *scene, ls_verdict verdict);
