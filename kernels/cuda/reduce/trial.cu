/* kernels/cuda/reduce/trial.cu: decides up to what size the exchange stands in for NCCL.
 * It must first deliver known sums in time. All ranks act on the same gathered findings. */
#include <chrono>
#include <cstdio>

#include "kernels/cuda/reduce/exchange.cuh"
#include "kernels/cuda/reduce/reduce.cuh"

namespace ls
{
namespace
{

constexpr double PATIENCE_SECONDS = 2;
constexpr int TIMED_ROUNDS = 32;
constexpr double SLOW_SECONDS = 500e-6; /* A round so slow needs no more to time it. */

using reducer = ls_status(device &self, void *values, size_t count, ls_error *err);

ls_status greatest_over_ranks(const device &self, double *value, ls_error *err)
{
    const ls_collectives &host = *self.options.collectives;
    double all[EXCHANGE_RANKS];
    LS_TRY(host.all_gather(host.context, value, all, sizeof *value, err));
    for (int rank = 0; rank < host.rank_count; rank++)
        *value = LS_MAX(*value, all[rank]);
    return LS_OK;
}

/* Small whole numbers, whose sums are exact. */
float term(int round, size_t place, int rank)
{
    return ls_random(round, place) >> 4 * rank & 15;
}

template <class T>
ls_status check_round(device &self, T *room, int round, size_t count, bool *right, ls_error *err)
{
    const ls_collectives &host = *self.options.collectives;
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = T(term(round, i, host.rank));
    LS_TRY(upload(&self, room, values.data(), count * sizeof(T), err));
    LS_TRY(reduce_directly(self, room, count, err));
    LS_TRY(download(&self, values.data(), room, count * sizeof(T), err));
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (int rank = 0; rank < host.rank_count; rank++)
            sum += term(round, i, rank);
        *right &= float(values[i]) == sum;
    }
    return LS_OK;
}

/* Each half of the inbox is used twice, so that stale terms would show. */
ls_status check(device &self, void *room, ls_error *err)
{
    constexpr size_t COUNTS[] = {EXCHANGE_BYTES / 2, 4096, 33, EXCHANGE_BYTES / 2};
    bool gave_up, right = true;
    double harm = 0;
    LS_TRY(exchange_set_patience(self, PATIENCE_SECONDS, &gave_up, err));
    LS_TRY(greatest_over_ranks(self, &harm, err)); /* So that all start together. */
    for (size_t round = 0; round < LS_COUNT(COUNTS) && harm == 0; round++) {
        LS_TRY(with_type(self, [&]<class T>(T) {
            return check_round(self, (T *)room, round, COUNTS[round], &right, err);
        }));
        LS_TRY(exchange_set_patience(self, PATIENCE_SECONDS, &gave_up, err));
        harm = gave_up ? 2 : !right;
        LS_TRY(greatest_over_ranks(self, &harm, err));
    }
    if (harm > 0)
        snprintf(self.direct.obstacle, sizeof self.direct.obstacle, "writes between the cards %s",
                 harm == 2 ? "do not arrive" : "are corrupted");
    return exchange_set_patience(self, 0, &gave_up, err);
}

/* Seconds a round, on the slowest rank. */
ls_status time_rounds(device &self, reducer *run, void *room, size_t bytes, int rounds, double *out,
                      ls_error *err)
{
    const auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < rounds; round++)
        LS_TRY(run(self, room, bytes / 2, err));
    LS_CUDA(cudaStreamSynchronize(self.stream));
    *out = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / rounds;
    return greatest_over_ranks(self, out, err);
}

ls_status time_reducer(device &self, reducer *run, void *room, size_t bytes, double *out,
                       ls_error *err)
{
    /* The first round may load a kernel or make connections. */
    for (int rounds : {1, 2})
        LS_TRY(time_rounds(self, run, room, bytes, rounds, out, err));
    return *out < SLOW_SECONDS ? time_rounds(self, run, room, bytes, TIMED_ROUNDS, out, err)
                               : LS_OK;
}

ls_status race(device &self, void *room, ls_error *err)
{
    ls_direct_sums &found = self.direct;
    LS_CUDA(cudaMemsetAsync(room, 0, EXCHANGE_BYTES, self.stream));
    self.chained = false;
    for (size_t bytes = LS_DIRECT_TIMED_BYTES; bytes <= EXCHANGE_BYTES; bytes *= 4) {
        double direct, nccl;
        LS_TRY(time_reducer(self, reduce_directly, room, bytes, &direct, err));
        LS_TRY(time_reducer(self, reduce_by_nccl, room, bytes, &nccl, err));
        if (bytes == LS_DIRECT_TIMED_BYTES) {
            found.seconds = direct;
            found.nccl_seconds = nccl;
        }
        if (direct >= nccl)
            break;
        found.bytes = bytes;
    }
    if (found.bytes == 0)
        snprintf(found.obstacle, sizeof found.obstacle, "NCCL is faster");
    return LS_OK;
}

} // namespace

ls_status try_exchange(device &self, ls_error *err)
{
    LS_TRY(exchange_open(self, err));
    if (*self.direct.obstacle)
        return LS_OK;
    void *room;
    LS_TRY(reserve_bytes(self, EXCHANGE_BYTES, &room, err));
    LS_TRY(check(self, room, err));
    if (*self.direct.obstacle)
        return LS_OK;
    if (!self.deterministic)
        return race(self, room, err);
    self.direct.bytes = EXCHANGE_BYTES;
    return LS_OK;
}

} // namespace ls
