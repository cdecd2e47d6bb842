/* cli/job/proof.h: collectives on known data, small and large, since each size takes another path.
 * Every rank calls these together. One that gets a wrong value still joins all of the rounds. */
#pragma once
#include "kernels/backend.h"

/* Broadcasts from rank 0. */
ls_status ls_proof_of_host(const ls_collectives *host, ls_error *err);

/* On a connected backend: a broadcast from rank 0, as a sum with zeros, and an all-reduce. */
ls_status ls_proof_of_device(ls_backend backend, int rank, int rank_count, ls_error *err);

/* The same for what goes from each pipeline stage to the next. */
ls_status ls_proof_of_stages(ls_backend backend, int stage, int stage_count, ls_error *err);
