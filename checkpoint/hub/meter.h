/* checkpoint/hub/meter.h: a download's progress on standard error: a bar on a terminal, and a line
 * now and then in a log. Any thread may add to it. */
#pragma once
#include <pthread.h>

#include "common/base.h"

typedef struct ls_hub_meter {
    pthread_mutex_t mutex;
    const char *name;
    bool quiet, bar, drawn;
    int64_t total, done, done_when_shown;
    double shown_at, rate;
} ls_hub_meter;

/* Borrows the name. `done` bytes are left from an earlier run. */
void ls_hub_meter_start(ls_hub_meter *self, const char *name, int64_t done, int64_t total,
                        bool quiet);

/* Negative when a file starts again. */
void ls_hub_meter_add(ls_hub_meter *self, int64_t bytes);
void ls_hub_meter_finish(ls_hub_meter *self);
