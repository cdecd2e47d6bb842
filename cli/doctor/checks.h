/* cli/doctor/checks.h: each adds its findings to a list. */
#pragma once
#include "cli/doctor/findings.h"
#include "cli/job/session.h"

/* These need no MPI, and come before any thread starts. */
void ls_doctor_check_software(json_t *list);
void ls_doctor_check_host(json_t *list);
/* False if the driver or the plugin hung or crashed, so that this process must not touch them. */
bool ls_doctor_check_hardware(json_t *list, const ls_options *options);

/* Collective. Opens and connects the devices as a job does, and times their collectives. */
ls_status ls_doctor_check_job(json_t *list, ls_session *session, ls_error *err);
