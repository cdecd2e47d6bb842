/* kernels/cuda/collectives.cu: NCCL, bootstrapped over the host's collectives.
 * The device counts each collective as it enters and leaves it, which is how the watchdog tells a
 * rank that never came from those that wait for it. */
#include <nccl.h>

#include "kernels/cuda/primitives.cuh"
#include "kernels/cuda/reduce/reduce.cuh"

namespace ls
{
namespace
{

__global__ void count_one(uint64_t *count, volatile uint64_t *reported)
{
    admit_next();
    await_inputs();
    *reported = ++*count;
}

template <class Collective> ls_status counted(device &self, ls_error *err, Collective run)
{
    uint64_t *counts = self.collective_counts;
    LS_TRY(launch(self, err, count_one, {1, 1}, counts, &self.progress->collectives_entered));
    LS_TRY(run());
    self.chained = false;
    return launch(self, err, count_one, {1, 1}, counts + 1, &self.progress->collectives_finished);
}

} // namespace

ls_status nccl_status(const device &self, int code, const char *what, ls_error *err)
{
    if (code == ncclSuccess)
        return LS_OK;
    return ls_fail(err, LS_ERR_DEVICE,
                   "NCCL reported \"%s\" in %s: %.400s; run lockstep doctor under the same "
                   "launcher, or set NCCL_DEBUG=INFO",
                   ncclGetErrorString((ncclResult_t)code), what, ncclGetLastError(self.nccl));
}

ls_status count_on_device(device &self, uint64_t *count, uint64_t *reported, ls_error *err)
{
    return launch(self, err, count_one, {1, 1}, count, reported);
}

ls_status nccl_join(device &self, const ls_collectives &host, int count, int rank, ncclComm **out,
                    ls_error *err)
{
    ncclUniqueId id = {};
    if (host.rank == 0)
        LS_TRY(nccl_status(self, ncclGetUniqueId(&id), "its bootstrap", err));
    LS_TRY(host.broadcast(host.context, &id, sizeof id, err));
    if (rank < 0)
        return LS_OK;
    return nccl_status(self, ncclCommInitRank(out, count, id, rank), "connecting the ranks", err);
}

ls_status connect(void *context, ls_error *err)
{
    device &self = device_of(context);
    if (self.options.stages)
        LS_TRY(stages_connect(self, err));
    const ls_collectives *host = self.options.collectives;
    if (!host)
        return LS_OK;
    LS_TRY(nccl_join(self, *host, host->rank_count, host->rank, &self.nccl, err));
    if (self.deterministic)
        LS_TRY(ordered_open(self, err));
    return self.options.direct_sums ? try_exchange(self, err) : LS_OK;
}

ls_status reduce_by_nccl(device &self, void *values, size_t count, ls_error *err)
{
    ncclDataType_t type = self.dtype == LS_BF16 ? ncclBfloat16 : ncclHalf;
    return counted(self, err, [&] {
        ncclResult_t code =
            ncclAllReduce(values, values, count, type, ncclSum, self.nccl, self.stream);
        return nccl_status(self, code, "an all-reduce", err);
    });
}

ls_status all_reduce(void *context, void *values, size_t count, ls_error *err)
{
    device &self = device_of(context);
    if (count > 0 && count * 2 <= self.direct.bytes)
        return reduce_directly(self, values, count, err);
    if (!self.deterministic)
        return reduce_by_nccl(self, values, count, err);
    return counted(self, err, [&] { return reduce_in_order(self, values, count, err); });
}

ls_status gather(void *context, const ls_gather_args *args, ls_error *err)
{
    device &self = device_of(context);
    int ranks = self.options.collectives->rank_count;
    size_t widest = 0, vocabulary = 0;
    for (int rank = 0; rank < ranks; rank++) {
        widest = LS_MAX(widest, (size_t)args->shards[rank].count);
        vocabulary += args->shards[rank].count;
    }
    size_t room = args->rows * widest;
    LS_TRY(counted(self, err, [&] {
        ncclResult_t code =
            ncclAllGather(args->part, args->scratch, room, ncclFloat, self.nccl, self.stream);
        return nccl_status(self, code, "an all-gather", err);
    }));
    self.chained = false;
    for (int rank = 0; rank < ranks; rank++) {
        size_t bytes = args->shards[rank].count * sizeof(float);
        if (bytes > 0 && args->rows > 0)
            LS_CUDA(cudaMemcpy2DAsync(args->whole + args->shards[rank].first,
                                      vocabulary * sizeof(float), args->scratch + rank * room,
                                      bytes, bytes, args->rows, cudaMemcpyDeviceToDevice,
                                      self.stream));
    }
    return LS_OK;
}

ls_status collectives_check(device &self, ls_error *err)
{
    LS_TRY(stages_check(self, err));
    ncclResult_t met = ncclSuccess;
    if (self.nccl)
        LS_TRY(nccl_status(self, ncclCommGetAsyncError(self.nccl, &met), "a health check", err));
    return nccl_status(self, met, "a collective", err);
}

/* Unlike ncclCommDestroy, this waits for no peer. Graphs that use NCCL must be gone first. */
void collectives_close(device &self)
{
    if (self.nccl)
        ncclCommAbort(self.nccl);
    exchange_close(self);
    stages_close(self);
}

} // namespace ls
