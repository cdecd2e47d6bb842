/* kernels/cuda/reduce/exchange.cu: maps the inboxes of exchange.cuh, and sums through them. */
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/reduce/exchange.cuh"
#include "kernels/cuda/reduce/reduce.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = 256;

struct offer {
    char boot[40]; /* Tells hosts apart, whatever they are called. */
    cudaIpcMemHandle_t inbox;
    bool barred; /* By the user, or by preflight's probe of peer access. */
    cudaError_t problem;
};

template <class T, int COUNT>
__global__ void sum_directly(exchange_state *state, packed<T, COUNT> *values, int count)
{
    admit_next();
    await_inputs();
    const exchange<T, COUNT> ranks(state);
    const int first = blockIdx.x * THREADS + threadIdx.x, stride = gridDim.x * THREADS;
    for (int i = first; i < count; i += stride)
        ranks.post(i, values[i]);
    ranks.meet();
    for (int i = first; i < count; i += stride)
        values[i] = ranks.sum(i);
    ranks.leave();
}

/* The inbox lasts as long as the process, since it may not be freed while a peer has it mapped. */
offer make_offer(inbox **mine)
{
    const char *disabled = getenv("NCCL_P2P_DISABLE");
    offer made = {.barred = disabled && strcmp(disabled, "1") == 0};
    if (FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re")) {
        if (!fgets(made.boot, sizeof made.boot, file))
            made.boot[0] = '\0';
        fclose(file);
    }
    made.problem = cudaMalloc(mine, sizeof **mine);
    if (made.problem == cudaSuccess)
        made.problem = cudaMemset(*mine, 0, sizeof(*mine)->flags);
    if (made.problem == cudaSuccess)
        made.problem = cudaDeviceSynchronize();
    if (made.problem == cudaSuccess)
        made.problem = cudaIpcGetMemHandle(&made.inbox, *mine);
    return made;
}

/* Leaves every rank's offer in all, and names the first that is of no use. */
ls_status compare_offers(device &self, const offer &mine, offer *all, ls_error *err)
{
    const ls_collectives &host = *self.options.collectives;
    char(&obstacle)[sizeof self.direct.obstacle] = self.direct.obstacle;
    cudaGetLastError();
    LS_TRY(host.all_gather(host.context, &mine, all, sizeof mine, err));
    for (int rank = 0; rank < host.rank_count && !*obstacle; rank++) {
        if (strcmp(all[rank].boot, all[0].boot) != 0)
            snprintf(obstacle, sizeof obstacle, "the group spans hosts");
        else if (all[rank].barred)
            snprintf(obstacle, sizeof obstacle, "peer-to-peer access is off");
        else if (all[rank].problem != cudaSuccess)
            snprintf(obstacle, sizeof obstacle, "CUDA IPC gives its rank %d \"%s\"", rank,
                     cudaGetErrorString(all[rank].problem));
    }
    return LS_OK;
}

} // namespace

ls_status exchange_open(device &self, ls_error *err)
{
    const ls_collectives &host = *self.options.collectives;
    if (host.rank_count > EXCHANGE_RANKS) {
        snprintf(self.direct.obstacle, sizeof self.direct.obstacle, "the group has over %d ranks",
                 EXCHANGE_RANKS);
        return LS_OK;
    }
    static_assert(offsetof(ls_progress, collectives_finished) ==
                  offsetof(ls_progress, collectives_entered) + sizeof(uint64_t));
    exchange_state state = {.rank = host.rank,
                            .rank_count = host.rank_count,
                            .counts = self.collective_counts,
                            .reported_counts = &self.progress->collectives_entered};
    offer mine = make_offer(&state.inboxes[host.rank]), all[EXCHANGE_RANKS];
    LS_TRY(compare_offers(self, mine, all, err));
    if (*self.direct.obstacle)
        return LS_OK;
    for (int rank = 0; rank < host.rank_count && mine.problem == cudaSuccess; rank++) {
        if (rank == host.rank)
            continue;
        mine.problem = cudaIpcOpenMemHandle((void **)&state.inboxes[rank], all[rank].inbox,
                                            cudaIpcMemLazyEnablePeerAccess);
        if (mine.problem == cudaSuccess)
            self.mapped_inboxes.push_back(state.inboxes[rank]);
    }
    LS_TRY(compare_offers(self, mine, all, err));
    LS_TRY(reserve(self, 1, &self.exchange, err));
    return upload(&self, self.exchange, &state, sizeof state, err);
}

void exchange_close(device &self)
{
    for (void *mapped : self.mapped_inboxes)
        cudaIpcCloseMemHandle(mapped);
}

ls_status exchange_set_patience(device &self, double seconds, bool *gave_up, ls_error *err)
{
    const uint64_t patience = seconds * 1e9;
    LS_TRY(download(&self, gave_up, &self.exchange->gave_up, sizeof *gave_up, err));
    return upload(&self, &self.exchange->patience, &patience, sizeof patience, err);
}

ls_status reduce_directly(device &self, void *values, size_t count, ls_error *err)
{
    auto run = [&]<class T, int COUNT>(packed<T, COUNT> *items) {
        const int size = count / COUNT;
        const dim3 blocks(LS_MIN(LS_CEIL_DIV(size, THREADS), EXCHANGE_BLOCKS));
        return launch(self, err, sum_directly<T, COUNT>, {blocks, THREADS}, self.exchange, items,
                      size);
    };
    return with_type(self, [&]<class T>(T) {
        return count % 8 == 0 ? run((chunk<T> *)values) : run((packed<T, 1> *)values);
    });
}

} // namespace ls
