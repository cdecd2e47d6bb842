/* kernels/cuda/attention/prefill.cu
 * Causal attention for rows of several tokens, on mma.sync.
 * Mapping: as in tile.cuh. All warps copy the next pages while they work on these.
 * Numerics: fp32 sums and 16-bit weights; if `fixed`, as in segments.cuh.
 * Cost: bound by tensor cores and shared memory. */
#include "kernels/cuda/attention/segments.cuh"
#include "kernels/cuda/attention/tile.cuh"
#include "kernels/cuda/attention/warp.cuh"

namespace ls
{
namespace
{

constexpr int THREADS = QUERY_WARPS * WARP;

template <class T, class C, int SIZE, bool AHEAD = copies_ahead()> struct workspace {
    T queries[QUERY_WARPS][16 * SIZE];
    C ring[2][ROUND_PAGES<SIZE>][2 * PAGE * SIZE];
};

/* In 32 KB, so the warps take turns at the room of the ring, before and after it is used. */
template <class T, class C, int SIZE> struct workspace<T, C, SIZE, false> {
    static constexpr int AT_ONCE = SIZE > 128 ? QUERY_WARPS / 2 : QUERY_WARPS;
    union {
        T queries[AT_ONCE][16 * SIZE];
        C ring[1][ROUND_PAGES<SIZE>][2 * PAGE * SIZE];
    };

    /* Calls work(rows) in every warp. */
    template <class Work> __device__ void in_turns(int warp, Work work)
    {
#pragma unroll 1
        for (int turn = 0; turn < QUERY_WARPS / AT_ONCE; turn++) {
            __syncthreads();
            if (warp / AT_ONCE == turn)
                work(queries[warp % AT_ONCE]);
        }
    }
};

template <class T, class C, int SIZE>
__global__ __launch_bounds__(THREADS) void prefill(const __grid_constant__ attention_job job,
                                                   bool fixed)
{
    extern __shared__ __align__(128) char memory[];
    auto &shared = *(workspace<T, C, SIZE> *)memory;
    constexpr int PAGES = ROUND_PAGES<SIZE>;
    admit_next();
    const query_tile<T, SIZE> tile(job, blockIdx.x % job.heads.kv_heads,
                                   blockIdx.x / job.heads.kv_heads);
    const int warp = threadIdx.x / WARP;
    auto fetch = [&](int first, int stage) {
#pragma unroll
        for (int i = 0; i < PAGES; i++)
            copy_pages<SIZE, THREADS>(shared.ring[stage][i], tile.template key_page<C>(first + i));
        copies_commit();
    };
    const int begin = tile.first_page / PAGES * PAGES;
    await_inputs();
    if constexpr (copies_ahead()) {
        fetch(begin, 0);
        tile.load_queries(shared.queries[warp], warp);
    }
    warp_attention<T, C, SIZE> state(job);
    if constexpr (copies_ahead()) {
        state.take_queries(shared.queries[warp]);
    } else {
        shared.in_turns(warp, [&](T *rows) {
            tile.load_queries(rows, warp);
            state.take_queries(rows);
        });
    }
    folded_sums<SIZE / 2, std::conditional_t<(SIZE > 128), volatile float, float>> earlier;
    auto hide = tile.mask(warp);
    for (int page = begin, stage = 0; page <= tile.last_page;
         page += PAGES, stage ^= copies_ahead()) {
        copies_wait<0>();
        __syncthreads(); /* This stage has arrived, and the other one is free. */
        if constexpr (!copies_ahead()) {
            fetch(page, 0);
            __syncthreads();
        } else if (page + PAGES <= tile.last_page) {
            fetch(page + PAGES, stage ^ 1);
        }
        state.template attend<PAGES>(shared.ring[stage][0],
                                     [&](auto &scores) { hide(scores, page); });
        if (page + PAGES > tile.last_page || (fixed && begins_segment(page + PAGES))) {
            earlier.close(state.softmax);
            earlier.take(state.sums);
        }
    }
    earlier.give(state.softmax, state.sums);
    state.arrange();
    if constexpr (copies_ahead())
        tile.write(state.sums, state.softmax, shared.queries[warp], warp);
    else
        shared.in_turns(warp, [&](T *rows) { tile.write(state.sums, state.softmax, rows, warp); });
}

} // namespace

ls_status attend_prefill(device &self, const attention_job &job, ls_error *err)
{
    unsigned blocks = self.sizes.prefill_tiles * job.heads.kv_heads;
    return with_head(self, [&]<class T, class C>(T, C, auto size) {
        constexpr int SIZE = size();
        size_t bytes = copies_ahead(self.generation) ? sizeof(workspace<T, C, SIZE, true>)
                                                     : sizeof(workspace<T, C, SIZE, false>);
        return launch(self, err, prefill<T, C, SIZE>, {blocks, THREADS, bytes}, job,
                      self.deterministic);
    });
}

} // namespace ls
