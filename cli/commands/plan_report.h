/* cli/commands/plan_report.h: what `lockstep plan` prints. */
#pragma once
#include "common/grid.h"
#include "rank/forecast.h"

typedef struct ls_plan_report {
    ls_setup setup;
    ls_grid grid;
    size_t card; /* The first. */
    ls_forecast forecast;
    int remedy_count;
    ls_remedy remedies[LS_REMEDIES_MAX];
} ls_plan_report;

/* Both to standard output. */
void ls_plan_report_print_text(const ls_plan_report *self);
void ls_plan_report_print_json(const ls_plan_report *self);
