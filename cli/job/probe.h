/* cli/job/probe.h: finds peer-to-peer access that is advertised, but hangs or corrupts.
 *
 * NCCL reads NCCL_P2P_DISABLE once in a process, and MPI cannot start twice in one, so a rank
 * cannot try again. It has a child process try first instead: the children connect their own
 * backends, with host collectives that their parents relay, and run the proof. If one fails or
 * hangs, all are killed, and the ranks set the variable before their NCCL has read it. */
#pragma once
#include "cli/job/session.h"
#include "kernels/backend.h"

/* The child's whole command line. */
#define LS_PROBE_ARGUMENT "--probe"

/* Collective, before the backend connects. A failed probe is a warning, not a failure. */
ls_status ls_probe_run(ls_session *session, bool on_gpu, const ls_backend_options *options,
                       ls_error *err);

/* The child. Its parent is at the other end of its standard input. */
ls_status ls_probe_main(ls_error *err);

/* Whether NCCL would use peer-to-peer access in this process. */
bool ls_probe_p2p_is_on(void);
