/* cli/commands/bench/step_cases.h: what `bench step` is to time, and the job that this needs. */
#pragma once
#include "cli/options.h"

#define LS_CASES_MAX 64
#define LS_DECODE_WARMUPS 16

typedef struct ls_step_case {
    bool decode;
    int batch, length, steps;
} ls_step_case;

typedef struct ls_step_cases {
    int count;
    ls_step_case items[LS_CASES_MAX];
} ls_step_cases;

/* From --phase, --batch, --length and --steps. */
ls_status ls_step_cases_read(const ls_options *options, ls_step_cases *self, ls_error *err);

/* Sets the limits that were not given, so that every case fits. */
void ls_step_cases_size(const ls_step_cases *self, ls_options *options);

/* Fails unless they fit the job that has started. */
ls_status ls_step_cases_check(const ls_step_cases *self, const ls_options *options,
                              const ls_capacity *capacity, ls_error *err);

/* Its tokens. A decode case's last prompt reaches the length just as the warm-up ends. */
int ls_step_case_last_prompt(const ls_step_case *it);
