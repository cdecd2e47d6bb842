/* common/clock.h: monotonic time, in seconds. */
#pragma once

double ls_clock_now(void);

/* A signal may end it early. */
void ls_clock_sleep(double seconds);
