/* kernels/cuda/reduce/exchange.cuh
 * A one-shot all-reduce within a host, as a kernel's first part. Every rank has an inbox that the
 * others map by CUDA IPC. A block writes its terms to all inboxes, raises its flag in each, waits
 * for the flags of the same block of every rank, and adds what its own inbox then holds. Only
 * writes cross the links, and there is one wait.
 * Rounds alternate between two halves of the inbox: a rank that has finished round n + 1 has seen
 * every other start it, so none still reads round n.
 * Numerics: fp32 sums in rank order, rounded once. */
#pragma once
#include "kernels/cuda/card.cuh"
#include "kernels/cuda/primitives.cuh"

namespace ls
{

constexpr int EXCHANGE_RANKS = 8;
constexpr int EXCHANGE_BLOCKS = 64; /* Few enough to be resident together. */
constexpr size_t EXCHANGE_BYTES = 512 << 10;

struct inbox {
    uint64_t flags[EXCHANGE_BLOCKS][EXCHANGE_RANKS]; /* The last round whose terms have come. */
    alignas(256) char terms[2][EXCHANGE_RANKS][EXCHANGE_BYTES];
};

/* In a rank's own device memory. */
struct exchange_state {
    inbox *inboxes[EXCHANGE_RANKS];
    int rank, rank_count;
    uint64_t *counts;                   /* Of collectives: entered, finished. */
    volatile uint64_t *reported_counts; /* The watchdog's copy. */
    uint64_t rounds;
    unsigned arrivals;
    uint64_t patience; /* Nanoseconds; 0: the watchdog ends the wait. */
    bool gave_up;
};

/* Made after await_inputs(). Each thread sums the same items that it posted. */
template <class T, int COUNT> class exchange
{
    using item = packed<T, COUNT>;
    exchange_state &state;
    const uint64_t round;
    const int rank, rank_count;

    __device__ item *terms(int in_inbox, int of_rank) const
    {
        return (item *)state.inboxes[in_inbox]->terms[round % 2][of_rank];
    }

    static __device__ uint64_t now()
    {
        uint64_t nanoseconds;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
        return nanoseconds;
    }

  public:
    __device__ explicit exchange(exchange_state *shared)
        : state(*shared), round(state.rounds + 1), rank(state.rank), rank_count(state.rank_count)
    {
    }

    __device__ void post(size_t index, item term) const
    {
        for (int peer = 0; peer < rank_count; peer++)
            terms(peer, rank)[index] = term;
    }

    /* The whole block calls it, after its posts and before its sums. */
    __device__ void meet() const
    {
        __syncthreads();
        if (const int peer = threadIdx.x; peer < rank_count) {
            __threadfence_system();
            *(volatile uint64_t *)&state.inboxes[peer]->flags[blockIdx.x][rank] = round;
            if (blockIdx.x == 0 && peer == rank)
                state.reported_counts[0] = ++state.counts[0];
        }
        __syncwarp();
        if (const int peer = threadIdx.x; peer < rank_count) {
            const volatile uint64_t *flag = &state.inboxes[rank]->flags[blockIdx.x][peer];
            const uint64_t patience = state.patience, start = patience ? now() : 0;
            /* The peer may be one round ahead. */
            while (*flag < round) {
                if (patience && now() - start > patience) {
                    state.gave_up = true;
                    break;
                }
            }
            __threadfence_system();
        }
        __syncthreads();
    }

    __device__ item sum(size_t index) const
    {
        using bits = std::conditional_t<COUNT == 8, uint4, unsigned short>;
        float sums[COUNT] = {};
#pragma unroll 4
        for (int peer = 0; peer < rank_count; peer++) {
            const bits loaded = __ldcg((const bits *)(terms(rank, peer) + index));
#pragma unroll
            for (int e = 0; e < COUNT; e++)
                sums[e] += float(((const item &)loaded).at[e]);
        }
        item result;
#pragma unroll
        for (int e = 0; e < COUNT; e++)
            result.at[e] = T(sums[e]);
        return result;
    }

    /* The whole block calls it, after meet(). */
    __device__ void leave() const
    {
        if (arrives_last(&state.arrivals, gridDim.x) && threadIdx.x == 0) {
            state.rounds = round;
            state.reported_counts[1] = ++state.counts[1];
        }
    }
};

} // namespace ls
