/* kernels/cuda/stages.cu: hidden states on to the next pipeline stage, and tokens back to the
 * first, over NCCL and without the host. A send may have to wait for its receive. Hidden states go
 * on the step's stream, so a stage that is ahead waits for the next. Tokens close the ring, and the
 * first stage takes them only when a plan needs them, so they leave on a stream and a communicator
 * of their own. */
#include <nccl.h>

#include "kernels/cuda/reduce/reduce.cuh"

namespace ls
{

struct stage_links {
    /* The tokens of one step, on the last stage. The first has just one. */
    struct parcel {
        ls_handed_token *tokens;
        cudaEvent_t packed, sent;
    };

    ncclComm_t onward, back; /* Among all stages; between the first (0) and the last (1). */
    cudaStream_t back_stream;
    std::vector<parcel> parcels;
    uint64_t handed;
    uint64_t *counts; /* On the device, as ls_progress.hops. */
};

namespace
{

constexpr int THREADS = 256;

bool is_first(const device &self)
{
    return self.options.stages->rank == 0;
}

__global__ void pack_tokens(step_state step, ls_handed_token *tokens, int count, uint64_t hops,
                            volatile uint64_t *reported)
{
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i >= count)
        return;
    const step_output output = step.outputs[i];
    tokens[i] = {output.slot, step.slots[output.slot].generation, output.position,
                 step.history(output.slot)[output.position]};
    if (i == 0)
        *reported = hops;
}

__global__ void unpack_tokens(step_state step, const ls_handed_token *tokens, int count)
{
    int i = blockIdx.x * THREADS + threadIdx.x;
    if (i < count && step.slots[tokens[i].slot].generation == tokens[i].generation)
        step.history(tokens[i].slot)[tokens[i].position] = tokens[i].token;
}

grid for_tokens(int count)
{
    return {(unsigned)LS_CEIL_DIV(count, THREADS), THREADS};
}

template <class Transfer>
ls_status hop(device &self, ls_hop kind, const char *what, ls_error *err, Transfer run)
{
    uint64_t *count = self.links->counts + kind, *reported = &self.progress->hops[kind];
    LS_TRY(count_on_device(self, count, reported, err));
    LS_TRY(nccl_status(self, run(), what, err));
    self.chained = false;
    LS_TRY(count_on_device(self, count, reported, err));
    /* Kernels read the step before they await the one ahead. */
    self.chained = false;
    return LS_OK;
}

/* NCCL connects two ranks at their first transfer, and blocks the host while it does. */
ls_status open_way_back(device &self, ls_error *err)
{
    stage_links &links = *self.links;
    LS_CUDA(cudaStreamCreateWithFlags(&links.back_stream, cudaStreamNonBlocking));
    uint64_t *zero = links.counts + LS_HOP_COUNT;
    ncclResult_t code = is_last_stage(self)
                            ? ncclSend(zero, 1, ncclUint64, 0, links.back, links.back_stream)
                            : ncclRecv(zero, 1, ncclUint64, 1, links.back, links.back_stream);
    LS_TRY(nccl_status(self, code, "connecting the stages", err));
    LS_CUDA(cudaStreamSynchronize(links.back_stream));
    return LS_OK;
}

} // namespace

ls_status stages_connect(device &self, ls_error *err)
{
    const ls_collectives &host = *self.options.stages;
    self.links = new stage_links{};
    LS_TRY(reserve(self, LS_HOP_COUNT + 1, &self.links->counts, err));
    LS_TRY(nccl_join(self, host, host.rank_count, host.rank, &self.links->onward, err));
    int end = is_first(self) ? 0 : is_last_stage(self) ? 1 : -1;
    LS_TRY(nccl_join(self, host, 2, end, &self.links->back, err));
    return end < 0 ? LS_OK : open_way_back(self, err);
}

ls_status stages_configure(device &self, ls_error *err)
{
    if (!self.links || !self.links->back)
        return LS_OK;
    self.links->parcels.resize(
        is_last_stage(self) ? ls_plans_in_flight(self.options.stages->rank_count) : 1);
    for (stage_links::parcel &it : self.links->parcels) {
        LS_TRY(reserve(self, self.shape.capacity.step_outputs, &it.tokens, err));
        LS_CUDA(cudaEventCreateWithFlags(&it.packed, cudaEventDisableTiming));
        LS_CUDA(cudaEventCreateWithFlags(&it.sent, cudaEventDisableTiming));
    }
    return LS_OK;
}

ls_status send(void *context, const void *values, size_t count, ls_error *err)
{
    device &self = device_of(context);
    return hop(self, LS_HOP_SEND, "a send to the next stage", err, [&] {
        return ncclSend(values, count, ncclHalf, self.options.stages->rank + 1, self.links->onward,
                        self.stream);
    });
}

ls_status receive(void *context, void *values, size_t count, ls_error *err)
{
    device &self = device_of(context);
    return hop(self, LS_HOP_RECEIVE, "a receive from the stage before", err, [&] {
        return ncclRecv(values, count, ncclHalf, self.options.stages->rank - 1, self.links->onward,
                        self.stream);
    });
}

ls_status hand_back(void *context, int32_t outputs, ls_error *err)
{
    device &self = device_of(context);
    stage_links &links = *self.links;
    const stage_links::parcel &parcel = links.parcels[links.handed++ % links.parcels.size()];
    LS_CUDA(cudaStreamWaitEvent(self.stream, parcel.sent));
    LS_TRY(launch_alone(self, err, pack_tokens, for_tokens(outputs), self.state, parcel.tokens,
                        outputs, 2 * links.handed, &self.progress->hops[LS_HOP_HAND_BACK]));
    LS_CUDA(cudaEventRecord(parcel.packed, self.stream));
    LS_CUDA(cudaStreamWaitEvent(links.back_stream, parcel.packed));
    LS_TRY(nccl_status(self,
                       ncclSend(parcel.tokens, outputs * sizeof(ls_handed_token), ncclChar, 0,
                                links.back, links.back_stream),
                       "a send of tokens to the first stage", err));
    LS_CUDA(cudaEventRecord(parcel.sent, links.back_stream));
    return LS_OK;
}

ls_status take_back(void *context, int32_t outputs, ls_error *err)
{
    device &self = device_of(context);
    ls_handed_token *tokens = self.links->parcels[0].tokens;
    LS_TRY(hop(self, LS_HOP_TAKE_BACK, "a receive of tokens from the last stage", err, [&] {
        return ncclRecv(tokens, outputs * sizeof *tokens, ncclChar, 1, self.links->back,
                        self.stream);
    }));
    return launch_alone(self, err, unpack_tokens, for_tokens(outputs), self.state, tokens, outputs);
}

ls_status stages_check(device &self, ls_error *err)
{
    if (!self.links)
        return LS_OK;
    for (ncclComm_t it : {self.links->onward, self.links->back}) {
        ncclResult_t met = ncclSuccess;
        if (it)
            LS_TRY(nccl_status(self, ncclCommGetAsyncError(it, &met), "a health check", err));
        LS_TRY(nccl_status(self, met, "a transfer between stages", err));
    }
    return LS_OK;
}

void stages_close(device &self)
{
    if (!self.links)
        return;
    for (ncclComm_t it : {self.links->onward, self.links->back}) {
        if (it)
            ncclCommAbort(it);
    }
    for (const stage_links::parcel &it : self.links->parcels) {
        for (cudaEvent_t event : {it.packed, it.sent}) {
            if (event)
                cudaEventDestroy(event);
        }
    }
    if (self.links->back_stream)
        cudaStreamDestroy(self.links->back_stream);
    delete self.links;
}

} // namespace ls
