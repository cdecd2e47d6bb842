/* kernels/cuda/reduce/reduce.cuh: the ways to sum activations over a tensor group, among which
 * collectives.cu chooses. Both of ours add in rank order in fp32 and round once, so they give the
 * same bits as each other, whatever the count. NCCL's all-reduce does not. */
#pragma once
#include "kernels/cuda/operations.cuh"

namespace ls
{

/* exchange.cu. If some rank cannot reach the others' memory, every rank gets the cause in
 * self.direct.obstacle. */
ls_status exchange_open(device &self, ls_error *err);
void exchange_close(device &self);
/* Up to EXCHANGE_BYTES. */
ls_status reduce_directly(device &self, void *values, size_t count, ls_error *err);
/* Makes exchanges give up after so long, or with 0 never; says whether one has. */
ls_status exchange_set_patience(device &self, double seconds, bool *gave_up, ls_error *err);

/* ordered.cu */
ls_status ordered_open(device &self, ls_error *err);
ls_status reduce_in_order(device &self, void *values, size_t count, ls_error *err);

/* trial.cu: checks and times the exchange, and sets self.direct. */
ls_status try_exchange(device &self, ls_error *err);

/* collectives.cu */
ls_status reduce_by_nccl(device &self, void *values, size_t count, ls_error *err);
ls_status nccl_status(const device &self, int code, const char *what, ls_error *err);

} // namespace ls
