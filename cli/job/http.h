/* cli/job/http.h: the HTTP gateway of a job, from its options. */
#pragma once
#include "cli/options.h"
#include "coordinator/coordinator.h"
#include "transport/http/gateway.h"

/* *out is NULL on failure, and for a command without HTTP. The options outlive it. */
ls_status ls_job_open_gateway(const ls_options *options, ls_coordinator *coordinator,
                              ls_gateway **out, ls_error *err);

/* Whether the default of `option`, "port" or "bind", may give way to a free port if it is taken.
 * It may if the user chose only the other: launch lines from vLLM differ in --port alone. */
bool ls_job_port_may_move(const ls_options *options, const char *option);
