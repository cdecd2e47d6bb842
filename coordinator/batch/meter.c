#include "coordinator/batch/meter.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/log.h"

#define BAR_SECONDS 0.2
#define LINE_SECONDS 10.0
#define BAR_CELLS 30

static int64_t done(const ls_batch_meter *self)
{
    return self->tally.succeeded + self->tally.failed;
}

ls_batch_meter ls_batch_meter_start(ls_batch_tally tally, int columns)
{
    ls_batch_meter self = {.tally = tally, .columns = columns};
    self.started_at = self.shown_at = ls_clock_now();
    self.done_at_start = done(&self);
    return self;
}

/* The most useful come first, since a narrow terminal cuts them. */
static void describe(const ls_batch_meter *self, ls_buffer *out)
{
    double seconds = LS_MAX(self->shown_at - self->started_at, 1e-3);
    double rate = (done(self) - self->done_at_start) / seconds;
    intmax_t total = self->tally.requests, now = done(self);
    if (total == 0 || now > total) {
        ls_buffer_append_format(out, "%jd done", now);
    } else {
        ls_buffer_append_format(out, "%jd%%, %jd of %jd", 100 * now / total, now, total);
        intmax_t left = rate > 0 ? (intmax_t)((total - now) / rate + 0.5) : -1;
        if (left >= 0)
            ls_buffer_append_format(out, ", %jd:%02jd:%02jd left", left / 3600, left / 60 % 60,
                                    left % 60);
    }
    ls_buffer_append_format(out, ", %.*f requests/s, %jd failed, %.0f output tokens/s",
                            rate < 100 ? 1 : 0, rate, (intmax_t)self->tally.failed,
                            self->output_tokens / seconds);
}

static void draw(ls_batch_meter *self, const char *figures)
{
    static const char marks[] = "##############################------------------------------";
    int room = self->columns - 1, cells = LS_MIN(room / 5, BAR_CELLS);
    int64_t total = self->tally.requests;
    char bar[BAR_CELLS + 4] = "";
    if (total > 0 && cells > 2) {
        int filled = (int)(cells * LS_MIN(done(self), total) / total);
        room -= snprintf(bar, sizeof bar, "[%.*s] ", cells, marks + BAR_CELLS - filled);
    }
    fprintf(stderr, "\r%s%.*s\033[K", bar, room, figures);
    self->drawn = true;
}

void ls_batch_meter_tick(ls_batch_meter *self)
{
    double now = ls_clock_now();
    if (now - self->shown_at < (self->columns ? BAR_SECONDS : LINE_SECONDS))
        return;
    self->shown_at = now;
    ls_buffer figures = {0};
    describe(self, &figures);
    if (self->columns)
        draw(self, figures.data);
    else
        ls_log(LS_LOG_INFO, "batch running: %s", figures.data);
    ls_buffer_free(&figures);
}

void ls_batch_meter_clear(ls_batch_meter *self)
{
    if (self->drawn)
        fputs("\r\033[K", stderr);
    self->drawn = false;
}

void ls_batch_meter_finish(ls_batch_meter *self, const char *heading)
{
    ls_batch_meter_clear(self);
    double seconds = ls_clock_now() - self->started_at;
    char left[32] = "";
    if (self->tally.requests > done(self))
        snprintf(left, sizeof left, ", %jd left", (intmax_t)(self->tally.requests - done(self)));
    ls_log(LS_LOG_INFO,
           "%s: %jd succeeded, %jd failed%s; this run answered %jd, with %jd prompt and %jd output "
           "tokens, in %.1f s: %.0f output tokens/s",
           heading, (intmax_t)self->tally.succeeded, (intmax_t)self->tally.failed, left,
           (intmax_t)(done(self) - self->done_at_start), (intmax_t)self->prompt_tokens,
           (intmax_t)self->output_tokens, seconds, self->output_tokens / LS_MAX(seconds, 1e-3));
}
