#include "checkpoint/hub/meter.h"

#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"

#define BAR_SECONDS 0.2
#define LINE_SECONDS 10.0
#define BAR_CELLS 30
#define MEGABYTE 1e6

void ls_hub_meter_start(ls_hub_meter *self, const char *name, int64_t done, int64_t total,
                        bool quiet)
{
    *self = (ls_hub_meter){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .name = name,
        .quiet = quiet || total - done < MEGABYTE,
        .bar = isatty(STDERR_FILENO),
        .total = total,
        .done = done,
        .done_when_shown = done,
        .shown_at = ls_clock_now(),
    };
    if (!self->quiet)
        ls_log(LS_LOG_INFO, "%s %.0f MB of %s", done ? "resuming with the last" : "downloading",
               (total - done) / MEGABYTE, name);
}

static void show(ls_hub_meter *self)
{
    static const char cells[] = "##############################------------------------------";
    double now = ls_clock_now();
    double rate = LS_MAX(self->done - self->done_when_shown, 0) / (now - self->shown_at);
    /* The bar is drawn too often for one interval to give a steady rate. */
    self->rate = self->drawn ? 0.8 * self->rate + 0.2 * rate : rate;
    self->done_when_shown = self->done;
    self->shown_at = now;

    double share = LS_MAX(LS_MIN((double)self->done / self->total, 1), 0);
    char figures[96];
    snprintf(figures, sizeof figures, "%.0f%%, %.0f of %.0f MB, %.1f MB/s", 100 * share,
             self->done / MEGABYTE, self->total / MEGABYTE, self->rate / MEGABYTE);
    if (self->bar)
        fprintf(stderr, "\r[%.*s] %s\033[K", BAR_CELLS,
                cells + BAR_CELLS - (int)(share * BAR_CELLS), figures);
    else
        ls_log(LS_LOG_INFO, "downloading %s: %s", self->name, figures);
    self->drawn = self->bar;
}

void ls_hub_meter_add(ls_hub_meter *self, int64_t bytes)
{
    pthread_mutex_lock(&self->mutex);
    self->done += bytes;
    if (!self->quiet && ls_clock_now() - self->shown_at >= (self->bar ? BAR_SECONDS : LINE_SECONDS))
        show(self);
    pthread_mutex_unlock(&self->mutex);
}

void ls_hub_meter_finish(ls_hub_meter *self)
{
    if (self->drawn) {
        show(self);
        fputc('\n', stderr);
    }
    pthread_mutex_destroy(&self->mutex);
}
