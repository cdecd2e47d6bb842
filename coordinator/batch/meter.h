/* coordinator/batch/meter.h: shows how far a batch is: a bar on a terminal, or lines in a log. */
#pragma once
#include "coordinator/batch/output/output.h"

typedef struct ls_batch_meter {
    /* The caller keeps these up to date. `requests` is 0 if it is not known. */
    ls_batch_tally tally;
    int64_t prompt_tokens, output_tokens; /* Of this run. */

    int columns; /* Of the terminal; 0 in a log. */
    bool drawn;
    int64_t done_at_start;
    double started_at, shown_at;
} ls_batch_meter;

ls_batch_meter ls_batch_meter_start(ls_batch_tally tally, int columns);

/* Shows the figures if it is time to. */
void ls_batch_meter_tick(ls_batch_meter *self);

/* Takes the bar away, before a line is logged. */
void ls_batch_meter_clear(ls_batch_meter *self);

/* Logs the summary, under a heading such as "batch done". */
void ls_batch_meter_finish(ls_batch_meter *self, const char *heading);
